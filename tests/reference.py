"""The method done the slow, plain way: one prompt at a time, eager attention, ordinary hooks.

It shares no code with the product's engine.
"""

from collections import defaultdict
from contextlib import ExitStack

import numpy as np
import torch
from transformers import AutoModelForCausalLM


def load(location):
    return AutoModelForCausalLM.from_pretrained(
        location, dtype=torch.float32, attn_implementation="eager"
    ).eval()


@torch.no_grad()
def trace(model, ids, *, before=None, after=None, **inputs):
    """Run one prompt, and keep every module's input and output, by name.

    `before` and `after` map a module's name to a function that edits its input or output in place.
    """
    seen = {}

    def enter(name, arguments):
        if arguments:
            (before or {}).get(name, lambda _: None)(arguments[0][0])
            seen[f"{name}:in"] = arguments[0][0].clone()

    def leave(name, output):
        if torch.is_tensor(output):
            (after or {}).get(name, lambda _: None)(output[0])
            seen[name] = output[0].clone()

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda _, x, n=name: enter(n, x)))
            hooks.enter_context(module.register_forward_hook(lambda _, __, y, n=name: leave(n, y)))
        output = model(torch.tensor(ids)[None], output_attentions=True, use_cache=False, **inputs)
    return seen | {"logits": output.logits[0, -1], "patterns": output.attentions}


def _norm_held_fixed(model, seen, name, vectors):
    weight = model.get_submodule(name).weight
    gain = 1 + weight if model.config.model_type.startswith("gemma") else weight
    mean_square = seen[f"{name}:in"][-1].square().mean()
    return vectors * gain / (mean_square + model.config.rms_norm_eps).sqrt()


@torch.no_grad()
def head_writes(model, seen, layer, z):
    """[..., head, model]: what outputs `z` [..., head, dim] add to the residual stream."""
    name = f"model.layers.{layer}"
    w_o = model.get_submodule(f"{name}.self_attn.o_proj").weight.unflatten(1, z.shape[-2:])
    writes = torch.einsum("...hd,mhd->...hm", z, w_o)
    if f"{name}.post_feedforward_layernorm" in seen:
        return _norm_held_fixed(model, seen, f"{name}.post_attention_layernorm", writes)
    return writes


@torch.no_grad()
def effect_of(model, seen, writes, labels, answer):
    logits = _norm_held_fixed(model, seen, "model.norm", writes) @ model.lm_head.weight[labels].T
    return (logits[..., answer] - logits.mean(dim=-1)).numpy()


def final_z(model, seen, layer):
    z = seen[f"model.layers.{layer}.self_attn.o_proj:in"][-1]
    return z.view(model.config.num_attention_heads, -1)


def head_effects(model, seen, labels, answer):
    layers = range(model.config.num_hidden_layers)
    writes = [head_writes(model, seen, layer, final_z(model, seen, layer)) for layer in layers]
    return effect_of(model, seen, torch.stack(writes), labels, answer)


def mlp_effects(model, seen, labels, answer):
    names = [f"model.layers.{layer}" for layer in range(model.config.num_hidden_layers)]
    writes = [seen.get(f"{n}.post_feedforward_layernorm", seen[f"{n}.mlp"])[-1] for n in names]
    return effect_of(model, seen, torch.stack(writes), labels, answer)


def values(model, seen, layer):
    """[token, head, dim]"""
    heads, groups = model.config.num_attention_heads, model.config.num_key_value_heads
    dim = final_z(model, seen, layer).shape[1]
    name = f"model.layers.{layer}.self_attn"
    v = seen.get(f"{name}.v_proj", seen.get(f"{name}.qkv_proj"))[:, -groups * dim :]
    return v.unflatten(1, (groups, dim))[:, [head // (heads // groups) for head in range(heads)]]


def weighted_attention(model, seen):
    """[layer, head, token]"""
    return np.stack(
        [
            (pattern[0, :, -1] * values(model, seen, layer).norm(dim=-1).T).numpy()
            for layer, pattern in enumerate(seen["patterns"])
        ]
    )


def tag_attention(attention_and_tags):
    """{tag: (mean, share)}, each [layer, head], from each prompt's attention and tags."""
    means, totals, whole = defaultdict(list), defaultdict(float), 0
    for attention, tags in attention_and_tags:
        whole += attention.sum(axis=-1)
        for tag in {tag for own in tags for tag in own}:
            tagged = attention[..., [tag in own for own in tags]]
            means[tag].append(tagged.mean(axis=-1))
            totals[tag] += tagged.sum(axis=-1)
    return {tag: (np.mean(means[tag], axis=0), totals[tag] / whole) for tag in means}
