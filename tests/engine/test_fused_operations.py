"""The fused operations equal the stock functions that they replace."""

from functools import partial, wraps

import pytest
import torch
from torch.testing import assert_close

from precompute import Lens
from precompute.engine.fused_operations import (
    apply_mlp,
    apply_rotary_embedding,
    is_rotary_embedding,
    is_standard_mlp,
)
from tests import tiny


def find_rotary_embedding(family):
    attention = tiny.random_model(family).model.layers[0].self_attn
    (function,) = filter(is_rotary_embedding, attention._kernel_funcs.values())
    return function


@pytest.mark.parametrize(("family", "width"), [("llama", 8), ("gpt_oss", 4)])
def test_the_rotary_embedding_has_the_stock_values_and_gradients(family, width):
    stock = find_rotary_embedding(family)
    torch.manual_seed(0)
    inputs = [torch.randn(2, head_count, 5, 8, requires_grad=True) for head_count in (4, 2)]
    factors, gradients = torch.randn(2, 2, 5, width), [*map(torch.randn_like, inputs)]
    actual, expected = apply_rotary_embedding(stock, *inputs, *factors), stock(*inputs, *factors)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(x, inputs, gradients) for x in (actual, expected)))


@pytest.mark.parametrize("family", ["llama", "olmo2", "granite"])
def test_the_mlp_has_the_stock_values_and_does_not_mutate_its_input(family):
    mlp = tiny.random_model(family).model.layers[0].mlp
    hidden = torch.randn(1, 5, 48)
    original = hidden.clone()
    with torch.no_grad():
        assert is_standard_mlp(mlp)
        assert torch.equal(apply_mlp(mlp, hidden), mlp(original))
    assert torch.equal(hidden, original)


@pytest.mark.parametrize("family", ["gemma2", "phi3", "gpt_oss"])
def test_another_mlp_is_not_replaced(family):
    assert not is_standard_mlp(tiny.random_model(family).model.layers[0].mlp)


@pytest.mark.parametrize("name", ["mlp", "mlp.act_fn", "post_attention_layernorm"])
@pytest.mark.parametrize("is_on_class", [False, True])
def test_a_forward_that_a_user_replaced_still_runs(name, is_on_class, monkeypatch):
    lens = Lens(tiny.random_model(), tiny.tokenizer())
    layer = lens.model.model.layers[1]
    module = layer.get_submodule(name)
    stock_forward = type(module).forward

    @wraps(stock_forward)
    def double_output(self, hidden):
        return stock_forward(self, hidden) * (2 if self is module else 1)

    def compute_logit():
        return lens.ask("Which is red?", ["blood", "grass"], answer=0).centred_logit

    weight = layer.mlp.down_proj.weight if name.startswith("mlp") else module.weight
    original = compute_logit()
    weight.data *= 2
    expected = compute_logit()
    weight.data /= 2
    if is_on_class:
        monkeypatch.setattr(type(module), "forward", double_output)
    else:
        monkeypatch.setattr(module, "forward", partial(double_output, module))
    assert compute_logit() == pytest.approx(expected, abs=1e-5) != original
