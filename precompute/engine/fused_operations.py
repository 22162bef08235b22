"""Equivalents of transformers' elementwise functions that read and write less memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import SiLUActivation

from precompute.models.quantized_linear import get_forward_name


def _has_stock_forward(module: nn.Module) -> bool:
    """False if a user has replaced `forward`, on the instance or on its class."""
    function: Any = getattr(getattr(module, get_forward_name(module)), "__func__", None)
    # `functools.wraps` would copy `__module__`.
    return function is type(module).forward and function.__globals__["__name__"].startswith(
        "transformers."
    )


def is_standard_rms_norm(module: nn.Module) -> bool:
    """Llama's, which most copy. One with a gain of 1 + weight calls its epsilon `eps`."""
    kind = type(module)
    return (
        kind.__name__.endswith("RMSNorm")
        and _has_stock_forward(module)
        and hasattr(module, "variance_epsilon")
        and getattr(getattr(module, "weight", None), "ndim", 0) == 1
        and kind.forward.__code__.co_argcount == 2  # no gate
    )


def apply_rms_norm(norm: Any, hidden: Tensor) -> Tensor:
    """One kernel on a GPU, where the stock norm has eight."""
    if hidden.dtype != norm.weight.dtype:
        return type(norm).forward(norm, hidden)
    return torch.rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


def is_standard_mlp(module: nn.Module) -> bool:
    """Llama's, whose code is one expression of these four submodules."""
    kind = type(module)
    return (
        kind.__name__.endswith("MLP")
        and _has_stock_forward(module)
        and kind.forward.__code__.co_names == ("down_proj", "act_fn", "gate_proj", "up_proj")
        and isinstance(module.act_fn, SiLUActivation)
        and _has_stock_forward(module.act_fn)
    )


def apply_mlp(mlp: Any, hidden: Tensor) -> Tensor:
    """Allocates two of a pass's largest tensors, where the stock MLP allocates four."""
    if hidden.requires_grad:
        return type(mlp).forward(mlp, hidden)
    gate = nn.functional.silu(mlp.gate_proj(hidden), inplace=True)
    return mlp.down_proj(gate.mul_(mlp.up_proj(hidden)))


def is_rotary_embedding(module: nn.Module) -> bool:
    """The function that transformers lets a kernel of this name replace."""
    return getattr(module, "kernel_layer_name", None) == "rotary_pos_emb"


def apply_rotary_embedding(stock: Any, q: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """Half the memory traffic of `stock`, which remains for partial rotations and other forms."""
    if len(arguments) == 3 and not keywords:
        k, cos, sin = arguments
        if (cos.shape[-1], cos.dtype) == (q.shape[-1], q.dtype):
            return _Rotation.apply(q, k, cos.unsqueeze(1), *sin.unsqueeze(1).chunk(2, dim=-1))
    return type(stock).forward(stock, q, *arguments, **keywords)


class _Rotation(torch.autograd.Function):
    """The sines are those of each half of a head's dimensions."""

    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, cos: Tensor, *sines: Tensor) -> Any:
        context.factors = cos, sines
        return tuple(_rotate(x, cos, sines, sign=1) for x in (q, k))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        cos, sines = context.factors
        return *(_rotate(x, cos, sines[::-1], sign=-1) for x in gradients), None, None, None


def _rotate(vectors: Tensor, cos: Tensor, sines: Sequence[Tensor], sign: int) -> Tensor:
    rotated = vectors * cos
    (first, second), halves = vectors.chunk(2, dim=-1), rotated.chunk(2, dim=-1)
    halves[0].addcmul_(second, sines[0], value=-sign)
    halves[1].addcmul_(first, sines[1], value=sign)
    return rotated
