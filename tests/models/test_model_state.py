"""Attention settings and hooks that would change what a loaded model computes."""

import pytest
import torch
from torch.nn.modules import module as global_hooks

from mcqa_core.errors import UserError
from precompute import Lens
from tests import tiny


@pytest.mark.parametrize(
    ("family", "field", "value"),
    [
        ("llama", "is_causal", False),
        ("gemma2", "use_bidirectional_attention", True),
        ("gemma3", "use_bidirectional_attention", True),
    ],
)
def test_bidirectional_config_is_refused(family, field, value, tmp_path):
    model = tiny.random_model(family, **{field: value})
    with pytest.raises(UserError, match=f"{field}={value}"):
        Lens(model, tiny.tokenizer())
    model.config.save_pretrained(tmp_path)  # no weights are needed for the refusal
    with pytest.raises(UserError, match=f"{field}={value}"):
        Lens.load(tmp_path)


def test_attention_module_made_bidirectional_later_is_refused():
    lens = Lens(tiny.random_model(), tiny.tokenizer())
    lens.model.model.layers[2].self_attn.is_causal = False
    with pytest.raises(UserError, match="LlamaAttention has is_causal=False"):
        lens.ask("Which is a metal?", ["wood", "iron"])


def double_tensors(_module, tensors, *_):
    return tuple(tensor if tensor is None else 2 * tensor for tensor in tensors)


@pytest.mark.parametrize(
    "register_hook",
    [
        lambda model: model.lm_head.register_full_backward_hook(double_tensors),
        lambda model: model.lm_head.register_full_backward_pre_hook(double_tensors),
        lambda model: model.model.layers[1].self_attn.o_proj.register_full_backward_hook(
            double_tensors
        ),
        lambda _: global_hooks.register_module_full_backward_pre_hook(double_tensors),
        lambda _: global_hooks.register_module_forward_hook(
            lambda module, _, output: 2 * output if isinstance(module, torch.nn.Linear) else None
        ),
    ],
    ids=["backward", "backward-pre", "output-projection", "global-backward", "global-forward"],
)
def test_user_hook_is_suspended_and_restored(register_hook):
    model = tiny.random_model()
    lens = Lens(model, tiny.tokenizer())

    def compute_results():
        answer = lens.ask("Which is a metal?", ["wood", "iron"])
        return answer.logits.tolist(), answer.effects()["effect"].tolist()

    def compute_gradient():
        embeddings = torch.ones(1, 3, 48, requires_grad=True)
        return torch.autograd.grad(model(inputs_embeds=embeddings).logits.sum(), embeddings)[0]

    expected, unhooked_gradient = compute_results(), compute_gradient()
    with register_hook(model):
        with pytest.warns(UserWarning, match="hooks do not run"):
            assert compute_results() == expected
        assert not torch.allclose(compute_gradient(), unhooked_gradient)
