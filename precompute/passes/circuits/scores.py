"""Score every node by integrated gradients, split by the role that its head attends to.

A score is (z - counterfactual z) . gradient of the metric. A gradient at the prompt alone misses
what attention has saturated on, so it is averaged over points between the two prompts' embeddings
(Hanna et al. 2024).
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mcqa_core.circuits.nodes import COUNTERFACTUALS, READ_ROLES, ROLES
from mcqa_core.prompts.formats import COMPARED_FORMATS
from precompute.engine.activations import (
    ActivationCache,
    ActivationHook,
    Indices,
    Layer,
    select_rows,
    stack_layers,
)
from precompute.engine.attention import compute_attention_weights, is_within_window
from precompute.engine.last_token_attention import pad_rows
from precompute.engine.model_patching import patch_model
from precompute.engine.sequences import Intervention, Targets, Update
from precompute.engine.transfer import Arrays, cache_per_device, move_to_device
from precompute.passes.circuits.gradients import SuffixRunner, number_rows
from precompute.passes.circuits.pairs import Pair
from precompute.passes.circuits.steps import PairStep
from precompute.passes.step import BatchResult

POINTS = {0.3: 0.4, 0.5: 0.2, 0.7: 0.4}
"""Each point, and the part of the path that is nearest to it. They are near the middle, as the
answer flips there: on token-match, the gradient at 1/2 was five times that at 1/3 or 1/6."""
SCORES = "scores"
"""A total of the shape [format, kind, layer, head, role, role attended to].

In a hybrid, the last axis has the length 1: a recurrent head's score has no such parts."""
_CELLS = list(product(COMPARED_FORMATS, COUNTERFACTUALS))


@dataclass(frozen=True)
class Graph:
    """One pass over some points, with all that autograd needs."""

    points: list[tuple[Pair, Indices]]
    """Each point's pair, and its tokens of this pass."""
    layers: list[Layer]
    z_gradients: Sequence[Tensor]
    """By layer. They are weighted, so that their sum over a pair's points is a mean."""


class _ShiftEmbeddings(Intervention):
    """Moves a prompt's embeddings by `fraction` of the way to its counterfactual's."""

    site, layers = "resid", range(1)

    def __init__(self, pair: Pair, fraction: float, differences: Tensor, rows: Indices) -> None:
        """`rows` are the pair's in `differences`, the same tensor for the whole batch."""
        self.indices, self.fraction = range(pair.start, len(pair.prompt.ids)), fraction
        self.differences, self.rows = differences, rows

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        items = targets.interventions
        device = items[0].differences.device
        rows = move_to_device(targets.gather(item.rows for item in items), device)
        fractions = np.array([item.fraction for item in items], np.float32)[targets.owners, None]
        shifts = items[0].differences[rows] * move_to_device(fractions, device)
        return lambda _, current: current - shifts


