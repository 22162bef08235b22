"""What a page needs in order to show any causal test. Texts may contain glossary [terms]."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from mcqa_core.charts.style import Draw
from mcqa_core.store.run_data import RunData


@dataclass(frozen=True)
class Figure:
    title: str
    draw: Draw
    data: pd.DataFrame
    note: str = ""
    conditions: Sequence[str] = ()
    """For the saved caption: what the title and chart omit, such as the format or the layer."""
    split: str = "held-out split"


Results = tuple[str, list[Figure]]
"""A finding and its figures, the first of which must support it alone."""


@dataclass(frozen=True)
class Report:
    title: str
    """The field's name for the test, in lower case."""
    question: str
    build_results: Callable[[RunData], Results]
    purpose: str
    diagram: Mapping[str, Sequence[str]]
    """Rows of boxes, by caption. A box is `text` or `css-class|text`."""
    has_figure_per_format: bool = False
    """Whether its figures are one chart for each format, to be shown side by side."""
