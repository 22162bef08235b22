"""Line charts with interval bands, along a numeric or an ordinal axis."""

from collections.abc import Mapping

import altair as alt
import pandas as pd

from mcqa_core.charts.encodings import create_tooltips
from mcqa_core.charts.intervals import draw_reference_lines
from mcqa_core.charts.labels import shorten_axis_labels
from mcqa_core.charts.scales import count_legend_columns, create_scale
from mcqa_core.charts.sizing import make_resizable
from mcqa_core.charts.style import HALF_WIDTH, AnyChart, apply_style


@make_resizable
def band_chart(
    table: pd.DataFrame,
    x: str,
    series: str,
    colours: Mapping[str, str],
    *,
    titles: tuple[str, str],
    number: str = ".0%",
    marks: Mapping[str, float] | None = None,
    domain: tuple[float, float] = (0, 1),
    bands: bool = True,
    width: int = HALF_WIDTH,
) -> AnyChart:
    """A line of `value` over `x` for each `series`, in a band from `low` to `high`."""
    columns = count_legend_columns(2 if width <= HALF_WIDTH else 4, width)
    legend = alt.Legend(columns=columns if table[series].nunique() > 2 else 0, symbolOpacity=1)
    scale = create_scale(colours, table[series])
    base = alt.Chart().encode(
        x=_encode_x(table, x, titles[0], width),
        color=alt.Color(f"{series}:N", scale=scale, title=None, legend=legend),
    )
    axis = alt.Axis(format=number, tickCount=5)
    y = alt.Y("value:Q", title=titles[1], scale=alt.Scale(domain=domain), axis=axis)
    tooltip = create_tooltips(series, x, value=number, low=number, high=number)
    chart = alt.layer(
        base.mark_area(opacity=0.14 * bands).encode(y=alt.Y("low:Q"), y2=alt.Y2("high:Q")),
        *draw_reference_lines(marks),
        base.mark_line(strokeWidth=2.2).encode(y=y),
        base.mark_circle(size=28, opacity=1).encode(y=y, tooltip=tooltip),
        data=table,
    )
    return apply_style(chart, (width, 180), fit=True)


def _encode_x(table: pd.DataFrame, x: str, title: str, width: int) -> alt.X:
    if pd.api.types.is_numeric_dtype(table[x]):
        axis = alt.Axis(grid=False, tickMinStep=1, format="d")
        return alt.X(f"{x}:Q", title=title, scale=alt.Scale(nice=False), axis=axis)
    scale = alt.Scale(domain=list(table[x].unique()), padding=0.3)
    axis = alt.Axis(
        labelAngle=-30, labelOverlap=True, **shorten_axis_labels(table[x], min(140, width / 4))
    )
    return alt.X(f"{x}:O", title=title or None, scale=scale, axis=axis)
