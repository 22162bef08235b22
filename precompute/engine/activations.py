"""One layer's activations, as hooks and interventions see them."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from precompute.engine.transfer import cache_per_device

Indices = NDArray[np.int64]
Site = Literal[
    "resid",
    "q",
    "k",
    "v",
    "state_input",
    "gate",
    "z",
    "attention_out",
    "mlp_out",
    "embedding",
    "out",
]
SITES: tuple[Site, ...] = get_args(Site)
CONTEXT_SITES: tuple[Site, ...] = ("k", "v", "state_input")
"""All that later tokens read of a token."""


class AttentionConfig(NamedTuple):
    """How one layer turns queries and keys into scores."""

    scale: float
    softcap: float | None
    window: int | None
    is_chunked: bool = False
    """If True, positions form chunks of the size `window`, and each attends only within itself."""
    sinks: Tensor | None = None
    """[head]: one more score in each softmax, whose weight goes to no token."""

    def find_first_key(self, positions: Tensor) -> Tensor:
        """The first position that queries at `positions` attend to. `window` must be set."""
        assert self.window
        return positions - (positions % self.window if self.is_chunked else self.window - 1)


class Activations(NamedTuple):
    """One site's values. Below its first intervention, a token has the row of its clean token."""

    values: Tensor
    """[row, ...]"""
    rows: Tensor
    """[token]"""

    def select(self, tokens: Tensor) -> Tensor:
        """A copy of the values of `tokens`, with the shape [*tokens.shape, ...]."""
        return select_rows(self.values, self.rows[tokens])


def select_rows(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, by the operator whose gradient is deterministic on that device."""
    if values.requires_grad and values.is_cuda:
        return values[rows]
    if rows.ndim == 1:
        return values.index_select(0, rows)
    return values.index_select(0, rows.flatten()).unflatten(0, rows.shape)


class TokenReader:
    """Selects the same tokens at many sites and layers, most of which share one `rows` tensor."""

    def __init__(self, tokens: Indices) -> None:
        get_tokens = cache_per_device(tokens)
        self.get_rows = lru_cache(2)(lambda rows: rows[get_tokens(rows.device)])

    def __call__(self, site: Activations) -> Tensor:
        return select_rows(site.values, self.get_rows(site.rows))


class Layer:
    """One layer's activations after any interventions, all on the layer's device.

    It has only its own sites. The number and the size of heads can differ between layers.
    """

    attention_config: AttentionConfig
    """A recurrent layer lacks it, and `q`, `k` and `v`."""
    resid: Activations
    """[token, model]: the layer's input."""
    q: Activations
    """[token, head, dim], after the rotary embedding."""
    k: Activations
    """[token, group, dim], after the rotary embedding."""
    v: Activations
    """[token, group, dim]"""
    state_input: Activations
    """[token, feature]: the outputs of a recurrent layer's input projections."""
    gate: Activations
    """[token, head, dim]: the factor on the attention's output, if the family has one."""
    z: Activations
    """[token, head, dim]: the input of the output projection, after any gate."""
    attention_out: Activations
    """[token, model]: the heads' sum, before any norm."""
    mlp_out: Activations
    """[token, model], after any norm. It is 0 where no output token depends on it."""
    embedding: Activations
    """[token, model]: what a per-layer embedding adds to the stream, if the family has one."""
    out: Activations
    """[token, model]: the layer's output."""

    def __init__(self, index: int, device: torch.device) -> None:
        self.index = index
        self.device = device

    @property
    def has_attention(self) -> bool:
        return hasattr(self, "attention_config")

    def map_sites(
        self, function: Callable[[Activations], Activations], sites: Iterable[Site] = SITES
    ) -> Layer:
        """A copy with `function` applied to those of `sites` that this layer has."""
        layer = Layer(self.index, self.device)
        if self.has_attention:
            layer.attention_config = self.attention_config
        for site in sites:
            if hasattr(self, site):
                setattr(layer, site, function(getattr(self, site)))
        return layer


ActivationHook = Callable[[Layer], dict[str, Tensor]]
"""Callback run after each layer. Returns tensors for `stack_layers`, into `Output.readings`."""


class ActivationCache:
    """A hook that copies the activations of `tokens`, which `layers` numbers from 0."""

    def __init__(self, tokens: Indices, sites: Iterable[Site] = SITES) -> None:
        self.layers: list[Layer] = []
        self._select = TokenReader(tokens)
        self._rows = cache_per_device(np.arange(len(tokens)))
        self._sites = tuple(sites)

    def __call__(self, layer: Layer) -> dict[str, Tensor]:
        rows = self._rows(layer.device)
        copy = layer.map_sites(lambda site: Activations(self._select(site), rows), self._sites)
        self.layers.append(copy)
        return {}


def stack_layers(tensors: Sequence[Tensor]) -> Tensor:
    """[layer, ...], with zeros where a layer has fewer or smaller heads than another."""
    tensors = gather_on_last_device(tensors)
    if len(shapes := {tensor.shape for tensor in tensors}) > 1:
        tensors = [pad_tensor(tensor, np.max([*shapes], axis=0).tolist()) for tensor in tensors]
    return torch.stack(tensors)


def pad_tensor(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Appends zeros on each axis, up to `shape`."""
    widths = [w for old, new in zip(tensor.shape, shape, strict=True) for w in (new - old, 0)]
    return torch.nn.functional.pad(tensor, widths[::-1]) if any(widths) else tensor


def gather_on_last_device(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Layers may be on different devices."""
    device = tensors[-1].device
    return [tensor if tensor.device == device else tensor.to(device) for tensor in tensors]
