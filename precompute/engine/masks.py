"""Which keys the live tokens of a batch attend to.

One mask over the whole batch would be quadratic in its length. Instead, each span of adjacent
queries gets only the keys that one of them attends to. The host lists those keys, and the masks
are built on the layer's device.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from precompute.engine.activations import AttentionConfig, Indices, Layer
from precompute.engine.interventions import AttentionKnockout
from precompute.engine.schedule import LiveTokens, Schedule, enumerate_runs
from precompute.engine.sequences import Targets
from precompute.engine.transfer import cache_per_device, move_to_device
from precompute.engine.tuning import TUNING

_KEY_ALIGNMENT = 8  # or a GPU's kernel pads a copy of the mask in every layer
# Larger masks are rebuilt in each layer, so that memory is linear in a prompt's length.
_MAX_CACHED_MASK_ELEMENTS_PER_TOKEN = 4096
UNCHANGED, HIDDEN = -1, -2


class SpanStack(NamedTuple):
    """Adjacent spans of one length, whose keys are padded to one count."""

    span_count: int
    query_cells: Tensor
    """[span × group × query], as indices into live token × key-value group."""
    key_rows: Tensor
    """[span × key], as rows of the layer's keys and values."""
    get_mask: Callable[[], Tensor]
    """[span, 1, query × head of a group, key]: 0 where the key is visible, else minus infinity."""


