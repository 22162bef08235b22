"""What bounds the memory of a pass."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from mcqa_core.causal.registry import CAUSAL_TABLES
from precompute import Lens
from precompute.cli.checking.random_models import create_config
from precompute.engine import budgets, masks
from precompute.engine.batch import Batch
from precompute.engine.decoder import Decoder
from precompute.engine.forward import forward
from precompute.engine.sequences import TokenSequence
from precompute.passes.attribution.steps import MainStep
from precompute.passes.trials import TrialStep
from tests import tiny
from tests.running import measure_run, set_tuning

GB = 10**9


def test_a_large_option_set_is_split_into_bounded_batches(monkeypatch):
    """As in a classification file, whose rows all share their options."""
    labels = [f"c{number}" for number in range(26)]
    rows = [
        {"question": f"{number} " + "x y " * 100, "options": labels, "answer": label}
        for number, label in enumerate(labels)
    ]
    sizes, launch = [], MainStep.launch
    monkeypatch.setattr(MainStep, "launch", lambda s: sizes.append(len(s.batch)) or launch(s))
    lens = Lens(tiny.random_model(max_position_embeddings=1024), tiny.tokenizer())
    run = lens.measure(pd.DataFrame(rows), detail_mb=0)
    assert run.questions()["set_id"].nunique() == 1
    assert sum(sizes) > 20000 and max(sizes) < 4500


def test_a_set_that_spans_batches_gives_the_same_causal_tests(
    llama, crossed_file, tmp_path, monkeypatch
):
    _, expected = measure_run(llama, crossed_file, tmp_path / "whole", causal=True)
    set_tuning(monkeypatch, batch_tokens=1)
    monkeypatch.setattr(TrialStep, "max_set_overflow", 0)
    _, actual = measure_run(llama, crossed_file, tmp_path, causal=True)
    for table in CAUSAL_TABLES:
        for name in (name for name, kind in table.columns.items() if "FLOAT" in kind):
            values = (np.hstack(list(run.read_table(table)[name])) for run in (actual, expected))
            assert_allclose(*values, atol=1e-4)


def test_masks_of_a_long_prompt_are_not_held_together(monkeypatch):
    live_bytes, peak_bytes, build_mask = {}, [], masks._build_mask

    def track_mask(*arguments):
        mask = build_mask(*arguments)
        live_bytes[id(mask)] = mask.untyped_storage().nbytes()
        weakref.finalize(mask, live_bytes.pop, id(mask))
        peak_bytes.append(sum(live_bytes.values()))
        return mask

    monkeypatch.setattr(masks, "_build_mask", track_mask)
    shape = {"num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": 8}
    model = tiny.random_model(num_hidden_layers=1, max_position_embeddings=8192, **shape)
    batch, ids = Batch(), np.random.default_rng(0).integers(448, size=8000)
    actual = forward(Decoder(model), batch, batch.add(TokenSequence(ids))[-1:]).normed
    assert max(peak_bytes) < 50e6  # all together take 1,074 MB
    expected = model.model(torch.tensor(ids)[None]).last_hidden_state[:, -1]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("call", ["patch_each_head", "patch_each_token", "evaluate", "measure"])
def test_a_batch_that_runs_out_of_memory_is_freed_and_halved(call, monkeypatch):
    lens, questions = (
        Lens(tiny.random_model(), tiny.tokenizer()),
        pd.DataFrame(tiny.crossed_rows(4)),
    )
    answer, source = (lens.ask(f"Is it {word}?", ["cat", "dog"]) for word in ("cat", "dog"))

    def compute_results():
        if call == "measure":
            return lens.measure(questions).head_effects("options-first")
        if call == "evaluate":
            result = lens.evaluate_intervention(questions, lambda a: a.ablate("L1H1"))
            return result.trials["logit_change"]
        return getattr(answer, call)(source, at="all")["change"]

    expected, failed_inputs = compute_results(), []
    mlp = lens.model.model.layers[2].mlp

    def run_mlp(hidden):
        assert not any(reference() is not None for reference in failed_inputs)
        if hidden.shape[1] > 150:
            failed_inputs.append(weakref.ref(hidden))
            raise torch.OutOfMemoryError
        return type(mlp).forward(mlp, hidden)

    monkeypatch.setattr(mlp, "forward", run_mlp)
    gc.disable()  # a reference cycle would hold the failed batch's tensors during the retry
    try:
        assert_allclose(compute_results(), expected, atol=1e-4)
    finally:
        gc.enable()
    assert failed_inputs


@pytest.fixture
def create_decoder(monkeypatch):
    """A stand-in for a Llama on one card, from its weights and the card's total and free GB."""

    def create(shape, weights, total, free):
        device, config = torch.device("cuda:0"), create_config(shape)
        properties = SimpleNamespace(total_memory=total * GB)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * GB, total * GB))
        weight = SimpleNamespace(is_cuda=True, device=device, nbytes=weights * GB)
        return SimpleNamespace(
            model=SimpleNamespace(parameters=lambda: [weight]),
            blocks=range(config.num_hidden_layers),
            config=config,
            device=device,
            dtype=torch.bfloat16,
        )

    return create


@pytest.mark.parametrize(
    ("card", "batch_tokens", "graph_tokens"),
    [
        (("8B", 16, 85, 68), 32768, 2876),
        (("8B", 16, 85, 4), 32768, 250),
        (("8B", 16, 24, 7), 15360, 333),
        (("70B", 73, 85, 11), 11264, 100),
    ],
)
def test_budgets_follow_the_model_and_the_card(card, batch_tokens, graph_tokens, create_decoder):
    decoder = create_decoder(*card)
    assert budgets.get_batch_tokens(decoder) == batch_tokens
    assert budgets.get_graph_tokens(decoder) == graph_tokens


def test_a_measurement_leaves_the_garbage_collector_as_it_was():
    lens = Lens(tiny.random_model(), tiny.tokenizer())
    gc.freeze()
    try:
        threshold = gc.get_threshold()
        lens.measure("sums", limit=4)
        assert gc.get_freeze_count() > 10_000
        assert (gc.get_threshold(), gc.isenabled()) == (threshold, True)
    finally:
        gc.unfreeze()


def test_a_model_is_freed_with_its_lens(tmp_path):
    lens = Lens(tiny.random_model(), tiny.tokenizer())
    run = lens.measure("sums", limit=4, out=tmp_path)
    weight = weakref.ref(lens.model.model.layers[0].mlp.up_proj.weight)
    del lens
    gc.collect()
    assert weight() is None
    assert len(run.prompts()) > 0
