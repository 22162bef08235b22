"""Top-p head lists as frames, and the agreement between two of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from mcqa_core.analysis.attention import UNTYPED, classify_heads
from mcqa_core.analysis.averages import Over, compute_mean_effects, select_questions
from mcqa_core.analysis.frames import filter_format, map_formats
from mcqa_core.analysis.heads import (
    DEFAULT_P,
    add_head_names,
    compute_jaccard,
    rank_heads,
    select_top_p,
)
from mcqa_core.errors import UserError
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.run_data import RunData

MEASURED = "Measured"
LIST_COLUMNS = ["run", "source", "format", "rank", "name", "layer", "head", "type"]


@dataclass(frozen=True)
class Scope:
    """Where a head list is cut, how its effects are averaged, and which formats have one."""

    p: float = DEFAULT_P
    over: Over = "balanced"
    group: str | None = None
    formats: tuple[str, ...] = COMPARED_FORMATS
    """Ignored by the statistics that compare the two formats."""


DEFAULT_SCOPE = Scope()


def list_top_heads(
    run: RunData,
    format: str,
    p: float = DEFAULT_P,
    over: Over = "balanced",
    group: str | None = None,
) -> pd.DataFrame:
    """layer, head, effect, cumulative, type: the top-p heads, largest effect first."""
    if not isinstance(p, Real):
        raise UserError(f"p must be a number above 0 and at most 1, not {p!r}.")
    top = select_top_p(rank_heads(compute_mean_effects(run, format, over, group)), p)
    return top.assign(type=classify_heads(run, format)[top["layer"], top["head"]])


def count_questions(run: RunData, scope: Scope = DEFAULT_SCOPE) -> list[int]:
    """The sample size of each format's average."""
    return [int(select_questions(run, f, scope.over, scope.group).sum()) for f in scope.formats]


@memoize_per_run
def head_lists(run: RunData, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """run, source, format, rank, name, layer, head, type, effect, cumulative, n, depth, p."""
    sizes = dict(zip(scope.formats, count_questions(run, scope), strict=True))

    def list_heads(format: str) -> pd.DataFrame:
        top = list_top_heads(run, format, scope.p, scope.over, scope.group)
        return top.assign(format=format, rank=top.index + 1, n=sizes[format])

    frame = add_head_names(pd.concat(map_formats(list_heads, scope.formats), ignore_index=True))
    frame = frame.assign(run=run.record.name, source=MEASURED)
    depth = (frame["layer"] + 1) / run.shape[0]
    return frame[[*LIST_COLUMNS, "effect", "cumulative", "n"]].assign(depth=depth, p=scope.p)


def side_by_side(lists: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Several runs' head lists in one frame, with their keys in the column `run`."""
    return pd.concat([frame.assign(run=name) for name, frame in lists.items()], ignore_index=True)


@dataclass(frozen=True)
class Agreement:
    shared: int
    either: int
    jaccard: float
    same_start: int
    """The length of the lists' common prefix."""
    rank: float
    """Spearman's correlation over the shared heads; NaN for fewer than three."""
    typed: int
    """The number of shared heads that have a type in both lists. A small run has none."""
    same_type: int


def compare_lists(first: pd.DataFrame, second: pd.DataFrame) -> Agreement:
    """For two lists of one model shape, each with `name`, `rank` and `type`."""
    both = first.merge(second, on="name")
    typed = both[(both["type_x"] != UNTYPED) & (both["type_y"] != UNTYPED)]
    matches = [a == b for a, b in zip(first["name"], second["name"], strict=False)]
    union = pd.Index(first["name"]).union(pd.Index(second["name"]))
    return Agreement(
        shared=len(both),
        either=len(union),
        jaccard=float(compute_jaccard(union.isin(first["name"]), union.isin(second["name"]))),
        same_start=[*matches, False].index(False),
        rank=both["rank_x"].rank().corr(both["rank_y"].rank()) if len(both) > 2 else np.nan,
        typed=len(typed),
        same_type=int((typed["type_x"] == typed["type_y"]).sum()),
    )


def compare_formats(lists: pd.DataFrame) -> Agreement:
    """Compare the two formats of one run, measured or published."""
    return compare_lists(*(filter_format(lists, format) for format in COMPARED_FORMATS))


def agreements(lists: pd.DataFrame, others: pd.DataFrame) -> dict[str, Agreement]:
    """Compare two runs, format by format."""
    return {
        format: compare_lists(filter_format(lists, format), filter_format(others, format))
        for format in lists["format"].unique()
    }


def missing_heads(run: RunData, others: pd.DataFrame, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """format, name, type, rank, rank_here, effect_here: the heads of `others` not listed in `run`.

    A head without a positive effect has no rank.
    """
    frames = []
    for format in scope.formats:
        effects = compute_mean_effects(run, format, scope.over, scope.group)
        ranked = rank_heads(effects)[["layer", "head"]]
        heads, listed = (filter_format(lists, format) for lists in (others, head_lists(run, scope)))
        heads = heads[~heads["name"].isin(listed["name"])]
        heads = heads.merge(ranked.assign(rank_here=ranked.index + 1), how="left")
        frames.append(heads.assign(effect_here=effects[heads["layer"], heads["head"]]))
    columns = ["format", "name", "type", "rank", "rank_here", "effect_here"]
    return pd.concat(frames, ignore_index=True)[columns].astype({"rank_here": "Int64"})


def type_shares(lists: pd.DataFrame) -> pd.DataFrame:
    """run, format, type, heads, share: each list's composition, comparable across model shapes."""
    counts = lists.groupby(["run", "format", "type"], sort=False).size().reset_index(name="heads")
    totals = counts.groupby(["run", "format"])["heads"].transform("sum")
    return counts.assign(share=counts["heads"] / totals)
