"""Summaries of the stored trials of `--circuit`."""

from functools import partial

import pandas as pd

from mcqa_core.analysis.frames import estimate_accuracy, estimate_by_group, filter_format
from mcqa_core.analysis.intervals import Estimate, estimate_mean, estimate_ratio
from mcqa_core.circuits.nodes import Node
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.circuit_schema import CARRIED, EDGES, NODES, PAIRS, PATHS, READS, TRIALS
from mcqa_core.store.run_data import RunData, validate_format

FAITHFUL = 0.8
"""A circuit is faithful if, for each counterfactual, the interval of F lies above this."""
LEARNED_INPUTS = {"ranking": "learned"}
"""In the run's record, so that `--circuit` replaces a circuit that was ranked otherwise."""
_OUTCOMES = ("own", "content", "position", "label")


def has_learned_ranking(run: RunData) -> bool:
    """False for a circuit that was ranked by gradients alone, with MLPs among its nodes."""
    return bool(run.record.circuit and run.record.circuit.inputs == LEARNED_INPUTS)


@memoize_per_run
def read_nodes(run: RunData, format: str) -> pd.DataFrame:
    """layer, head (missing for an MLP), role, score, in_circuit, name: in order of rank."""
    rows = filter_format(run.read_table(NODES), validate_format(format)).reset_index(drop=True)
    rows = rows.astype({"head": "Int64"}).assign(name=_format_nodes(rows))
    return rows[["layer", "head", "role", "score", "in_circuit", "name"]]


def estimate_faithfulness(trials: pd.DataFrame) -> Estimate:
    """F: the mean logit difference, normalized to 0 on the counterfactual and 1 on the prompt."""
    baseline = trials["counterfactual_metric"]
    gains, full_gains = trials["metric"] - baseline, trials["prompt_metric"] - baseline
    return estimate_ratio(gains, full_gains, trials["question_id"])  # one question per set


@memoize_per_run
def summarize_faithfulness(run: RunData) -> pd.DataFrame:
    """format, counterfactual, circuit, unit, size, value, low, high, pairs: on held-out pairs.

    `circuit` is own, random, complement, random complement, gradients or other format. `unit` is
    node, or head for whole heads at all roles.
    """
    trials = run.read_table(TRIALS).query("half == 'report'")
    by = ["format", "counterfactual", "circuit", "unit", "size"]
    return estimate_by_group(trials, by, "value", estimate_faithfulness, pairs=len)


def select_circuit_curves(run: RunData, format: str) -> pd.DataFrame:
    """The rows of `summarize_faithfulness` for a format's top nodes, without the controls."""
    curves = filter_format(summarize_faithfulness(run), format)
    return curves.query("circuit == 'own' & unit == 'node'")


@memoize_per_run
def standing(run: RunData) -> pd.DataFrame:
    """format, size, share (of all nodes), value, low, high, counterfactual, status.

    The values are those of the counterfactual with the lowest `low`. `status` is faithful or
    incomplete.
    """
    rows, columns = [], ["value", "low", "high", "counterfactual"]
    for format, nodes in run.read_table(NODES).groupby("format", sort=False):
        size, curves = int(nodes["in_circuit"].sum()), select_circuit_curves(run, str(format))
        worst = curves[curves["size"] == size].sort_values("low", na_position="first").iloc[0]
        status = "faithful" if worst["low"] > FAITHFUL else "incomplete"
        rows.append((format, size, size / nodes["of_nodes"].iloc[0], *worst[columns], status))
    return pd.DataFrame(rows, columns=["format", "size", "share", *columns, "status"])


@memoize_per_run
def pair_counts(run: RunData) -> pd.DataFrame:
    """counterfactual, available (the run's questions that have one), fit, report (pairs used)."""
    pairs = run.read_table(PAIRS).drop_duplicates(["question_id", "counterfactual"])
    splits = ["fit", "report"]
    rows = [
        (name, group["available"].iloc[0], *((group["half"] == split).sum() for split in splits))
        for name, group in pairs.groupby("counterfactual", sort=False)
    ]
    return pd.DataFrame(rows, columns=["counterfactual", "available", *splits])


@memoize_per_run
def read_role_scores(run: RunData, format: str) -> pd.DataFrame:
    """name, layer, head, role, reads, score: a top head's score, by the role it attends to."""
    rows = filter_format(run.read_table(READS), validate_format(format)).reset_index(drop=True)
    rows = rows.assign(name=_format_nodes(rows))
    return rows[["name", "layer", "head", "role", "reads", "score"]]


@memoize_per_run
def summarize_edges(run: RunData, format: str) -> pd.DataFrame:
    """source, target, input, score, patched, low, high, confirmed, and each end's fields.

    `patched` is the loss in logit difference, on held-out pairs, when the edge alone carries the
    counterfactual's value. `confirmed` is whether its interval excludes 0, on the side of the
    score. Both are missing for an edge that was not patched.
    """

    def estimate_effect(rows: pd.DataFrame) -> Estimate:
        weights = 1 / rows.groupby("counterfactual")["effect"].transform("size")
        return estimate_mean(rows["effect"], rows["set_id"], weights)

    paths = filter_format(run.read_trials(PATHS), validate_format(format))
    patched = estimate_by_group(paths, ["edge"], "patched", estimate_effect).astype(float)
    rows = filter_format(run.read_table(EDGES), format).merge(patched, "left", "edge")
    confirmed = (rows["low"] * rows["score"] > 0) & (rows["high"] * rows["score"] > 0)
    rows = rows.assign(
        source=_format_nodes(rows, "source_"),
        target=_format_nodes(rows, "target_"),
        confirmed=confirmed.astype("boolean").mask(rows["patched"].isna()),
    ).astype({"source_head": "Int64"})
    columns = ["source", "target", "input", "score", "patched", "low", "high", "confirmed"]
    return rows[[*columns, *rows.filter(regex="^(source|target)_").columns]]


@memoize_per_run
def summarize_carried(run: RunData) -> pd.DataFrame:
    """format, layer, outcome, share, low, high, donors: what the answer follows, if the cue's
    tokens take a donor's residuals as they enter a layer.

    If no other question shares the options, the donor asks the same one. Its content is then the
    prompt's original answer, and counts as `own`.
    """
    trials = run.read_trials(CARRIED).rename(columns={"outcome": "observed"})
    trials = trials.merge(pd.DataFrame({"outcome": _OUTCOMES}), how="cross")
    estimate = partial(estimate_accuracy, actual="observed", expected="outcome")
    return estimate_by_group(trials, ["format", "layer", "outcome"], "share", estimate, donors=len)


def _format_nodes(rows: pd.DataFrame, prefix: str = "") -> pd.Series:
    columns = (rows[prefix + column] for column in Node._fields)
    names = [
        Node(layer, None if pd.isna(head) else int(head), role).name
        for layer, head, role in zip(*columns, strict=True)
    ]
    return pd.Series(names, rows.index, dtype=str)
