"""Which tokens each layer computes: every token from its first intervention to its last use.

Below its first intervention a token equals its clean token, and so do its descendants. Layer `l`
has two steps: `2 * l` is its attention, and `2 * l + 1` its MLP.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from precompute.engine.activations import Indices
from precompute.engine.batch import ROOT, Batch, TokenArrays
from precompute.engine.sequences import Intervention, Targets


@dataclass(frozen=True, eq=False)
class LiveTokens:
    """The tokens that a layer computes. Consecutive layers with the same ones share the object."""

    tokens: Indices
    """In depth-first order, so that adjacent tokens share most of their ancestors."""
    rows: Indices
    """[token]: its row in the layer's values, which hold the cached tokens and then the live."""


class Schedule:
    def __init__(self, batch: Batch, output_tokens: Indices, layer_count: int) -> None:
        self.arrays = batch.build_arrays()
        self.cached_count = batch.cached_count
        self._ancestor_tables = _build_ancestor_tables(self.arrays.parents)
        self.preorder, self.subtree_ends = self._compute_subtree_intervals()
        """A token's subtree is the tokens whose `preorder` is in [preorder, subtree_end)."""
        self._targets: dict[tuple[str, int], list[Targets[Any]]] = defaultdict(list)
        self._replaced_mlps = {}
        all_targets = list(_group_targets(batch, self.arrays))
        for targets in all_targets:
            first = targets.interventions[0]
            for layer in first.layers:
                self._targets[first.site, layer].append(targets)
            if first.site == "mlp_out":
                self._replaced_mlps[targets] = first.find_replaced_mlps(targets)
        self._first_layers = self._find_first_layers(all_targets, layer_count)
        self._last_steps = self._find_last_steps(all_targets, output_tokens, layer_count)
        self.live = list(self._list_live_tokens(layer_count))
        """By layer."""

    def get_targets(self, site: str, layer: int) -> list[Targets[Any]]:
        """In the order of application."""
        return self._targets.get((site, layer), [])

    def find_mlp_inputs(self, layer: int) -> Indices:
        """The indices of those live tokens whose MLP output is used."""
        is_used = self._last_steps > 2 * layer
        for targets in self.get_targets("mlp_out", layer):
            if (is_replaced := self._replaced_mlps[targets]) is not None:
                is_used[targets.tokens[is_replaced[layer]]] = False
        return np.flatnonzero(is_used[self.live[layer].tokens])

    def find_ancestors(self, tokens: Indices, distances: Indices) -> Indices:
        """The token that is `distances` levels above each of `tokens`. The arrays broadcast."""
        tokens = np.broadcast_to(tokens, distances.shape).copy()
        for bit, ancestors in enumerate(self._ancestor_tables):
            tokens = np.where(distances >> bit & 1, ancestors[tokens], tokens)
        return tokens

    def _compute_subtree_intervals(self) -> tuple[Indices, Indices]:
        parents = self.arrays.parents
        sizes = np.ones(len(parents) + 1, dtype=np.int64)
        for ancestors in self._ancestor_tables:
            sizes += np.bincount(ancestors, sizes).astype(np.int64)
            sizes[-1] = 0
        sizes = sizes[:-1]
        # A token follows its parent and the subtrees of its earlier siblings.
        by_parent = np.argsort(parents, kind="stable")
        totals = np.cumsum(sizes[by_parent]) - sizes[by_parent]
        is_first_child = np.diff(parents[by_parent], prepend=ROOT - 1) != 0
        offsets = np.zeros(len(parents) + 1, dtype=np.int64)
        offsets[by_parent] = 1 + totals - np.maximum.accumulate(totals * is_first_child)
        preorder = self._reduce_over_ancestors(np.add, offsets) - 1
        return preorder, preorder + sizes

    def _reduce_over_ancestors(self, operation: np.ufunc, values: Indices) -> Indices:
        """`values` has one extra element, the identity of `operation`."""
        for ancestors in self._ancestor_tables:
            values = operation(values, values[ancestors])
        return values[:-1]

    def _find_first_layers(self, all_targets: list[Targets[Any]], layer_count: int) -> Indices:
        """[token]: the first layer in which it can differ from its clean token; 0 if clean."""
        first_layers = np.full(len(self.preorder) + 1, layer_count)
        for targets in all_targets:
            np.minimum.at(first_layers, targets.tokens, targets.interventions[0].layers.start)
        return self._reduce_over_ancestors(np.minimum, first_layers) % layer_count

    def _find_last_steps(
        self, all_targets: list[Targets[Any]], output_tokens: Indices, layer_count: int
    ) -> Indices:
        """[token]: its last step on which an output token depends, or -1."""
        last_steps = np.full(len(self.preorder) + 1, -1)
        last_steps[output_tokens] = 2 * layer_count - 1
        for targets in all_targets:
            first = targets.interventions[0]
            step = 2 * first.layers[-1] + (first.site in ("mlp_out", "out"))
            np.maximum.at(last_steps, targets.tokens, step)
            if source_tokens := list(chain.from_iterable(targets.source_tokens)):
                np.maximum.at(last_steps, np.concatenate(source_tokens), step)
        self._propagate_to_ancestors(last_steps)
        if all_targets:
            steps_as_clean = np.minimum(last_steps[:-1], 2 * self._first_layers - 1)
            np.maximum.at(last_steps, self.arrays.clean_tokens, steps_as_clean)
            self._propagate_to_ancestors(last_steps)
        last_steps[: self.cached_count] = -1
        return last_steps[:-1]

    def _propagate_to_ancestors(self, last_steps: Indices) -> None:
        """A token needs its ancestors' keys and values up to its own last layer."""
        for ancestors in self._ancestor_tables:
            np.maximum.at(last_steps, ancestors, last_steps & ~1)

    def _list_live_tokens(self, layer_count: int) -> Iterator[LiveTokens]:
        in_preorder = np.empty_like(self.preorder)
        in_preorder[self.preorder] = np.arange(len(in_preorder))
        starts, stops = self._first_layers[in_preorder], self._last_steps[in_preorder] // 2 + 1
        changes = np.bincount(np.concatenate([starts, stops, [0]]), minlength=layer_count)
        for layer in range(layer_count):
            if changes[layer]:
                tokens = in_preorder[(starts <= layer) & (layer < stops)]
                rows = np.zeros_like(in_preorder)
                rows[: self.cached_count] = np.arange(self.cached_count)
                rows[tokens] = self.cached_count + np.arange(len(tokens))
                rows = np.where(self._first_layers > layer, rows[self.arrays.clean_tokens], rows)
                live = LiveTokens(tokens, rows)
            yield live


