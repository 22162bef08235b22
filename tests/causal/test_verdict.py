"""From trials with a planted answer to the figures, the sentences and the verdict."""

import shutil
from pathlib import Path

import duckdb
import pytest

from mcqa_core.catalog import SHIPPED
from mcqa_core.causal.verdict import evaluate_claims, evidence, verdict
from mcqa_core.formatting import format_percent
from mcqa_core.reports.causal.answer_direction import (
    report_conflict,
    report_necessity,
    report_option_swap,
    report_transplant,
)
from mcqa_core.reports.causal.negation import report_negation_patching
from mcqa_core.reports.verdict import describe_answer, describe_verdict
from mcqa_core.run import Run
from mcqa_core.store.causal_schema import NEGATION, NEGATION_PATCHING
from mcqa_core.store.reader import read_record
from mcqa_core.store.writer import rewrite_run
from tests.causal.planted import LAYER, erases, first, follows, planted_run, right, stays
from tests.synthetic import synthetic_run

UNCROSSED = {"crossed": False}
OLDER = {"older": True, "site": "newline"}


def claims(run):
    outcomes = verdict(run)
    return outcomes["exists"], outcomes["carries"]


def figures(run, name):
    return next(ruling.explanation for claim, ruling in evaluate_claims(run) if claim.name == name)


def test_a_planted_mark_gives_its_figures(tmp_path):
    run = planted_run(tmp_path, options_first=first)
    found = evidence(run)
    expected = {
        "probe_lead": 0.75,
        "steering_lead": 1,
        "steering_aim": 1,
        "option_share": 1,
        "site_share": 0.8,
        "lead_lost_blind": 1,
        "gap_won": 1,
    }
    assert {name: getattr(found, name).value for name in expected} == pytest.approx(expected)
    assert found.erasing_aim == pytest.approx(1 / 3)
    assert claims(run) == ("supported", "supported")
    assert set(run.probe().query("chosen")["layer"]) == {LAYER}
    assert "80% in their last words" in report_option_swap(run)[0]
    assert "The direction carries the question-first answer." in describe_verdict(run)


@pytest.mark.parametrize(
    ("behaviour", "exists", "carries"),
    [
        ({"site_share": 0.3}, "supported", "contradicted"),
        ({"site_share": 0.5}, "supported", "undecided"),
        ({"probed": first}, "contradicted", "supported"),  # though an early layer finds every one
        ({"steered": stays}, "mixed", "contradicted"),
        ({"steered": stays, "randomly_steered": follows}, "mixed", "contradicted"),
        ({"steered": erases}, "supported", "contradicted"),
        ({"plan": {"questions": 28}}, "undecided", "undecided"),
        ({"plan": {"options": (2,)}}, "supported", "supported"),
        ({"plan": {"options": (2,)}, "steered": lambda *_: 0}, "supported", "contradicted"),
        (OLDER, "supported", "supported"),
        (OLDER | {"site_share": 0.3}, "supported", "not tested"),
        (OLDER | {"site_share": 0.1, "option_share": 0.2}, "supported", "contradicted"),
    ],
)
def test_crossed_questions_are_judged_by_swap_probe_and_steering(
    behaviour, exists, carries, tmp_path
):
    run = planted_run(tmp_path, **{"plan": {"questions": 256}} | behaviour)
    assert claims(run) == (exists, carries)


def test_a_direction_that_only_erases_aims_exactly_at_its_bar(tmp_path):
    found = evidence(planted_run(tmp_path, {"options": (5,)}, steered=erases))
    assert found.steering_aim.value == found.erasing_aim == pytest.approx(1 / 4)


@pytest.mark.parametrize(
    ("behaviour", "carries", "more_would_not_help"),
    [
        ({"options_first": first}, "supported", False),
        ({"transplanted": first}, "supported", False),  # there is no gap to win back
        ({"options_first": first, "transplanted": first}, "mixed", True),
        ({"options_first": first, "transplanted_from_other": first}, "supported", False),
        ({"options_first": first, "transplanted_from_other": right}, "mixed", True),
        ({"blinded": lambda question: question.answer}, "mixed", True),
        ({"steered": stays}, "contradicted", False),
        (OLDER | {"options_first": first}, "not tested", True),
    ],
)
def test_other_questions_are_judged_by_blinding_steering_and_transplant(
    behaviour, carries, more_would_not_help, tmp_path
):
    run = planted_run(tmp_path, UNCROSSED, **behaviour)
    assert verdict(run)["carries"] == carries
    assert ("questions would not help" in figures(run, "carries")) == more_would_not_help


def test_the_transplant_wins_back_its_part_of_the_gap(tmp_path):
    def half_of_them(question):
        return question.answer if question.answer < 2 else 0

    run = planted_run(tmp_path, options_first=first, transplanted=half_of_them)
    accuracy = run.transplant().set_index("condition")["accuracy"].to_dict()
    assert accuracy == {"none": 0.25, "mark": 0.5, "random": 0.25, "question-first": 1}
    assert "from 25% to 50%: 33% of the way to question-first’s 100%" in report_transplant(run)[0]


def test_conflict_counts_who_wins_at_each_strength(tmp_path):
    run = planted_run(tmp_path)
    shares = run.conflict().pivot(index="strength", columns="follows", values="share")
    assert shares.to_dict("list") == {"mark": [0, 0, 1], "question": [1, 1, 0]}
    assert "0% of the answers follow the direction at its usual strength" in report_conflict(run)[0]