class ScoreStep(PairStep):
    def launch(self) -> dict[str, Tensor]:
        self._totals: dict[str, Tensor] = {}
        self._runner = SuffixRunner(self.context.readout, self._pairs, lambda pair: pair.start)
        self._clean_tokens = {pair: tokens for pair, tokens, _ in self._pairs}
        pairs = list(self._clean_tokens)
        suffixes = [tokens[:, pair.start :].T for pair, tokens, _ in self._pairs]
        self._suffix_rows, suffix_tokens = number_rows(pairs, suffixes), np.concatenate(suffixes)
        is_hybrid = self.context.readout.decoder.has_recurrent_layers
        self._queries = ActivationCache(suffix_tokens, ("z",) if is_hybrid else ("q", "gate"))
        self._keys_and_values = ActivationCache(np.arange(len(self.batch)), ("k", "v"))

        def read_embeddings(layer: Layer) -> dict[str, Tensor]:
            if layer.index == 0:
                embeddings = layer.resid.select(move_to_device(suffix_tokens, layer.device))
                self._embedding_differences = embeddings[:, 0] - embeddings[:, 1]
            return {}

        caches = self._queries, self._keys_and_values
        self._forward([self._runner, *caches, read_embeddings, *self._list_extra_hooks()])
        points = list(product(sorted(pairs, key=lambda pair: pair.format), POINTS))
        with patch_model(self.context.readout.decoder), torch.enable_grad():
            for indices in self._runner.split_into_graphs([pair for pair, _ in points]):
                self._score_graph(self._build_graph([points[index] for index in indices]))
        del self._runner, self._queries, self._keys_and_values  # before the next batch's launch
        return self._totals

    def collect(self, outputs: Arrays) -> BatchResult:
        scores = self.context.readout.check_finite(outputs[SCORES], "gradients")
        by_format = scores.reshape(len(COMPARED_FORMATS), len(COUNTERFACTUALS), *scores.shape[1:])
        return BatchResult(totals=outputs | {SCORES: by_format})

    def _list_extra_hooks(self) -> list[ActivationHook]:
        """For the clean pass."""
        return []

    def _build_graph(self, points: Sequence[tuple[Pair, float]]) -> Graph:
        layers, identity = [], np.eye(self.context.readout.label_count, dtype=np.float32)

        def retain_layer(layer: Layer) -> dict[str, Tensor]:
            layers.append(layer)
            return {}

        sequences = [
            pair.sequences[0].intervene(
                _ShiftEmbeddings(pair, point, self._embedding_differences, self._suffix_rows[pair])
            )
            for pair, point in points
        ]
        logits, tokens = self._runner.run(sequences, [retain_layer])
        weights = np.stack(
            [POINTS[point] * pair.compute_metric(identity) for pair, point in points]
        )
        metric = torch.sum(logits * move_to_device(weights, logits.device))
        gradients = torch.autograd.grad(metric, [x.z.values for x in layers], retain_graph=True)
        return Graph([(p[0], t) for p, t in zip(points, tokens, strict=True)], layers, gradients)

    def _score_graph(self, graph: Graph) -> None:
        """Adds to `SCORES`. As z = weights @ v, a score is a sum over the attended tokens."""
        pairs = [pair for pair, _ in graph.points]

        def pad(arrays: Iterable[np.ndarray], fill: int = 0) -> np.ndarray:
            return pad_rows(list(arrays), fill)

        # A padded query has no role, and so adds nothing. A padded key is after every query.
        query_indices = pad(pair.node_indices for pair in pairs)
        query_roles = pad((pair.node_roles for pair in pairs), fill=-1)
        key_roles = pad(pair.roles for pair in pairs)
        cells = np.array([_CELLS.index((pair.format, pair.kind)) for pair in pairs])
        arrays = (
            pad((t[p.node_indices] for p, t in graph.points), fill=graph.points[0][1][-1]),
            pad(self._suffix_rows[pair][pair.node_indices - pair.start] for pair in pairs),
            np.stack([pad(self._clean_tokens[pair][side] for pair in pairs) for side in range(2)]),
            query_indices[..., None] - np.arange(key_roles.shape[1]),
            _encode_one_hot(query_roles, len(ROLES)),
            _encode_one_hot(key_roles, len(READ_ROLES)),
            _encode_one_hot(cells, len(_CELLS)),
        )
        constants, by_layer = [cache_per_device(array) for array in arrays], []
        for layer, gradient in zip(graph.layers, graph.z_gradients, strict=True):
            tokens, query_rows, key_tokens, distances, is_query_role, is_key_role, is_cell = (
                constant(layer.device) for constant in constants
            )
            at_z = select_rows(gradient, layer.z.rows[tokens]).float()
            suffixes = self._queries.layers[layer.index]
            # s: side, p: point, q: query, k: key, g: key-value group, h: head in it, d: dim.
            if hasattr(suffixes, "z"):
                z = select_rows(suffixes.z.values, query_rows).float()
                by_query = torch.einsum("pqhd,pqhd->hpq", at_z, z[:, :, 0] - z[:, :, 1])[..., None]
            else:
                cached, config = self._keys_and_values.layers[layer.index], layer.attention_config
                k, v = (site.select(key_tokens).float() for site in (cached.k, cached.v))
                q, groups = select_rows(suffixes.q.values, query_rows).float(), (k.shape[3], -1)
                products = torch.einsum("pqsghd,spkgd->sghpqk", q.unflatten(3, groups), k)
                heads = torch.arange(q.shape[3], device=layer.device).view(*groups, 1, 1)
                is_visible = is_within_window(distances, config)
                weights = compute_attention_weights(products, is_visible, config, heads)
                at_z = at_z[:, :, None]
                if hasattr(suffixes, "gate"):
                    at_z = at_z * select_rows(suffixes.gate.values, query_rows)
                by_side = weights * torch.einsum(
                    "pqsghd,spkgd->sghpqk", at_z.unflatten(3, groups), v
                )
                by_query = (by_side[0] - by_side[1]).flatten(0, 1) @ is_key_role
            by_layer.append(torch.einsum("hprt,pc->chrt", is_query_role.mT @ by_query, is_cell))
        self._add_to_total(SCORES, stack_layers(by_layer).transpose(0, 1).contiguous())

    def _add_to_total(self, name: str, values: Tensor) -> None:
        self._totals[name] = self._totals[name] + values if name in self._totals else values


def _encode_one_hot(values: Indices, size: int) -> np.ndarray:
    return (values[..., None] == np.arange(size)).astype(np.float32)


def compute_mean(by_kind: np.ndarray, format: str, pairs: Iterable[Pair]) -> np.ndarray:
    """From one format's totals [kind, ...]: the mean over each kind's pairs, then over kinds."""
    counts = Counter(COUNTERFACTUALS.index(pair.kind) for pair in pairs if pair.format == format)
    return np.mean([by_kind[kind] / count for kind, count in counts.items()], axis=0)
