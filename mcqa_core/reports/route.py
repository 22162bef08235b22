"""The route from the question to the answer, as plain-text sentences and tables."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import pandas as pd

from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.heads import format_head
from mcqa_core.circuits.frames import has_learned_ranking, standing
from mcqa_core.circuits.route import END, LABELS, describe_read, describe_step
from mcqa_core.circuits.steps import (
    CARRIED_LABELS,
    find_route,
    find_stages,
    find_steps,
    read_step_nodes,
    summarize_links,
)
from mcqa_core.formatting import format_list, format_points
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.reports.glossary import name_order
from mcqa_core.store.run_data import RunData

Row = Mapping[Any, Any]
_UNPATCHED = (
    "This run’s circuits were ranked by gradients alone, and their steps were not patched. Repeat "
    "its command with --circuit for smaller circuits and a checked route."
)


_NO_ROUTE = (
    "The circuits include recurrent layers, whose heads have no attention pattern, so no route is "
    "traced through them."
)


def name_step(step: Row) -> str:
    return f"step {step['step']} ({describe_step(step['reader'], step['read'])})"


def format_share(rows: pd.DataFrame, column: str = "value") -> str:
    """At most one row, as in `93% (88 to 97)`."""
    for estimate in rows[[column, "low", "high"]].dropna().to_numpy():
        return "{}% ({} to {})".format(*format_points(estimate))
    return "–"


def describe_route(run: RunData, formats: Sequence[str] = COMPARED_FORMATS) -> str:
    """`formats` must exclude those in which the model guesses."""
    if run.model.recurrent_layers:
        return _NO_ROUTE
    routes = [
        [_index_steps(run, f)[number] for number in find_route(run, f).steps] for f in formats
    ]
    get_regions = itemgetter("reader", "read")
    common: list[Row] = []
    while len(routes) > 1 and all(routes) and len({get_regions(r[-1]) for r in routes}) == 1:
        last_steps = [route.pop() for route in routes]
        layers = dict.fromkeys(str(step["layer"]) for step in last_steps)
        common.insert(0, {**last_steps[0], "layer": " or ".join(layers)})
    sentences = [
        f"{name_order(format).capitalize()}, {_describe_steps(route)}."
        for format, route in zip(formats, routes, strict=True)
        if route or not common
    ]
    if common:
        opening = "Then in both" if sentences else "In both formats"
        sentences.append(f"{opening}, {_describe_steps(common)}.")
    # Only the first number needs its unit.
    return " ".join(sentences).replace(" (", " (layer ", 1)


def describe_missing_link(run: RunData, format: str) -> str:
    """Empty if confirmed links lead from the question to the answer."""
    route, steps = find_route(run, format), _index_steps(run, format)
    if not route.from_question:
        problem = "no step was found that brings the question to the answer"
    elif not route.to_answer:
        problem = "no step was found in which the last tokens read the options or their labels"
    elif route.from_question != route.to_answer:
        source, target = steps[route.from_question[-1]], steps[route.to_answer[0]]
        problem = f"patching confirmed no link from {name_step(source)} to {name_step(target)}"
    else:
        return ""
    return f"Under {format}, {problem}."


def describe_route_limits(run: RunData, formats: Sequence[str]) -> str:
    """What a reader of `describe_route` must also know. Empty if there is nothing."""
    traced = () if run.model.recurrent_layers else formats
    sentences = [describe_missing_link(run, format) for format in traced]
    incomplete = set(standing(run).query("status == 'incomplete'")["format"])
    if names := [format for format in formats if format in incomplete]:
        sentences.append(
            f"Under {format_list(names)}, the circuit is incomplete, so steps may be missing."
        )
    sentences.append("" if has_learned_ranking(run) else _UNPATCHED)
    return " ".join(filter(None, sentences))


def describe_links(run: RunData, format: str, step: int) -> str:
    """The confirmed links from `step`, strongest first, as in `the keys of step 4 (62%)`."""
    links = summarize_links(run, format).query(f"confirmed & step == {step}")
    losses = links.groupby(["target_step", "input"])["loss"].max().sort_values(ascending=False)
    return format_list(
        [
            f"the {input} of step {target} ({loss:.0%})"
            for target, input, loss in losses.reset_index().to_numpy()
        ]
    )


def describe_carried(run: RunData, formats: Sequence[str] = COMPARED_FORMATS) -> str:
    sentences = []
    for format in formats:
        stages = filter_format(find_stages(run), format).to_dict("records")
        carried = [f"{CARRIED_LABELS[row['outcome']]} from layer {row['layer']}" for row in stages]
        clause = f"the last tokens carry {format_list(carried)}"
        if not stages:
            clause = "the donors do not show what the last tokens carry"
        sentences.append(f"{name_order(format).capitalize()}, {clause}.")
        if not run.model.recurrent_layers:
            sentences += [_explain_label(run, row) for row in stages if row["outcome"] == "label"]
    return " ".join(filter(None, sentences))


def _explain_label(run: RunData, stage: Row) -> str:
    """Which heads can have brought the label by the layer of `stage`."""
    nodes = read_step_nodes(run, stage["format"])
    readers = nodes[(nodes["reader"] == END) & (nodes["read"] == LABELS)]
    earlier = readers[readers["layer"] < stage["layer"]]
    if len(earlier):
        node = earlier.nlargest(1, "score").iloc[0].to_dict()
        head = format_head(node["layer"], node["head"])
        return f"The label can come from {head}, which runs earlier in {name_step(node)}."
    if pd.isna(stage["step"]):
        return "No step of the circuit accounts for that label."
    step = _index_steps(run, stage["format"])[stage["step"]]
    return (
        "The circuit’s last tokens have not yet attended to the labels by then, so the label comes "
        f"with an earlier step, at the latest {name_step(step)}."
    )


def _index_steps(run: RunData, format: str) -> dict[int, Row]:
    return {step["step"]: step for step in find_steps(run, format).to_dict("records")}


def _describe_steps(route: Sequence[Row]) -> str:
    clauses = []
    for reader, group in groupby(route, itemgetter("reader")):
        reads = [f"{describe_read(reader, step['read'])} ({step['layer']})" for step in group]
        clauses.append(describe_step(reader, format_list(reads)))
    return format_list(clauses) or "no step leads from the question to the answer"