@pytest.mark.parametrize(
    ("negation", "outcome", "expected"),
    [
        ((24, 24, 24), "supported", "lies highest in 100%"),
        ((24, 0, 20), "contradicted", "lies lowest in 100%"),
        ((24, 17, 24), "undecided", "Raise --limit and --causal-limit"),
        ((24, 7, 24), "undecided", "Raise --limit and --causal-limit"),
        ((14, 0, 24), "not tested", "On affirmative questions"),
        ((24, 0, 14), "not tested", "correctly answers 58%"),
    ],
)
def test_correctness_is_judged_only_if_both_conditions_hold(negation, outcome, expected, tmp_path):
    run = planted_run(tmp_path, negation=negation)
    assert verdict(run)["encodes correctness"] == outcome
    assert expected in figures(run, "encodes correctness")
    is_qualified = f"Whether it encodes correctness is {outcome}." in describe_verdict(run)
    assert is_qualified == (outcome in ("undecided", "not tested"))
    endings = {"supported": "says which is correct.", "contradicted": "not for correctness."}
    assert describe_answer(run).endswith(endings.get(outcome, f"“correct” is {outcome}."))


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ((0.9, 0, 0.9, 0.1), "is applied after the options, in what the heads look for"),
        ((0.5, 0, 0.5, 0.1), "is mostly applied after the options"),
        ((0.9, 0.9, 1, 1), "is applied in the options"),
        ((0.9, 0, 0.9, 0.9), "passes through the options"),
        ((0.5, 0.5, 1, 0.5), "is undecided"),
    ],
)
def test_the_negation_site_follows_the_patched_shares(shares, expected, tmp_path):
    run = planted_run(tmp_path, negation=(24, 0, 24, shares))
    assert list(run.get_negation_patching()["share"]) == pytest.approx(shares)
    assert expected in report_negation_patching(run)[0]


def test_options_with_equal_projections_share_the_rank(tmp_path):
    table = planted_run(tmp_path, negation=(24, 0, 24)).get_negation_by_layer()
    assert set(table.query("not chosen")["value"]) == {0.5}
    assert set(table.query("chosen")["layer"]) == {LAYER}


@pytest.mark.parametrize(
    "path",
    [
        Path(__file__).with_name("marks-words-format-1.duckdb"),
        *sorted(SHIPPED.glob("*instruct-token-match*")),
    ],
    ids=lambda path: path.name,
)
def test_a_run_without_the_negation_test_leaves_correctness_untested(path, tmp_path):
    path = shutil.copy(path, tmp_path / "run.duckdb")
    rewrite_run(path, read_record(path), {NEGATION: [], NEGATION_PATCHING: []})
    run = Run.open(path)
    frames = run.get_negation_test(), run.get_negation_by_layer(), run.get_negation_patching()
    assert all(frame.empty for frame in frames)
    assert list(frames[0])[:5] == ["polarity", "measure", "value", "low", "high"]
    if outcomes := verdict(run):
        assert outcomes["encodes correctness"] == "not tested"
        is_qualified = "Whether it encodes correctness is not tested." in describe_verdict(run)
        assert is_qualified == ("supported" in (outcomes["exists"], outcomes["carries"]))


def test_removal_and_addition_alone_are_read_from_the_steering_trials():
    (path,) = SHIPPED.glob("smollm2-1.7b-instruct-token-match-*")
    with duckdb.connect(path, read_only=True) as connection:
        expected = connection.execute(
            """SELECT direction, avg((logits[answer + 1] = list_max(logits))::INT)
               FROM steering JOIN questions USING (question_id)
               WHERE direction IN ('remove', 'add') GROUP BY ALL"""
        ).fetchall()
    run = Run.open(path)
    actual = run.get_necessity_test().set_index("condition")["accuracy"]
    assert actual[["remove", "add"]].to_dict() == pytest.approx(dict(expected))
    assert f"right option leaves {format_percent(actual['remove'])}" in report_necessity(run)[0]


def test_an_old_run_of_a_model_that_marks_words_is_not_contradicted():
    """The file is a real run of OLMo 2 by release 0.1.0."""
    run = Run.open(Path(__file__).with_name("marks-words-format-1.duckdb"))
    assert evidence(run).newline_share.value == pytest.approx(0.30, abs=0.01)
    assert verdict(run)["carries"] == "not tested"
    assert "tried the newlines alone" in figures(run, "carries")


@pytest.mark.parametrize(
    "plan", [{"accuracy": (0.6, 0.6)}, {"always": 0}, {"domain": "line-label"}]
)
def test_a_control_or_a_model_that_cannot_do_the_task_gets_no_verdict(plan, tmp_path):
    run = synthetic_run(tmp_path, detailed=0, **plan)
    assert verdict(run) is None
    assert describe_verdict(run).startswith("No verdict")


@pytest.mark.parametrize(
    ("accuracy", "kept", "outcome", "words"),
    [
        ((1.0, 1.0), 1, "supported", "can answer with the options first"),
        ((1.0, 0.625), 0.5, "undecided", "decides none"),
        ((1.0, 0.25), 0, "contradicted", "needs the question first"),
    ],
)
def test_necessity_is_the_part_of_the_lead_that_is_kept(accuracy, kept, outcome, words, tmp_path):
    run = synthetic_run(tmp_path, accuracy=accuracy, questions=128, detailed=0)
    assert evidence(run).lead_kept.value == pytest.approx(kept)
    assert verdict(run)["not necessary"] == outcome
    assert claims(run) == ("not tested", "not tested")
    assert words in describe_verdict(run)
