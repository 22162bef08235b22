"""Direct effects on a stock model of any family, as gradients with all else held fixed.

Each head's and MLP's output becomes a leaf of the graph, and each norm's scale a constant. The
logit is then linear in the leaves, so an effect is a leaf times its gradient. It shares no code
with the engine, and knows no family's factors.
"""

import sys
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from tests import hooks


class Decomposition(NamedTuple):
    logits: torch.Tensor
    heads: np.ndarray
    """Of all heads that exist, layer by layer."""
    mlps: np.ndarray
    attention: dict[int, np.ndarray]
    """For each layer that attends, [head, token]: the weights times the values' norms."""
    token_effects: dict[int, np.ndarray]


def _freeze_scale(norm, inputs, output):
    x, bias = inputs[0], getattr(norm, "bias", 0)
    if type(norm).__name__.endswith("LayerNorm"):
        x = x - x.mean(dim=-1, keepdim=True)
    epsilon = getattr(norm, "eps", None) or norm.variance_epsilon
    scale = (x.square().mean(dim=-1, keepdim=True) + epsilon).sqrt()
    return (output - bias) * (scale / scale.detach()) + bias


def decompose(model, ids, labels, answer):
    """`model` must use eager attention."""
    config, leaves, originals, attended = model.config.get_text_config(), {}, {}, {}

    def cut_graph(key, tensor):
        originals[key], leaves[key] = tensor, tensor.detach().requires_grad_()
        return leaves[key].clone()

    def record_attention(attention, q, k, v, *arguments, **keywords):
        output, weights = eager_attention(attention, q, k, v, *arguments, **keywords)
        output = output.detach().requires_grad_()
        values = v[0].repeat_interleave(q.shape[1] // v.shape[1], dim=0)
        attended[attention.layer_idx] = output, weights[0, :, -1].detach(), values.detach()
        return output, weights

    source = sys.modules[type(hooks.module(model, "resid", 0)).__module__]
    eager_attention, layers = source.eager_attention_forward, range(config.num_hidden_layers)
    with ExitStack() as stack:
        stack.enter_context(patch.object(source, "eager_attention_forward", record_attention))
        stack.enter_context(patch.object(config, "final_logit_softcapping", None, create=True))
        for name, module in model.named_modules():
            if type(module).__name__.endswith("Norm"):
                stack.enter_context(module.register_forward_hook(_freeze_scale))
            if name.endswith("post_per_layer_input_norm"):
                stack.enter_context(module.register_forward_hook(lambda _, __, y: y.detach()))
        for layer in layers:
            cut_heads, cut_mlp = (partial(cut_graph, (site, layer)) for site in ("z", "mlp"))
            for handle in (
                hooks.module(model, "z", layer).register_forward_pre_hook(
                    lambda _, x, cut=cut_heads: cut(x[0])
                ),
                hooks.module(model, "mlp", layer).register_forward_hook(
                    lambda _, __, y, cut=cut_mlp: hooks.edit_main_output(cut, y)
                ),
            ):
                stack.enter_context(handle)
        logits = model(torch.tensor(ids)[None], use_cache=False).logits[0, -1]
    centred_logit = logits[labels[answer]] - logits[labels].mean()
    gradients = dict(
        zip(leaves, torch.autograd.grad(centred_logit, [*leaves.values()]), strict=True)
    )
    effects = {key: (leaf.detach() * gradients[key])[0, -1] for key, leaf in leaves.items()}
    attention, token_effects = {}, {}
    for layer, (output, weights, values) in attended.items():
        (gradient,) = torch.autograd.grad(originals["z", layer], output, gradients["z", layer])
        attention[layer] = (weights * values.norm(dim=-1)).numpy()
        token_effects[layer] = (weights * (values * gradient[0, -1, :, None]).sum(dim=-1)).numpy()
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = torch.tanh(logits / cap) * cap
    return Decomposition(
        logits.detach(),
        torch.cat(
            [effects["z", i].view(hooks.count_heads(model, i), -1).sum(1) for i in layers]
        ).numpy(),
        np.array([effects["mlp", layer].sum() for layer in layers]),
        attention,
        token_effects,
    )
