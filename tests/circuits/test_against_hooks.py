"""Every stored measurement of a circuit, against autograd and hooks on the stock model."""

from collections import defaultdict
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from mcqa_core.store import circuit_schema as tables
from tests import hooks, tiny
from tests.circuits.reference import LAYER_COUNT, Case
from tests.hooks import put
from tests.running import set_tuning

close = partial(assert_allclose, atol=1e-4, rtol=0)
CHECKED_IN_FULL = [("llama", True), ("olmo2", False), ("gemma2", True)]


@pytest.fixture(scope="module", params=CHECKED_IN_FULL, ids=lambda param: param[0])
def case(request):
    family, is_crossed = request.param
    return Case(tiny.random_model(family), is_crossed)


@pytest.fixture(params=["question-first", "options-first"])
def format(request):
    return request.param


def assert_scores_match(case, format):
    expected, pairs = defaultdict(float), case.select_pairs("fit", format)
    for pair in pairs:
        for metric, sites in pair.run_points():
            keys = [("z", layer) for layer in range(LAYER_COUNT)]
            gradients = torch.autograd.grad(metric, [sites.tensors[key] for key in keys])
            for key, gradient in zip(keys, gradients, strict=True):
                change = pair.clean_sites[key] - pair.counterfactual_sites[key]
                by_token = (change * sites.shaped("z", gradient, key[1])).sum(dim=-1) / len(pairs)
                for role, by_head in zip(pair.roles, by_token.tolist(), strict=True):
                    for head, score in enumerate(by_head if role else ()):
                        expected[f"L{key[1]}H{head}@{role}"] += score
    stored = case.run.circuit(format).set_index("name")["score"]
    assert stored.abs().max() > 1e-3
    close(stored.reindex(expected, fill_value=0), list(expected.values()), atol=2e-5)


def test_scores_match_autograd(case, format):
    assert_scores_match(case, format)


@pytest.mark.parametrize("family", sorted({*tiny.TEXT_FAMILIES} - {*dict(CHECKED_IN_FULL)}))
def test_scores_match_in_other_families_and_in_small_graphs(family, monkeypatch):
    set_tuning(monkeypatch, graph_bytes=1)
    assert_scores_match(Case(tiny.random_model(family)), "question-first")


def test_the_splits_share_no_option_set(case):
    sets = case.run.read_trials(tables.PAIRS).groupby("half")["set_id"].agg(set)
    assert len(sets["fit"]) == len(sets["report"]) == 2 and not sets["fit"] & sets["report"]


def select_running_nodes(case, format, trial):
    """Returns a function that tells whether a node runs in a trial."""
    (other,) = {"question-first", "options-first"} - {format}
    nodes = case.run.circuit(other if trial.circuit == "other format" else format)
    if trial.unit == "head":
        heads = set(nodes["name"].str.partition("@")[0].drop_duplicates()[: trial.size])
        return lambda name: name.partition("@")[0] in heads
    if trial.circuit == "gradients":
        nodes = nodes.sort_values("score", key=abs, ascending=False)
    names = set(nodes["name"][: trial.size])
    return lambda name: (name in names) != (trial.circuit == "complement")


def select_rows(table, pair):
    key = table[["question_id", "counterfactual", "format"]]
    return table[(key == [pair.id, pair.kind, pair.format]).all(axis=1)].itertuples()


def test_faithfulness_and_agreement_match_hooks(case, format):
    trials = case.run.read_table(tables.TRIALS).query("~circuit.str.startswith('random')")
    assert set(trials["circuit"]) == {"own", "complement", "gradients", "other format"}
    for pair in case.select_pairs("report", format):
        for trial in select_rows(trials, pair):
            is_running = select_running_nodes(case, format, trial)
            logits, _ = pair.run(*pair.patch_nodes(lambda name, f=is_running: not f(name)))
            actual = trial.metric, trial.prompt_metric, trial.counterfactual_metric
            expected = (logits, pair.clean_logits, pair.counterfactual_logits)
            close(actual, [*map(pair.compute_metric, expected)])
            assert trial.agrees == (logits.argmax() == pair.clean_logits.argmax())


