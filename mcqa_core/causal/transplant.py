"""Transplant: each option's question-first projection is patched into the options-first prompt."""

import pandas as pd

from mcqa_core.analysis.frames import estimate_accuracy, estimate_by_group, filter_format
from mcqa_core.analysis.intervals import UNKNOWN, Estimate, estimate_recovery, estimate_share
from mcqa_core.causal.trials import pivot_accuracy
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.store.causal_schema import CLEAN, TRANSPLANT
from mcqa_core.store.run_data import RunData

NONE, MARK, RANDOM, OTHER_QUESTION = "none", "mark", "random", "other-question"
"""The values of `condition`."""
CONTROLS = (RANDOM, OTHER_QUESTION)
_MIN_GAP = 0.1


@memoize_per_run
def summarize_transplant(run: RunData) -> pd.DataFrame:
    """condition (none, mark, random, other-question or question-first), accuracy, low, high,
    questions.
    """
    trials = _read_trials(run)
    return estimate_by_group(trials, ["condition"], "accuracy", estimate_accuracy, questions=len)


def has_format_gap(run: RunData) -> bool:
    """Whether the accuracy gap between the formats is large enough to evaluate a transplant."""
    clean = run.read_trials(CLEAN)
    accuracy = (clean["predicted"] == clean["answer"]).groupby(clean["format"]).mean()
    return bool(accuracy[QUESTION_FIRST] - accuracy[OPTIONS_FIRST] >= _MIN_GAP)


def estimate_gap_recovery(run: RunData) -> Estimate:
    """The fraction of the accuracy gap between the formats that the transplant recovers."""
    if (trials := _read_trials(run)).empty:
        return UNKNOWN
    rates = pivot_accuracy(trials, "condition")
    return estimate_recovery(rates[MARK], rates[NONE], rates[QUESTION_FIRST], rates["set_id"])


def has_sized_controls(run: RunData) -> bool:
    """Older runs have only `RANDOM`, with an edit too small to change an answer."""
    return OTHER_QUESTION in set(run.read_table(TRANSPLANT)["condition"])


def estimate_control_margin(run: RunData) -> Estimate:
    """`estimate_gap_recovery`, less that of the more accurate control. Needs sized controls."""
    rates = pivot_accuracy(_read_trials(run), "condition")
    control = max((rates[name] for name in CONTROLS), key=pd.Series.mean)
    gap = rates[QUESTION_FIRST] - rates[NONE]
    return estimate_share(rates[MARK] - control, gap, rates["set_id"])


def _read_trials(run: RunData) -> pd.DataFrame:
    """With the clean prompts of both formats as further conditions."""
    trials, clean = run.read_trials(TRANSPLANT), run.read_trials(CLEAN)
    if trials.empty:
        return trials
    baseline = filter_format(clean, OPTIONS_FIRST).assign(condition=NONE)
    reference = filter_format(clean, QUESTION_FIRST).assign(condition=QUESTION_FIRST)
    return pd.concat([baseline, trials, reference], ignore_index=True)
