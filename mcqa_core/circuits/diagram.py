"""The subgraph of each circuit that is drawn, and one head's edges."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from mcqa_core.analysis.accuracy import list_answered_formats
from mcqa_core.circuits.frames import (
    has_learned_ranking,
    read_nodes,
    select_circuit_curves,
    standing,
    summarize_edges,
)
from mcqa_core.circuits.steps import (
    find_route,
    find_stages,
    find_steps,
    read_step_nodes,
    summarize_steps,
)
from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.run_data import RunData

_GRADIENT_CIRCUIT_SIZE = 24
"""Drawn by default of a circuit that was ranked by gradients alone, which has hundreds."""
CONFIRMED, NOT_CONFIRMED, ESTIMATED = "confirmed", "not confirmed", "estimated"
"""An edge's status. An estimated edge was not patched."""


class Diagram(NamedTuple):
    """The arguments of `circuit_chart`. Each frame also has `format`."""

    nodes: pd.DataFrame
    """The columns of `Run.circuit`, with rank, step (or missing), shared (drawn in both formats)
    and head_name."""
    edges: pd.DataFrame
    """The rows of `Run.edges` between the nodes, with status."""
    restored: pd.DataFrame
    """The rows of `Run.faithfulness` for these nodes and for all, with the circuit's status."""
    steps: pd.DataFrame
    """From `find_steps`, with on_route, and loss: the largest over the counterfactuals."""
    stages: pd.DataFrame
    """From `find_stages`."""


def list_measured_sizes(run: RunData, formats: Sequence[str] = COMPARED_FORMATS) -> list[int]:
    """The sizes up to a whole circuit at which faithfulness was measured, ascending."""
    limits = standing(run).set_index("format")["size"]
    sizes = ((format, select_circuit_curves(run, format)["size"]) for format in formats)
    return sorted({size for format, column in sizes for size in column if size <= limits[format]})


def get_default_size(run: RunData, formats: Sequence[str] = COMPARED_FORMATS) -> int:
    sizes = list_measured_sizes(run, formats)
    if has_learned_ranking(run):
        return sizes[-1]
    return min(sizes, key=lambda size: abs(size - _GRADIENT_CIRCUIT_SIZE))


def diagram(
    run: RunData, size: int | None = None, formats: Sequence[str] = COMPARED_FORMATS
) -> Diagram:
    """Each format's top nodes, at its largest measured size up to `size`, or else its smallest.

    The default is each whole circuit. A format in which the model guesses has no steps or stages,
    as they would be noise.
    """
    if run.record.circuit is None:
        raise UserError("This run has no circuit. Repeat its command with --circuit.")
    size = get_default_size(run, formats) if size is None else size
    answered, parts = [format for format in formats if format in list_answered_formats(run)], []
    for format in formats:
        sizes = list_measured_sizes(run, [format])
        count = max((measured for measured in sizes if measured <= size), default=sizes[0])
        top = read_nodes(run, format).head(count)
        top = top.merge(read_step_nodes(run, format)[["name", "step"]], "left")
        edges = _classify_edges(run, format)
        edges = edges[edges["source"].isin(top["name"]) & edges["target"].isin(top["name"])]
        curves = select_circuit_curves(run, format).query(f"size in [{count}, {sizes[-1]}]")
        steps, losses = (
            find_steps(run, format),
            summarize_steps(run, format).groupby("step")["loss"],
        )
        steps = steps.assign(
            format=format,
            on_route=steps["step"].isin(find_route(run, format).steps),
            loss=steps["step"].map(losses.max()).astype(float),
        )
        parts.append((top.assign(format=format, rank=top.index + 1), edges, curves, steps))
    nodes, edges, curves, steps = (
        pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True)
    )
    nodes["shared"] = nodes["name"].duplicated(keep=False)
    return Diagram(
        nodes.assign(head_name=extract_head_names(nodes["name"])),
        edges,
        curves.merge(standing(run)[["format", "status"]]),
        *(frame[frame["format"].isin(answered)] for frame in (steps, find_stages(run))),
    )


def select_head_edges(run: RunData, format: str, head: str) -> pd.DataFrame:
    """A head's rows of `Run.edges`, with status, feeds_it, other (the far end), other_head."""
    edges = _classify_edges(run, format)
    incoming, outgoing = (extract_head_names(edges[end]) == head for end in ("target", "source"))
    other = edges["source"].where(incoming, edges["target"])
    edges = edges.assign(feeds_it=incoming, other=other, other_head=extract_head_names(other))
    return edges[incoming | outgoing]


def extract_head_names(node_names: pd.Series) -> pd.Series:
    """Missing for an MLP."""
    return node_names.str.extract(r"^(L\d+H\d+)@", expand=False)


def _classify_edges(run: RunData, format: str) -> pd.DataFrame:
    edges = summarize_edges(run, format)
    status = edges["confirmed"].map({True: CONFIRMED, False: NOT_CONFIRMED}).fillna(ESTIMATED)
    return edges.assign(format=format, status=status)
