"""The Altair scales, axes and legends that several charts use."""

from collections.abc import Iterable, Mapping
from typing import Literal

import altair as alt
import pandas as pd

from mcqa_core.charts.palette import fade_colour
from mcqa_core.charts.style import NARROW_WIDTH


def create_scale(mapping: Mapping[str, str], values: Iterable[str]) -> alt.Scale:
    """A categorical scale of those keys of `mapping` that occur in `values`."""
    present = set(values)
    domain = [key for key in mapping if key in present]
    return alt.Scale(domain=domain, range=[mapping[key] for key in domain])


def create_heat_scale(
    limit: float, positive: str, negative: str = "", kind: Literal["linear", "sqrt"] = "linear"
) -> alt.Scale:
    """From transparent at 0 to the colour `positive` at `limit`, and `negative` at `-limit`."""
    limit = limit or 1
    domain, colours = [0, limit], [fade_colour(positive, 0), fade_colour(positive, 1)]
    if negative:
        # Two stops at 0, so that neither side is tinted by the other.
        domain = [-limit, -limit * 1e-9, *domain]
        colours = [fade_colour(negative, 1), fade_colour(negative, 0), *colours]
    return alt.Scale(type=kind, domain=domain, range=colours, interpolate="rgb", clamp=True)


def compute_domain(values: pd.DataFrame) -> tuple[float, float]:
    """The smallest range that contains 0 and all `values`."""
    return min(0, float(values.min().min())), max(0, float(values.max().max()))


def compute_ticks(count: int, length: float) -> list[int]:
    """The indices below `count` whose labels fit on an axis of `length` pixels."""
    step = next((step for step in (1, 2, 4, 8) if step * length / count >= 22), 16)
    return list(range(0, count, step))


def count_legend_columns(count: int, width: int) -> int:
    return count - 1 if width < NARROW_WIDTH else count
