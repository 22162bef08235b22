"""Circuits in families whose layers differ from Llama's, against hooks on the stock model."""

from itertools import chain

import pytest

from mcqa_core import catalog
from mcqa_core.charts.circuit import circuit_chart
from mcqa_core.circuits import diagram
from mcqa_core.dashboard.shell import PAGES
from mcqa_core.reports import route
from mcqa_core.store import circuit_schema as tables
from tests import tiny
from tests.circuits import test_against_hooks as checks
from tests.circuits.reference import Case
from tests.pages.visiting import visit

FORMAT = "question-first"


@pytest.fixture(scope="module")
def hybrid():
    return Case(tiny.random_model("qwen3_5_text"))


def test_a_hybrids_circuit_has_recurrent_heads_and_their_faithfulness(hybrid):
    nodes = hybrid.run.circuit(FORMAT)
    assert hybrid.run.model.head_mask[nodes["layer"], nodes["head"]].all()
    assert set(nodes.query("in_circuit")["layer"]) & {0, 1, 3}
    checks.test_faithfulness_and_agreement_match_hooks(hybrid, FORMAT)


def test_a_hybrids_steps_and_edges_are_left_out_with_the_reason(hybrid, tmp_path, monkeypatch):
    run = hybrid.run
    assert "recurrent head" in run.record.circuit.skipped["steps and links"]
    assert all(run.read_table(table).empty for table in (tables.STEPS, tables.EDGES, tables.READS))
    assert "no route is traced" in route.describe_route(run)
    assert "no step" not in route.describe_route_limits(run, [FORMAT])
    monkeypatch.setattr(diagram, "list_answered_formats", lambda _: [FORMAT])
    assert circuit_chart(*diagram.diagram(run)).to_dict()
    run.save(tmp_path / "run.duckdb")
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(tmp_path))
    monkeypatch.setattr(catalog, "SHIPPED", tmp_path / "none")
    pages = {page: visit(page, run=run.record.id, anyway="True") for page in chain(*PAGES.values())}
    assert "a recurrent head has no attention pattern" in pages["circuit"]


def test_links_match_hooks_with_sinks():
    checks.test_steps_and_their_links_match_hooks(Case(tiny.random_model("gpt_oss")), FORMAT)
