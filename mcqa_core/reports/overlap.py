"""Findings about the overlap of head lists, as plain-text sentences."""

from math import nan
from typing import Any, Literal

import pandas as pd

from mcqa_core.analysis import overlap
from mcqa_core.analysis.lists import (
    DEFAULT_SCOPE,
    Scope,
    agreements,
    compare_formats,
    head_lists,
    type_shares,
)
from mcqa_core.formatting import (
    compare_values,
    count_decimals,
    format_count,
    format_list,
    format_number,
)
from mcqa_core.reports.glossary import name_order
from mcqa_core.store.run_data import RunData


def describe_shared_heads(run: RunData, control: RunData | None, scope: Scope) -> str:
    """How many leading heads the formats share and, with a `control`, whether that is many."""
    agreement = compare_formats(head_lists(run, scope))
    heads = format_count(agreement.either, "leading head")
    sentence = f"The two formats share {agreement.shared} of their {heads}"
    rows = {} if control is None else _index_benchmarks(run, control, scope)
    if not rows.keys() >= {overlap.BETWEEN, overlap.CONTROL_TASK}:
        return f"{sentence}."
    is_clear = overlap.is_clearly_above(
        rows[overlap.BETWEEN], rows[overlap.CONTROL_TASK], agreement.either
    )
    relation = "more" if is_clear else "not clearly more"
    return (
        f"{sentence}, which is {relation} than they share with a control task. That task needs a "
        "label as its answer, but no judging of options."
    )


def describe_overlap(
    run: RunData, control: RunData | None = None, scope: Scope = DEFAULT_SCOPE
) -> str:
    """The overlap against the control task's, and that on halves against split-half reliability."""
    rows = _index_benchmarks(run, control, scope)
    if not (between := rows.get(overlap.BETWEEN)):
        return "No head has a positive effect in one of the formats, so there is no overlap."
    head_count = head_lists(run, scope)["name"].nunique()
    clause = format_number(between["value"], 2)
    if baseline := rows.get(overlap.CONTROL_TASK):
        is_clear = overlap.is_clearly_above(between, baseline, head_count)
        clause = _format_comparison(between["value"], baseline["value"], "above", is_clear)
        clause += " shared with a control task"
    opening = f"The two formats’ head lists overlap at {clause}."
    if not (reliability := rows.get(overlap.RELIABILITY)):
        return f"{opening} There are too few questions to measure split-half reliability."
    halves = rows.get(overlap.ON_HALVES, {"value": nan, "high": nan})
    is_clear = overlap.is_clearly_above(reliability, halves, head_count)
    clause = _format_comparison(halves["value"], reliability["value"], "below", is_clear)
    return (
        f"{opening} On halves of the questions they overlap at {clause} of one format with itself "
        "(split-half reliability)."
    )


def describe_published_overlap(lists: pd.DataFrame, run: RunData, scope: Scope) -> str:
    """The overlap of published `lists`, beside that of `run`."""
    published = format_number(compare_formats(lists).jaccard, 2)
    measured = format_number(overlap.format_overlap(run, scope).value, 2)
    return (
        f"The two formats’ head lists overlap at {published} for {lists['run'].iloc[0]}, and at "
        f"{measured} in this run."
    )


def describe_comparison(lists: pd.DataFrame, others: pd.DataFrame, same_shape: bool) -> str:
    """For two frames of head lists, measured or published."""
    if others.empty:
        return "The other run has no head with a positive effect on these questions."
    if not same_shape:
        first, second = map(_describe_composition, (lists, others))
        return f"Here the leading heads {first}; in the other model they {second}."
    by_format = agreements(lists, others)
    if all(agreement.jaccard == 1 for agreement in by_format.values()):
        orders = format_list([*map(name_order, by_format)])
        return f"The two runs have the same leading heads {orders}."
    shares = [
        f"{agreement.shared} of {format_count(agreement.either, 'leading head')} "
        + name_order(format)
        for format, agreement in by_format.items()
    ]
    return f"The two runs share {', and '.join(shares)}."


def _index_benchmarks(run: RunData, control: RunData | None, scope: Scope) -> dict[Any, Any]:
    """The rows of `overlap_benchmarks` that have a value, by comparison."""
    table = overlap.overlap_benchmarks(run, control, scope).dropna(subset="value")
    return table.set_index("comparison").to_dict("index")


def _format_comparison(
    value: float, benchmark: float, direction: Literal["above", "below"], is_clear: bool
) -> str:
    """Such as `0.71, above the 0.33`. `is_clear` is whether the difference exceeds the noise."""
    sign, negation = {"above": (1, "no more than"), "below": (-1, "no less than")}[direction]
    relation = direction if is_clear else f"not clearly {direction}"
    if compare_values(value, benchmark) != sign:
        relation = negation
    decimals = count_decimals([value], [benchmark], 2) if is_clear else 2
    return f"{format_number(value, decimals)}, {relation} the {format_number(benchmark, decimals)}"


def _describe_composition(lists: pd.DataFrame) -> str:
    counts = type_shares(lists).groupby("type")["heads"].sum()
    modes = [f"“{kind}”" for kind in counts.index[counts == counts.max()]]
    types = format_list(modes) + (", equally" if len(modes) > 1 else "")
    return f"lie at a median depth of {lists['depth'].median():.0%} and are most often {types}"
