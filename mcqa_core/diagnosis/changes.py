"""The questions that two runs answer differently, under question-first."""

import numpy as np
import pandas as pd

from mcqa_core.analysis.frames import filter_format
from mcqa_core.diagnosis.questions import get_diagnosis
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.store.run_data import RunData

ONLY_OTHER_RIGHT, ONLY_THIS_RIGHT, BOTH_WRONG, SAME = CHANGES = (
    "right only in the other",
    "right only here",
    "wrong in both",
    "same answer",
)


def compare_answers(run: RunData, other: RunData, group: str | None = None) -> pd.DataFrame:
    """question_id, set_id, group, question, options, answer, pick, cause, other_pick, other_cause,
    change: a row for each question of both runs, in the order of `CHANGES`.

    Picks are in the labels of `run`. Ids repeat between data sets, so a question must also have
    the same text, options and key. Without text, the whole data sets must be equal.
    """
    rows, other_rows = _tabulate_answers(run, run, group), _tabulate_answers(other, run, None)
    keys = ["question_id"]
    if run.record.settings.dataset.digest != other.record.settings.dataset.digest:
        keys += ["passage", "question", "options", "answer"]
        other_rows = other_rows.dropna(subset="question")
    other_picks = other_rows.set_index(keys)[["pick", "cause"]].add_prefix("other_").reset_index()
    rows = rows.merge(other_picks, on=keys).drop(columns="passage")
    picks, other_pick, answers = rows["pick"], rows["other_pick"], rows["answer"]
    changes = np.select(
        [picks == other_pick, picks == answers, other_pick == answers],
        [SAME, ONLY_THIS_RIGHT, ONLY_OTHER_RIGHT],
        BOTH_WRONG,
    )
    rows["change"] = pd.Categorical(changes, CHANGES)
    return rows.sort_values("change", kind="stable", ignore_index=True)


def _tabulate_answers(run: RunData, labelled_as: RunData, group: str | None) -> pd.DataFrame:
    """The questions in their given order of options, with the labels of `labelled_as`."""
    questions, labels = run.questions(), dict(zip(run.labels, labelled_as.labels, strict=False))
    is_unrotated = questions["item_id"].fillna(questions["question_id"]) == questions["question_id"]
    predicted = filter_format(run.prompts(), QUESTION_FIRST)["predicted"]
    rows = questions[["question_id", "set_id", "group", "passage", "question"]].assign(
        options=questions["options"].map(tuple, na_action="ignore"),
        answer=questions["answer"].map(labels),
        pick=predicted.map(labels).to_numpy(),
    )
    causes = get_diagnosis(run)[["question_id", "cause"]]
    return rows[is_unrotated & run.get_group_mask(group)].merge(causes, how="left")
