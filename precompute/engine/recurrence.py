"""The one rule for a layer that is not softmax attention.

Its input projections act on each token alone, so they run once for each token of the batch, as the
output projection does. Between them, the model's own module runs on each root-to-leaf path of the
prefix tree, as a row of a padded batch.

A knockout applies to the recurrent state too: its queries get paths in which the hidden tokens are
replaced, or left out.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from precompute.engine.activations import Indices, Layer, select_rows
from precompute.engine.decoder import Block
from precompute.engine.masks import HIDDEN, UNCHANGED, KnockoutTable
from precompute.engine.model_patching import patch_attribute
from precompute.engine.schedule import Schedule
from precompute.engine.transfer import move_to_device
from precompute.engine.tuning import TUNING


class PathGroup(NamedTuple):
    """Paths of similar lengths, for one call of the module."""

    tokens: Tensor
    """[path, index], padded on the right."""
    cells: Tensor
    """Indices into the flattened `tokens`: one for each live token that this group computes."""


class PathPlan(NamedTuple):
    groups: list[PathGroup]
    order: Tensor
    """[live token]: its index in the groups' concatenated `cells`."""


class PathPlanner:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._plans: LRUCache[object, PathPlan] = LRUCache(1)

    def get_plan(self, layer: Layer) -> PathPlan:
        schedule = self._schedule
        live, targets = schedule.live[layer.index], schedule.get_targets("attention", layer.index)
        if (key := (live, *targets, layer.device)) not in self._plans:
            knockouts = KnockoutTable(schedule, targets) if targets else None
            self._plans[key] = self._plan_paths(live.tokens, knockouts, layer.device)
        return self._plans[key]

    def _plan_paths(
        self, live: Indices, knockouts: KnockoutTable | None, device: torch.device
    ) -> PathPlan:
        indices = self._schedule.arrays.indices
        leaves = self._find_leaves(live, knockouts)
        # Sorted by the length of their path, so that a group needs little padding.
        codes, path_numbers = np.unique(
            indices[leaves] * len(indices) + leaves, return_inverse=True
        )
        leaves, by_path = codes % len(indices), np.argsort(path_numbers, kind="stable")
        bounds = np.searchsorted(path_numbers[by_path], np.arange(len(leaves) + 1))
        groups = []
        for start, stop in _group_paths(indices[leaves] + 1, TUNING[device.type].batch_tokens):
            paths, columns = self._list_paths(leaves[start:stop], knockouts)
            members = by_path[bounds[start] : bounds[stop]]
            rows = path_numbers[members] - start
            cells = rows * paths.shape[1] + columns[rows, indices[live[members]]]
            groups.append(PathGroup(move_to_device(paths, device), move_to_device(cells, device)))
        return PathPlan(groups, move_to_device(np.argsort(by_path), device))

    def _find_leaves(self, live: Indices, knockouts: KnockoutTable | None) -> Indices:
        """[live token]: the last token of a path through it, under the same knockouts."""
        schedule, kinds = self._schedule, np.zeros_like(live)
        if knockouts:
            rows = knockouts.rows[live]
            is_unchanged = knockouts.keys[rows, schedule.arrays.positions[live]] == UNCHANGED
            # A token that is hidden from its descendants ends a path of its own.
            kinds = np.where(is_unchanged, rows, -1 - live)
        order = np.argsort(kinds, kind="stable")
        tokens, kinds = live[order], kinds[order]
        is_inner = schedule.preorder[tokens[1:]] < schedule.subtree_ends[tokens[:-1]]
        leaf_ranks = np.flatnonzero(np.append(~is_inner | (kinds[1:] != kinds[:-1]), True))
        leaves = np.empty_like(live)
        leaves[order] = tokens[leaf_ranks].repeat(np.diff(leaf_ranks, prepend=-1))
        return leaves

    def _list_paths(
        self, leaves: Indices, knockouts: KnockoutTable | None
    ) -> tuple[Indices, Indices]:
        """[path, column] tokens, and [path, index in the prompt] the column of that token."""
        arrays = self._schedule.arrays
        last_indices = arrays.indices[leaves, None]
        distances = (last_indices - np.arange(last_indices.max() + 1)).clip(min=0)
        paths = self._schedule.find_ancestors(leaves[:, None], distances)
        is_visible = np.ones(paths.shape, dtype=bool)
        if knockouts:
            entries = knockouts.keys[knockouts.rows[leaves, None], arrays.positions[paths]]
            entries[distances == 0] = UNCHANGED
            is_visible, paths = entries != HIDDEN, np.where(entries >= 0, entries, paths)
            paths = np.take_along_axis(paths, np.argsort(~is_visible, kind="stable"), axis=1)
        return paths, is_visible.cumsum(axis=1) - 1


def _group_paths(lengths: Indices, max_tokens: int) -> Iterator[tuple[int, int]]:
    """Ranges of the ascending `lengths` with at most `max_tokens` padded tokens, or one path."""
    start = 0
    while start < len(lengths):
        sizes = lengths[start:] * np.arange(1, len(lengths) - start + 1)
        stop = start + max(int(np.searchsorted(sizes, max_tokens, side="right")), 1)
        yield start, stop
        start = stop


def list_input_projections(block: Block) -> list[Any]:
    """The recurrent module's linear layers that read its input: plain, quantized or LoRA."""
    children = block.mixer.children()
    return [c for c in children if hasattr(c, "in_features") and c is not block.output_projection]


def compute_recurrent_heads(
    block: Block, mixer_forward: Callable[[Tensor], Tensor], layer: Layer, plan: PathPlan
) -> Tensor:
    """The live tokens' `z`, [token, head, dim], from `layer.state_input`."""
    run_group = partial(_run_path_group, block, mixer_forward)
    if torch.is_grad_enabled():  # saved activations would grow with the paths' total length
        run_group = partial(checkpoint, run_group, use_reentrant=False, preserve_rng_state=False)
    values, rows = layer.state_input
    z = torch.cat([run_group(values, rows[group.tokens], group.cells) for group in plan.groups])
    return select_rows(z, plan.order).unflatten(1, (block.heads.head_count, -1))


def _run_path_group(
    block: Block,
    mixer_forward: Callable[[Tensor], Tensor],
    state_inputs: Tensor,
    rows: Tensor,
    cells: Tensor,
) -> Tensor:
    projections = list_input_projections(block)
    parts = state_inputs.split([item.out_features for item in projections], dim=1)
    # Only the projections may read it. NaN makes any other use fail the self-check.
    placeholder = state_inputs.new_full((), torch.nan).expand(
        *rows.shape, projections[0].in_features
    )
    with ExitStack() as stack:
        for projection, part in zip(projections, parts, strict=True):
            gather = partial(lambda part, _: select_rows(part, rows), part)
            stack.enter_context(patch_attribute(projection, "forward", gather))
        stack.enter_context(patch_attribute(block.output_projection, "forward", lambda z: z))
        return select_rows(mixer_forward(placeholder).flatten(0, 1), cells)
