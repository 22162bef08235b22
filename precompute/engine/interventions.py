"""The interventions that the causal tests and a `Lens` share."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor

from precompute.engine.activations import Indices, Layer, Site
from precompute.engine.sequences import Intervention, Source, Targets, Update
from precompute.engine.transfer import cache_per_device, move_to_device


class AddVector(Intervention):
    """Adds `vectors`, [token or 1, model], to the residual stream as it enters `layer`."""

    site = "resid"

    def __init__(self, layer: int, indices: Sequence[int], vectors: np.ndarray) -> None:
        self.layers, self.indices, self.vectors = range(layer, layer + 1), indices, vectors

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        vectors = cache_per_device(targets.gather(item.vectors for item in targets.interventions))
        return lambda layer, current: current + vectors(layer.device).to(current.dtype)


class SetActivation(Intervention):
    """Sets a site, or one head of it, to `values`, [token or 1, ...]."""

    def __init__(
        self,
        site: Site,
        layer: int,
        indices: Sequence[int],
        values: np.ndarray,
        head: int | None = None,
    ) -> None:
        self.site, self.layers, self.head = site, range(layer, layer + 1), head
        self.indices, self.values = indices, values

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        values = cache_per_device(targets.gather(item.values for item in targets.interventions))
        return lambda layer, _: values(layer.device)


class CopyActivation(Intervention):
    """Gives a site, or one head of it, its values at the tokens of `source`."""

    def __init__(
        self,
        site: Site,
        layer: int,
        indices: Sequence[int],
        source: Source,
        head: int | None = None,
    ) -> None:
        self.site, self.layers, self.head = site, range(layer, layer + 1), head
        self.indices, self.sources = indices, (source,)

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        tokens, heads = targets.gather_source_tokens(), get_heads(targets)
        return lambda layer, _: _read_sources(layer, targets.interventions[0], tokens, heads)


class SetToMean(Intervention):
    """Sets a site, or one head of it, to its mean over all tokens of `sources`."""

    def __init__(
        self,
        site: Site,
        layer: int,
        indices: Sequence[int],
        sources: Sequence[Source],
        head: int | None = None,
    ) -> None:
        self.site, self.layers, self.head = site, range(layer, layer + 1), head
        self.indices, self.sources = indices, sources

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        items, by_owner = targets.interventions, [*map(np.concatenate, targets.source_tokens)]
        counts = np.array([len(tokens) for tokens in by_owner])
        owners = np.arange(len(items)).repeat(counts)
        weights = (np.arange(len(items))[:, None] == owners) / counts[:, None].astype(np.float32)

        def compute_means(layer: Layer, _: Tensor) -> Tensor:
            heads = np.array([item.head or 0 for item in items])[owners]
            values = _read_sources(layer, items[0], np.concatenate(by_owner), heads).float()
            means = move_to_device(weights, layer.device) @ values
            return means[move_to_device(targets.owners, layer.device)]

        return compute_means


class AttentionKnockout(Intervention):
    """Stops the tokens at `indices` from attending to those at `hidden_indices`.

    They attend to the tokens of `replacement` instead, which must have the same positions. Every
    token still attends to itself. It changes the mask, so it has no `Update`.
    """

    site = "attention"

    def __init__(
        self,
        layers: range,
        indices: Sequence[int],
        hidden_indices: Sequence[int],
        replacement: Source | None = None,
    ) -> None:
        self.layers, self.indices = layers, indices
        self.hidden_indices = np.array(hidden_indices, dtype=np.int64)
        self.sources = (replacement,) if replacement else ()


def get_heads[Kind: Intervention](targets: Targets[Kind]) -> np.ndarray:
    """[target]: the head that each target's intervention changes."""
    return np.array([item.head or 0 for item in targets.interventions])[targets.owners]


def _read_sources(layer: Layer, item: Intervention, tokens: Indices, heads: Indices) -> Tensor:
    """The values of `tokens` at the site of `item`, and of `heads` if `item` has a head."""
    values, rows = getattr(layer, item.site)
    rows = rows[move_to_device(tokens, layer.device)]
    return values[rows] if item.head is None else values[rows, move_to_device(heads, layer.device)]
