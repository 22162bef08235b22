"""Findings about circuits, as plain-text sentences."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.intervals import MIN_SETS
from mcqa_core.analysis.lists import Scope
from mcqa_core.analysis.profiles import summarize_head
from mcqa_core.causal.one_circuit import describe_counterfactual_limit
from mcqa_core.circuits import frames
from mcqa_core.circuits.checks import summarize_checks
from mcqa_core.circuits.diagram import extract_head_names
from mcqa_core.circuits.roles import ROLE_LABELS
from mcqa_core.circuits.steps import read_step_nodes
from mcqa_core.formatting import format_count, format_list, format_percent, format_points
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.reports.glossary import name_order
from mcqa_core.reports.route import format_share, name_step
from mcqa_core.store.run_data import RunData

_MIN_DIRECT_EFFECT = 0.05
"""In logits."""
_MIN_DIRECT_SHARE = 1 / 6
"""Of a head's score. A score spans two labels and two prompts, so that of a head with only a direct
effect is about three times that effect."""
_CHECK_LABELS = {
    "own": "The circuit alone restores",
    "agreement": "It gives the model’s own answer",
    "random": "As many random nodes restore",
    "gradients": "Twice as many, ranked by gradients, restore",
    "complement": "The model without the circuit keeps",
    "random complement": "Without as many random nodes, it keeps",
}


def format_faithfulness(row: Mapping[Any, Any]) -> str:
    """A row of `Run.faithfulness`, as in `93% (95% CI 88 to 97, option swap)`."""
    if math.isnan(row["value"]):
        return f"an unknown share (the {row['counterfactual']} does not clearly move the answer)"
    value, low, high = format_points((row["value"], row["low"], row["high"]), frames.FAITHFUL)
    return f"{value}% (95% CI {low} to {high}, {row['counterfactual']})"


def describe_circuit(run: RunData, format: str) -> str:
    (row,) = filter_format(frames.standing(run), format).to_dict("records")
    return (
        f"{row['status']}: {format_count(row['size'], 'node')}, {format_percent(row['share'])} of "
        f"all, restore{'s' * (row['size'] == 1)} {format_faithfulness(row)}"
    )


def describe_circuit_sizes(run: RunData, formats: Sequence[str]) -> str:
    """Each circuit's number of heads, and its faithfulness on the worst counterfactual."""
    faithfulness, clauses = frames.standing(run).set_index("format")["value"], []
    for index, format in enumerate(formats):
        names = frames.read_nodes(run, format).query("in_circuit")["name"]
        count, value = extract_head_names(names).nunique(), faithfulness[format]
        share = "an unknown share" if math.isnan(value) else f"{value:z.0%}"
        clause = f"A circuit of {format_count(count, 'head')} restores {share} of the answer"
        if index:
            clause = f"one of {count:,} restores {share}"
        clauses.append(f"{clause} {name_order(format)}")
    return f"{', and '.join(clauses)}."


def list_skipped_checks(run: RunData, formats: Sequence[str] = COMPARED_FORMATS) -> list[str]:
    """A sentence for each check that has no result."""
    skipped = dict(run.record.circuit.skipped if run.record.circuit else {})
    traced = set(frames.summarize_carried(run)["format"])
    for format in formats:
        if traced and format not in traced:
            skipped[f"what is carried under {format}"] = "the model answered no donor correctly"
    return [f"Left out: {check}, as {reason}." for check, reason in skipped.items()]


def describe_pairs(run: RunData) -> str:
    counts = frames.pair_counts(run)
    clauses = [
        f"{row['available']:,} had the {row['counterfactual']} ({format_count(row['fit'], 'pair')} "
        f"to find the circuits, {row['report']} to check them)"
        for row in counts.to_dict("records")
    ]
    questions = format_count(run.record.settings.dataset.questions, "question")
    sentences = [f"Of {questions}, {format_list(clauses)}.", describe_counterfactual_limit(run)]
    if counts["report"].min() < MIN_SETS:
        sentences.append(f"With fewer than {MIN_SETS} pairs, an interval is only a rough guide.")
    return " ".join(filter(None, sentences))


