"""95% intervals whose unit is the option set, as the questions of one set are not independent.

Every function takes a value for each row, and the set that each row belongs to. Rows with NaN are
dropped. `weights` are per row, and need not sum to 1.

A mean gets the jackknife-t interval. Rates, gaps and shares can be equal in every set of a small
sample, which would make that interval a point, so they allow for one unobserved set.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, stdtrit

MIN_SETS = 8
"""The minimum number of option sets to decide a claim, and for which coverage was simulated."""

_TAIL_PROBABILITY = 0.025

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __iter__(self) -> Iterator[float]:
        return iter((self.value, self.low, self.high))


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


def estimate_mean(
    values: ArrayLike, set_ids: ArrayLike, weights: ArrayLike | None = None
) -> Estimate:
    """The mean of unbounded values, such as logits. A single set gives no interval."""
    return _compute_jackknife(*_aggregate_by_set(set_ids, weights, values))


def estimate_rate(
    outcomes: ArrayLike, set_ids: ArrayLike, weights: ArrayLike | None = None
) -> Estimate:
    """The mean of outcomes that are true or false, or of numbers from 0 to 1."""
    sizes, rates = _aggregate_by_set(set_ids, weights, outcomes)
    return _compute_bounded_mean(sizes, rates, 0, 1)


def estimate_gap(
    first: ArrayLike, second: ArrayLike, set_ids: ArrayLike, weights: ArrayLike | None = None
) -> Estimate:
    """The first rate minus the second, paired by row."""
    sizes, first_rates, second_rates = _aggregate_by_set(set_ids, weights, first, second)
    return _compute_bounded_mean(sizes, first_rates - second_rates, -1, 1)


def estimate_share(numerators: ArrayLike, denominators: ArrayLike, set_ids: ArrayLike) -> Estimate:
    """A share as a ratio of sums: 0 is none and 1 is all, though it can lie beyond either.

    It is NaN where the denominator may be 0.
    """
    sizes, numerators, denominators = _aggregate_by_set(set_ids, None, numerators, denominators)
    return _compute_share(sizes, numerators, denominators, [0, 1])


def estimate_ratio(numerators: ArrayLike, denominators: ArrayLike, set_ids: ArrayLike) -> Estimate:
    """The ratio of two means of unbounded values. NaN if the denominator may be 0."""
    return _compute_ratio(*_aggregate_by_set(set_ids, None, numerators, denominators))


def estimate_recovery(
    outcomes: ArrayLike,
    baseline: ArrayLike,
    full: ArrayLike,
    set_ids: ArrayLike,
    weights: ArrayLike | None = None,
) -> Estimate:
    """(outcomes - baseline) / (full - baseline) for three paired rates: the fraction of a margin
    that is retained or recovered. NaN if the margin may be 0.
    """
    sizes, rates, base, top = _aggregate_by_set(set_ids, weights, outcomes, baseline, full)
    if (margin := sizes @ (top - base)) == 0:
        return UNKNOWN
    all_wrong, all_right = -sizes @ base / margin, sizes @ (1 - base) / margin
    return _compute_share(sizes, rates - base, top - base, [float(all_wrong), float(all_right)])


def _aggregate_by_set(
    set_ids: ArrayLike, weights: ArrayLike | None, *columns: ArrayLike
) -> list[Floats]:
    """Each set's size, which is the sum of its weights, and then its mean of each column."""
    rows = np.array(columns, dtype=float)
    scale = np.ones(rows.shape[1]) if weights is None else np.asarray(weights, dtype=float)
    present = ~np.isnan(rows).any(axis=0) & (scale > 0)
    codes = pd.factorize(np.asarray(set_ids)[present])[0]
    sizes = np.bincount(codes, scale[present]).astype(float)
    return [sizes, *(np.bincount(codes, row) / sizes for row in (rows * scale)[:, present])]


def _compute_jackknife(
    sizes: Floats, numerators: Floats, denominators: Floats | float = 1
) -> Estimate:
    """The ratio of two means over sets, with Student's t on its leave-one-set-out error."""
    set_count, numerators, denominators = len(sizes), sizes * numerators, sizes * denominators
    if set_count == 0:
        return UNKNOWN
    value = float(numerators.sum() / denominators.sum())
    if set_count == 1:
        return Estimate(value, np.nan, np.nan)
    leave_one_out = (numerators.sum() - numerators) / (denominators.sum() - denominators)
    # Kish's effective sample size, as sets differ in size.
    dof = max(sizes.sum() ** 2 / (sizes @ sizes) - 1, 1)
    margin = float(
        stdtrit(dof, 1 - _TAIL_PROBABILITY) * np.sqrt((set_count - 1) * leave_one_out.var())
    )
    return Estimate(value, value - margin, value + margin)


def _compute_bounded_mean(sizes: Floats, means: Floats, minimum: float, maximum: float) -> Estimate:
    """The mean over sets of values that lie from `minimum` to `maximum`."""
    if len(sizes) == 0:
        return UNKNOWN
    span = maximum - minimum
    rates = (means - minimum) / span
    return Estimate(
        float(np.average(means, weights=sizes)),
        float(minimum + span * _compute_lower_limit(sizes, rates)),
        float(maximum - span * _compute_lower_limit(sizes, 1 - rates)),
    )


def _compute_lower_limit(sizes: Floats, rates: Floats) -> float:
    """Add one set with a rate of 0, and take the low quantile of the Bayesian bootstrap.

    That is read from the beta distribution of the same mean and variance, so no draws are needed.
    Where sets of one size succeed or fail together, it is exactly Clopper and Pearson's limit.
    """
    # The unobserved set has the size-weighted mean size.
    shares = np.append(sizes, sizes @ sizes / sizes.sum())
    shares /= shares.sum()
    rates = np.append(rates, 0)
    mean = shares @ rates
    if mean < 1e-12:
        return 0.0
    variance = shares**2 @ (rates - mean) ** 2 / (1 + shares @ shares)
    count = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * count, (1 - mean) * count, _TAIL_PROBABILITY))


def _compute_ratio(sizes: Floats, numerators: Floats, denominators: Floats) -> Estimate:
    denominator = _compute_jackknife(sizes, denominators)
    return (
        _compute_jackknife(sizes, numerators, denominators)
        if denominator.low > 0 or denominator.high < 0
        else UNKNOWN
    )


def _compute_share(
    sizes: Floats, numerators: Floats, denominators: Floats, extremes: list[float]
) -> Estimate:
    """The jackknife's interval, widened for an unobserved set whose share is at either extreme."""
    if (ratio := _compute_ratio(sizes, numerators, denominators)) is UNKNOWN:
        return UNKNOWN
    # To first order, a ratio is the mean of these.
    shares = ratio.value + (numerators - ratio.value * denominators) / np.average(
        denominators, weights=sizes
    )
    widened = _compute_bounded_mean(
        sizes, shares, min(*extremes, shares.min()), max(*extremes, shares.max())
    )
    return Estimate(ratio.value, min(ratio.low, widened.low), max(ratio.high, widened.high))
