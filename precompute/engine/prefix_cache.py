"""A KV cache for a long prefix that many batches share, such as few-shot examples."""

from collections.abc import Iterable, Sequence

import numpy as np

from precompute.engine.activations import CONTEXT_SITES, ActivationCache, Indices, Layer
from precompute.engine.batch import Batch
from precompute.engine.decoder import Decoder
from precompute.engine.forward import forward
from precompute.engine.sequences import TokenSequence

# A shorter prefix costs less in each batch than in a pass of its own.
MIN_CACHED_TOKENS = 128


def select_long_prefixes(prefixes: Iterable[Indices]) -> list[Indices]:
    return [prefix for prefix in prefixes if len(prefix) >= MIN_CACHED_TOKENS]


def create_batch(prefixes: Sequence[Indices]) -> Batch:
    """A batch whose cached tokens are those of `prefixes`."""
    batch = Batch()
    for prefix in prefixes:
        batch.add(TokenSequence(prefix))
    batch.cached_count = len(batch)
    return batch


class PrefixCache:
    """Holds the keys and values of the most recently used prefixes."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._key: list[bytes] = []
        self._layers: list[Layer] = []

    def get_layers(self, prefixes: Sequence[Indices]) -> list[Layer]:
        """The `cached_layers` for `create_batch(prefixes)`."""
        if not prefixes:
            return []
        if (key := [prefix.tobytes() for prefix in prefixes]) != self._key:
            self._key, self._layers = [], []  # free them before the pass
            batch = Batch()
            last_tokens = [batch.add(TokenSequence(prefix))[-1] for prefix in prefixes]
            cache = ActivationCache(np.arange(len(batch)), CONTEXT_SITES)
            forward(self._decoder, batch, last_tokens, [cache])
            self._key, self._layers = key, cache.layers
        return self._layers
