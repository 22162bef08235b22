"""The forced answer along a reasoning: of a whole run, and of one prompt."""

import altair as alt
import pandas as pd

from mcqa_core.charts.bands import band_chart
from mcqa_core.charts.encodings import create_tooltips
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.palette import FORMAT_COLOURS
from mcqa_core.charts.style import HALF_WIDTH, AnyChart, apply_style


def draw_settling(settling: pd.DataFrame) -> AnyChart:
    """Draw `Run.summarize_settling`."""
    titles = ("Part of the reasoning, %", "Answers settled")
    return band_chart(settling, "percent", "format", FORMAT_COLOURS, titles=titles)


def draw_knockout(knockout: pd.DataFrame) -> AnyChart:
    """Draw `Run.summarize_reasoning_knockout`."""
    return interval_chart(
        knockout.assign(hidden="Attention knockout: " + knockout["hidden"]),
        "hidden",
        title="Answers unchanged",
        number=".0%",
        min_height=180,
    )


def draw_forced_answers(
    probabilities: pd.DataFrame, answer: str, width: int = HALF_WIDTH
) -> AnyChart:
    """Draw `tabulate_forced_probabilities`: a line for each label. `answer` is the right one."""
    table = probabilities.replace({"label": {answer: f"{answer} (right)"}})
    legend = alt.Legend(symbolOpacity=1, columns=6)
    base = alt.Chart().encode(
        x=alt.X(
            "tokens:Q",
            title="Tokens of reasoning",
            scale=alt.Scale(nice=False),
            axis=alt.Axis(grid=False, tickMinStep=1, format="d"),
        ),
        y=alt.Y(
            "probability:Q",
            title="Probability",
            scale=alt.Scale(domain=[0, 1]),
            axis=alt.Axis(format=".0%", tickCount=5),
        ),
        color=alt.Color(
            "label:N", sort=None, title=None, scale=alt.Scale(scheme="dark2"), legend=legend
        ),
    )
    tooltip = create_tooltips("label", "tokens", "text", probability=".1%")
    lines, points = base.mark_line(), base.mark_circle(size=28, opacity=1).encode(tooltip=tooltip)
    return apply_style(alt.layer(lines, points, data=table), (width, 180), fit=True)
