"""The layout of a circuit: a column for each role in use, and a row for each layer in use."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcqa_core.charts.canvas import CHARACTER_WIDTH
from mcqa_core.circuits.roles import ROLE_LABELS, sort_roles


@dataclass(frozen=True)
class Cell:
    """The space for one node, in pixels."""

    width: float
    height: float
    mlp_height: float


CHIP, DOT = Cell(21, 16, 6), Cell(8, 8, 4)
TEXT_HEIGHT = 13
LANE_HEIGHT = 29
"""For one step of the route: its arrow, and its text below that."""
_MIN_COLUMN_WIDTH, _PART_GAP = 30, 4


def layout_columns(
    nodes: pd.DataFrame, extra_roles: Iterable[str], format: str, width: float, cell: Cell
) -> pd.DataFrame:
    """By role: part, title, left, width and slots (nodes per line), for one format's nodes and
    `extra_roles`. If the roles do not fit, those of one part of the prompt share a column.
    """
    used = {*nodes["role"], *extra_roles}
    roles = [role for role in sort_roles(format) if role in used]
    labels = [(ROLE_LABELS[role].part, ROLE_LABELS[role].short) for role in roles]
    table = pd.DataFrame(labels, roles, ["part", "title"])
    available = width - _PART_GAP * (table["part"].nunique() - 1)
    if _compute_min_widths(table, cell).sum() > available:
        table["title"] = ""
    columns = table.drop_duplicates(ignore_index=True)
    column_indices = table.groupby(["part", "title"], sort=False).ngroup()
    heads = nodes[nodes["head"].notna()]
    head_counts = pd.crosstab(heads["layer"], heads["role"].map(column_indices).to_numpy())
    head_counts = head_counts.reindex(columns=columns.index, fill_value=0)
    widths = _widen_columns(
        _compute_min_widths(columns, cell), head_counts.to_numpy(), available, cell
    )
    gaps = _PART_GAP * pd.factorize(columns["part"])[0]
    columns = columns.assign(
        left=widths.cumsum() - widths + gaps, width=widths, slots=_count_slots(widths, cell)
    )
    return columns.loc[column_indices].set_axis(roles)


def assign_x(nodes: pd.DataFrame, columns: pd.DataFrame, cell: Cell) -> pd.DataFrame:
    """Add x, and line: nodes that do not fit on one line wrap to further lines of their row."""
    column = columns.loc[nodes["role"]].set_axis(nodes.index)
    cells = nodes.groupby(["layer", column["left"], nodes["head"].isna()])
    slots, centre = column["slots"], column["left"] + column["width"] / 2
    line, slot = divmod(cells.cumcount(), slots)
    line_sizes = np.minimum(cells["name"].transform("size") - line * slots, slots)
    return nodes.assign(x=centre + (slot - (line_sizes - 1) / 2) * cell.width, line=line)


def layout_rows(
    nodes: pd.DataFrame, steps: pd.DataFrame, stages: pd.DataFrame, cell: Cell, min_height: float
) -> pd.DataFrame:
    """By layer, the highest first: top, height, middle, and the y of its first mlps, heads, lanes.

    From the top, a row holds its MLPs (which run after its heads), its heads, a lane for each of
    its `steps`, and the text of its `stages`. The rows fill `min_height` or more.
    """
    layers = pd.Index(sorted({*nodes["layer"], *steps["layer"], *stages["layer"]}, reverse=True))
    mlp_lines, head_lines = (
        (nodes[mask].groupby("layer")["line"].max() + 1).reindex(layers, fill_value=0)
        for mask in (nodes["head"].isna(), nodes["head"].notna())
    )
    lane_counts = (steps.groupby("layer")["lane"].max() + 1).reindex(layers, fill_value=0)
    mlp_heights, head_heights = mlp_lines * cell.mlp_height, head_lines * cell.height
    node_heights, has_stage = mlp_heights + head_heights, layers.isin(stages["layer"])
    stage_heights = (TEXT_HEIGHT + 2 - node_heights * (lane_counts == 0)).clip(0) * has_stage
    heights = node_heights + lane_counts * LANE_HEIGHT + stage_heights
    padding = max(0, min_height - heights.sum()) / len(layers)
    heights += padding
    rows = pd.DataFrame({"top": heights.cumsum() - heights, "height": heights})
    boundaries = rows["top"] + padding / 2 + mlp_heights
    return rows.assign(
        middle=(boundaries + head_heights / 2).where(head_heights > 0, rows["top"] + heights / 2),
        mlps=boundaries - (mlp_lines - 0.5) * cell.mlp_height,
        heads=boundaries + head_heights - cell.height / 2,
        lanes=boundaries + head_heights,
    )


def assign_y(nodes: pd.DataFrame, rows: pd.DataFrame, cell: Cell) -> pd.DataFrame:
    """Add y. Heads wrap upwards, so that the strongest lie next to the route's lanes."""
    row = rows.loc[nodes["layer"]].set_axis(nodes.index)
    head_y = row["heads"] - nodes["line"] * cell.height
    mlp_y = row["mlps"] + nodes["line"] * cell.mlp_height
    return nodes.assign(y=head_y.where(nodes["head"].notna(), mlp_y))


def _compute_min_widths(columns: pd.DataFrame, cell: Cell) -> np.ndarray:
    """Each column fits a node and its title, and a part's columns together fit its name."""
    label_widths = CHARACTER_WIDTH * columns["part"].str.len() + 4
    share = label_widths / columns.groupby("part")["part"].transform("size")
    return np.maximum(share.to_numpy(), max(cell.width, _MIN_COLUMN_WIDTH))


def _count_slots(widths: np.ndarray, cell: Cell) -> np.ndarray:
    return np.maximum(1, (widths + 1e-6) // cell.width).astype(int)


def _widen_columns(
    widths: np.ndarray, head_counts: np.ndarray, available: float, cell: Cell
) -> np.ndarray:
    """Greedily add slots to the column that overflows most. `head_counts` is [layer, column]."""
    while True:
        slots = _count_slots(widths, cell)
        overflow = (head_counts / slots - 1).clip(0).sum(axis=0)
        wider = widths.copy()
        wider[overflow.argmax()] = (slots[overflow.argmax()] + 1) * cell.width
        if not overflow.any() or wider.sum() > available:
            return widths * available / widths.sum()
        widths = wider
