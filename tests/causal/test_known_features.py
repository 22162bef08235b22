"""The command, on hand-built models whose options encode a match or correctness."""

from functools import cache

import pytest

from mcqa_core import open_run
from mcqa_core.causal.verdict import evaluate_claims, verdict
from mcqa_core.formatting import format_percent
from mcqa_core.reports.causal.negation import report_negation, report_negation_patching
from mcqa_core.reports.verdict import describe_verdict
from tests import tiny
from tests.causal import built
from tests.running import run_command


@pytest.fixture(scope="module")
def get_run(tmp_path_factory):
    @cache
    def measure(encodes):
        directory = tmp_path_factory.mktemp("built")
        model = built.save_model(encodes, directory / "model")
        questions = tiny.write_questions(directory / "q.jsonl", built.generate_rows(16))
        options = ["--precision=fp32", "--device=cpu", "--no-chat", "--causal", "--out", directory]
        assert run_command("run", "--model", model, "--questions", questions, *options) == 0
        return open_run(next(directory.glob("*.duckdb")))

    return measure


@pytest.mark.parametrize("group", ["two options", "four options"])
def test_a_match_puts_the_right_option_lowest_under_negation(get_run, group):
    values = get_run("match").get_negation_test(group).set_index(["polarity", "measure"])["value"]
    assert values["affirmative"].to_dict() == {"accuracy": 1, "right_highest": 1, "right_lowest": 0}
    assert values["negated"].to_dict() == {"accuracy": 1, "right_highest": 0, "right_lowest": 1}


@pytest.mark.parametrize("group", ["two options", "four options"])
def test_correctness_puts_the_right_option_highest_in_both_polarities(get_run, group):
    table = get_run("correctness").get_negation_test(group)
    assert list(table)[:5] == ["polarity", "measure", "value", "low", "high"]
    assert list(table["value"]) == [1, 1, 0] * 2


@pytest.mark.parametrize(
    ("encodes", "outcome", "sentence"),
    [
        ("match", "contradicted", "encodes a match with the question’s subject, not correctness"),
        ("correctness", "supported", "The direction encodes correctness"),
        ("match without negation", "not tested", "Whether it encodes correctness is not tested"),
    ],
)
def test_only_the_new_claim_tells_the_models_apart(get_run, encodes, outcome, sentence):
    run = get_run(encodes)
    assert (verdict(run)["exists"], verdict(run)["carries"]) == ("supported", "supported")
    assert verdict(run)["encodes correctness"] == outcome
    assert sentence in describe_verdict(run)


def test_a_model_that_ignores_the_negation_gets_no_conclusion(get_run):
    run = get_run("match without negation")
    explanations = {claim.name: decision.explanation for claim, decision in evaluate_claims(run)}
    assert "correctly answers 0% (95% CI" in explanations["encodes correctness"]
    assert report_negation(run)[0].startswith("What the direction encodes is not tested.")
    assert "no site is named" in report_negation_patching(run)[0]


@pytest.mark.parametrize(
    ("encodes", "expected", "sentence"),
    [("match", [1, 0, 1, 0], "after the options"), ("correctness", [0, 1, 1, 1], "in the options")],
)
def test_patching_finds_where_the_negation_was_planted(get_run, encodes, expected, sentence):
    run = get_run(encodes)
    table = run.get_negation_patching()
    assert list(table["patched"]) == ["queries", "keys", "queries-and-keys", "option-tokens"]
    assert list(table["share"]) == pytest.approx(expected, abs=0.01)
    finding, (figure,) = report_negation_patching(run)
    assert f"The negation is applied {sentence}," in finding and "L1H0" in figure.note


def test_erasing_the_only_route_leaves_chance_and_its_control_does_not(get_run):
    accuracy = get_run("match").get_necessity_test().set_index("condition")["accuracy"]
    assert accuracy["none"] == 1 and accuracy["random"] > 0.8
    assert accuracy["erase"] == pytest.approx(0.25, abs=0.1)
    (_, decision), *_ = evaluate_claims(get_run("match"))
    assert f"from 100% to {format_percent(accuracy['erase'])}." in decision.explanation


def test_only_a_questions_own_projections_repair_options_first(get_run):
    accuracy = get_run("match").transplant().set_index("condition")["accuracy"]
    assert (accuracy["none"], accuracy["mark"]) == (0.25, 1)
    assert accuracy["other-question"] == pytest.approx(0.25, abs=0.15)
    # The options tie, so a random direction decides by the sign of its component on the feature.
    assert accuracy["random"] == pytest.approx(0.5, abs=0.2)
