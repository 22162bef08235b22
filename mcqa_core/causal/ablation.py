"""Mean ablation of the top heads: the loss in logit and accuracy, including indirect effects."""

import numpy as np
import pandas as pd

from mcqa_core.analysis.frames import estimate_by_group
from mcqa_core.analysis.intervals import Estimate, estimate_mean
from mcqa_core.causal.trials import gather_logits, join_clean_trials
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.causal_schema import ABLATION
from mcqa_core.store.run_data import RunData


@memoize_per_run
def summarize_ablation(run: RunData) -> pd.DataFrame:
    """format, chosen_in, heads (top or random), k, logit_change, low, high, accuracy."""
    return estimate_by_group(
        join_clean_trials(run, ABLATION),
        ["format", "chosen_in", "heads", "k"],
        "logit_change",
        _estimate_logit_change,
        accuracy=lambda rows: (rows["predicted"] == rows["answer"]).mean(),
    )


def _estimate_logit_change(trials: pd.DataFrame) -> Estimate:
    ablated, clean = (
        gather_logits(trials, "answer", column) - np.array([row.mean() for row in trials[column]])
        for column in ("logits", "clean_logits")
    )
    return estimate_mean(ablated - clean, trials["set_id"])
