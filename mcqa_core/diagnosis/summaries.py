"""How a run's wrong answers divide by cause, and what another reading would win."""

import pandas as pd

from mcqa_core.analysis.intervals import estimate_gap, estimate_rate
from mcqa_core.diagnosis.causes import CAUSES, FIXED_ORDER
from mcqa_core.diagnosis.questions import READINGS, RECOVERABLE, select_diagnoses
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.run_data import RunData

_CAUSE_COLUMNS = ["cause", "value", "low", "high", "n", "chance"]


@memoize_per_run
def summarize_causes(run: RunData, group: str | None = None) -> pd.DataFrame:
    """cause, value, low, high, n, chance: each cause's share and count of the wrong answers.

    `chance` is its share for a model that guesses anew in each rotation.
    """
    wrong = select_diagnoses(run, group).dropna(subset="cause")
    return pd.DataFrame(_estimate_causes(wrong), columns=_CAUSE_COLUMNS)


@memoize_per_run
def summarize_group_causes(run: RunData) -> pd.DataFrame:
    """group, then the columns of `summarize_causes`."""
    groups = select_diagnoses(run).dropna(subset="cause").groupby("group")
    rows = [(group, *row) for group, wrong in groups for row in _estimate_causes(wrong)]
    return pd.DataFrame(rows, columns=["group", *_CAUSE_COLUMNS])


@memoize_per_run
def summarize_readings(run: RunData, group: str | None = None) -> pd.DataFrame:
    """reading, accuracy, value, low, high: `value` is the paired gain over the label."""
    questions, rows = select_diagnoses(run, group), []
    is_right = questions[list(READINGS)].eq(questions["answer"], axis=0)
    for column, title in READINGS.items():
        if questions[column].notna().any():
            gain = estimate_gap(is_right[column], is_right["label_pick"], questions["set_id"])
            rows.append((title, is_right[column].mean(), *gain))
    return pd.DataFrame(rows, columns=["reading", "accuracy", "value", "low", "high"])


@memoize_per_run
def summarize_recovery(run: RunData, group: str | None = None) -> pd.DataFrame:
    """measure, value, low, high: the share of wrong answers that is `recoverable`, its `chance`
    level, and the `excess` over that.
    """
    wrong = select_diagnoses(run, group).dropna(subset="cause")
    observed, chance, set_ids = wrong[RECOVERABLE], wrong[f"chance: {RECOVERABLE}"], wrong["set_id"]
    rows = [
        (RECOVERABLE, *estimate_rate(observed, set_ids)),
        ("chance", *estimate_rate(chance, set_ids)),
        ("excess", *estimate_gap(observed, chance, set_ids)),
    ]
    return pd.DataFrame(rows, columns=["measure", "value", "low", "high"])


def _estimate_causes(wrong: pd.DataFrame) -> list[tuple[object, ...]]:
    """`fixed order` has a row only where it occurs."""
    rows = []
    for cause in CAUSES if len(wrong) else ():
        if (has_cause := wrong["cause"] == cause).any() or cause != FIXED_ORDER:
            estimate = estimate_rate(has_cause, wrong["set_id"])
            rows.append((cause, *estimate, has_cause.sum(), wrong[f"chance: {cause}"].mean()))
    return rows
