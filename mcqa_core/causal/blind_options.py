"""Blind options: attention knockout from the option tokens to the question."""

import pandas as pd

from mcqa_core.analysis.frames import estimate_accuracy, estimate_by_group, filter_format
from mcqa_core.analysis.intervals import Estimate, estimate_recovery
from mcqa_core.causal.trials import pivot_accuracy
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import OPTIONS_ONLY
from mcqa_core.store.causal_schema import BLIND_OPTIONS, CLEAN
from mcqa_core.store.run_data import RunData


@memoize_per_run
def summarize_blind_options(run: RunData) -> pd.DataFrame:
    """format, hidden (nothing, question or preamble), accuracy, low, high, questions,
    hidden_tokens.
    """
    clean = run.read_trials(CLEAN).assign(hidden="nothing", hidden_tokens=0)
    return estimate_by_group(
        pd.concat([clean, run.read_trials(BLIND_OPTIONS)]),
        ["format", "hidden"],
        "accuracy",
        estimate_accuracy,
        questions=len,
        hidden_tokens=lambda rows: rows["hidden_tokens"].mean(),
    )


def estimate_knockout_loss(run: RunData) -> Estimate:
    """The fraction of the control's margin over options-only that hiding the question removes."""
    rates = pivot_accuracy(run.read_trials(BLIND_OPTIONS), "hidden")
    options_only = filter_format(run.prompts(), OPTIONS_ONLY).set_index("question_id")["correct"]
    return estimate_recovery(
        rates["question"], rates["preamble"], options_only[rates.index], rates["set_id"]
    )
