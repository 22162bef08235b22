"""Head lists by type and relative depth, which are comparable across model shapes."""

import altair as alt
import pandas as pd

from mcqa_core.charts.encodings import create_tooltips, encode_type
from mcqa_core.charts.labels import create_stacked_axis, shorten_axis_labels
from mcqa_core.charts.sizing import make_resizable, select_first_rows
from mcqa_core.charts.style import FULL_WIDTH, HALF_WIDTH, AnyChart, apply_style


@make_resizable
def type_chart(
    shares: pd.DataFrame, width: int = FULL_WIDTH, max_rows: int | None = None
) -> AnyChart:
    """Draw `type_shares`."""
    shares, note = select_first_rows(shares, "run", max_rows, "runs")
    bars = (
        _create_rows(shares, width, step=30)
        .mark_bar(height=18)
        .encode(
            x=_encode_fraction("share", "Share of the top-p heads"),
            color=encode_type(shares["type"])["color"],
            tooltip=create_tooltips("run", "format", "type", "heads"),
        )
    )
    return apply_style(bars, fit=True, notes=[note])


@make_resizable
def depth_chart(
    lists: pd.DataFrame, width: int = FULL_WIDTH, max_rows: int | None = None
) -> AnyChart:
    """Each listed head at its relative depth. The heads of one layer are offset vertically."""
    lists, note = select_first_rows(lists, "run", max_rows, "runs")
    layers = lists.groupby(["run", "format", "layer"])
    fan = (layers.cumcount() + 1) / (layers["name"].transform("size") + 1)
    offsets = alt.Scale(domain=[-0.4, 1.2] if width <= HALF_WIDTH else [0, 1])
    rows = _create_rows(lists.assign(fan=fan), width, step=56)
    points = rows.mark_point(filled=True, size=70, opacity=0.9).encode(
        x=_encode_fraction("depth", "Relative depth"),
        yOffset=alt.YOffset("fan:Q", scale=offsets),
        tooltip=create_tooltips("run", "name", "type", "rank"),
        **encode_type(lists["type"]),
    )
    return apply_style(points, fit=True, notes=[note])


def _encode_fraction(field: str, title: str) -> alt.X:
    axis = alt.Axis(format=".0%", tickCount=5)
    return alt.X(f"{field}:Q", title=title, scale=alt.Scale(domain=[0, 1]), axis=axis)


def _create_rows(frame: pd.DataFrame, width: int, step: int) -> alt.Chart:
    rows = frame.assign(row=frame["run"] + " · " + frame["format"])
    names = list(dict.fromkeys(rows["row"]))
    axis = alt.Axis(**shorten_axis_labels(names, 0.42 * width))
    if width <= HALF_WIDTH:
        step += 30
        axis = create_stacked_axis(names, width, step)
    y = alt.Y("row:N", scale=alt.Scale(domain=names, paddingInner=0.2), title=None, axis=axis)
    return alt.Chart(rows, width=width, height=step * len(names)).encode(y=y)
