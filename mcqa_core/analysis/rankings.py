"""Head rankings of bootstrap resamples and split halves, and the similarity of two rankings."""

from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcqa_core.analysis.attention import classify_heads
from mcqa_core.analysis.averages import Over, compute_mean_effects, compute_weights
from mcqa_core.analysis.heads import Rankings, compute_jaccard
from mcqa_core.analysis.intervals import Estimate, Floats
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.run_data import RunData

_RESAMPLE_COUNT, _SPLIT_COUNT, _SEED = 400, 50, 0
PERSISTENCE = 0.9
"""The weight of each rank in the rank-weighted overlap, relative to the previous rank."""
_MAX_DEPTH = 100  # deeper ranks have 0.003% of the weight


def summarize_resamples(values: Floats) -> Estimate:
    """The statistic and its 95% percentile interval, from [1 + resample] values."""
    draws = values[1:][np.isfinite(values[1:])]
    low, high = np.percentile(draws, [2.5, 97.5]) if len(draws) else (np.nan, np.nan)
    return Estimate(float(values[0]), float(low), float(high))


def summarize_splits(values: Floats) -> Estimate:
    """The mean and the 95% percentile interval of [split] values."""
    finite = values[np.isfinite(values)]
    return summarize_resamples(np.append(finite.mean() if len(finite) else np.nan, finite))


def compute_list_overlap(first: Rankings, second: Rankings, p: float) -> Floats:
    """[ranking]: the Jaccard overlap of the top-p lists."""
    return compute_jaccard(first.mask_top_p(p), second.mask_top_p(p))


def compute_rank_weighted_overlap(first: Rankings, second: Rankings) -> Floats:
    """[ranking]: the shared fraction of the first k heads, averaged with decaying weights."""
    depth = min(_MAX_DEPTH, first.effects.shape[1])
    weights = PERSISTENCE ** np.arange(depth)
    # A head contributes 1 / k at every depth k at which both rankings contain it.
    scores = np.append((weights / np.arange(1, depth + 1))[::-1].cumsum()[::-1], 0) / weights.sum()
    pair = (first, second)
    in_depth = np.any([r.effects >= r.descending[:, [depth - 1]] for r in pair], axis=(0, 1))
    effects = np.stack([rankings.effects[:, in_depth] for rankings in pair])
    worst_ranks = (-effects).argsort().argsort().max(axis=0).clip(max=depth)
    return (scores[worst_ranks] * (effects != 0).all(axis=0)).sum(axis=1)


def compute_cosine(first: Rankings, second: Rankings) -> Floats:
    """[ranking]: the cosine similarity of the two vectors of all heads' effects."""
    norms = np.linalg.norm(first.effects, axis=1) * np.linalg.norm(second.effects, axis=1)
    with np.errstate(invalid="ignore"):
        return (first.effects * second.effects).sum(axis=1, dtype=float) / norms


# These take tens of megabytes for a large model, so their caches are bounded across all runs.
@lru_cache(maxsize=8)
def rank_resamples(run: RunData, format: str, over: Over, group: str | None) -> Rankings:
    """The ranking of the sample itself, and then of each bootstrap resample."""
    codes = _encode_sets(run, group)
    resampled = _average_effects(run, format, over, group, _draw_sets(codes.max() + 1)[:, codes])
    # The exact mean, as a float32 product could round to a different top-p cut.
    observed = compute_mean_effects(run, format, over, group).reshape(1, -1)
    return Rankings(np.concatenate([observed, resampled], dtype=np.float32))


@lru_cache(maxsize=4)
def rank_resamples_without_late(
    run: RunData, format: str, over: Over, group: str | None
) -> Rankings:
    """As `rank_resamples`, with an effect of 0 for heads that are late in either format."""
    is_late = np.any([classify_heads(run, name) == "late" for name in COMPARED_FORMATS], axis=0)
    return Rankings(rank_resamples(run, format, over, group).effects * ~is_late.ravel())


@lru_cache(maxsize=8)
def rank_split_halves(
    run: RunData, format: str, over: Over, group: str | None
) -> tuple[Rankings, Rankings]:
    """The rankings of both halves of each random split of the option sets."""
    codes = _encode_sets(run, group)
    sides = np.tile(np.arange(codes.max() + 1) % 2 == 0, (_SPLIT_COUNT, 1))
    masks = np.random.default_rng(_SEED).permuted(sides, axis=1)[:, codes]
    means = _average_effects(run, format, over, group, np.concatenate([masks, ~masks]))
    return Rankings(means[:_SPLIT_COUNT]), Rankings(means[_SPLIT_COUNT:])


@lru_cache(maxsize=32)
def _draw_sets(set_count: int) -> NDArray[np.int64]:
    """[resample, set]: multiplicities. The fixed seed pairs the formats' resamples."""
    draws = np.random.default_rng(_SEED).integers(set_count, size=(_RESAMPLE_COUNT, set_count))
    return np.stack([np.bincount(row, minlength=set_count) for row in draws])


def _encode_sets(run: RunData, group: str | None) -> NDArray[np.intp]:
    """[question]: the index of its option set within `group`, or -1 outside it."""
    return pd.factorize(run.questions()["set_id"].where(run.get_group_mask(group)), sort=True)[0]


def _average_effects(
    run: RunData, format: str, over: Over, group: str | None, counts: NDArray[np.generic]
) -> NDArray[np.float32]:
    """[sample, head], from `counts` [sample, question]. Each sample is balanced separately."""
    weights = compute_weights(run, format, over, group, counts).astype(np.float32)
    return weights @ run.head_effects(format).reshape(counts.shape[1], -1)
