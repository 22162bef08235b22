"""Intervals on simulated option sets: they must hold the true value 93% of the time or more.

`python -m tests.analysis.test_intervals` prints the coverages of a larger simulation.
"""

import math
from functools import partial

import numpy as np
import pytest
from scipy import stats

from mcqa_core.analysis.intervals import (
    MIN_SETS,
    estimate_gap,
    estimate_mean,
    estimate_rate,
    estimate_ratio,
    estimate_recovery,
    estimate_share,
)

GOAL = 0.93


def even_sets(random, sets):
    return np.repeat(np.arange(sets), 4)


def uneven_sets(random, sets):
    return np.repeat(np.arange(sets), random.choice([1, 1, 2, 4, 8], sets))


def difficulty(random, ids, together):
    """Uniform for each row. The part `together` of the sets has one value for all its rows."""
    sets = ids.max() + 1
    whole = (random.random(sets) < together)[ids]
    return np.where(whole, random.random(sets)[ids], random.random(len(ids)))


def rate(truth, together, random, ids):
    return truth, estimate_rate(difficulty(random, ids, together) < truth, ids)


def gap(first, second, paired, together, random, ids):
    first_difficulty = difficulty(random, ids, together)
    second_difficulty = first_difficulty if paired else difficulty(random, ids, together)
    return first - second, estimate_gap(first_difficulty < first, second_difficulty < second, ids)


def smooth_share(truth, random, ids, estimate=estimate_share):
    below = 5 + random.normal(size=ids.max() + 1)[ids] + random.normal(size=len(ids))
    above = truth * below + random.normal(size=ids.max() + 1)[ids]
    return truth, estimate(above, below, ids)


def all_or_nothing_share(truth, random, ids, estimate=estimate_share):
    below = 5 + random.normal(size=ids.max() + 1)[ids]
    return truth, estimate(below * (difficulty(random, ids, 1) < truth), below, ids)


def lead_share(retained, full, together, random, ids):
    hard, guess = difficulty(random, ids, together), random.random(len(ids)) < 0.25
    return (retained - 0.25) / (full - 0.25), estimate_recovery(
        hard < retained, guess, hard < full, ids
    )


def mean(random, ids):
    values = 2 + random.normal(size=ids.max() + 1)[ids] + 0.3 * random.normal(size=len(ids))
    return 2, estimate_mean(values, ids)


TOGETHER = (0, 0.5, 1)
CASES = {
    "rates": [partial(rate, p, t) for p in (0.01, 0.25, 0.5, 0.8, 0.9, 0.99) for t in TOGETHER],
    "gaps": [
        partial(gap, *pair, t)
        for pair in [(0.9, 0.7, True), (0.99, 0.95, True), (0.95, 0.05, False), (0.6, 0.5, False)]
        for t in TOGETHER
    ],
    "shares": [
        *(partial(smooth_share, truth) for truth in (0, 0.6, 1.2)),
        *(partial(all_or_nothing_share, truth) for truth in (0.05, 0.5, 0.8, 0.95)),
        *(partial(lead_share, *pair, t) for pair in [(0.9, 1), (0.6, 0.9)] for t in TOGETHER),
    ],
    "means": [mean],
    "ratios of means": [
        partial(smooth_share, truth, estimate=estimate_ratio) for truth in (0, 0.8, 1.2)
    ],
}
# Printed for the docs, which give it as a limit: it misses the goal.
SHORTFALLS = {
    "ratios of means, all or nothing": [partial(all_or_nothing_share, 0.9, estimate=estimate_ratio)]
}


def coverage(case, layout, sets, trials):
    """Of the intervals that are given: a share is withheld where its denominator may be 0."""
    random = np.random.default_rng(0)
    results = [case(random, layout(random, sets)) for _ in range(trials)]
    return np.mean([one.low <= truth <= one.high for truth, one in results if one.low <= one.high])


@pytest.mark.parametrize(("layout", "sets"), [(even_sets, MIN_SETS), (uneven_sets, 24)])
@pytest.mark.parametrize("kind", CASES)
def test_the_truth_is_covered(kind, layout, sets):
    assert min(coverage(case, layout, sets, 1000) for case in CASES[kind]) >= GOAL


@pytest.mark.parametrize("sets", [MIN_SETS, 13, 50])
def test_sets_that_succeed_or_fail_together_get_clopper_and_pearsons_interval(sets):
    ids = np.repeat(np.arange(sets), 4)
    for right in range(sets + 1):
        actual, exact = (
            estimate_rate(ids < right, ids),
            stats.binomtest(right, sets).proportion_ci(),
        )
        assert (actual.low, actual.high) == pytest.approx(exact, abs=1e-9)


def test_independent_questions_of_a_set_all_count():
    ids = np.repeat(np.arange(200), 4)
    outcomes = np.random.default_rng(0).random(800) < 0.6
    actual, exact = estimate_rate(outcomes, ids), stats.binomtest(outcomes.sum(), 800)
    assert (actual.low, actual.high) == pytest.approx(exact.proportion_ci(), abs=0.005)


def test_a_mean_gets_students_interval_over_the_sets_means():
    values = np.random.default_rng(0).normal(size=(9, 4))
    actual = estimate_mean(values.ravel(), np.repeat(np.arange(9), 4))
    student = stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    assert (actual.low, actual.high) == pytest.approx(student)


def test_rows_without_a_value_or_a_weight_are_no_part_of_the_sample():
    plain = estimate_rate([1, 0, 1], ["a", "b", "c"])
    assert estimate_rate([1, 0, 1, np.nan, 0], [*"abcde"], [2, 2, 2, 2, 0]) == plain
    assert estimate_mean([1, 4], ["a", "b"], [2, 1]).value == 2
    assert all(math.isnan(estimate([], []).value) for estimate in (estimate_mean, estimate_rate))


def test_a_share_is_withheld_where_its_denominator_may_be_zero():
    ids = np.arange(20)
    noise = np.where(ids % 2, 1.1, -1)
    assert math.isnan(estimate_share(noise + 1, noise, ids).value)
    assert math.isnan(estimate_recovery(ids < 9, ids < 5, ids < 5, ids).value)


if __name__ == "__main__":
    for kind, cases in (CASES | SHORTFALLS).items():
        for sets in (8, 12, 16, 32, 128):
            layouts = (even_sets, uneven_sets)
            coverages = [coverage(case, layout, sets, 1000) for case in cases for layout in layouts]
            print(
                f"{kind}, {sets} sets: lowest {min(coverages):.1%}, mean {np.mean(coverages):.1%}"
            )
