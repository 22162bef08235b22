"""A circuit's steps, what patching them costs, and the route that their confirmed links form."""

from functools import cache
from typing import NamedTuple

import pandas as pd

from mcqa_core.analysis.frames import estimate_by_group, filter_format
from mcqa_core.analysis.intervals import Estimate
from mcqa_core.circuits.frames import (
    estimate_faithfulness,
    has_learned_ranking,
    read_nodes,
    read_role_scores,
    summarize_carried,
)
from mcqa_core.circuits.nodes import Node
from mcqa_core.circuits.route import (
    END,
    LABELS,
    OPTIONS,
    QUESTION,
    READ_REGIONS,
    REGIONS,
    assign_steps,
)
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.circuit_schema import NODES, STEPS
from mcqa_core.store.run_data import RunData, validate_format

MIN_LINK_LOSS = 0.01
"""A link is confirmed if, for some counterfactual, the interval of its loss lies above this."""
CARRIED_LABELS = {"content": "what is asked for", "position": "a position", "label": "a label"}


class Route(NamedTuple):
    """Chains of steps that are joined by confirmed links. They are equal in a complete route."""

    from_question: tuple[int, ...]
    """Empty if no step moves information between the question and another region."""
    to_answer: tuple[int, ...]
    """Empty if the last tokens read neither the labels nor the options."""

    @property
    def steps(self) -> list[int]:
        return sorted({*self.from_question, *self.to_answer})


@memoize_per_run
def read_step_nodes(run: RunData, format: str) -> pd.DataFrame:
    """The rows of `Run.circuit` that belong to a step, with step, reader and read.

    In a circuit that was ranked by gradients alone, only the leading heads do.
    """
    nodes, key = read_nodes(run, format), [*Node._fields]
    if has_learned_ranking(run):
        steps = filter_format(run.read_table(NODES), format).dropna(subset="step")
    elif (reads := read_role_scores(run, format)).empty:
        steps = nodes[:0].assign(step=0, step_reads="")
    else:
        steps = assign_steps(reads)
    steps = steps[[*key, "step", "step_reads"]].astype({"head": "Int64", "step": int})
    nodes = nodes.merge(steps).rename(columns={"step_reads": "read"})
    return nodes.assign(reader=nodes["role"].map(REGIONS))


@memoize_per_run
def find_steps(run: RunData, format: str) -> pd.DataFrame:
    """step, reader, read, nodes (names), first_layer, last_layer, layer, head, reads, at.

    `layer` and `head` are of the step's highest-scoring node, which works `at` one role and mainly
    `reads` some others.
    """
    reads, rows = read_role_scores(run, format), []
    for key, nodes in read_step_nodes(run, format).groupby(["step", "reader", "read"]):
        top = nodes.nlargest(1, "score").iloc[0]
        is_read = (reads["name"] == top["name"]) & (reads["reads"].map(READ_REGIONS) == top["read"])
        scores = reads[is_read].set_index("reads")["score"].abs()
        roles = tuple(scores.index[scores >= scores.max() / 2])
        layers = nodes["layer"].min(), nodes["layer"].max(), top["layer"]
        rows.append((*key, tuple(nodes["name"]), *layers, top["head"], roles, top["role"]))
    columns = ["step", "reader", "read", "nodes", "first_layer", "last_layer", "layer", "head"]
    return pd.DataFrame(rows, columns=[*columns, "reads", "at"])


@memoize_per_run
def summarize_steps(run: RunData, format: str) -> pd.DataFrame:
    """step, reader, read, nodes, counterfactual, loss, low, high.

    `loss` is the share of the logit difference that is lost when only the step's nodes are patched.
    It is missing in a circuit that was ranked by gradients alone.
    """
    trials = _read_trials(run, format).query("target_step.isna()")
    losses = estimate_by_group(trials, ["step", "counterfactual"], "loss", _estimate_loss)
    steps = find_steps(run, format)[["step", "reader", "read", "nodes"]]
    return steps.merge(losses.astype({"step": int}), "left")


@memoize_per_run
def summarize_links(run: RunData, format: str) -> pd.DataFrame:
    """step, target_step, input, counterfactual, loss, low, high, confirmed.

    `loss` is as in `summarize_steps`, when only that input of the target step's nodes gets what the
    step writes on the counterfactual, directly or through MLPs.
    """
    trials = _read_trials(run, format).dropna(subset="target_step").astype({"target_step": int})
    by = ["step", "target_step", "input", "counterfactual"]
    links = estimate_by_group(trials, by, "loss", _estimate_loss).astype(
        {"loss": float, "low": float}
    )
    return links.assign(confirmed=links["low"] > MIN_LINK_LOSS)


@memoize_per_run
def find_route(run: RunData, format: str) -> Route:
    """The chain from the question to the answer with the largest sum of its links' losses, or else
    the best chain from each end. The links of a gradient-only circuit were not patched, so its
    route is every step that reads another region.
    """
    steps = find_steps(run, format).set_index("step")
    starts = [
        number
        for number, regions in steps[["reader", "read"]].iterrows()
        if QUESTION in set(regions) and set(regions) & {OPTIONS, LABELS, END}
    ]
    at_end = steps[steps["reader"] == END]
    ends = [*at_end.index[at_end["read"] == LABELS], *at_end.index[at_end["read"] == OPTIONS]][:1]
    if not has_learned_ranking(run):
        moves = tuple(steps.index[steps["reader"] != steps["read"]])
        return Route(moves if starts else (), moves if ends else ())
    links = summarize_links(run, format).query("confirmed")
    losses = links.groupby(["step", "target_step"], as_index=False)["loss"].max()

    @cache
    def list_chains(step: int) -> list[tuple[float, tuple[int, ...]]]:
        """Those that begin at `step`, with their losses. Links only lead to later steps."""
        longer_chains = (
            (link["loss"] + total, (step, *chain))
            for link in losses[losses["step"] == step].to_dict("records")
            for total, chain in list_chains(link["target_step"])
        )
        return [(0, (step,)), *longer_chains]

    ranked = sorted((item for step in steps.index for item in list_chains(step)), reverse=True)
    chains = [chain for _, chain in ranked]
    forward, backward = [c for c in chains if c[0] in starts], [c for c in chains if c[-1] in ends]
    if complete := [chain for chain in forward if chain[-1] in ends]:
        return Route(complete[0], complete[0])
    return Route(forward[0] if forward else (), backward[0] if backward else ())


@memoize_per_run
def find_stages(run: RunData) -> pd.DataFrame:
    """format, outcome, layer, step: the first layer at which an outcome's interval lies above half.

    `step` is the one that can have brought it: of the steps in which the last tokens read another
    region below that layer, the last. It is missing if there is none.
    """
    majority = summarize_carried(run).query("low > 0.5 & outcome != 'own'")
    stages = majority.sort_values("layer").drop_duplicates(["format", "outcome"])
    steps = []
    for format, layer in stages[["format", "layer"]].to_numpy():
        nodes = read_step_nodes(run, format)
        nodes = nodes[(nodes["reader"] == END) & (nodes["read"] != END) & (nodes["layer"] < layer)]
        steps.append(nodes["step"].max())
    stages = stages[["format", "outcome", "layer"]].reset_index(drop=True)
    return stages.assign(step=pd.array(steps, dtype="Int64"))


def _read_trials(run: RunData, format: str) -> pd.DataFrame:
    return filter_format(run.read_table(STEPS), validate_format(format))


def _estimate_loss(trials: pd.DataFrame) -> Estimate:
    value, low, high = estimate_faithfulness(trials)
    return Estimate(1 - value, 1 - high, 1 - low)
