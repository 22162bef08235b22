"""Each question's pick by every reading, with the cause of a wrong answer."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcqa_core.analysis.frames import filter_format
from mcqa_core.diagnosis.causes import CAUSES, Integers, classify_causes, compute_chance_shares
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import OPTIONS_ONLY, QUESTION_FIRST
from mcqa_core.questions.model import group_by
from mcqa_core.store.diagnosis_schema import CLOZE, PROBE, ROTATIONS
from mcqa_core.store.run_data import RunData
from mcqa_core.store.schema import QUESTIONS, Table

READINGS = {
    "label_pick": "Label",
    "rotation_pick": "Mean over rotations",
    "cloze_pick": "Cloze",
    "cloze_normalized_pick": "Cloze per character",
    "probe_pick": "Probe",
}
"""Each reading's column, and its title."""
RECOVERABLE = "recoverable"
_COLUMNS = ["question_id", "answer", *READINGS, "cause", RECOVERABLE]
_MAX_IGNORED_CHANGE = 0.25
"""A question is ignored if it changes the centred label logits by less than this share."""


def get_diagnosis(run: RunData) -> pd.DataFrame:
    """question_id, answer, label_pick, rotation_pick, cloze_pick, cloze_normalized_pick,
    probe_pick, cause, recoverable. Picks are labels of the given order, under question-first.

    A right answer has no cause and is not recoverable. Empty without `--diagnose`.
    """
    return diagnose_questions(run)[_COLUMNS]


def select_diagnoses(run: RunData, group: str | None = None) -> pd.DataFrame:
    """The rows of `diagnose_questions` in `group`."""
    rows = diagnose_questions(run)
    return rows[rows["question_id"].isin(run.questions()["question_id"][run.get_group_mask(group)])]


def find_wrong_answers(run: RunData, cause: str | None, group: str | None = None) -> pd.DataFrame:
    """`get_diagnosis` with each question and its options. `cause` may also be `recoverable`."""
    rows = select_diagnoses(run, group).dropna(subset="cause")
    if cause:
        rows = rows[rows[RECOVERABLE] if cause == RECOVERABLE else rows["cause"] == cause]
    return rows[_COLUMNS].merge(run.questions()[["question_id", "group", "question", "options"]])


@memoize_per_run
def diagnose_questions(run: RunData) -> pd.DataFrame:
    """`get_diagnosis`, plus set_id, group, n_options, and the chance of each cause and of
    `recoverable` as `chance: NAME`.
    """
    chance_columns = [f"chance: {name}" for name in (*CAUSES, RECOVERABLE)]
    blocks = [_diagnose_block(run, *block) for block in _split_by_orders(run)]
    rows = pd.concat(blocks) if blocks else pd.DataFrame(columns=[*_COLUMNS, *chance_columns])
    questions = run.questions()[["question_id", "set_id", "group", "n_options"]]
    rows = questions.merge(rows, on="question_id")
    labels = dict(enumerate(run.labels))
    return rows.assign(
        **{name: rows[name].map(labels).astype(str) for name in ("answer", *READINGS)}
    )


def _split_by_orders(run: RunData) -> Iterator[tuple[list[str], Integers, np.ndarray]]:
    """The ids of the questions that have the same rotations, those rotations as [rotation, label],
    and the logits as [question, rotation, label].
    """
    rows = run.read_table(ROTATIONS)
    ids, orders, logits = (
        rows[name].tolist() for name in ("question_id", "option_order", "logits")
    )
    by_question = group_by(range(len(ids)), ids.__getitem__).values()
    by_orders = group_by(by_question, lambda indices: tuple(orders[i].tobytes() for i in indices))
    for block in by_orders.values():
        yield (
            [ids[indices[0]] for indices in block],
            np.array([orders[index] for index in block[0]]),
            np.array([[logits[index] for index in indices] for indices in block]),
        )


def _diagnose_block(
    run: RunData, question_ids: list[str], orders: Integers, logits: np.ndarray
) -> pd.DataFrame:
    def select_values(rows: pd.DataFrame, column: str) -> np.ndarray:
        return np.array(rows.set_index("question_id")[column][question_ids].tolist())

    def find_picks(table: Table, column: str) -> np.ndarray:
        if (rows := run.read_table(table)).empty:
            return np.full(len(question_ids), -1)
        return select_values(rows, column).argmax(axis=1)

    answers = select_values(run.read_table(QUESTIONS), "answer")
    # The main pass's logits stand for the given order, as another batch may round a tie otherwise.
    logits[:, 0], control_logits = (
        select_values(filter_format(run.prompts(), format), "logits")
        for format in (QUESTION_FIRST, OPTIONS_ONLY)
    )
    labels = logits.argmax(axis=2)
    # Log-probabilities differ from logits by a constant in each rotation, so they rank alike.
    option_logits = np.take_along_axis(logits, orders.argsort(axis=1)[None], axis=2)
    picks = {
        "label_pick": labels[:, 0],
        "rotation_pick": option_logits.mean(axis=1).argmax(axis=1),
        "cloze_pick": find_picks(CLOZE, "log_likelihoods"),
        "cloze_normalized_pick": find_picks(CLOZE, "per_character"),
        "probe_pick": find_picks(PROBE, "scores"),
    }
    is_wrong = labels[:, 0] != answers
    causes = classify_causes(
        orders, labels, answers, _ignores_question(logits[:, 0], control_logits)
    )
    recoverable, recoverable_chance = _score_recovery(picks, answers, orders.shape[1])
    shares = {answer: compute_chance_shares(orders, answer) for answer in set(answers)}
    chances = zip(CAUSES, np.transpose([shares[answer] for answer in answers]), strict=True)
    return pd.DataFrame(
        {"question_id": question_ids, "answer": answers, **picks}
        | {"cause": pd.Series(causes).where(is_wrong), RECOVERABLE: recoverable & is_wrong}
        | {f"chance: {cause}": values for cause, values in chances}
        | {f"chance: {RECOVERABLE}": recoverable_chance}
    )


def _ignores_question(logits: np.ndarray, control_logits: np.ndarray) -> NDArray[np.bool_]:
    """[question]: whether the options-only control gives nearly the same logits."""
    return (logits - control_logits).std(axis=1) < _MAX_IGNORED_CHANGE * logits.std(axis=1)


def _score_recovery(
    picks: dict[str, np.ndarray], answers: Integers, option_count: int
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Whether two of rotations, cloze and probe pick the key, and the same rate for a decoy.

    A decoy is a wrong option. The label's pick serves only among two options: the readings tend to
    agree with it, and a missed key is by definition not that pick.
    """
    options = np.arange(option_count)
    label, rotation, cloze, normalized, probe = (picks[r][:, None] == options for r in READINGS)
    is_selected = np.sum([rotation, cloze | normalized, probe], axis=0) >= 2
    is_key = answers[:, None] == options
    is_decoy = ~is_key & (~label | (option_count == 2))
    return is_selected[is_key], is_selected.mean(axis=1, where=is_decoy)
