"""One format's ranking of nodes, cut into circuits and their controls."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mcqa_core.circuits.nodes import ROLES, Node
from precompute.engine.activations import Indices

Mask = NDArray[np.bool_]
"""[layer, head, role]: True for the selected nodes."""

_SIZES = sorted(factor << power for factor in (1, 3) for power in range(16))
"""1, 2, 3, 4, 6, 8, 12, ..."""
_SIZE_COUNT, _HEAD_SIZE_COUNT = 9, 4
_MIN_LARGEST_SIZE = 256


def list_sizes(exists: Mask) -> list[int]:
    """The circuit sizes to try: usually 16 to 256."""
    head_count = exists[..., 0].size
    largest = min(max(_MIN_LARGEST_SIZE, head_count // 4), max(1, int(exists.sum()) // 2))
    return [size for size in _SIZES if size <= largest][-_SIZE_COUNT:]


def list_head_counts(circuit: Mask) -> list[int]:
    """The numbers of whole heads to try: up to 1.5 for each node, or a quarter of all."""
    largest = min(1.5 * int(circuit.sum()), max(1, circuit[..., 0].size // 4))
    return [size for size in _SIZES if size <= largest][-_HEAD_SIZE_COUNT:]


class NodeSet:
    """A mask with cached summaries, as the trials of all pairs share it."""

    def __init__(self, mask: Mask) -> None:
        """A role axis of length 1 selects whole heads."""
        self.mask = np.broadcast_to(mask, (*mask.shape[:2], len(ROLES)))
        self.has_node = np.ones(mask.shape[1], dtype=bool) @ self.mask
        """[layer, role]: whether any head is in the set."""
        self.has_role = self.has_node.any(axis=0)

    @classmethod
    def from_nodes(cls, nodes: Iterable[Node], shape: tuple[int, int]) -> NodeSet:
        """`shape` is the model's (layers, heads)."""
        mask = np.zeros((*shape, len(ROLES)), dtype=bool)
        for node in nodes:
            mask[get_cell(node)] = True
        return cls(mask)

    @cached_property
    def complement(self) -> NodeSet:
        return NodeSet(~self.mask)

    @cached_property
    def layers(self) -> range:
        return self.find_layers(slice(None))

    def find_layers(self, roles: Indices | slice) -> range:
        """From the first layer that has a node in one of `roles` to the last."""
        layers = self.has_node[:, roles].nonzero()[0]
        return range(layers.item(0), layers.item(-1) + 1) if len(layers) else range(0)


class Ranking:
    def __init__(self, scores: NDArray[np.floating], exists: Mask) -> None:
        """The highest of `scores` [layer, head, role] first. Only nodes in `exists` are ranked."""
        self.scores = scores
        order = np.argsort(-scores, axis=None, kind="stable")
        self._order = order[exists.ravel()[order]]
        self.ranks = np.full(scores.shape, len(self._order))
        """[layer, head, role], from 0."""
        self.ranks.flat[self._order] = np.arange(len(self._order))

    @cached_property
    def is_head(self) -> NDArray[np.bool_]:
        """[layer, head]: False for padding."""
        return self.ranks.min(axis=2) < len(self)

    def __len__(self) -> int:
        return len(self._order)

    def list_nodes(self, count: int) -> list[Node]:
        cells = np.transpose(np.unravel_index(self._order[:count], self.scores.shape)).tolist()
        return [Node(layer, head, ROLES[role]) for layer, head, role in cells]

    def select_nodes(self, size: int) -> NodeSet:
        return NodeSet(self.ranks < min(size, len(self)))

    def select_heads(self, head_count: int) -> NodeSet:
        """The best whole heads, each at the rank of its best node."""
        best_ranks = self.ranks.min(axis=2, keepdims=True)
        last_rank = np.sort(best_ranks[self.is_head], axis=None)[:head_count].max()
        return NodeSet(best_ranks <= last_rank)


def get_cell(node: Node) -> tuple[int, int, int]:
    """The node's index in a `Mask`."""
    assert node.head is not None
    return node.layer, node.head, ROLES.index(node.role)


def draw_random_nodes(mask: Mask, is_head: NDArray[np.bool_], rng: np.random.Generator) -> NodeSet:
    """As many heads as `mask` has in each layer and role, other ones where there are enough.

    `is_head` [layer, head] is False for padding.
    """
    ranks = (
        (mask + 2 * ~is_head[..., None] + rng.random(mask.shape)).argsort(axis=1).argsort(axis=1)
    )
    return NodeSet(ranks < mask.sum(axis=1, keepdims=True))
