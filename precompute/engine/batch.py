"""A batch is a prefix tree of tokens, in which each token attends to itself and its ancestors.

A token's activations depend only on its id, its position, its parent and its interventions. Tokens
that agree in all four are stored once. That rule shares the chat template between all prompts, an
option set between its options-first questions, and every token before an intervention between the
intervened prompt and the clean one.
"""

import sys
from array import array
from bisect import bisect_left
from itertools import chain
from typing import NamedTuple

import numpy as np

from precompute.engine.activations import Indices
from precompute.engine.sequences import Intervention, Source, TokenSequence

ROOT = -1
# A token's code holds its id, and above these bits the number of its list of interventions.
_ID_BITS = 32
_ITEM_SIZE = 8  # bytes


class TokenArrays(NamedTuple):
    """A batch as columns, each of the shape [token]."""

    ids: Indices
    positions: Indices
    indices: Indices
    """Within its sequence."""
    parents: Indices
    clean_tokens: Indices
    """The same token in the sequence without interventions."""
    list_numbers: Indices
    """Its entry in `Batch.intervention_lists`."""


class Batch:
    def __init__(self) -> None:
        self.cached_count = 0
        """The first tokens, whose activations an earlier pass computed."""
        self.source_tokens: dict[Intervention, list[Indices]] = {}
        self.intervention_lists: dict[tuple[Intervention, ...], int] = {(): 0}
        """Numbers each distinct list of one token's interventions."""
        self._token_count = 0
        self._clean_tokens: dict[tuple[int, bytes], bytes] = {}
        self._paths: dict[tuple[int, int, bytes], tuple[list[bytes], list[bytes]]] = {}
        """By parent, first position and first code: the paths' sorted codes, and their tokens."""
        self._sources: dict[int, Indices] = {}
        """By the `id` of a source, which the keys of `source_tokens` keep alive."""
        self._segments: list[int] = []
        """Four for each run of new tokens: length, parent, first index and first position."""
        self._codes, self._clean_column = bytearray(), bytearray()
        """By token. These and the paths are int64 as bytes, on which small operations are fast."""

    def __len__(self) -> int:
        return self._token_count

    @property
    def uncached_count(self) -> int:
        return self._token_count - self.cached_count

    def add(self, sequence: TokenSequence) -> Indices:
        """Adds `sequence` and the sources of its interventions. Returns its tokens."""
        ids, first_position, interventions = sequence
        if (clean_tokens := self._clean_tokens.get(key := (first_position, ids.tobytes()))) is None:
            clean_tokens = self._clean_tokens[key] = self._add_path(key[1], first_position)
        by_index: dict[int, tuple[Intervention, ...]] = {}
        for intervention in interventions:
            if intervention not in self.source_tokens:
                self.source_tokens[intervention] = [*map(self._add_source, intervention.sources)]
            for index in intervention.indices:
                by_index[index] = (*by_index.get(index, ()), intervention)
        if not by_index:
            return _to_array(clean_tokens)
        codes, lists = array("q", key[1]), self.intervention_lists
        for index, items in by_index.items():
            codes[index] |= lists.setdefault(items, len(lists)) << _ID_BITS
        tokens = self._add_path(codes.tobytes(), first_position, min(by_index), clean_tokens)
        return _to_array(tokens)

    def intervenes_on_cached_tokens(self) -> bool:
        """Whether an intervention changes or reads a token that is cached."""
        sources = np.concatenate([[self.cached_count], *chain(*self.source_tokens.values())])
        intervened = self.build_arrays().clean_tokens[self.cached_count :]
        return bool(sources.min() < self.cached_count or (intervened < self.cached_count).any())

    def build_arrays(self) -> TokenArrays:
        lengths, parents, first_indices, first_positions = np.reshape(self._segments, (-1, 4)).T
        tokens, first_tokens = np.arange(len(self)), np.cumsum(lengths) - lengths
        indices = tokens + np.repeat(first_indices - first_tokens, lengths)
        token_parents = tokens - 1
        token_parents[first_tokens] = parents
        codes = _to_array(self._codes)
        return TokenArrays(
            ids=codes & (2**_ID_BITS - 1),
            positions=indices + np.repeat(first_positions, lengths),
            indices=indices,
            parents=token_parents,
            clean_tokens=_to_array(self._clean_column),
            list_numbers=codes >> _ID_BITS,
        )

    def _add_source(self, source: Source) -> Indices:
        if (tokens := self._sources.get(id(source))) is None:
            tokens = self._sources[id(source)] = self.add(source.sequence).take(source.indices)
        return tokens

    def _add_path(
        self, codes: bytes, first_position: int, start: int = 0, clean_tokens: bytes = b""
    ) -> bytes:
        """A sequence's tokens. Before index `start`, they are its `clean_tokens`."""
        tokens, codes = clean_tokens[: _ITEM_SIZE * start], codes[_ITEM_SIZE * start :]
        sorted_codes, sorted_tokens = self._paths.setdefault(
            (_get_last_token(tokens), first_position, codes[:_ITEM_SIZE]), ([], [])
        )
        # Among sorted paths, one of the two adjacent ones has the longest common prefix.
        rank, shared_count = bisect_left(sorted_codes, codes), 0
        for adjacent in (rank - 1, rank):
            if 0 <= adjacent < len(sorted_codes):
                count = _count_common_codes(codes, sorted_codes[adjacent])
                if count > shared_count:
                    shared_count, tokens = (
                        count,
                        sorted_tokens[adjacent][: _ITEM_SIZE * (start + count)],
                    )
        if new_count := len(codes) // _ITEM_SIZE - shared_count:
            new_tokens = np.arange(self._token_count, self._token_count + new_count).tobytes()
            self._token_count += new_count
            self._segments += (
                new_count,
                _get_last_token(tokens),
                start + shared_count,
                first_position,
            )
            self._codes += codes[_ITEM_SIZE * shared_count :]
            self._clean_column += clean_tokens[len(tokens) :] or new_tokens
            tokens += new_tokens
            sorted_codes.insert(rank, codes)
            sorted_tokens.insert(rank, tokens)
        return tokens


def _to_array(buffer: bytes | bytearray) -> Indices:
    return np.frombuffer(bytearray(buffer), np.int64)


def _get_last_token(tokens: bytes) -> int:
    return int.from_bytes(tokens[-_ITEM_SIZE:], sys.byteorder) if tokens else ROOT


def count_common_prefix(first: Indices, second: Indices) -> int:
    return _count_common_codes(first.tobytes(), second.tobytes())


def _count_common_codes(first: bytes, second: bytes) -> int:
    """The length of the common prefix of two arrays of int64."""
    length = min(len(first), len(second))
    difference = int.from_bytes(first[:length]) ^ int.from_bytes(second[:length])
    return (8 * length - difference.bit_length()) // 64
