"""Group a circuit's nodes into steps, by the region that each is at and the one that it reads."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mcqa_core.circuits.nodes import INPUTS, Node
from mcqa_core.circuits.roles import ROLE_LABELS

QUESTION, OPTIONS, LABELS, END = "the question", "the options", "the labels", "the last tokens"
REGIONS = {
    role: OPTIONS if label.is_option else f"the {label.part}" for role, label in ROLE_LABELS.items()
}
READ_REGIONS = {role: LABELS if role.startswith("label") else REGIONS[role] for role in REGIONS}
"""As a head's source, the labels are a region of their own."""


class Link(NamedTuple):
    """The paths from the nodes of `step` into one input of the nodes of `target_step`."""

    step: int
    target_step: int
    input: str


def describe_read(reader: str, read: str) -> str:
    if read != reader:
        return read
    return "themselves" if reader.endswith("s") else "itself"


def describe_step(reader: str, read: str) -> str:
    """Such as `the options read the question`."""
    return f"{reader} read{'' if reader.endswith('s') else 's'} {describe_read(reader, read)}"


def assign_steps(reads: pd.DataFrame) -> pd.DataFrame:
    """layer, head, role, step_reads, step: a row for every node in `reads`.

    A node reads the region with the largest part of its score. Steps are numbered from 1 by their
    mean layer, weighted by the size of those parts.
    """
    key = [*Node._fields]
    reads = reads.assign(step_reads=reads["reads"].map(READ_REGIONS))
    by_region = reads.groupby([*key, "step_reads"], sort=False)["score"].sum().abs()
    nodes = by_region.sort_values(ascending=False, kind="stable").reset_index().drop_duplicates(key)
    weights = nodes["score"] + float(np.finfo(np.float32).tiny)
    groups = nodes.groupby([nodes["role"].map(REGIONS), "step_reads"]).ngroup()
    layers = (weights * nodes["layer"]).groupby(groups).sum() / weights.groupby(groups).sum()
    return nodes[[*key, "step_reads"]].assign(
        step=groups.map(layers.rank(method="first")).astype(int)
    )


def list_possible_links(nodes: pd.DataFrame) -> list[Link]:
    """From `assign_steps`. A step can feed the queries of a later one in its own region, and the
    keys and values of a later one that reads its region.
    """
    steps = nodes.groupby("step").agg(
        role=("role", "first"),
        read=("step_reads", "first"),
        low=("layer", "min"),
        high=("layer", "max"),
    )
    rows = steps.reset_index().to_dict("records")
    return [
        Link(sender["step"], receiver["step"], input)
        for index, sender in enumerate(rows)
        for receiver in rows[index + 1 :]
        for read in [OPTIONS if receiver["read"] == LABELS else receiver["read"]]
        for input, region in zip(INPUTS, (REGIONS[receiver["role"]], read, read), strict=True)
        if region == REGIONS[sender["role"]] and sender["low"] < receiver["high"]
    ]
