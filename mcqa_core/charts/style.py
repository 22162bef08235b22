"""The types, sizes, fonts and configuration that all charts share."""

from collections.abc import Callable, Iterable
from typing import Any

import altair as alt
import pandas as pd

from mcqa_core.charts.palette import GREY, INK

AnyChart = alt.Chart | alt.LayerChart | alt.HConcatChart | alt.VConcatChart
Draw = Callable[[pd.DataFrame], AnyChart]
"""A chart function, or a `partial` of one."""

FULL_WIDTH, HALF_WIDTH, THIRD_WIDTH = 920, 440, 280
"""Of the dashboard's page, in pixels."""
NARROW_WIDTH = 420
"""Below this width, as on a phone or in one column of a paper, charts use a vertical layout."""
MIN_FONT_SIZE = 11

SANS = "Source Sans, Helvetica Neue, Arial, Liberation Sans, sans-serif"
MONO = "Source Code Pro, Menlo, Consolas, Liberation Mono, monospace"

_LABEL = {"labelColor": INK, "labelOpacity": 0.72, "labelFontSize": 12}
_TITLE = {"titleColor": INK, "titleOpacity": 0.72, "titleFontSize": 12, "titleFontWeight": 400}
_CONFIG = {
    "font": SANS,
    "background": "transparent",
    "view": {"stroke": None},
    "text": {"color": INK, "fontSize": 12.5},
    "title": {"color": INK, "subtitleColor": GREY, "anchor": "start", "fontSize": 14}
    | {"fontWeight": 600, "subtitleFontSize": 12, "offset": 8},
    "axis": {**_LABEL, **_TITLE, "domain": False, "ticks": False, "labelPadding": 6}
    | {"gridColor": GREY, "gridOpacity": 0.18, "titlePadding": 8, "labelLimit": 220}
    | {"labelSeparation": 5},
    "legend": {**_LABEL, **_TITLE, "orient": "bottom", "direction": "horizontal", "offset": 14}
    | {"labelLimit": 260, "columnPadding": 14, "gradientThickness": 8, "gradientLength": 170},
}
_NOTE_STYLE = {"fontSize": MIN_FONT_SIZE, "fontWeight": 400, "color": GREY, "frame": "bounds"}


def apply_style(
    chart: Any,
    size: tuple[float, float] | None = None,
    fit: bool = False,
    notes: Iterable[str] = (),
) -> AnyChart:
    """Configure a new top-level chart in place. With `fit`, its width includes its axes.

    `notes` are lines above the chart that state what it omits. Empty ones are skipped.
    """
    if lines := [note for note in notes if note]:
        chart.title = {"text": lines} | _NOTE_STYLE
    if size:
        chart.width, chart.height = size
    chart.config = _CONFIG
    # Streamlit fails on a scalar padding.
    chart.padding = dict.fromkeys(("left", "top", "right", "bottom"), 4)
    chart.autosize = {"type": "fit-x" if fit else "pad", "contains": "padding"}
    return chart
