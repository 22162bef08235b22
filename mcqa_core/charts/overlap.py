"""Overlap beside its split-half reliability and its control, and each head's rank stability."""

from typing import Any

import altair as alt
import pandas as pd

from mcqa_core.analysis.overlap import BETWEEN, CONTROL_TASK, ON_HALVES, RELIABILITY
from mcqa_core.charts.encodings import create_condition, create_tooltips, encode_type
from mcqa_core.charts.intervals import draw_reference_lines, interval_chart
from mcqa_core.charts.ordering import MAX_ROWS
from mcqa_core.charts.palette import ACCENT, FORMAT_COLOURS, GREY, PINK
from mcqa_core.charts.scales import count_legend_columns, create_scale
from mcqa_core.charts.sizing import make_resizable, select_first_rows
from mcqa_core.charts.style import FULL_WIDTH, HALF_WIDTH, MONO, NARROW_WIDTH, AnyChart, apply_style
from mcqa_core.prompts.formats import COMPARED_FORMATS

_LABELS = {
    RELIABILITY: "Split-half reliability",
    ON_HALVES: "Between formats, split-half",
    BETWEEN: "Between formats",
    CONTROL_TASK: "Control-task overlap",
}
_COLOURS = dict(zip(_LABELS.values(), (GREY, "#7cc9be", ACCENT, PINK), strict=True))


def benchmark_chart(benchmarks: pd.DataFrame, width: int = FULL_WIDTH) -> AnyChart:
    """Draw `overlap_benchmarks`."""
    table, title = benchmarks.replace({"comparison": _LABELS}), "Jaccard overlap of the top-p heads"
    return interval_chart(
        table, "comparison", title=title, series="comparison", colours=_COLOURS, width=width
    )


def measures_chart(measures: pd.DataFrame) -> AnyChart:
    """Draw `overlap_measures`."""
    colours = dict(zip(dict.fromkeys(measures["heads"]), (ACCENT, GREY), strict=True))
    title, domain = "Agreement between formats", (-1 if measures["low"].min() < 0 else 0, 1)
    return interval_chart(
        measures, "measure", title=title, series="heads", colours=colours, domain=domain
    )


@make_resizable
def curve_chart(curves: pd.DataFrame, p: float, width: int = HALF_WIDTH) -> AnyChart:
    """Draw `overlap_curves`, with a line at `p`."""
    curves = curves.replace({"comparison": _LABELS})
    scale, unit = create_scale(_COLOURS, curves["comparison"]), alt.Scale(domain=[0, 1])
    legend = alt.Legend(
        columns=count_legend_columns(2, width),
        symbolOpacity=1,
        symbolType="stroke",
        symbolStrokeWidth=3,
    )
    base = alt.Chart().encode(
        x=alt.X("p:Q", title="Top-p", scale=unit, axis=alt.Axis(tickCount=5, grid=False)),
        color=alt.Color("comparison:N", scale=scale, title=None, legend=legend),
    )
    y = alt.Y("value:Q", title="Jaccard overlap", scale=unit, axis=alt.Axis(tickCount=5))
    on_halves = f"datum.comparison == {_LABELS[ON_HALVES]!r}"
    dashes = alt.StrokeDashValue(**create_condition(on_halves, [4, 3], [1, 0]))
    chart = alt.layer(
        base.mark_area(opacity=0.14)
        .encode(y=alt.Y("low:Q"), y2=alt.Y2("high:Q"))
        .transform_filter(f"!({on_halves})"),
        *draw_reference_lines({f"top-p {p:g}": p}),
        base.mark_line(strokeWidth=2.2).encode(y=y, strokeDash=dashes),
        base.mark_circle(size=90, opacity=0).encode(
            y=y, tooltip=create_tooltips("comparison", "p", value=".2f")
        ),
        data=curves,
    )
    return apply_style(chart, (width, 290), fit=True)


@make_resizable
def stability_chart(
    stability: pd.DataFrame, width: int = FULL_WIDTH, max_rows: int = MAX_ROWS
) -> AnyChart:
    """Draw `head_stability`: each head's paired difference, and how often it stays listed."""
    heads, note = select_first_rows(stability, "name", max_rows, "heads")
    height, names = 21 * len(heads), alt.Scale(domain=list(heads["name"]))
    base = alt.Chart().encode(
        y=alt.Y("name:N", scale=names, title=None, axis=alt.Axis(labelFont=MONO)),
        tooltip=create_tooltips("name", "type", difference=".3f", low=".3f", high=".3f"),
    )
    types, is_vertical = encode_type(heads["type"]), width < 1.5 * NARROW_WIDTH
    title = "Question-first minus options-first effect, logits"
    differences = alt.layer(
        *draw_reference_lines({"no difference": 0}),
        base.mark_rule(strokeWidth=5, strokeCap="round", opacity=0.4).encode(
            x=alt.X("low:Q"), x2=alt.X2("high:Q"), color=types["color"]
        ),
        base.mark_point(filled=True, size=70, opacity=1).encode(
            x=alt.X("difference:Q", title=title, axis=alt.Axis(tickCount=6)), **types
        ),
        width=width - (76 if is_vertical else 450),
        height=height,
    )
    panels: list[Any] = []
    for format in COMPARED_FORMATS:
        axis = alt.Axis(labelFont=MONO, title=None) if is_vertical and not panels else None
        bars = alt.Chart().encode(y=alt.Y("name:N", scale=names, axis=axis))
        x = alt.X(
            f"{format}:Q",
            title=["In the top-p list,", format],
            scale=alt.Scale(domain=[0, 1]),
            axis=alt.Axis(format=".0%", tickCount=2),
        )
        panels.append(
            alt.layer(
                bars.mark_bar(height=9, cornerRadius=2, color=FORMAT_COLOURS[format]).encode(x=x),
                bars.mark_text(x="width", dx=36, align="right", fontSize=12).encode(
                    text=alt.Text(f"{format}:Q", format=".0%")
                ),
                width=(width - 180) / 2 if is_vertical else 125,
                height=height,
            )
        )
    if is_vertical:
        chart = alt.vconcat(differences, alt.hconcat(*panels, spacing=16), data=heads)
        return apply_style(chart, notes=[note])
    return apply_style(alt.hconcat(differences, *panels, data=heads, spacing=26), notes=[note])