class KnockoutTable:
    """The effect of one layer's knockouts. Tokens with the same interventions share a row."""

    def __init__(
        self, schedule: Schedule, all_targets: Sequence[Targets[AttentionKnockout]]
    ) -> None:
        arrays = schedule.arrays
        tokens = np.concatenate([targets.tokens for targets in all_targets])
        list_numbers, token_rows = np.unique(arrays.list_numbers[tokens], return_inverse=True)
        self.rows = np.zeros_like(arrays.ids)
        """[token]"""
        self.rows[tokens] = token_rows + 1
        self.keys = np.full((len(list_numbers) + 1, arrays.positions.max() + 1), UNCHANGED)
        """[row, position]: the token that replaces the ancestor there, or a negative constant."""
        first_positions = arrays.positions - arrays.indices
        for targets in all_targets:
            rows, offsets = self.rows[targets.tokens], first_positions[targets.tokens]
            for row, owner, offset in dict.fromkeys(
                zip(rows.tolist(), targets.owners.tolist(), offsets.tolist(), strict=True)
            ):
                positions = targets.interventions[owner].hidden_indices + offset
                self.keys[row, positions] = next(iter(targets.source_tokens[owner]), HIDDEN)
        self._replacements = self.keys[is_replaced := self.keys >= 0]
        self._replacement_counts = is_replaced.sum(axis=1)
        self._device_rows, self._device_keys = map(cache_per_device, (self.rows, self.keys))

    def list_replacements(self, live: Indices, span_length: int) -> tuple[Indices, Indices]:
        """(span, token) for each token that a query of the span attends to as a replacement."""
        queries = np.flatnonzero(self._replacement_counts[rows := self.rows[live]])
        codes = np.unique(queries // span_length * len(self.keys) + rows[queries])
        spans, rows = np.divmod(codes, len(self.keys))
        entries, offsets = enumerate_runs(self._replacement_counts[rows])
        starts = np.cumsum(self._replacement_counts) - self._replacement_counts
        return spans[entries], self._replacements[starts[rows[entries]] + offsets]

    def apply(self, is_visible: Tensor, queries: Tensor, keys: Tensor, positions: Tensor) -> Tensor:
        rows = self._device_rows(keys.device)[queries]
        entries = self._device_keys(keys.device)[rows, positions[keys]]
        return torch.where(entries == UNCHANGED, is_visible, entries == keys) | (queries == keys)


class MaskPlanner:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        # One extra element describes the padding key, whose subtree is empty.
        self._columns = cache_per_device(
            np.pad(
                [schedule.preorder, schedule.subtree_ends, schedule.arrays.positions],
                ((0, 0), (0, 1)),
            )
        )
        self._get_knockouts = cache(partial(KnockoutTable, schedule))
        # Most layers repeat the previous plan, or alternate with and without a window.
        self._plans: LRUCache[object, list[SpanStack]] = LRUCache(2)

    def get_stacks(self, layer: Layer) -> list[SpanStack]:
        live = self._schedule.live[layer.index]
        targets = tuple(self._schedule.get_targets("attention", layer.index))
        config = layer.attention_config
        head_counts = layer.q.values.shape[1], layer.k.values.shape[1]
        key = (live, targets, config.window, config.is_chunked, head_counts, layer.device)
        if key not in self._plans:
            knockouts = self._get_knockouts(targets) if targets else None
            self._plans[key] = self._plan_stacks(layer, live, knockouts)
        return self._plans[key]

    def _plan_stacks(
        self, layer: Layer, live: LiveTokens, knockouts: KnockoutTable | None
    ) -> list[SpanStack]:
        tuning, window = TUNING[layer.device.type], layer.attention_config.window
        # Spans of equal length, so that all can be one stack. The last repeats its last query.
        query_count, group_count = len(live.tokens), layer.k.values.shape[1]
        span_length = math.ceil(query_count / math.ceil(query_count / tuning.span_length))
        group_size = layer.q.values.shape[1] // group_count
        keys, key_counts = self._list_keys(live.tokens, span_length, knockouts, window)
        mask_elements = key_counts.sum() * span_length * group_size
        is_cached = torch.is_grad_enabled() or (  # autograd would save each layer's copy
            mask_elements <= _MAX_CACHED_MASK_ELEMENTS_PER_TOKEN * max(len(live.tokens), 1024)
        )
        queries = np.arange(len(keys) * span_length).reshape(len(keys), span_length)
        queries, stacks = queries.clip(max=query_count - 1), []
        for spans, width in _group_spans(key_counts, tuning.stack_keys):
            build_mask = partial(
                _build_mask,
                self._columns(layer.device),
                move_to_device(live.tokens[queries[spans, :, None]], layer.device),
                move_to_device(keys[spans, None, :width].copy(), layer.device),
                knockouts,
                layer.attention_config,
                group_size,
                layer.q.values.dtype,
            )
            stacks.append(
                SpanStack(
                    spans.stop - spans.start,
                    index_by_group(queries[spans], group_count, layer.device),
                    move_to_device(live.rows[keys[spans, :width]].ravel(), layer.device),
                    cache(build_mask) if is_cached else build_mask,
                )
            )
        return stacks

    def _list_keys(
        self, live: Indices, span_length: int, knockouts: KnockoutTable | None, window: int | None
    ) -> tuple[Indices, Indices]:
        """[span, key], padded with -1, and each span's count of keys."""
        schedule, token_count = self._schedule, len(self._schedule.preorder)
        # In depth-first order, the queries in a token's subtree are consecutive.
        earlier_queries = np.cumsum(
            np.bincount(schedule.preorder[live] + 1, minlength=token_count + 1)
        )
        starts, stops = earlier_queries[schedule.preorder], earlier_queries[schedule.subtree_ends]
        first_spans = starts // span_length
        span_counts = np.where(stops > starts, (stops - 1) // span_length - first_spans + 1, 0)
        keys, offsets = enumerate_runs(span_counts)
        codes = (first_spans[keys] + offsets) * token_count + keys
        if knockouts:
            spans, keys = knockouts.list_replacements(live, span_length)
            codes = np.concatenate([codes, spans * token_count + keys])
        codes.sort()
        spans, keys = np.divmod(codes[np.diff(codes, prepend=-1) > 0], token_count)
        if window:
            positions = schedule.arrays.positions
            earliest = np.minimum.reduceat(positions[live], np.arange(0, len(live), span_length))
            is_in_window = positions[keys] > earliest[spans] - window
            spans, keys = spans[is_in_window], keys[is_in_window]
        key_counts = np.bincount(spans)
        padded_keys = np.full((len(key_counts), _align(int(key_counts.max()))), -1)
        padded_keys[enumerate_runs(key_counts)] = keys
        return padded_keys, key_counts


def index_by_group(rows: Indices, group_count: int, device: torch.device) -> Tensor:
    """From `rows` [block, entry]: flat indices into [row, group], as [block × group × entry]."""
    cells = rows[:, None] * group_count + np.arange(group_count)[:, None]
    return move_to_device(cells.ravel(), device)


def _build_mask(
    columns: Tensor,
    queries: Tensor,
    keys: Tensor,
    knockouts: KnockoutTable | None,
    config: AttentionConfig,
    group_size: int,
    dtype: torch.dtype,
) -> Tensor:
    """From the tokens `queries` [span, query, 1] and `keys` [span, 1, key]."""
    preorder, subtree_ends, positions = columns
    query_preorder = preorder[queries]
    is_visible = (preorder[keys] <= query_preorder) & (query_preorder < subtree_ends[keys])
    if knockouts:
        is_visible = knockouts.apply(is_visible, queries, keys, positions)
    if config.window:
        is_visible &= positions[keys] >= config.find_first_key(positions[queries])
    mask = torch.where(is_visible, 0.0, -torch.inf).to(dtype)
    return mask[:, None, :, None].expand(-1, -1, -1, group_size, -1).flatten(2, 3)


def _group_spans(key_counts: Indices, max_keys: int) -> Iterator[tuple[slice, int]]:
    """Runs of spans with at most `max_keys` padded keys, and their width."""
    start = width = 0
    for span, key_count in enumerate(map(_align, key_counts.tolist())):
        if span > start and max(width, key_count) * (span + 1 - start) > max_keys:
            yield slice(start, span), width
            start, width = span, 0
        width = max(width, key_count)
    yield slice(start, len(key_counts)), width


def _align(key_count: int) -> int:
    return -(-key_count // _KEY_ALIGNMENT) * _KEY_ALIGNMENT
