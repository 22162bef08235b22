"""How the budget for token-level detail is allocated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcqa_core.analysis import outcomes
from mcqa_core.analysis.profiles import rank_questions
from precompute.passes.attribution.leading_heads import find_leading_heads
from tests import tiny
from tests.running import measure_run, read_stored_rows, set_tuning


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    return tiny.write_questions(tmp_path_factory.mktemp("many") / "q.jsonl", tiny.crossed_rows(16))


@pytest.fixture(scope="module")
def run(llama, questions, tmp_path_factory):
    return measure_run(llama, questions, tmp_path_factory.mktemp("out"), detail_mb=0.7)[1]


def test_detail_stays_within_its_budget(run):
    cells = sum(len(row["effect"]) for row in read_stored_rows(run.path)["token_detail"])
    assert 0.65e6 < 8 * cells <= 0.7e6
    assert 0 < len(run.detailed_questions()) < len(run.questions()) * 2 / 3


def test_each_leading_head_has_its_strongest_question(run):
    for layer, head in run.detailed_heads():
        assert rank_questions(run, f"L{layer}H{head}")["detailed"][0]


@pytest.mark.parametrize("kind", ["flips", "wrong"])
def test_flips_and_wrong_answers_have_tokens(run, kind):
    assert outcomes.find_questions(run, show=kind)["detailed"][:2].tolist() == [True, True]


@pytest.mark.parametrize("candidate_count", [0, 12])
def test_questions_without_journaled_detail_are_measured_again_alike(
    candidate_count, llama, questions, tmp_path, monkeypatch
):
    """With 12 candidates, only some batches journal all 6 leading heads."""
    target = "precompute.passes.attribution"
    monkeypatch.setattr(f"{target}.token_detail.get_detailed_head_count", lambda _: 6)
    set_tuning(monkeypatch, batch_tokens=300)
    _, run = measure_run(llama, questions, tmp_path / "all", detail_mb=0.2)
    monkeypatch.setattr(f"{target}.plan._get_candidate_head_count", lambda *_: candidate_count)
    _, again = measure_run(llama, questions, tmp_path, detail_mb=0.2)
    assert sorted(again.detailed_questions()) == sorted(run.detailed_questions())
    for question in run.detailed_questions():
        arguments = (question, "options-first", *run.detailed_heads()[-1])
        actual, expected = again.token_detail(*arguments), run.token_detail(*arguments)
        assert actual["token"].equals(expected["token"])
        assert_allclose(
            actual[["attention", "effect"]], expected[["attention", "effect"]], atol=1e-4
        )


def test_a_head_that_works_against_the_answer_leads_too():
    effects = np.array([[0.1, 0.9, -1.5, 0.0, 0.3], [0.8, 0.2, -0.1, 0.0, 0.1]])
    assert find_leading_heads(effects, 4, np.arange(5)) == [1, 0, 2, 4]
