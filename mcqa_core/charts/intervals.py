"""Estimates with their intervals: the chart that most statistics share."""

from collections.abc import Mapping
from typing import Any

import altair as alt
import pandas as pd

from mcqa_core.charts.encodings import create_tooltips, encode_format
from mcqa_core.charts.labels import create_stacked_axis, shorten_axis_labels
from mcqa_core.charts.palette import ACCENT, GREY, INK
from mcqa_core.charts.scales import create_scale
from mcqa_core.charts.sizing import make_resizable, select_first_rows
from mcqa_core.charts.style import HALF_WIDTH, NARROW_WIDTH, AnyChart, apply_style

_MAX_INLINE_LABEL_LENGTH = 14


@make_resizable
def interval_chart(
    table: pd.DataFrame,
    row: str,
    *,
    title: str,
    number: str = ".2f",
    domain: tuple[float, float] | None = (0, 1),
    marks: Mapping[str, float] | None = None,
    series: str = "format",
    colours: Mapping[str, str] | None = None,
    width: int = HALF_WIDTH,
    min_height: int = 0,
    max_rows: int | None = None,
) -> AnyChart:
    """A dot and a bar for each line of `table`, which has `row`, `value`, `low` and `high`.

    Lines are coloured by their format, or by the `colours` of their `series`. `marks` are named
    reference lines, such as chance.
    """
    table, note = select_first_rows(table, row, max_rows)
    rows = list(dict.fromkeys(table[row]))
    has_series = len(rows) < len(table)
    colour: Any = alt.ColorValue(ACCENT)
    if colours:
        legend = alt.Legend(symbolOpacity=1) if has_series else None
        scale = create_scale(colours, colours)
        colour = alt.Color(f"{series}:N", scale=scale, title=None, legend=legend)
    elif series in table:
        colour = encode_format(table[series], has_legend=row != series)
    # The padding keeps a name clear of a dot at the left end.
    axis = alt.Axis(title=None, labelPadding=10, **shorten_axis_labels(rows, width / 2))
    label_length = max(len(str(name)) for name in rows)
    labels_above = width <= HALF_WIDTH and label_length > _MAX_INLINE_LABEL_LENGTH
    height = max(20 * len(table) + (26 if labels_above else 12) * len(rows), min_height)
    if labels_above:
        axis = create_stacked_axis(rows, width, height / len(rows))
    row_channels: dict[str, Any] = {"y": alt.Y(f"{row}:N", scale=alt.Scale(domain=rows), axis=axis)}
    if has_series:
        scale = alt.Scale(paddingOuter=1 if labels_above else 0.5)
        row_channels["yOffset"] = alt.YOffset(f"{series}:N", sort=None, scale=scale)
    numbers = dict.fromkeys(("value", "low", "high"), number) | ({"n": ","} if "n" in table else {})
    base = alt.Chart().encode(**row_channels)
    scale = alt.Scale(domain=domain) if domain else alt.Scale(zero=True)
    axis = alt.Axis(
        format=number.replace(".1%", ".0%"), tickCount=4 if width >= NARROW_WIDTH else 2
    )
    x = alt.X("value:Q", title=title, scale=scale, axis=axis)
    layers = [
        *draw_reference_lines(marks),
        base.mark_rule(strokeWidth=6, strokeCap="round", opacity=0.35).encode(
            x=alt.X("low:Q"), x2=alt.X2("high:Q"), color=colour
        ),
        base.mark_circle(size=80, opacity=1).encode(
            x=x, color=colour, tooltip=create_tooltips(row, **numbers)
        ),
        base.mark_text(x="width", dx=14, align="left", fontWeight=600)
        .encode(text=alt.Text("value:Q", format=number))
        .transform_filter("isValid(datum.value) && isFinite(datum.value)"),
    ]
    return apply_style(alt.layer(*layers, data=table), (width, height), fit=True, notes=[note])


def draw_reference_lines(marks: Mapping[str, float] | None) -> list[alt.Chart]:
    """Dashed vertical lines, labelled at the top. Three or more have staggered labels."""
    if not marks:
        return []
    is_staggered = len(marks) > 2
    values = [
        {"mark": mark, "at": float(marks[mark]), "dy": -8 - 12 * (index % 2) * is_staggered}
        for index, mark in enumerate(sorted(marks, key=marks.__getitem__))
    ]
    base = alt.Chart({"values": values}).encode(x=alt.X("at:Q"))
    return [
        base.mark_rule(strokeDash=[3, 3], color=GREY),
        base.mark_text(y=0, dy={"expr": "datum.dy"}, color=INK, opacity=0.72, fontSize=11).encode(
            text=alt.Text("mark:N")
        ),
    ]