def describe_head_roles(run: RunData, format: str, head: str) -> str:
    """At which roles a head is in a format's circuit, and what it reads at the strongest."""
    nodes, size = (
        _select_head_nodes(run, format, head),
        frames.read_nodes(run, format)["in_circuit"].sum(),
    )
    if nodes.empty:
        return f"{head} is not in this circuit."
    name, role, score = nodes[["name", "role", "score"]].iloc[0]
    reads = frames.read_role_scores(run, format).set_index("reads")
    scores = reads["score"][reads["name"] == name].abs().sort_values(ascending=False)
    read_roles = _format_roles(list(scores.index[scores >= scores.max() / 2]))
    untraced = "traced only for the strongest heads"
    if run.model.recurrent_layers:
        untraced = "not traced in a model with recurrent layers"
    sentences = [
        f"At {ROLE_LABELS[role].long} it is node {nodes.index[0] + 1:,} of {size:,}"
        + ("." if score > 0 else ", and works against the answer."),
        f"There it reads {read_roles}."
        if read_roles
        else f"What it reads and who feeds it are {untraced}.",
    ]
    if step := _describe_node_step(run, format, name):
        sentences.append(f"It is in {step}.")
    if len(nodes) > 1:
        sentences.append(f"It also works at {_format_roles(list(nodes['role'][1:]))}.")
    return " ".join(sentences)


def describe_indirect_effect(run: RunData, head: str, scope: Scope) -> str:
    """A heading for a head of a circuit whose direct effect is small. Empty for any other head."""
    if not run.record.circuit:
        return ""
    clauses, direct_clauses, feeds_heads = [], [], False
    for format, effect in summarize_head(run, head, scope)[["format", "value"]].to_numpy():
        nodes = _select_head_nodes(run, format, head)
        if abs(effect) >= max(_MIN_DIRECT_EFFECT, _MIN_DIRECT_SHARE * abs(nodes["score"].sum())):
            direct_clauses.append(
                f"Under {format}, it moves the right label by {effect:+z.2f} logits."
            )
        elif len(nodes):
            name, role = nodes[["name", "role"]].iloc[0]
            feeds_heads |= role != "last" or name in set(
                frames.summarize_edges(run, format)["source"]
            )
            step = _describe_node_step(run, format, name) or "the circuit"
            clauses.append(f"Under {format} it is in {step}.")
    opening = f"{head} acts through later {'heads' if feeds_heads else 'layers'}."
    return " ".join([opening, *clauses, *direct_clauses]) if clauses else ""


def tabulate_checks(run: RunData, format: str) -> pd.DataFrame:
    """One format's checks as text, with a column for each counterfactual."""
    checks = filter_format(summarize_checks(run), format)
    kinds = frames.pair_counts(run)["counterfactual"]
    rows = [
        [label, *(format_share(rows[rows["counterfactual"] == kind]) for kind in kinds)]
        for check, label in _CHECK_LABELS.items()
        if len(rows := checks[checks["check"] == check])
    ]
    return pd.DataFrame(rows, columns=[format.capitalize(), *kinds.str.capitalize()])


def describe_stability(run: RunData, format: str) -> str:
    """Empty for a circuit that was ranked by gradients alone."""
    checks = filter_format(summarize_checks(run), format)
    return "".join(
        f"A second fit, on other pairs, finds {share:.0%} of the same nodes."
        for share in checks["value"][checks["check"] == "stability"]
    )


def _select_head_nodes(run: RunData, format: str, head: str) -> pd.DataFrame:
    circuit = frames.read_nodes(run, format).query("in_circuit")
    return circuit[extract_head_names(circuit["name"]) == head]


def _describe_node_step(run: RunData, format: str, name: str) -> str:
    """Empty for a node that belongs to no step."""
    nodes = read_step_nodes(run, format)
    return "".join(map(name_step, nodes[nodes["name"] == name].to_dict("records")))


def _format_roles(roles: Sequence[str]) -> str:
    return format_list([ROLE_LABELS[role].long for role in roles])


def build_chart_guide(run: RunData) -> str:
    """How to read the run's circuit chart. It contains glossary [terms]."""
    is_learned = frames.has_learned_ranking(run)
    sentences = [
        "Read it from the bottom up. A [node] is a head, above the tokens at which it works, so "
        "one head can be several nodes. What nodes restore is their [faithfulness].",
        "MLPs always run." if is_learned else "In this run, MLPs are nodes too.",
    ]
    if not run.model.recurrent_layers:
        sentences.append(
            "A node has the colour of its [step]. The numbered arrows are the route: each leads "
            "from the tokens that a step reads (attends to) to its strongest head."
        )
        if is_learned:
            sentences.append(
                "The list of steps gives the share of the [logit difference] that is lost when "
                "only that step is [patched]."
            )
        sentences.append(
            "The thin [edges] carry what a lower node writes into a higher head: its query says "
            "what to look for, a key what can be found, and a value what is copied."
        )
    return " ".join(sentences)
