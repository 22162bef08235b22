"""Passes with gradients, which reuse the keys and values of a batch's clean pass."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from precompute.engine.activations import (
    CONTEXT_SITES,
    ActivationCache,
    ActivationHook,
    Indices,
    Layer,
)
from precompute.engine.budgets import get_graph_tokens
from precompute.engine.forward import forward
from precompute.engine.prefix_cache import create_batch
from precompute.engine.readout import Readout
from precompute.engine.sequences import TokenSequence
from precompute.passes.circuits.pairs import BatchedPair, Pair


class SuffixRunner:
    """A hook for the clean pass of `pairs`. Afterwards it runs their suffixes with gradients."""

    def __init__(
        self, readout: Readout, pairs: Sequence[BatchedPair], get_start: Callable[[Pair], int]
    ) -> None:
        """`get_start` returns the index of a prompt's first token that an intervention changes."""
        self._readout, self._get_start = readout, get_start
        self._prefixes = [pair.prompt.ids[: get_start(pair)] for pair, _, _ in pairs]
        prefix_batch = create_batch(self._prefixes)
        clean_tokens = np.empty(len(prefix_batch), dtype=np.int64)
        for prefix, (_, tokens, _) in zip(self._prefixes, pairs, strict=True):
            clean_tokens[prefix_batch.add(TokenSequence(prefix))] = tokens[0, : len(prefix)]
        self._prefix_cache = ActivationCache(clean_tokens, CONTEXT_SITES)

    def __call__(self, layer: Layer) -> dict[str, Tensor]:
        return self._prefix_cache(layer)

    @cached_property
    def _graph_tokens(self) -> int:
        """First read after the clean pass, whose caches reduce the free memory."""
        return get_graph_tokens(self._readout.decoder)

    def split_into_graphs(self, pairs: Sequence[Pair]) -> Iterator[range]:
        """Ranges of `pairs` whose suffixes fit the device's memory budget for one graph."""
        start = token_count = 0
        for index, pair in enumerate(pairs):
            suffix_length = len(pair.prompt.ids) - self._get_start(pair)
            if token_count and token_count + suffix_length > self._graph_tokens:
                yield range(start, index)
                start, token_count = index, 0
            token_count += suffix_length
        yield range(start, len(pairs))

    def run(
        self, sequences: Sequence[TokenSequence], hooks: Sequence[ActivationHook] = ()
    ) -> tuple[Tensor, list[Indices]]:
        """The logits [sequence, label], and each sequence's tokens. Needs `torch.enable_grad`."""
        batch = create_batch(self._prefixes)
        tokens = [batch.add(sequence) for sequence in sequences]
        output = forward(
            self._readout.decoder,
            batch,
            [item[-1] for item in tokens],
            hooks,
            cached_layers=self._prefix_cache.layers,
            gradients=True,
        )
        return self._readout.compute_logits(output.normed), tokens


def number_rows(pairs: Sequence[Pair], token_lists: Sequence[Indices]) -> dict[Pair, Indices]:
    """Each pair's rows in the concatenation of `token_lists`."""
    bounds = np.cumsum([0, *map(len, token_lists)])
    return {pair: np.arange(*bounds[index : index + 2]) for index, pair in enumerate(pairs)}
