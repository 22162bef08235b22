"""Every change that the engine makes to a user's model. Each is undone after the pass.

tests/engine/test_private_names.py has a contract test for each private name used here.
"""

import warnings
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import RLock
from types import MethodType
from typing import Any

import torch
from torch import nn

from precompute.engine.attention import PACKED_ATTENTION
from precompute.engine.decoder import Decoder
from precompute.engine.fused_operations import (
    apply_mlp,
    apply_rms_norm,
    apply_rotary_embedding,
    is_rotary_embedding,
    is_standard_mlp,
    is_standard_rms_norm,
)
from precompute.models.quantized_linear import create_quantized_forward, get_forward_name

MODEL_LOCK = RLock()
"""One for all models, as two lenses may share a model."""
_LIBRARY_PREFIXES = ("torch.", "transformers.", "peft.", "accelerate.")
_HOOK_REGISTRIES = (
    "_forward_pre_hooks",
    "_forward_hooks",
    "_backward_pre_hooks",
    "_backward_hooks",
)


@contextmanager
def patch_model(decoder: Decoder, attention: str = PACKED_ATTENTION) -> Iterator[None]:
    """Prepares the model for packed passes, in one thread at a time. It is reentrant.

    With a stock `attention` implementation it prepares a stock pass, without fused operations.
    """
    with MODEL_LOCK, ExitStack() as stack:
        if (original := decoder.config._attn_implementation) != PACKED_ATTENTION:
            _suspend_user_hooks(nn.modules.module, stack, prefix="_global")
            for module in decoder.model.modules():
                _patch_module(module, stack, is_fused=attention == PACKED_ATTENTION)
            stack.callback(setattr, decoder.config, "_attn_implementation", original)
            decoder.config._attn_implementation = attention
        yield


@contextmanager
def patch_model_for_generation(decoder: Decoder, generation_config: object) -> Iterator[None]:
    """As `patch_model`, with the stock attention. No sampling setting of the model's applies."""
    with MODEL_LOCK, patch_attribute(decoder.model, "generation_config", generation_config):
        attention = decoder.config._attn_implementation
        with patch_model(decoder):
            decoder.config._attn_implementation = attention
            yield


@contextmanager
def patch_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an instance attribute, bypassing `nn.Module`'s registration of submodules."""
    attributes = owner.__dict__
    original = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(original)


@contextmanager
def reset_torch_modes() -> Iterator[None]:
    """Leaves a caller's autocast, which would round the fp32 sums, and their inference mode."""
    with torch.inference_mode(False), ExitStack() as stack:
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def _patch_module(module: nn.Module, stack: ExitStack, *, is_fused: bool) -> None:
    if module.training:
        stack.enter_context(patch_attribute(module, "training", False))
    for weight in module._parameters.values():
        if weight is not None and weight.requires_grad:
            stack.callback(weight.requires_grad_(False).requires_grad_)
    _suspend_user_hooks(module, stack)
    # On a GPU, transformers swaps in kernels from the Hub, which may have no backward pass.
    for part in (module, *module.__dict__.get("_kernel_funcs", {}).values()):
        if is_fused and is_rotary_embedding(part):
            _replace_forward(part, MethodType(apply_rotary_embedding, part), stack)
        elif "_kernel_repo" in part.__dict__:
            _replace_forward(part, MethodType(type(part).forward, part), stack)
    if is_fused and is_standard_rms_norm(module):
        _replace_forward(module, partial(apply_rms_norm, module), stack)
    elif is_fused and is_standard_mlp(module):
        _replace_forward(module, partial(apply_mlp, module), stack)
    elif quantized_forward := create_quantized_forward(module):
        _replace_forward(module, quantized_forward, stack)


def _replace_forward(module: nn.Module, forward: Any, stack: ExitStack) -> None:
    stack.enter_context(patch_attribute(module, get_forward_name(module), forward))


def _suspend_user_hooks(owner: object, stack: ExitStack, prefix: str = "") -> None:
    """Removes user hooks from the registries of `owner` until `stack` closes.

    A forward hook would treat a packed row of prompts as one prompt. A backward hook would alter
    the gradients from which logits and effects are computed.
    """
    for name in _HOOK_REGISTRIES:
        if not (hooks := getattr(owner, prefix + name)):
            continue
        library_hooks = {key: hook for key, hook in hooks.items() if _is_from_a_library(hook)}
        if len(library_hooks) < len(hooks):
            warnings.warn(
                "The model's forward and backward hooks do not run in a Lens. To intervene, use "
                "an answer's ablate, patch or steer.",
                stacklevel=1,
            )
            stack.enter_context(patch_attribute(owner, prefix + name, OrderedDict(library_hooks)))


def _is_from_a_library(hook: object) -> bool:
    module_name = getattr(getattr(hook, "func", hook), "__module__", "")
    return str(module_name).startswith(_LIBRARY_PREFIXES)
