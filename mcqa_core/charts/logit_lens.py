"""The logit lens: of a whole run, and of one prompt."""

import altair as alt
import numpy as np
import pandas as pd

from mcqa_core.analysis.logit_lens import ACCURACY, CENTRED_LOGIT
from mcqa_core.charts.bands import band_chart
from mcqa_core.charts.encodings import create_condition, create_tooltips
from mcqa_core.charts.palette import ACCENT, FORMAT_COLOURS, GREY
from mcqa_core.charts.scales import compute_domain
from mcqa_core.charts.style import HALF_WIDTH, AnyChart, apply_style


def lens_chart(curves: pd.DataFrame, measure: str = ACCURACY) -> AnyChart:
    """Draw one measure of `lens_by_layer`."""
    table = curves[curves["measure"] == measure]
    if measure == ACCURACY:
        return band_chart(table, "layer", "format", FORMAT_COLOURS, titles=("Layer", "Accuracy"))
    titles = ("Layer", f"Right label’s {CENTRED_LOGIT}")
    domain = compute_domain(table[["value", "low", "high"]])
    return band_chart(
        table, "layer", "format", FORMAT_COLOURS, titles=titles, number=".1f", domain=domain
    )


def prompt_lens_chart(
    lens: pd.DataFrame,
    answer: str | None = None,
    format: str | None = None,
    width: int = HALF_WIDTH,
) -> AnyChart:
    """Draw layer, label, logit of one prompt: a line for each label, less the mean of all.

    `answer` is highlighted in the colour of `format`. It defaults to the model's prediction.
    """
    lens = lens.reset_index(drop=True)
    last = lens[lens["layer"] == lens["layer"].max()]
    answer = answer or last["label"].iloc[last["logit"].argmax()]
    table = lens.assign(
        centred=lens["logit"] - lens.groupby("layer")["logit"].transform("mean"),
        marked=lens["label"] == answer,
    )
    table["named_at"] = _spread_labels(
        table.loc[last.index, "centred"], np.ptp(table["centred"]) / 11
    )
    colour = FORMAT_COLOURS.get(format or "", ACCENT)
    axis = alt.Axis(grid=False, tickMinStep=1, format="d")
    base = alt.Chart().encode(
        x=alt.X("layer:Q", title="Layer", scale=alt.Scale(nice=False), axis=axis),
        y=alt.Y("centred:Q", title="Centred logit", axis=alt.Axis(tickCount=5)),
        detail=alt.Detail("label:N"),
        color=alt.ColorValue(**create_condition("datum.marked", colour, GREY)),
    )
    chart = alt.layer(
        base.mark_line().encode(
            strokeWidth=alt.StrokeWidthValue(**create_condition("datum.marked", 2.4, 1))
        ),
        base.mark_circle(size=20, opacity=1).encode(
            tooltip=create_tooltips("label", "layer", logit=".2f", centred=".2f")
        ),
        base.mark_text(align="left", dx=8, fontWeight=600)
        .encode(text=alt.Text("label:N"), y=alt.Y("named_at:Q", title="Centred logit"))
        .transform_filter("isValid(datum.named_at)"),
        data=table,
    )
    return apply_style(chart, (width, 180), fit=True)


def _spread_labels(heights: pd.Series, gap: float) -> pd.Series:
    """Lower each height until it lies `gap` below the next higher one."""
    offsets = gap * heights.rank(method="first", ascending=False)
    return (heights + offsets).loc[offsets.sort_values().index].cummin() - offsets
