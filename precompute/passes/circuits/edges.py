"""Which earlier nodes feed the leading nodes' queries, keys and values, by direct paths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import grad

from mcqa_core.circuits.nodes import COUNTERFACTUALS, INPUTS, Node
from precompute.engine.activations import ActivationHook, Indices, Layer
from precompute.engine.transfer import cache_per_device, move_to_device
from precompute.passes.circuits.pairs import BatchedPair, Pair
from precompute.passes.circuits.sample import PairSample
from precompute.passes.circuits.scores import Graph, ScoreStep
from precompute.passes.circuits.writes import WriteDifferences
from precompute.passes.step import PassContext

EDGES = "edges/{format}"
"""A total of the shape [kind, target, input, source]."""
NEGLIGIBLE_FRACTION = 1e-4
"""A score below this fraction of the largest is rounding error."""
_TARGET_COUNT, _SOURCE_COUNT, _STORED_EDGE_COUNT = 24, 64, 200


class Edge(NamedTuple):
    source: Node
    target: Node
    input: str


@dataclass(frozen=True)
class EdgeCandidates:
    """The nodes of one circuit between which edges are scored."""

    targets: Sequence[Node]
    sources: Sequence[Node]

    @classmethod
    def from_circuit(cls, nodes: Sequence[Node]) -> EdgeCandidates:
        return cls(nodes[:_TARGET_COUNT], nodes[:_SOURCE_COUNT])

    def select_strongest(self, scores: np.ndarray) -> dict[Edge, float]:
        """From `scores` [target, input, source]."""
        is_earlier = np.greater.outer(
            *([n.layer for n in ns] for ns in (self.targets, self.sources))
        )
        sizes = np.abs(scores) * is_earlier[:, None]
        order = np.argsort(-sizes, axis=None, kind="stable")[:_STORED_EDGE_COUNT]
        order = order[sizes.flat[order] > NEGLIGIBLE_FRACTION * sizes.max(initial=0)]
        return {
            Edge(self.sources[source], self.targets[target], INPUTS[input]): scores.item(index)
            for index in order.tolist()
            for target, input, source in [np.unravel_index(index, scores.shape)]
        }


class EdgeStep(ScoreStep):
    def __init__(
        self, context: PassContext, sample: PairSample, candidates: Mapping[str, EdgeCandidates]
    ) -> None:
        """`candidates` are by format."""
        super().__init__(context, sample)
        self._candidates = candidates
        self._writes = WriteDifferences(context.readout.decoder)
        self._source_cells: dict[Pair, Indices] = {}
        """[(row of `_writes`, index in the prompt, source), cell]"""

    def _add_trials(self, batched_pair: BatchedPair) -> None:
        pair = batched_pair.pair
        cells: list[tuple[int, int, int]] = []
        for number, source in enumerate(self._candidates[pair.format].sources):
            if (indices := pair.role_indices.get(source.role)) is not None:
                rows = self._writes.register(batched_pair, source)
                cells += zip(rows.tolist(), indices.tolist(), [number] * len(rows), strict=True)
        self._source_cells[pair] = np.array(cells, dtype=np.int64).reshape(-1, 3).T

    def _list_extra_hooks(self) -> list[ActivationHook]:
        return [self._writes]

    def _score_graph(self, graph: Graph) -> None:
        super()._score_graph(graph)
        for format in dict.fromkeys(pair.format for pair, _ in graph.points):
            points = [point for point in graph.points if point[0].format == format]
            scores = self._score_edges(graph, points, self._candidates[format])
            self._add_to_total(EDGES.format(format=format), scores)

    def _score_edges(
        self, graph: Graph, points: Sequence[tuple[Pair, Indices]], candidates: EdgeCandidates
    ) -> Tensor:
        cells = [self._source_cells[pair] for pair, _ in points]
        write_rows, _, sources = np.concatenate(cells, axis=1)
        kinds = np.array([COUNTERFACTUALS.index(pair.kind) for pair, _ in points])
        columns = kinds.repeat([c.shape[1] for c in cells]) * len(candidates.sources) + sources
        identity = np.eye(len(COUNTERFACTUALS) * len(candidates.sources), dtype=np.float32)
        sum_matrix, device = cache_per_device(identity[columns]), self._writes.values.device
        writes = cache_per_device(self._writes.values[move_to_device(write_rows, device)])
        source_tokens = cache_per_device(
            np.concatenate([t[c[1]] for (_, t), c in zip(points, cells, strict=True)])
        )
        by_target = []
        for target in candidates.targets:
            layer, role = graph.layers[target.layer], target.role
            if tokens := [t[p.role_indices[role]] for p, t in points if role in p.role_indices]:
                rows = layer.z.rows[move_to_device(np.concatenate(tokens), layer.device)]
                gradients = _backpropagate_one_node(
                    layer, graph.z_gradients[target.layer], rows, target
                )
                at_sources = gradients[:, layer.resid.rows[source_tokens(layer.device)]]
                scores = (at_sources * writes(layer.device)).sum(dim=-1) @ sum_matrix(layer.device)
            else:
                scores = torch.zeros(len(INPUTS), len(identity), device=device)
            by_target.append(scores.to(device))
        return torch.stack(by_target).unflatten(2, (len(COUNTERFACTUALS), -1)).permute(2, 0, 1, 3)


def _backpropagate_one_node(layer: Layer, z_gradient: Tensor, rows: Tensor, node: Node) -> Tensor:
    """[input, row, model]: the gradient that reaches the stream through each input of `node`."""
    node_gradient = torch.zeros_like(z_gradient)
    node_gradient[rows, node.head] = z_gradient[rows, node.head]
    inputs = (layer.q.values, layer.k.values, layer.v.values)
    input_gradients = grad(layer.z.values, inputs, node_gradient, retain_graph=True)
    stream_gradients = [
        grad(values, layer.resid.values, gradient, retain_graph=True)[0]
        for values, gradient in zip(inputs, input_gradients, strict=True)
    ]
    return torch.stack(stream_gradients).float()
