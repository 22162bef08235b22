"""Each question's outcome in each format."""

import numpy as np
import pandas as pd

from mcqa_core.analysis.averages import select_questions
from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.logged_answers import get_logged_answers
from mcqa_core.analysis.reasoning import get_reasoning
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import COMPARED_FORMATS, FORMATS, QUESTION_FIRST
from mcqa_core.store.run_data import RunData

OUTCOMES = ("wrong in both", "options-first only", "question-first only", "right in both")
FLIPS = OUTCOMES[1:3]
_FILTERS = {"all": OUTCOMES, "flips": FLIPS, "right": OUTCOMES[3:], "wrong": OUTCOMES[:1]}


def find_questions(
    run: RunData,
    search: str = "",
    show: str = "all",
    group: str | None = None,
    detailed: bool = False,
) -> pd.DataFrame:
    """question_id, group, question, options, answer, each format's prediction, outcome, detailed.

    `search` is a literal substring. `show` is `all`, `flips`, `right`, `wrong`, or `log` for
    answers that differ from the log's. A run of a log adds `logged`, from the log's first source.
    A run with reasoning adds `truncated`.
    """
    table = _tabulate_questions(run)
    if show == "log":
        mask = table["logged"].notna() & (table["logged"] != table[QUESTION_FIRST])
    else:
        mask = table["outcome"].isin(_FILTERS[show])
    mask &= run.get_group_mask(group)
    if detailed:
        mask &= table["detailed"]
    if search:
        texts = table[["question_id", "question", "options"]].join(run.questions()["passage"])
        columns = (column.astype("str").str for _, column in texts.items())
        mask &= np.any([text.contains(search, case=False, regex=False) for text in columns], axis=0)
    return table[mask].reset_index(drop=True)


def select_question_prompts(run: RunData, question_id: str) -> pd.DataFrame:
    """One question's rows of `RunData.prompts`, indexed by format."""
    prompts = run.prompts()
    return prompts[prompts["question_id"] == question_id].set_index("format").loc[list(FORMATS)]


def label_probabilities(run: RunData, question_id: str) -> pd.DataFrame:
    """format, label, probability, correct: next-token probabilities of one question's labels."""
    rows = []
    for format, prompt in select_question_prompts(run, question_id).iterrows():
        odds = np.exp(prompt["logits"] - np.max(prompt["logits"]), dtype=float)
        for label, share in zip(run.labels, odds / odds.sum(), strict=False):
            probability = share * prompt["label_probability"]
            rows.append((format, label, probability, label == prompt["answer"]))
    return pd.DataFrame(rows, columns=["format", "label", "probability", "correct"])


@memoize_per_run
def _tabulate_questions(run: RunData) -> pd.DataFrame:
    questions = run.questions()
    first, second = (select_questions(run, format, "correct") for format in COMPARED_FORMATS)
    options = [None if texts is None else " | ".join(texts) for texts in questions["options"]]
    question_ids, logged, optional_columns = questions["question_id"], get_logged_answers(run), {}
    if len(logged):
        labels = logged.drop_duplicates("question_id").set_index("question_id")["logged"]
        optional_columns["logged"] = question_ids.map(labels.fillna("none"))
    if run.record.settings.reasoning:
        truncated_ids = get_reasoning(run).query("is_truncated")["question_id"]
        optional_columns["truncated"] = question_ids.isin(truncated_ids)
    return questions[["question_id", "group", "question"]].assign(
        options=pd.Series(options),
        answer=questions["answer"],
        **{f: filter_format(run.prompts(), f)["predicted"].to_numpy() for f in COMPARED_FORMATS},
        **optional_columns,
        outcome=np.array(OUTCOMES)[2 * first + second],
        detailed=questions["question_id"].isin(run.detailed_questions()),
    )
