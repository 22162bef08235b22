"""The overlap of two head lists, with its split-half reliability and control-task overlap."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcqa_core.analysis import rankings
from mcqa_core.analysis.averages import Over, compute_weights
from mcqa_core.analysis.floor import objection
from mcqa_core.analysis.frames import map_formats, tabulate_estimates
from mcqa_core.analysis.heads import Rankings
from mcqa_core.analysis.intervals import Estimate, estimate_mean
from mcqa_core.analysis.lists import DEFAULT_SCOPE, Scope, head_lists
from mcqa_core.analysis.rankings import compute_list_overlap, summarize_resamples, summarize_splits
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.run_data import RunData

BETWEEN = "Between formats"
ON_HALVES = "Between formats, on halves"
RELIABILITY = "Ceiling: one format, on halves"
CONTROL_TASK = "Floor: against line-label"

_CURVE_PS = tuple(step / 20 for step in range(1, 21))


@memoize_per_run
def format_overlap(run: RunData, scope: Scope = DEFAULT_SCOPE) -> Estimate:
    """The Jaccard overlap of the question-first and options-first lists."""
    first, second = _rank_formats(run, scope.over, scope.group)
    return summarize_resamples(compute_list_overlap(first, second, scope.p))


def overlap_benchmarks(
    run: RunData, control: RunData | None = None, scope: Scope = DEFAULT_SCOPE
) -> pd.DataFrame:
    """comparison, value, low, high: the overlap, split-half reliability and control-task overlap.

    The last needs a `control` run that `floor.objection` accepts. On halves, `value` is the mean
    over random splits, and the interval contains 95% of the splits.
    """
    return _compute_curves(run, control, scope.over, scope.group, (scope.p,)).drop(columns="p")


def overlap_curves(
    run: RunData, control: RunData | None = None, scope: Scope = DEFAULT_SCOPE
) -> pd.DataFrame:
    """comparison, p, value, low, high: `overlap_benchmarks` over all p."""
    return _compute_curves(run, control, scope.over, scope.group, _CURVE_PS)


def is_clearly_above(upper: Mapping[Any, float], lower: Mapping[Any, float], heads: int) -> bool:
    """Whether one row of `overlap_benchmarks` exceeds another by at least 1 / `heads`.

    Their intervals must be disjoint too. That alone is insufficient: if every resample gives the
    same lists, an interval is a single point.
    """
    margin = round((upper["value"] - lower["value"]) * heads, 6)
    return margin >= 1 and upper["low"] > lower["high"]


@memoize_per_run
def overlap_measures(run: RunData, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """measure, heads, value, low, high: three measures, with and without the late heads."""
    values = {}
    for heads, drop_late in (("all heads", False), ("without late heads", True)):
        first, second = _rank_formats(run, scope.over, scope.group, drop_late)
        values["Jaccard", heads] = compute_list_overlap(first, second, scope.p)
        values["Rank-weighted", heads] = rankings.compute_rank_weighted_overlap(first, second)
        values["Cosine", heads] = rankings.compute_cosine(first, second)
    estimates = {key: summarize_resamples(resamples) for key, resamples in values.items()}
    return tabulate_estimates(estimates, "measure", "heads")


@memoize_per_run
def positive_totals(run: RunData, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """format, value, low, high: the sum of all positive head effects, of which p is a share."""
    pairs = zip(COMPARED_FORMATS, _rank_formats(run, scope.over, scope.group), strict=True)
    totals = {(format,): summarize_resamples(ranked.cumulative[:, -1]) for format, ranked in pairs}
    return tabulate_estimates(totals, "format")


@memoize_per_run
def head_stability(run: RunData, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """name, type, difference, low, high, and a column for each format, for every listed head.

    `difference` is the question-first minus the options-first effect, paired by question: with
    `over="correct"`, on the questions correct in both formats. A format's column is the share of
    resamples whose list contains the head.
    """
    heads = head_lists(run, scope).sort_values("rank", kind="stable").drop_duplicates("name")
    indices = (heads["layer"] * run.shape[1] + heads["head"]).to_numpy()
    over: Over = "both" if scope.over == "correct" else scope.over
    weights = compute_weights(run, COMPARED_FORMATS[0], over, scope.group)
    first, second = (run.head_effects(f).reshape(len(weights), -1) for f in COMPARED_FORMATS)
    set_codes = pd.factorize(run.questions()["set_id"])[0]
    rows = [[*estimate_mean(first[:, i] - second[:, i], set_codes, weights)] for i in indices]
    table = heads[["name", "type"]].join(
        pd.DataFrame(rows, heads.index, ["difference", "low", "high"])
    )
    for format in COMPARED_FORMATS:
        resamples = rankings.rank_resamples(run, format, scope.over, scope.group)
        table[format] = resamples.mask_top_p(scope.p)[1:, indices].mean(axis=0)
    return table.reset_index(drop=True)


def run_overlap(run: RunData, other: RunData, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """format, comparison, value, low, high: the Jaccard overlap of two runs of one shape.

    Also the overlap between halves of `run`, which shows the effect of sampling alone.
    """
    estimates = {}
    for format in scope.formats:
        key = (format, scope.over, scope.group)
        first, second = (rankings.rank_resamples(item, *key) for item in (run, other))
        between = compute_list_overlap(first, second, scope.p)
        within = compute_list_overlap(*rankings.rank_split_halves(run, *key), scope.p)
        estimates[format, "Between the runs"] = summarize_resamples(between)
        estimates[format, "Between halves of this run"] = summarize_splits(within)
    return tabulate_estimates(estimates, "format", "comparison")


@memoize_per_run
def _compute_curves(
    run: RunData, control: RunData | None, over: Over, group: str | None, ps: tuple[float, ...]
) -> pd.DataFrame:
    def average_overlaps(*pairs: Sequence[Rankings]) -> NDArray[np.float64]:
        return np.mean([[compute_list_overlap(a, b, p) for p in ps] for a, b in pairs], axis=0)

    resamples = _rank_formats(run, over, group)
    (a1, a2), (b1, b2) = map_formats(lambda f: rankings.rank_split_halves(run, f, over, group))
    curves = {
        RELIABILITY: map(summarize_splits, average_overlaps((a1, a2), (b1, b2))),
        ON_HALVES: map(summarize_splits, average_overlaps((a1, b2), (a2, b1))),
        BETWEEN: map(summarize_resamples, average_overlaps(resamples)),
    }
    if control is not None and not objection(run.record, control):
        pairs = zip(resamples, _rank_formats(control, over, None), strict=True)
        curves[CONTROL_TASK] = map(summarize_resamples, average_overlaps(*pairs))
    estimates = {
        (name, p): estimate
        for name, curve in curves.items()
        for p, estimate in zip(ps, curve, strict=True)
    }
    return tabulate_estimates(estimates, "comparison", "p")


def _rank_formats(
    run: RunData, over: Over, group: str | None, drop_late: bool = False
) -> list[Rankings]:
    rank = rankings.rank_resamples_without_late if drop_late else rankings.rank_resamples
    return map_formats(lambda format: rank(run, format, over, group))
