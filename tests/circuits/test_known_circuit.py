"""The command, on a model whose circuit was built by hand."""

import pytest

from mcqa_core import open_run
from mcqa_core.causal.verdict import verdict
from mcqa_core.circuits.frames import pair_counts, standing
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.reports.route import describe_missing_link, describe_route
from tests import tiny
from tests.circuits import built
from tests.running import run_command

FETCH, LOOKUP = "L0H1@last", "L1H2@last"


@pytest.fixture(scope="module", params=["other question", "unrelated question"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def run(kind, tmp_path_factory):
    directory = tmp_path_factory.mktemp("built")
    model = tiny.save(built.model(), directory / "model")
    rows = built.rows(16) if kind == "other question" else built.list_uncrossed_rows(16)
    questions = tiny.write_questions(directory / "q.jsonl", rows)
    paths = ["--model", model, "--questions", questions, "--out", directory]
    options = ["--precision=fp32", "--device=cpu", "--no-chat", "--circuit"]
    assert run_command("run", *paths, *options) == 0
    return open_run(next(directory.glob("*.duckdb")))


@pytest.mark.parametrize("format", COMPARED_FORMATS)
def test_it_finds_that_circuit_and_its_edge_and_nothing_else(run, format):
    assert set(run.circuit(format).query("in_circuit")["name"]) == {FETCH, LOOKUP}
    edges = run.edges(format)[["source", "target", "input", "confirmed"]]
    assert edges.to_numpy().tolist() == [[FETCH, LOOKUP, "query", True]]


@pytest.mark.parametrize("format", COMPARED_FORMATS)
def test_each_head_is_a_step_that_reads_what_it_was_built_to(run, kind, format):
    steps = run.get_circuit_steps(format).set_index(["step", "read", "nodes", "counterfactual"])
    fetch, lookup = (1, "the question", (FETCH,)), (2, "the options", (LOOKUP,))
    expected = {(*fetch, "option swap"): 0, (*fetch, kind): 1}
    expected |= {(*lookup, "option swap"): 1, (*lookup, kind): 1}
    assert steps["loss"].to_dict() == pytest.approx(expected, abs=1e-3)
    links = run.get_circuit_links(format).query("confirmed")
    assert links.iloc[:, :5].to_numpy().tolist() == [[1, 2, "query", kind, pytest.approx(1, 1e-3)]]
    assert describe_missing_link(run, format) == ""


def test_the_sentences_tell_the_route_and_that_it_is_one_circuit(run):
    assert describe_route(run) == (
        "In both formats, the last tokens read the question (layer 0) and the options (1)."
    )
    assert verdict(run)["one circuit"] == "supported"


def test_the_circuit_is_sufficient_necessary_and_stable(run):
    checks = run.get_circuit_checks().groupby("check")["value"]
    expected = dict.fromkeys(("own", "random complement", "gradients", "agreement", "stability"), 1)
    for values in (checks.min(), checks.max()):
        assert values.to_dict() == pytest.approx(
            expected | {"random": 0, "complement": 0}, abs=1e-3
        )
    assert list(standing(run)["status"]) == ["faithful"] * 2


def test_the_cue_carries_the_requested_word_once_the_first_layer_has_fetched_it(run, kind):
    shares = run.carried().query("share > 0")
    assert set(zip(shares["layer"], shares["outcome"], shares["share"], strict=True)) == {
        (0, "own", 1),
        (1, "content" if kind == "other question" else "own", 1),
    }


def test_it_says_how_many_questions_had_a_counterfactual(run, kind):
    question_count = len(run.questions())
    assert pair_counts(run).to_numpy().tolist() == [
        [name, question_count, 8, 8] for name in ("option swap", kind)
    ]
