"""Conflict: the answer direction is added to one option, and a later question asks for another."""

from functools import partial

import pandas as pd

from mcqa_core.analysis.frames import estimate_accuracy, estimate_by_group
from mcqa_core.causal.trials import join_clean_trials
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.causal_schema import CONFLICT
from mcqa_core.store.run_data import RunData


@memoize_per_run
def summarize_conflict(run: RunData) -> pd.DataFrame:
    """strength, follows (question or mark), share, low, high. Strength 0 is the clean prompt."""
    trials = join_clean_trials(run, CONFLICT)
    clean = trials.assign(strength=0.0, predicted=trials["clean_predicted"])
    trials = pd.concat([clean.drop_duplicates("question_id"), trials])
    trials = trials.rename(columns={"answer": "question", "target": "mark"})
    sides = trials.melt(["set_id", "strength", "predicted"], ["question", "mark"], "follows")
    estimate = partial(estimate_accuracy, expected="value")
    return estimate_by_group(sides, ["strength", "follows"], "share", estimate)
