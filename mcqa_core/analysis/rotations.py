"""Accuracy that a label bias cannot raise: an item must be correct in every rotation."""

import pandas as pd

from mcqa_core.analysis.accuracy import select_prompts
from mcqa_core.analysis.intervals import estimate_rate
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import FORMATS
from mcqa_core.store.run_data import RunData


def is_rotated(run: RunData) -> bool:
    return bool(run.questions()["item_id"].notna().any())


@memoize_per_run
def right_in_all_rotations(run: RunData, group: str | None = None) -> pd.DataFrame:
    """format, value, low, high, n: the share of items. Without `--rotate`, each has one order."""
    questions = run.questions()[run.get_group_mask(group)]
    item_ids = questions["item_id"].fillna(questions["question_id"]).to_numpy()
    rows = []
    for format in FORMATS:
        items = select_prompts(run, group, format).groupby(item_ids, sort=False)
        estimate = estimate_rate(items["correct"].all(), items["set_id"].first())
        rows.append((format, *estimate, items.ngroups))
    return pd.DataFrame(rows, columns=["format", "value", "low", "high", "n"])
