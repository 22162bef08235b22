"""Rank heads by direct effect, cut the ranking at a share `p`, and compare two such lists."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcqa_core.errors import UserError

DEFAULT_P = 0.8


def format_head(layer: int, head: int) -> str:
    return f"L{layer}H{head}"


def parse_head(name: str) -> tuple[int, int]:
    """The layer and head of a name such as `L15H18`."""
    if not (match := re.fullmatch(r"L(\d+)H(\d+)", name)):
        raise UserError(f"A head name must have the form L15H18, not {name!r}.")
    return int(match[1]), int(match[2])


def create_head_grid(layers: int, heads: int) -> pd.DataFrame:
    """`layer` and `head` of every cell, padding included, in the order of the stored lists."""
    layer, head = np.divmod(np.arange(layers * heads), heads)
    return pd.DataFrame({"layer": layer, "head": head})


def list_heads(head_counts: Sequence[int]) -> pd.DataFrame:
    """`layer` and `head` of the heads that exist, from each layer's count."""
    return drop_padding(create_head_grid(len(head_counts), max(head_counts)), head_counts)


def drop_padding(frame: pd.DataFrame, head_counts: Sequence[int]) -> pd.DataFrame:
    """The rows whose `layer` has that `head`."""
    return frame[frame["head"] < np.take(head_counts, frame["layer"])].reset_index(drop=True)


def add_head_names(heads: pd.DataFrame) -> pd.DataFrame:
    """Add `name` to a frame that has `layer` and `head`."""
    names = [format_head(*pair) for pair in zip(heads["layer"], heads["head"], strict=True)]
    return heads.assign(name=pd.Series(names, index=heads.index, dtype=str))


class Rankings:
    """One or more rankings of all heads. Each array is [ranking, head]."""

    def __init__(self, effects: NDArray[np.floating]) -> None:
        # Ranked in the stored precision, whichever dtype averaged them.
        self.effects = effects.astype(np.float32, copy=False)
        self.descending = -np.sort(-self.effects, axis=1)
        self.cumulative = self.descending.clip(0).cumsum(axis=1, dtype=float)
        """The cumulative sum of the positive effects, along `descending`."""

    def count_top_p(self, p: float) -> NDArray[np.int64]:
        """[ranking]: the fewest leading heads whose effects reach `p` of the positive total."""
        if not 0 < p <= 1:
            raise UserError(f"p must be above 0 and at most 1, not {p}.")
        return np.array(
            [row.searchsorted(p * row[-1]) + 1 if row.any() else 0 for row in self.cumulative]
        )

    def mask_top_p(self, p: float) -> NDArray[np.bool_]:
        """[ranking, head]: whether a head is in the top-p list. A tie goes to the earlier head."""
        sizes = self.count_top_p(p)
        cutoffs = np.where(sizes > 0, self.descending[np.arange(len(sizes)), sizes - 1], np.inf)
        mask = self.effects >= cutoffs[:, None].astype(np.float32)
        surplus = _count_true(mask) - sizes
        for row in np.flatnonzero(surplus):
            tied = np.flatnonzero(self.effects[row] == cutoffs[row])
            mask[row, tied[-surplus[row] :]] = False
        return mask


def rank_heads(effects: NDArray[np.floating]) -> pd.DataFrame:
    """The heads of a [layer, head] array that have a positive effect, largest first.

    `cumulative` is the share of the positive total up to each head.
    """
    flat = effects.ravel().astype(np.float32)
    ranked = create_head_grid(*effects.shape).assign(effect=flat.astype(float))
    ranked = ranked[ranked["effect"] > 0].sort_values("effect", ascending=False, kind="stable")
    cumulative = ranked["effect"].cumsum()
    return ranked.assign(cumulative=cumulative / cumulative.max()).reset_index(drop=True)


def select_top_p(ranked: pd.DataFrame, p: float) -> pd.DataFrame:
    """The top-p heads of a frame from `rank_heads`."""
    return ranked.iloc[: Rankings(ranked["effect"].to_numpy()[None]).count_top_p(p)[0]]


def compute_jaccard(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Heads in both lists over heads in either, for masks [..., head]. NaN if a list is empty."""
    is_defined = first.any(axis=-1) & second.any(axis=-1)
    return np.where(
        is_defined, _count_true(first & second) / _count_true(first | second).clip(1), np.nan
    )


def _count_true(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Along the last axis. Counting bits is several times faster than summing booleans."""
    return np.bitwise_count(np.packbits(mask, axis=-1)).sum(axis=-1, dtype=np.int64)
