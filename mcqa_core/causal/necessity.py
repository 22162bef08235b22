"""Necessity: question-first accuracy without the answer direction."""

import pandas as pd

from mcqa_core.analysis.frames import estimate_accuracy, estimate_by_group, filter_format
from mcqa_core.causal.steering import ADDED, REMOVED
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.store.causal_schema import CLEAN, NECESSITY, STEERING
from mcqa_core.store.run_data import RunData

NONE, ERASED, RANDOM = "none", "erase", "random"
"""With steering's `REMOVED` and `ADDED`, the values of `condition`."""


@memoize_per_run
def summarize_necessity(run: RunData) -> pd.DataFrame:
    """condition (none, erase, random, remove or add), accuracy, low, high, questions.

    `remove` and `add` are steering's trials, which a run can have without `erase` and `random`.
    """
    steered = run.read_trials(STEERING).rename(columns={"direction": "condition"})
    removed, added = (steered[steered["condition"] == name] for name in (REMOVED, ADDED))
    # A removal is stored once for each target, on which it does not depend.
    trials = pd.concat([run.read_trials(NECESSITY), removed.drop_duplicates("question_id"), added])
    if not trials.empty:
        clean = filter_format(run.read_trials(CLEAN), QUESTION_FIRST)
        trials = pd.concat([clean.assign(condition=NONE), trials])
    return estimate_by_group(
        trials,
        ["condition"],
        "accuracy",
        estimate_accuracy,
        questions=lambda rows: rows["question_id"].nunique(),
    )
