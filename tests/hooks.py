"""Interventions by ordinary hooks on a stock model of any family, with no code of the engine."""

import re
from contextlib import ExitStack
from copy import deepcopy
from functools import partial

import torch

_PATHS = {
    "resid": r"",
    "z": r"\.(self_attn\.o_proj|attention\.dense|attn\.c_proj|linear_attn\.o(ut)?_proj)",
    "mlp": r"\.(mlp|feed_forward|post_feedforward_layernorm|post_mlp_layernorm)",
}


def stock_copy(model):
    """A frozen copy with eager attention, which nothing that is done to `model` can touch."""
    stock = deepcopy(model).requires_grad_(False)
    stock.set_attn_implementation("eager")
    return stock


def module(model, site, layer):
    """The module whose input (resid, z) or output (mlp) is the site."""
    pattern = rf"(?!.*vision).*\.(layers|h)\.{layer}{_PATHS[site]}"
    return [module for name, module in model.named_modules() if re.fullmatch(pattern, name)][-1]


def shape(model):
    config = model.config.get_text_config()
    return config.num_hidden_layers, config.num_attention_heads


def count_heads(model, layer):
    recurrent = getattr(module(model, "resid", layer), "linear_attn", None)
    return recurrent.num_v_heads if recurrent else shape(model)[1]


def edit_main_output(edit, output):
    """Some MLPs return a tuple, and flatten the first axis."""
    main = output[0] if isinstance(output, tuple) else output
    edited = edit(main.view(1, -1, main.shape[-1])).view(main.shape)
    return (edited, *output[1:]) if isinstance(output, tuple) else edited


def create_recurrence(model, layer):
    """A function from one prompt's [token, model] inputs of a recurrent module to its `z`."""
    recurrent = deepcopy(module(model, "resid", layer).linear_attn)
    recurrent.o_proj = recurrent.out_proj = torch.nn.Identity()
    return lambda inputs: recurrent.forward(inputs[None])[0]


def run(model, ids, edits=(), hidden=(), **inputs):
    """The last logits, and every site's values by (site, layer). `z` is [token, head, dim].

    An edit is (site, layer, function), and changes the values in place. Each of `hidden` is
    (layers, query places, key places).
    """
    layers = shape(model)[0]
    seen, heads, recurrent_inputs = {}, [count_heads(model, i) for i in range(layers)], {}

    def visit(site, layer, values):
        seen[site, layer] = whole = values.clone()
        activations = whole[0].unflatten(1, (heads[layer], -1)) if site == "z" else whole[0]
        for edit in edits:
            if edit[:2] == (site, layer):
                edit[2](activations)
        return whole

    def mask(layer, attention, arguments, keywords):
        keywords["attention_mask"] = attention_mask = keywords["attention_mask"].clone()
        for span, queries, keys in hidden:
            for query in queries if layer in span else ():
                attention_mask[..., query, [key for key in keys if key != query]] = -torch.inf
        return arguments, keywords

    def skip_hidden_tokens(layer, recur, _, arguments):
        z = arguments[0].clone()
        for query in range(z.shape[1]):
            skipped = {k for s, qs, ks in hidden if layer in s and query in qs for k in ks}
            if skipped:
                visible = [index for index in range(query) if index not in skipped]
                z[0, query] = recur(recurrent_inputs[layer][[*visible, query]])[-1]
        return z

    with ExitStack() as hooks:
        for i in range(layers):
            block = module(model, "resid", i)
            if hidden and hasattr(block, "linear_attn"):
                skip = partial(skip_hidden_tokens, i, create_recurrence(model, i))
                hooks.enter_context(module(model, "z", i).register_forward_pre_hook(skip))
                hooks.enter_context(
                    block.input_layernorm.register_forward_hook(
                        lambda _, __, y, i=i: recurrent_inputs.update({i: y[0]})
                    )
                )
            for site in ("resid", "z"):
                hooks.enter_context(
                    module(model, site, i).register_forward_pre_hook(
                        lambda _, x, site=site, i=i: (visit(site, i, x[0]), *x[1:])
                    )
                )
            hooks.enter_context(
                module(model, "mlp", i).register_forward_hook(
                    lambda _, __, y, i=i: edit_main_output(partial(visit, "mlp", i), y)
                )
            )
            for name, attention in block.named_children() if hidden else ():
                if name not in ("self_attn", "attention", "attn"):
                    continue
                hooks.enter_context(
                    attention.register_forward_pre_hook(
                        lambda *given, i=i: mask(i, *given), with_kwargs=True
                    )
                )
        given = inputs or {"input_ids": torch.tensor(ids)[None]}
        logits = model(use_cache=False, **given).logits[0, -1]
    return logits, Sites(seen, heads)


class Sites:
    def __init__(self, tensors, heads):
        self.tensors, self._heads = tensors, heads

    def __getitem__(self, key):
        return self.shaped(key[0], self.tensors[key], key[1])

    def shaped(self, site, tensor, layer=0):
        return tensor[0].unflatten(1, (self._heads[layer], -1)) if site == "z" else tensor[0]


def put(site, layer, index, value):
    """An edit that sets `values[index]`."""
    return site, layer, lambda values: values.__setitem__(index, value)
