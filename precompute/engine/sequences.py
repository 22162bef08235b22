"""A prompt's tokens with their interventions, independent of any batch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from precompute.engine.activations import Indices, Layer, Site

Update = Callable[[Layer, Tensor], Tensor]
"""Maps the targets' current values at a site, [target, ...], to their new values."""


class TokenSequence(NamedTuple):
    ids: Indices
    first_position: int = 0
    interventions: tuple[Intervention, ...] = ()
    """Where two change the same activation, the later one is applied later."""

    def intervene(self, *interventions: Intervention) -> TokenSequence:
        return TokenSequence(self.ids, self.first_position, self.interventions + interventions)


class Source(NamedTuple):
    """Tokens that an intervention reads. The batch adds their sequence."""

    sequence: TokenSequence
    indices: Sequence[int]


class Intervention:
    """Changes one site of the tokens at `indices`, in `layers`.

    Interventions compare by identity: sequences share tokens only where they have the same objects.
    """

    site: Site | Literal["attention"]
    layers: range
    indices: Sequence[int]
    """Distinct and not negative."""
    sources: Sequence[Source] = ()
    head: int | None = None
    """If set, an `Update` receives and returns only this head's values."""

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        """Called once per batch, so that one update applies many interventions of this class."""
        raise NotImplementedError

    @classmethod
    def find_replaced_mlps(cls, targets: Targets[Self]) -> NDArray[np.bool_] | None:
        """[layer, target]: where the MLP's output is discarded, and so need not be computed."""
        return None


@dataclass(frozen=True, eq=False)
class Targets[Kind: Intervention]:
    """Distinct tokens of a batch, changed by interventions of one class, site and layer range."""

    interventions: list[Kind]
    source_tokens: list[list[Indices]]
    """For each intervention and each of its sources, the tokens of the batch."""
    tokens: Indices
    """[target]"""
    owners: Indices
    """[target]: its index in `interventions`."""
    ranks: Indices
    """[target]: its index in that intervention's `indices`."""

    def gather(self, arrays: Iterable[np.ndarray]) -> np.ndarray:
        """[target, ...], from one array per intervention: a row for each token, or one for all."""
        arrays = list(arrays)
        row_counts = np.array([len(array) for array in arrays])
        first_rows = np.cumsum(row_counts) - row_counts
        rows = first_rows[self.owners] + self.ranks % row_counts[self.owners]
        return np.concatenate(arrays)[rows]

    def gather_source_tokens(self) -> Indices:
        """[target]: the matching token of each intervention's first source."""
        return self.gather(tokens[0] for tokens in self.source_tokens)
