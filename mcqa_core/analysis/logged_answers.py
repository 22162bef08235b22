"""How often a run's question-first answers agree with those of the evaluation log that it read."""

import pandas as pd

from mcqa_core.analysis.frames import estimate_by_group, filter_format
from mcqa_core.analysis.intervals import estimate_rate
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.store.run_data import RunData
from mcqa_core.store.schema import LOGGED_ANSWERS


@memoize_per_run
def get_logged_answers(run: RunData) -> pd.DataFrame:
    """question_id, source, logged, set_id, group, answer, predicted, agrees.

    `source` is a metric, filter or epoch. `logged` is missing where the response names no option.
    """
    rows = run.read_table(LOGGED_ANSWERS)
    rows["logged"] = rows["logged"].map(dict(enumerate(run.labels))).astype(str)
    prompts = filter_format(run.prompts(), QUESTION_FIRST)
    rows = rows.merge(prompts[["question_id", "set_id", "group", "answer", "predicted"]])
    return rows.assign(agrees=rows["logged"] == rows["predicted"])


@memoize_per_run
def summarize_log_agreement(run: RunData, group: str | None = None) -> pd.DataFrame:
    """source, agreement, low, high, chance, n, unanswered, logged_accuracy, accuracy.

    `chance` is the agreement of independent answers with the same label frequencies.
    """
    rows, question_ids = get_logged_answers(run), run.questions()["question_id"]
    return estimate_by_group(
        rows[rows["question_id"].isin(question_ids[run.get_group_mask(group)])],
        ["source"],
        "agreement",
        lambda x: estimate_rate(x["agrees"], x["set_id"]),
        chance=_compute_chance,
        n=len,
        unanswered=lambda x: x["logged"].isna().sum(),
        logged_accuracy=lambda x: (x["logged"] == x["answer"]).mean(),
        accuracy=lambda x: (x["predicted"] == x["answer"]).mean(),
    )


def _compute_chance(rows: pd.DataFrame) -> float:
    return (rows["logged"].value_counts() * rows["predicted"].value_counts()).sum() / len(rows) ** 2
