"""The causes of wrong answers, and what another reading would win."""

import altair as alt
import pandas as pd

from mcqa_core.charts.encodings import create_tooltips
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.labels import create_axis_labels, shorten_labels
from mcqa_core.charts.palette import CAUSE_COLOURS, INK
from mcqa_core.charts.scales import count_legend_columns, create_scale
from mcqa_core.charts.sizing import make_resizable, select_first_rows
from mcqa_core.charts.style import FULL_WIDTH, HALF_WIDTH, AnyChart, apply_style
from mcqa_core.formatting import format_percent

_TOOLTIP_FORMATS = dict.fromkeys(("value", "low", "high", "chance"), ".1%") | {"n": ","}


@make_resizable
def cause_chart(causes: pd.DataFrame, width: int = HALF_WIDTH) -> AnyChart:
    """Draw `summarize_causes`."""
    base = alt.Chart().encode(
        y=alt.Y("cause:N", sort=None, title=None),
        tooltip=create_tooltips("cause", **_TOOLTIP_FORMATS),
    )
    layers = [
        base.mark_bar(height=24, opacity=0.8).encode(
            x=_encode_share(), color=_encode_cause(causes, legend=None)
        ),
        base.mark_rule(color=INK).encode(x=alt.X("low:Q"), x2=alt.X2("high:Q")),
        base.mark_point(shape="diamond", color=INK, size=70, strokeWidth=1.5, opacity=1).encode(
            x=alt.X("chance:Q")
        ),
        base.mark_text(x="width", dx=14, align="left", fontWeight=600).encode(
            text=alt.Text("value:Q", format=".1%")
        ),
    ]
    return apply_style(alt.layer(*layers, data=causes), (width, 52 * len(causes)), fit=True)


@make_resizable
def group_cause_chart(
    causes: pd.DataFrame, width: int = FULL_WIDTH, max_rows: int | None = None
) -> AnyChart:
    """Draw `summarize_group_causes`."""
    causes, note = select_first_rows(causes, "group", max_rows, "groups")
    names = shorten_labels(causes["group"], 0.4 * width)
    counts = causes.groupby("group")["n"].sum()
    axis = create_axis_labels({group: f"{name} ({counts[group]})" for group, name in names.items()})
    rows = causes.assign(rank=range(len(causes)))
    legend = alt.Legend(columns=count_legend_columns(causes["cause"].nunique(), width))
    bars = alt.Chart(rows).mark_bar(height=18, opacity=0.8)
    bars = bars.encode(
        x=_encode_share(),
        y=alt.Y("group:N", sort=None, title=None, axis=alt.Axis(**axis)),
        color=_encode_cause(causes, legend),
        order=alt.Order("rank:Q"),
        tooltip=create_tooltips("group", "cause", **_TOOLTIP_FORMATS),
    )
    return apply_style(bars, (width, 26 * len(names)), fit=True, notes=[note])


def reading_chart(readings: pd.DataFrame) -> AnyChart:
    """Draw `summarize_readings`. Its first row is the label, which the others are paired with."""
    label, others = readings.iloc[0], readings.iloc[1:]
    table = (100 * others[["value", "low", "high"]]).assign(
        reading=others["reading"] + ": " + others["accuracy"].map(format_percent)
    )
    marks = {f"label: {format_percent(label['accuracy'])}": 0}
    # A symmetric domain keeps the line at 0 clear of the rows' labels.
    limit = float(table[["low", "high"]].abs().to_numpy().max())
    return interval_chart(
        table,
        "reading",
        title="Points of accuracy gained",
        number=".1f",
        domain=(-limit, limit),
        marks=marks,
        min_height=220,
    )


def _encode_share() -> alt.X:
    axis, scale = alt.Axis(format=".0%", tickCount=2), alt.Scale(domain=[0, 1])
    return alt.X("value:Q", title="Share of the wrong answers", scale=scale, axis=axis)


def _encode_cause(causes: pd.DataFrame, legend: alt.Legend | None) -> alt.Color:
    scale = create_scale(CAUSE_COLOURS, causes["cause"])
    return alt.Color("cause:N", scale=scale, legend=legend, title=None)