def recompute_with_input(pair, layer, input, *edits):
    """A layer's z on the clean prompt, but with one projection's output from an edited pass."""
    outputs = []
    with get_projection(pair.model, layer, input).register_forward_hook(
        lambda *arguments: outputs.append(arguments[2]) or outputs[0]
    ):
        pair.run(*edits)
        return pair.run()[1]["z", layer]


def test_steps_and_their_links_match_hooks(case, format):
    steps = case.run.get_circuit_steps(format).groupby("step")["nodes"].first()
    assert sorted(steps.sum()) == sorted(case.run.circuit(format).query("in_circuit")["name"])
    trials = case.run.read_table(tables.STEPS)
    links = trials.query("format == @format").dropna()
    assert set(links["input"]) == {"query", "key", "value"}
    assert (links["metric"] - links["prompt_metric"]).abs().max() > 1e-2
    for index, pair in enumerate(case.select_pairs("report", format)):
        for trial in islice(select_rows(trials, pair), index, None, 4):  # each pair takes a quarter
            edits = pair.patch_nodes(steps[trial.step].__contains__)
            if pd.notna(trial.input):
                frozen = pair.patch_nodes(lambda _: True, pair.clean_sites)
                z = {
                    ("z", layer): recompute_with_input(pair, layer, trial.input, *frozen, *edits)
                    for layer in range(LAYER_COUNT)
                }
                edits = pair.patch_nodes(steps[trial.target_step].__contains__, z)
            close(trial.metric, pair.compute_metric(pair.run(*edits)[0]), atol=2e-5)


def get_projection(model, layer, input):
    return hooks.module(model, "resid", layer).self_attn.get_submodule(f"{input[0]}_proj")


def test_edge_patching_matches_hooks(case, format):
    stored = case.run.read_table(tables.PATHS).query("format == @format")
    stored = stored.set_index(["question_id", "counterfactual", "edge"])["effect"]
    assert stored.abs().max() > 1e-3
    for pair in case.select_pairs("report", format)[:2]:
        for edge in case.run.edges(format).dropna(subset="patched").itertuples():
            change, layer = pair.compute_write(edge.source, edge.source_layer), edge.target_layer
            edit = ("resid", layer, lambda resid, change=change: resid.sub_(change))
            z = recompute_with_input(pair, layer, edge.input, edit)
            index = (pair.find_role(edge.target_role), edge.target_head)
            logits, _ = pair.run(put("z", layer, index, z[index]))
            expected = pair.compute_metric(pair.clean_logits - logits)
            close(stored[pair.id, pair.kind, edge.Index], expected, atol=2e-5)


def test_edge_scores_match_autograd(case, format):
    edges, pairs = case.run.edges(format).groupby("input").head(2), case.select_pairs("fit", format)
    assert set(edges["input"]) == {"query", "key", "value"}
    grad = partial(torch.autograd.grad, retain_graph=True)
    for edge in edges.itertuples():
        expected, layer, outputs = 0, edge.target_layer, []
        for pair in pairs:
            change = pair.compute_write(edge.source, edge.source_layer)
            index = (pair.find_role(edge.target_role), edge.target_head)
            with get_projection(pair.model, layer, edge.input).register_forward_hook(
                lambda *arguments, outputs=outputs: outputs.append(arguments[2])
            ):
                for metric, sites in pair.run_points():
                    z, resid = sites.tensors["z", layer], sites.tensors["resid", layer]
                    at_z = sites.shaped("z", grad(metric, z)[0])[index]
                    at_input = grad((sites["z", layer][index] * at_z).sum(), outputs[-1])
                    at_resid = grad(outputs[-1], resid, at_input)[0][0]
                    expected += (at_resid * change).sum() / len(pairs)
        close(edge.score, expected, atol=2e-5)


def test_what_a_head_reads_adds_up_to_its_score(case, format):
    by_head = case.run.reads(format).groupby("name")["score"].sum()
    close(by_head, case.run.circuit(format).set_index("name")["score"][by_head.index])
    assert np.abs(by_head).max() > 1e-3
