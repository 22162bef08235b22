"""The sizes that suit each kind of device. They affect only speed, memory and rounding."""

from collections import defaultdict
from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    batch_tokens: int
    """Upper limit on the tokens computed in a batch."""
    span_length: int
    """Adjacent queries that share one list of keys."""
    stack_keys: int
    """Keys in one attention call. A GPU needs few, large kernels; a CPU, data in its cache."""
    graph_bytes: int
    """Upper limit on the activations that autograd saves in one pass."""
    detail_bytes: int
    """Token detail journaled by the main pass, to avoid a second pass. A GPU outruns a disk."""


TUNING = defaultdict(
    lambda: Tuning(2048, 256, 16384, 4 * 10**9, 64 * 10**6),
    cpu=Tuning(1024, 96, 0, 7 * 10**8, 256 * 10**6),
    cuda=Tuning(32768, 128, 65536, 32 * 10**9, 32 * 10**6),
)
