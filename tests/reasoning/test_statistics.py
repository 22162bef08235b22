"""The statistics of a run whose forced answers and knockouts are planted."""

import numpy as np
import pyarrow as pa
import pytest

from mcqa_core import open_run
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.reports.reasoning import describe_answer_source, describe_settling
from mcqa_core.store.reasoning_schema import FORCED_ANSWERS, REASONING, REASONING_KNOCKOUT
from mcqa_core.store.writer import rewrite_run
from tests.synthetic import write_synthetic

PATHS = ["RRRRR", "WWRRR", "RWWRR", "WWWRW"]
"""At 0, 10, ... 40 tokens, whether the forced answer is right or wrong."""


def write_planted_run(directory, flipping_knockouts):
    run = open_run(write_synthetic(directory))
    reasoning, forced, knockout = [], [], []
    for number, question in enumerate(run.questions().itertuples()):
        key = {"question_id": question.question_id, "format": QUESTION_FIRST}
        right = run.labels.index(question.answer)
        answers = [(right + (mark == "W")) % 4 for mark in PATHS[number % 4]]
        reasoning.append(key | {"is_truncated": False})
        for point, answer in enumerate(answers):
            forced.append(key | {"tokens": 10 * point, "logits": np.eye(4)[answer]})
        for name in ("reasoning", "options", "both"):
            answer = (answers[-1] + (name in flipping_knockouts)) % 4
            knockout.append(key | {"hidden": name, "logits": np.eye(4)[answer]})
    rows = {REASONING: reasoning, FORCED_ANSWERS: forced, REASONING_KNOCKOUT: knockout}
    rewrite_run(run.path, run.record, {t: [pa.Table.from_pylist(x)] for t, x in rows.items()})
    return open_run(run.path)


def test_an_answer_settles_at_its_last_change(tmp_path):
    run = write_planted_run(tmp_path, ())
    assert [*run.get_reasoning()["settled_tokens"][:4]] == [0, 20, 30, 40]
    expected = [0.25] * 5 + [0.5] * 3 + [0.75] * 2 + [1]
    assert [*run.summarize_settling()["value"]] == pytest.approx(expected)
    sentence = describe_settling(run, QUESTION_FIRST)
    assert "50% before the reasoning and 75% after it" in sentence
    assert "after a median 75% of the reasoning" in sentence


@pytest.mark.parametrize(
    ("flipping_knockouts", "expected", "finding"),
    [
        (("reasoning", "both"), [0, 1, 0], "more from the reasoning"),
        (("options", "both"), [1, 0, 0], "more from the options"),
        (("both",), [1, 1, 0], "do not differ clearly"),
    ],
)
def test_the_source_is_the_part_whose_knockout_changes_the_answer(
    tmp_path, flipping_knockouts, expected, finding
):
    run = write_planted_run(tmp_path, flipping_knockouts)
    assert [*run.summarize_reasoning_knockout()["value"]] == pytest.approx(expected)
    assert finding in describe_answer_source(run, QUESTION_FIRST)


def test_a_run_without_reasoning_has_empty_frames(tmp_path):
    run = open_run(write_synthetic(tmp_path))
    assert run.get_reasoning().empty
    assert run.get_forced_answers().empty
    assert run.summarize_settling().empty
    assert run.summarize_reasoning_knockout().empty
