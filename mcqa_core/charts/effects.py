"""Direct effects: the map of a whole model, two sets of effects, and one head across questions."""

import altair as alt
import numpy as np
import pandas as pd

from mcqa_core.analysis.effects import DIFFERENCE, MLP
from mcqa_core.charts.encodings import create_condition, create_tooltips, encode_format, encode_type
from mcqa_core.charts.intervals import draw_reference_lines
from mcqa_core.charts.labels import shorten_labels
from mcqa_core.charts.palette import FORMAT_COLOURS, GREY, fade_colour
from mcqa_core.charts.scales import compute_ticks, count_legend_columns, create_heat_scale
from mcqa_core.charts.sizing import make_resizable
from mcqa_core.charts.style import FULL_WIDTH, HALF_WIDTH, MONO, THIRD_WIDTH, AnyChart, apply_style
from mcqa_core.prompts.formats import COMPARED_FORMATS


@make_resizable
def head_map(
    grid: pd.DataFrame, name: str, limits: tuple[float, float], width: int = THIRD_WIDTH
) -> AnyChart:
    """Layers by heads, with the MLPs beside them. `grid` is `effect_maps(run)[name]`.

    `limits` is from `map_limits`. The colour scale is a square root, so that small effects show.
    """
    heads = [column for column in grid.columns if column not in ("layer", MLP)]
    if name == DIFFERENCE:
        positive, negative = (FORMAT_COLOURS[format] for format in COMPARED_FORMATS)
    else:
        positive, negative = FORMAT_COLOURS[name], GREY
    bars_width = width // 6
    cells_width = width - bars_width - 56
    height = min(len(grid) * max(15, min(24, cells_width / len(heads))), 440 + width / 3)
    layers = alt.Scale(domain=list(range(len(grid)))[::-1])
    axis = alt.Axis(values=compute_ticks(len(grid), height), titlePadding=4)
    head_axis = alt.Axis(values=compute_ticks(len(heads), cells_width), labelAngle=0)
    background = alt.ViewBackground(fill=fade_colour(GREY, 0.06))
    # Folded in the browser: a row for each of 5,120 heads is more than Altair will embed.
    cells = (
        alt.Chart(grid.round(5), width=cells_width, height=height, view=background)
        .transform_fold([*heads], as_=["column", "effect"])
        .transform_filter("isValid(datum.effect)")
        .transform_calculate(
            head="toNumber(slice(datum.column, 1))", name="'L' + datum.layer + datum.column"
        )
        .mark_rect(aria=False)
        .encode(
            x=alt.X("head:O", title="Head", axis=head_axis),
            y=alt.Y("layer:O", title="Layer", scale=layers, axis=axis),
            color=alt.Color(
                "effect:Q",
                title="Direct effect, logits",
                scale=create_heat_scale(limits[0], positive, negative, "sqrt"),
                legend=alt.Legend(values=[-limits[0], 0, limits[0]], format=".2~r"),
            ),
            tooltip=create_tooltips("name", effect=".3f"),
        )
    )
    mlps = (
        alt.Chart(grid[["layer", MLP]], width=bars_width, height=height)
        .mark_bar()
        .encode(
            x=alt.X(
                f"{MLP}:Q",
                scale=alt.Scale(domain=[-limits[1], limits[1]], nice=False),
                axis=alt.Axis(format=".2~r", values=[-limits[1], 0, limits[1]], labelOverlap=True),
            ),
            y=alt.Y("layer:O", scale=layers, axis=None),
            color=alt.ColorValue(**create_condition(f"datum.{MLP} > 0", positive, negative)),
            tooltip=create_tooltips("layer", **{MLP: ".3f"}),
        )
    )
    return apply_style(alt.hconcat(cells, mlps, spacing=10))


@make_resizable
def effect_scatter(effects: pd.DataFrame, x: str, y: str, width: int = HALF_WIDTH) -> AnyChart:
    """Draw `format_effects` or `run_effects`, whose axes are named `x` and `y`."""
    values = effects[["x", "y"]].to_numpy()
    margin = 0.06 * (values.max() - min(values.min(), 0)) or 1
    domain = [min(values.min(), 0) - margin, values.max() + margin]
    scale, axis = alt.Scale(domain=domain, nice=False), alt.Axis(tickCount=5)
    names = shorten_labels([x, y], min(250, width - 120))
    axes = {
        "x": alt.X("x:Q", title=f"Effect, {names[x]}", scale=scale, axis=axis),
        "y": alt.Y("y:Q", title=f"Effect, {names[y]}", scale=scale, axis=axis),
    }
    tooltip = create_tooltips("name", "type", x=".3f", y=".3f")
    chart = alt.layer(
        alt.Chart(pd.DataFrame({"x": domain, "y": domain}))
        .mark_line(color=GREY, strokeDash=[3, 3], strokeWidth=1)
        .encode(**axes),
        alt.Chart(effects.iloc[::-1])
        .mark_point(filled=True, size=70, opacity=0.85)
        .encode(
            **axes, **encode_type(effects["type"], count_legend_columns(3, width)), tooltip=tooltip
        ),
        alt.Chart(_layout_labels(effects, domain))
        .mark_text(
            font=MONO,
            fontSize=11,
            align={"expr": "datum.side < 0 ? 'right' : 'left'"},
            dx={"expr": "8 * datum.side"},
        )
        .encode(**axes, text=alt.Text("name:N")),
    )
    return apply_style(chart, (width, 300), fit=True)


def histogram_chart(histogram: pd.DataFrame) -> AnyChart:
    """Draw `effect_histogram`."""
    title, axis = "Direct effect on one prompt, logits", alt.Axis(grid=False, tickCount=8)
    base = alt.Chart(histogram[histogram["questions"] > 0])
    bars = base.mark_rect(opacity=0.55).encode(
        x=alt.X("start:Q", title=title, axis=axis),
        x2=alt.X2("end:Q"),
        y=alt.Y("questions:Q", title="Questions", axis=alt.Axis(tickCount=4, tickMinStep=1)),
        y2=alt.Y2Datum(0),
        color=encode_format(histogram["format"]),
        tooltip=create_tooltips("format", "questions", start=".2f"),
    )
    chart = alt.layer(bars, *draw_reference_lines({"no effect": 0}))
    return apply_style(chart, (FULL_WIDTH, 170), fit=True)


def _layout_labels(effects: pd.DataFrame, domain: list[float]) -> pd.DataFrame:
    """The top heads whose label overlaps nothing, with its side: -1 for left, 1 for right."""
    points = (effects[["x", "y"]].to_numpy() - domain[0]) / (domain[1] - domain[0])
    occupied, sides = points, {}
    for row, (x, y) in enumerate(points[:12]):
        for side in (-1, 1):
            distances = side * (occupied[:, 0] - x)
            collides = (distances > 0) & (distances < 0.17) & (abs(occupied[:, 1] - y) < 0.04)
            if 0 < x + side * 0.15 < 1 and not collides.any():
                sides[row] = side
                occupied = np.vstack([occupied, (x + side * 0.07, y), (x + side * 0.14, y)])
                break
    return effects.iloc[list(sides)].assign(side=list(sides.values()))
