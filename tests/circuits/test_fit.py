"""The learned ranking: its mask gradients, its optimizer, and its independence of batches."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from mcqa_core.circuits.nodes import ROLES
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store import circuit_schema as tables
from precompute import Lens
from precompute.models.devices import Hardware
from precompute.passes.circuits import fit, optimizer
from precompute.passes.circuits.optimizer import AdamState
from tests import hooks, tiny
from tests.circuits import built
from tests.circuits.reference import Case
from tests.running import set_tuning

LAYER_COUNT, HEAD_COUNT = 4, 6  # of the tiny Llama


def compute_mask(scores, size):
    """Autograd differentiates Newton's iteration, where the product uses a closed form."""
    threshold = scores.flatten().topk(round(size)).values[-1].detach()
    for _ in range(50):
        mask = torch.sigmoid((scores - threshold) / 0.5)
        threshold = threshold + ((mask.sum() - size) / (2 * mask * (1 - mask)).sum()).clip(
            -0.3, 0.3
        )
    assert mask.sum().item() == pytest.approx(size, abs=1e-4)
    return mask


def compute_loss(pair, mask):
    def mix_heads(layer):
        by_role = {role: mask[layer, :, index].float() for index, role in enumerate(ROLES)}
        weights = torch.stack([by_role.get(role, torch.ones(HEAD_COUNT)) for role in pair.roles])
        counterfactual = pair.counterfactual_sites["z", layer]
        return lambda z: z.copy_(counterfactual + weights[..., None] * (z - counterfactual))

    logits, _ = pair.run(*(("z", layer, mix_heads(layer)) for layer in range(LAYER_COUNT)))
    errors = logits - pair.clean_logits
    return torch.sqrt(1 + (errors - errors.mean()).square().sum())


def load_8bit(directory, monkeypatch):
    """A quantized model, and a plain one with its dequantized weights."""
    monkeypatch.setattr(Hardware, "get_compute_dtype", lambda *_: torch.float32)
    stock = hooks.stock_copy(tiny.random_model())
    model = Lens.load(tiny.save(stock, directory), "8bit", device="cpu").model
    quantized = [item for item in model.named_parameters() if item[1].dtype == torch.int8]
    assert len(quantized) >= 7 * LAYER_COUNT
    for name, weight in quantized:
        stock.get_parameter(name).copy_(weight.data * weight.SCB[:, None] / 127)
    return model, stock


@pytest.mark.parametrize(
    ("family", "is_crossed", "graph_bytes"),
    [("llama", True, 10**9), ("olmo2", False, 10**9), ("gemma2", True, 1), ("8bit", True, 10**9)],
)
def test_mask_gradients_match_autograd(family, is_crossed, graph_bytes, tmp_path, monkeypatch):
    set_tuning(monkeypatch, graph_bytes=graph_bytes)
    updates, drawn_sizes, question_ids = [], [], []
    apply_gradient, add_question = AdamState.apply_gradient, fit.FitStep._add_question
    draw_sizes = fit.draw_sizes

    def record_sizes(*arguments):
        drawn_sizes.append(draw_sizes(*arguments))
        return drawn_sizes[-1]

    def record_update(self, gradient):
        updates.append((self.scores, drawn_sizes.pop(0), gradient))
        return apply_gradient(self, gradient)

    def record_question(self, question):
        question_ids.append(question.id)
        add_question(self, question)

    monkeypatch.setattr(fit, "draw_sizes", record_sizes)
    monkeypatch.setattr(AdamState, "apply_gradient", record_update)
    monkeypatch.setattr(fit.FitStep, "_add_question", record_question)
    if family == "8bit":
        model, stock = load_8bit(tmp_path, monkeypatch)
    else:
        model, stock = tiny.random_model(family), None
    case = Case(model, is_crossed, stock)
    assert len(updates) == len(question_ids) > 4
    for question_id, (all_scores, sizes, gradients) in zip(question_ids, updates, strict=True):
        for format, scores, actual in zip(COMPARED_FORMATS, all_scores, gradients, strict=True):
            scores = scores.double().requires_grad_()
            losses = [
                compute_loss(pair, compute_mask(scores, size))
                for pair in case.pairs
                if (pair.id, pair.format) == (question_id, format)
                for size in sizes.tolist()
            ]
            (expected,) = torch.autograd.grad(torch.stack(losses).mean(), scores)
            assert expected.abs().max() > 1e-4
            assert_allclose(actual, expected, atol=2e-3 * expected.abs().max())


def test_the_update_is_adams():
    torch.manual_seed(0)
    expected = torch.randn(20)
    adam = torch.optim.Adam([expected], optimizer.LEARNING_RATE, optimizer.BETAS, optimizer.EPSILON)
    actual = AdamState.from_scores(expected.clone())
    for gradient in torch.randn(5, 20) * torch.logspace(-5, 0, 20):
        expected.grad = gradient
        adam.step()
        actual = actual.apply_gradient(gradient)
    assert_allclose(actual.scores, expected, atol=1e-5)


def test_the_sizes_are_log_uniform():
    sizes = [fit.draw_sizes(np.random.default_rng(seed), (16, 256)) for seed in range(400)]
    counts, _ = np.histogram(np.log2(sizes), bins=4, range=(4, 8))
    assert_allclose(counts / np.size(sizes), 0.25, atol=0.04)


def test_the_ranking_depends_neither_on_batches_nor_on_a_memory_error(monkeypatch):
    lens, questions = Lens(tiny.random_model(), tiny.tokenizer()), pd.DataFrame(built.rows(6))

    def measure_scores():
        nodes = lens.measure(questions, circuit=True, circuit_limit=6).read_table(tables.NODES)
        return nodes.set_index(["format", "layer", "head", "role"])["learned_score"].sort_index()

    expected, apply_gradient, calls = measure_scores(), AdamState.apply_gradient, []

    def fail_once(self, gradient):
        calls.append(gradient)
        if len(calls) == 2:
            raise torch.OutOfMemoryError
        return apply_gradient(self, gradient)

    monkeypatch.setattr(AdamState, "apply_gradient", fail_once)
    assert_allclose(measure_scores(), expected, atol=1e-3)
    assert len(calls) == 2 + 6 + 3
