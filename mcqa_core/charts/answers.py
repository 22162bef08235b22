"""One answer's options and heads. An outline shows each bar before any intervention."""

from typing import Any

import altair as alt
import pandas as pd

from mcqa_core.charts.encodings import create_condition, create_tooltips
from mcqa_core.charts.labels import create_axis_labels, shorten_labels, stack_axis_labels
from mcqa_core.charts.palette import FORMAT_COLOURS, GREY, INK
from mcqa_core.charts.sizing import make_resizable, select_first_rows
from mcqa_core.charts.style import HALF_WIDTH, MONO, AnyChart, apply_style

_ROW_HEIGHT, _BAR_HEIGHT = 21, 13
_STACKED_ROW_HEIGHT, _MAX_INLINE_WIDTH = 38, 132


@make_resizable
def options_chart(
    options: pd.DataFrame,
    format: str,
    answer: str,
    width: int = HALF_WIDTH,
    max_rows: int | None = None,
) -> AnyChart:
    """Draw `answer_probabilities`. `answer` is the label to colour.

    If an option is too long to stand beside its bar, each stands above its bar.
    """
    table, note = select_first_rows(options, "label", max_rows, "options")
    texts = shorten_labels(table["option"], width - 80)
    rows = {label: f"{label}) {texts[text]}" for label, text in table[["label", "option"]].values}
    is_stacked = texts != shorten_labels(table["option"], _MAX_INLINE_WIDTH)
    step = _STACKED_ROW_HEIGHT if is_stacked else _ROW_HEIGHT
    placement = stack_axis_labels(step + _BAR_HEIGHT + 3) if is_stacked else {}
    table = table.assign(is_answer=table["label"] == answer)
    base = alt.Chart().encode(
        y=_encode_rows("label", table, **placement | create_axis_labels(rows))
    )
    x = alt.X("probability:Q", scale=alt.Scale(domain=[0, 1]), axis=None)
    tooltip = create_tooltips("label", "option", probability=".2%", before=".2%", logit=".2f")
    colour = alt.ColorValue(**create_condition("datum.is_answer", FORMAT_COLOURS[format], GREY))
    chart = alt.layer(
        base.mark_bar(height=_BAR_HEIGHT, cornerRadius=2).encode(x=x, color=colour),
        *_draw_annotations(base, "probability", ".1%", tooltip),
        data=table,
    )
    return apply_style(chart, (width, step * len(table)), fit=True, notes=[note])


@make_resizable
def heads_chart(
    heads: pd.DataFrame,
    format: str,
    reach: tuple[float, float],
    width: int = HALF_WIDTH,
    max_rows: int | None = None,
) -> AnyChart:
    """Draw `answer_heads`, with `reach` as the x domain."""
    heads, note = select_first_rows(heads, "name", max_rows, "heads")
    base = alt.Chart().encode(y=_encode_rows("name", heads, labels=False))
    scale, axis = alt.Scale(domain=reach), alt.Axis(tickCount=4)
    x = alt.X("effect:Q", title="Direct effect, logits", scale=scale, axis=axis)
    tooltip = create_tooltips("name", effect=".3f", before=".3f")
    colour = alt.ColorValue(**create_condition("datum.effect > 0", FORMAT_COLOURS[format], GREY))
    chart = alt.layer(
        base.mark_bar(height=_BAR_HEIGHT, cornerRadius=2).encode(x=x, color=colour),
        # Text marks, as axis labels have no datum and so cannot be links.
        base.mark_text(font=MONO, fontSize=12, align="right", x=-8).encode(
            text=alt.Text("name:N"),
            opacity=alt.OpacityValue(**create_condition("datum.off", 0.45, 1)),
        ),
        *_draw_annotations(base, "effect", ".2f", tooltip),
        data=heads,
    )
    return apply_style(chart, (width, _ROW_HEIGHT * len(heads)), fit=True, notes=[note])


def _encode_rows(field: str, table: pd.DataFrame, **axis_options: Any) -> alt.Y:
    axis = alt.Axis(labelOpacity=1, **axis_options)
    return alt.Y(f"{field}:N", scale=alt.Scale(domain=list(table[field])), title=None, axis=axis)


def _draw_annotations(
    base: alt.Chart, field: str, number: str, tooltip: list[alt.Tooltip]
) -> list[alt.Chart]:
    """Outlines, values, and a transparent layer that gives each whole row a tooltip."""
    return [
        base.mark_bar(height=_BAR_HEIGHT, cornerRadius=2, filled=False, stroke=INK, strokeWidth=1)
        .encode(x=alt.X("before:Q"), opacity=alt.OpacityValue(0.55))
        .transform_filter(f"datum.before != datum.{field}"),
        base.transform_calculate(shown=f"datum.off ? 'off' : format(datum.{field}, '{number}')")
        .mark_text(x="width", dx=48, align="right", fontWeight=600)
        .encode(text=alt.Text("shown:N")),
        base.mark_rect(x=0, x2="width", fill="transparent").encode(tooltip=tooltip),
    ]
