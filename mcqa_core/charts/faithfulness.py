"""The checks of a circuit: what it restores at each size, and what the last tokens carry."""

import altair as alt
import pandas as pd

from mcqa_core.analysis.frames import filter_format
from mcqa_core.charts.bands import band_chart
from mcqa_core.charts.encodings import create_condition, create_tooltips
from mcqa_core.charts.palette import ACCENT, FORMAT_COLOURS, GREY, INK
from mcqa_core.charts.sizing import make_resizable
from mcqa_core.charts.style import HALF_WIDTH, AnyChart, apply_style
from mcqa_core.circuits.frames import FAITHFUL
from mcqa_core.prompts.formats import COMPARED_FORMATS

_OUTCOME_STYLES = {
    "own": ("no change", GREY),
    "content": ("the donor’s word", "#b05cd6"),
    "position": ("its position", "#d9a010"),
    "label": ("its label", ACCENT),
}
_CIRCUIT_LABELS = {
    "node": {
        "own": "top nodes",
        "random": "random nodes",
        "complement": "all but the top nodes",
        "gradients": "top nodes by gradient",
    },
    "head": {
        "own": "its own heads",
        "other format": "the other format’s",
        "random": "random heads",
    },
}


@make_resizable
def faithfulness_chart(
    curves: pd.DataFrame, format: str, unit: str = "node", width: int = HALF_WIDTH
) -> AnyChart:
    """Draw one format and unit of `Run.faithfulness`, with a line for each counterfactual."""
    measured = set(curves["circuit"][curves["unit"] == unit])
    labels = {name: label for name, label in _CIRCUIT_LABELS[unit].items() if name in measured}
    all_formats = curves[(curves["unit"] == unit) & curves["circuit"].isin(labels)]
    table = filter_format(all_formats, format)
    table["nodes"] = table["circuit"].map(labels)
    (other,) = set(COMPARED_FORMATS) - {format}
    colours = {"own": FORMAT_COLOURS[format], "other format": FORMAT_COLOURS[other]}
    colours |= {"random": GREY, "complement": "#b05cd6", "gradients": "#d9a010"}
    scale = alt.Scale(domain=list(labels.values()), range=[colours[name] for name in labels])
    counterfactuals = list(dict.fromkeys(all_formats["counterfactual"]))
    sizes = sorted(set(table["size"].tolist()))
    domain = (min(0, all_formats["value"].min() - 0.02), max(1, all_formats["value"].max() + 0.02))
    legend = alt.Legend(columns=1, symbolOpacity=1)
    base = alt.Chart().encode(
        x=alt.X(
            "size:Q",
            title="Nodes" if unit == "node" else "Whole heads, with every MLP running",
            scale=alt.Scale(type="log", domain=(sizes[0] / 1.1, sizes[-1] * 1.1), nice=False),
            axis=alt.Axis(grid=False, values=sizes, format="d"),
        ),
        color=alt.Color("nodes:N", scale=scale, title=None, legend=legend),
        detail=alt.Detail("counterfactual:N"),
    )
    y = alt.Y(
        "value:Q",
        title="Logit difference restored",
        scale=alt.Scale(domain=domain, clamp=True, nice=False),
        axis=alt.Axis(format=".0%", tickCount=5),
    )
    dashes = alt.StrokeDash(
        "counterfactual:N",
        scale=alt.Scale(domain=counterfactuals, range=[[1, 0], [5, 3]]),
        title=None,
        legend=alt.Legend(columns=1, symbolStrokeColor=INK, symbolSize=300),
    )
    threshold = alt.Chart({"values": [{"value": FAITHFUL}]}).encode(y=y)
    tooltip = create_tooltips(
        "nodes", "counterfactual", "size", "pairs", value=".0%", low=".0%", high=".0%"
    )
    chart = alt.layer(
        threshold.mark_rule(strokeDash=[2, 3], color=GREY),
        threshold.mark_text(text="faithful", x=2, dy=-7, align="left", opacity=0.72, fontSize=11),
        base.mark_rule(strokeWidth=5, opacity=0.25).encode(y=alt.Y("low:Q"), y2=alt.Y2("high:Q")),
        base.mark_line(strokeWidth=2).encode(y=y, strokeDash=dashes),
        # Both controls are usually near 0, so one has larger points to stay visible.
        base.mark_circle(opacity=1).encode(
            y=y,
            tooltip=tooltip,
            size=alt.SizeValue(**create_condition("datum.circuit == 'random'", 130, 36)),
        ),
        data=table,
    )
    return apply_style(chart, (width, 180), fit=True)


def carried_chart(shares: pd.DataFrame, format: str) -> AnyChart:
    """Draw one format of `Run.carried`."""
    table = filter_format(shares, format).rename(columns={"share": "value"})
    table = table.assign(follows=[_OUTCOME_STYLES[outcome][0] for outcome in table["outcome"]])
    titles = ("Layer patched with the donor’s state", "Answers")
    return band_chart(table, "layer", "follows", dict(_OUTCOME_STYLES.values()), titles=titles)
