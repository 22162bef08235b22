"""A series of runs, from the first checkpoint to the last."""

import pandas as pd

from mcqa_core.charts.bands import band_chart
from mcqa_core.charts.palette import FORMAT_COLOURS
from mcqa_core.charts.scales import compute_domain
from mcqa_core.charts.style import FULL_WIDTH, AnyChart

# Distinct from the format colours of the adjacent chart.
_HEAD_COLOURS = (
    "#7a5ce0", "#10a678", "#b8324f", "#eeb422", "#d873c2", "#8c6d4f", "#7fd0f2", "#6b7078",
)  # fmt: skip


def checkpoint_accuracy_chart(accuracies: pd.DataFrame) -> AnyChart:
    """Draw `accuracy_by_checkpoint`."""
    return band_chart(
        accuracies, "run", "format", FORMAT_COLOURS, titles=("", "Accuracy"), width=FULL_WIDTH
    )


def checkpoint_effects_chart(effects: pd.DataFrame) -> AnyChart:
    """Draw `effects_by_checkpoint`."""
    return band_chart(
        effects,
        "run",
        "name",
        dict(zip(effects["name"].unique(), _HEAD_COLOURS, strict=False)),
        titles=("", "Direct effect, in logits"),
        number=".2f",
        domain=compute_domain(effects[["value", "low", "high"]]),
        width=FULL_WIDTH,
    )
