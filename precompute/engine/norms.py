"""What a norm module computes, found by calling its class on known inputs."""

from copy import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class NormKind(NamedTuple):
    gain_offset: float
    """The gain is the weight plus this."""
    subtracts_mean: bool


_KINDS: dict[tuple[type, bool], NormKind] = {}


def get_norm_kind(norm: nn.Module) -> NormKind:
    if (key := (type(norm), _get_weight(norm) is None)) not in _KINDS:
        _KINDS[key] = NormKind(
            gain_offset=float(_apply_to_constant(norm, 0.0, alternates=True).any()),
            subtracts_mean=not _apply_to_constant(norm, 1.0, alternates=False).any(),
        )
    return _KINDS[key]


def get_gain(norm: nn.Module) -> Tensor | float:
    weight, offset = _get_weight(norm), get_norm_kind(norm).gain_offset
    return offset if weight is None else weight.detach().float() + offset


def compute_norm_scale(norm: Any, vectors: Tensor) -> Tensor:
    """What `norm` divides each of `vectors` by, in fp32."""
    vectors = vectors.float()
    if get_norm_kind(norm).subtracts_mean:
        vectors = vectors - vectors.mean(dim=-1, keepdim=True)
    epsilon = norm.eps if hasattr(norm, "eps") else norm.variance_epsilon
    return (vectors.square().mean(dim=-1) + epsilon).sqrt()


def _get_weight(norm: nn.Module) -> Tensor | None:
    return getattr(norm, "weight", None)


def _apply_to_constant(norm: nn.Module, weight: float, *, alternates: bool) -> Tensor:
    """The output for an input of ones, or of alternating signs, with this `weight` and no bias."""
    probe: Any = copy(norm)
    probe._parameters = {
        name: value if value is None else torch.full(value.shape, weight * (name == "weight"))
        for name, value in norm._parameters.items()
    }
    shape = getattr(norm, "normalized_shape", getattr(_get_weight(norm), "shape", (2,)))
    signs = (-1.0 if alternates else 1.0) ** torch.arange(shape[-1])
    return type(norm).forward(probe, signs[None])