def _build_ancestor_tables(parents: Indices) -> list[Indices]:
    """Table `k` maps a token to its ancestor `2**k` levels up, or to an extra last element."""
    sentinel, tables = len(parents), []
    ancestors = np.append(np.where(parents == ROOT, sentinel, parents), sentinel)
    while ancestors.min() < sentinel:
        tables.append(ancestors)
        ancestors = ancestors[ancestors]
    return tables


def _group_targets(batch: Batch, arrays: TokenArrays) -> Iterator[Targets[Any]]:
    """Groups all interventions for vectorized updates, in the order of application.

    At one site and layer range, each of a token's interventions is in a later round than the one
    before, and than those on its sources.
    """
    groups: dict[tuple[Any, ...], tuple[dict[Any, int], list[tuple[int, int]]]] = {}
    for interventions, list_number in batch.intervention_lists.items():
        rounds: Counter[tuple[str, range]] = Counter()
        for item in interventions:
            location = (item.site, item.layers)
            rounds[location] = 1 + max(
                rounds[location], _count_prerequisites(item) if item.sources else 0
            )
            key = (rounds[location], location, type(item), item.head is None)
            owners, entries = groups.setdefault(key, ({}, []))
            entries.append((list_number, owners.setdefault(item, len(owners))))
    if not groups:
        return
    by_list = np.argsort(arrays.list_numbers, kind="stable")
    list_sizes = np.bincount(arrays.list_numbers)
    list_starts, index_limit = np.cumsum(list_sizes) - list_sizes, arrays.indices.max() + 1
    for key in sorted(groups, key=lambda key: key[0]):
        interventions, (list_numbers, entry_owners) = (*groups[key][0],), np.array(groups[key][1]).T
        entry_indices, offsets = enumerate_runs(list_sizes[list_numbers])
        tokens = by_list[list_starts[list_numbers][entry_indices] + offsets]
        target_owners = entry_owners[entry_indices]
        # Look up each target's (owner, index) among those of all interventions.
        all_owners, all_ranks = enumerate_runs(np.array([len(i.indices) for i in interventions]))
        all_indices = np.fromiter(chain.from_iterable(i.indices for i in interventions), np.int64)
        all_codes = all_owners * index_limit + all_indices
        order = np.argsort(all_codes)
        target_codes = target_owners * index_limit + arrays.indices[tokens]
        ranks = all_ranks[order[np.searchsorted(all_codes[order], target_codes)]]
        source_tokens = [batch.source_tokens[item] for item in interventions]
        yield Targets(list(interventions), source_tokens, tokens, target_owners, ranks)


def _count_prerequisites(item: Intervention) -> int:
    """An upper bound on the last round of the interventions on the sources of `item`."""
    return sum(
        1 + _count_prerequisites(other)
        for source in item.sources
        for other in source.sequence.interventions
        if (other.site, other.layers) == (item.site, item.layers)
    )


def enumerate_runs(lengths: Indices) -> tuple[Indices, Indices]:
    """For each element of consecutive runs with these lengths: its run, and its offset in it."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return runs, np.arange(len(runs)) - (np.cumsum(lengths) - lengths)[runs]
