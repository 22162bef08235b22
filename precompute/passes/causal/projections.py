"""Set tokens' projections on a direction, or make an edit of that size along another direction."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from precompute.engine.activations import Layer, TokenReader
from precompute.engine.last_token_attention import pad_rows
from precompute.engine.sequences import Intervention, Source, Targets, Update
from precompute.engine.transfer import cache_per_device
from precompute.passes.causal.answer_direction import Directions


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors along the last axis. A zero vector stays zero."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def draw_unit_vectors(directions: Directions, rng: np.random.Generator) -> Directions:
    """A random unit vector [model] for each token of `directions`."""
    return {
        token: normalize_vectors(rng.standard_normal(len(vectors[0]), dtype=np.float32))
        for token, vectors in directions.items()
    }


class SetProjection(Intervention):
    """Sets the projections of the tokens of `clean` to a weighted sum of those of `source`.

    `unit_vectors` is [layer, model], and `weights` [token of `clean`, token of `source`]. With
    `control`, a unit vector [model], each token is instead displaced along that, by the distance
    between its projection in `clean` and the weighted sum.
    """

    site = "resid"

    def __init__(
        self,
        layers: range,
        unit_vectors: np.ndarray,
        clean: Source,
        source: Source,
        weights: np.ndarray,
        control: np.ndarray | None = None,
    ) -> None:
        self.layers, self.indices, self.sources = layers, clean.indices, (clean, source)
        self.unit_vectors, self.weights, self.control = unit_vectors, weights, control

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        items, cells = targets.interventions, [*zip(targets.owners, targets.ranks, strict=True)]
        select_clean = TokenReader(targets.gather_source_tokens())
        # Padded with a source token, as other tokens may not be live in these layers.
        by_owner = [tokens for _, tokens in targets.source_tokens]
        select_sources = TokenReader(pad_rows(by_owner, by_owner[0][0])[targets.owners])
        weights = cache_per_device(
            pad_rows([items[owner].weights[rank] for owner, rank in cells]).astype(np.float32)
        )
        vector_table, vector_rows = _stack_distinct([item.unit_vectors for item in items])
        vectors, rows = map(cache_per_device, (vector_table, vector_rows[targets.owners]))
        zero = np.zeros_like(vector_table[0, 0])
        controls = np.stack([zero if item.control is None else item.control for item in items])
        control_vectors = cache_per_device(controls[targets.owners])
        is_control = cache_per_device(controls.any(axis=1, keepdims=True)[targets.owners])

        def set_projection(layer: Layer, current: Tensor) -> Tensor:
            device = layer.device
            read = vectors(device)[rows(device), layer.index]
            write = torch.where(is_control(device), control_vectors(device), read)
            clean, sources = select_clean(layer.resid).float(), select_sources(layer.resid).float()
            expected = (weights(device)[..., None] * sources).sum(dim=1)
            distance = (expected - clean) * read + (clean - current) * write
            return current + distance.sum(dim=1, keepdim=True) * write

        return set_projection


def _stack_distinct(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct objects of `arrays`, stacked, and each element's row in that stack."""
    _, first_indices, rows = np.unique([*map(id, arrays)], return_index=True, return_inverse=True)
    return np.stack([arrays[index] for index in first_indices.tolist()]), rows
