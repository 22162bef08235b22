"""The formats' circuits side by side, with the prompt across and the layers up."""

from itertools import batched, chain
from textwrap import wrap
from typing import NamedTuple

import altair as alt
import numpy as np
import pandas as pd

from mcqa_core.analysis.frames import filter_format
from mcqa_core.charts import circuit_layout as layout
from mcqa_core.charts.canvas import CHARACTER_WIDTH, Canvas
from mcqa_core.charts.circuit_layout import CHIP, DOT, Cell
from mcqa_core.charts.circuit_panel import (
    AXIS_WIDTH,
    DASHES,
    INPUT_COLOURS,
    STEP_LINE_HEIGHT,
    Panel,
)
from mcqa_core.charts.encodings import create_tooltips, encode_pixels
from mcqa_core.charts.palette import INK, fade_colour
from mcqa_core.charts.sizing import make_resizable
from mcqa_core.charts.style import FULL_WIDTH, AnyChart, apply_style
from mcqa_core.circuits.diagram import CONFIRMED, ESTIMATED
from mcqa_core.circuits.roles import ROLE_LABELS
from mcqa_core.circuits.route import END, LABELS, OPTIONS, QUESTION

_MAX_LABELLED_NODES = 96
"""A format with more nodes has them drawn as dots."""
_MAX_NODES_WITH_ALL_EDGES = 48
"""A format with more nodes has only its confirmed edges drawn."""

_STEP_COLOURS = {
    (OPTIONS, QUESTION): "#0e8575",
    (OPTIONS, LABELS): "#4d7c0f",
    (OPTIONS, OPTIONS): "#8a6d1f",
    (QUESTION, OPTIONS): "#c23b80",
    (QUESTION, LABELS): "#9a3f3f",
    (END, QUESTION): "#2f6fd0",
    (END, OPTIONS): "#cc5216",
    (END, LABELS): "#7d4bc9",
}
"""Of the route's steps, by reader and region read."""
_OTHER_STEP_COLOUR, _OFF_ROUTE_COLOUR = "#44546a", "#858b96"
_NEGATIVE_OPACITY = 0.25
_HEAD_LEGEND = "head 7 of its row’s layer, at its column’s tokens"
_IS_UNHOVERED_EDGE = (
    "datum.source && pointed.name && pointed.name[0]"
    " && indexof([datum.source, datum.target], pointed.name[0]) < 0"
)
_MIN_TWO_PANEL_WIDTH, _GUTTER, _MIN_HEIGHT = 600, 16, 300


class _Detail(NamedTuple):
    cell: Cell
    has_route: bool
    """Whether the route's arrows, the stages and the steps off the route are drawn."""
    layers_per_row: int = 1

    def describe_omissions(self) -> list[str]:
        return [
            "Nodes are unlabelled dots." * (self.cell == DOT),
            "Arrows, carried state and steps off the route are omitted." * (not self.has_route),
            f"A row holds {self.layers_per_row} layers, from its label up."
            * (self.layers_per_row > 1),
        ]


_DETAILS = (
    _Detail(CHIP, has_route=True),
    _Detail(DOT, has_route=True),
    *(_Detail(DOT, has_route=False, layers_per_row=count) for count in (1, 2, 4, 8, 16)),
)
"""From the tallest layout to the shortest."""


@make_resizable
def circuit_chart(
    nodes: pd.DataFrame,
    edges: pd.DataFrame,
    restored: pd.DataFrame,
    steps: pd.DataFrame,
    stages: pd.DataFrame,
    width: int = FULL_WIDTH,
    max_rows: int | None = None,
) -> AnyChart:
    """Draw the frames of `diagram`.

    Every node is drawn. `max_rows` limits a panel's grid to the height of that many rows of
    labelled nodes, by drawing them in less detail.
    """
    regions = steps[["reader", "read", "on_route"]].to_numpy()
    steps = steps.assign(colour=[_get_step_colour(*step) for step in regions])
    nodes = nodes.merge(steps[["format", "step", "colour"]], "left")
    max_height = CHIP.height * (max_rows or np.inf)
    for detail in _DETAILS[int(nodes["rank"].max() > _MAX_LABELLED_NODES) :]:
        panel_rows = _layout_panels(nodes, steps, stages, detail, width, max_height)
        if all(panels[0].rows["height"].sum() <= max_height + 1 for panels in panel_rows):
            break
    steps = steps[steps["on_route"] | detail.has_route]
    canvas, positioned, drawn_edges, top = Canvas(), [], [], 0.0
    for panels in panel_rows:
        grid_top = max(
            p.draw_heading(canvas, filter_format(restored, p.format), top) for p in panels
        )
        bottoms = []
        for panel in panels:
            panel = panel.move_down(grid_top)
            positioned.append(panel.nodes)
            drawn_edges.append(_select_edges(filter_format(edges, panel.format), len(panel.nodes)))
            panel.draw_grid(canvas)
            panel.draw_edges(canvas, drawn_edges[-1])  # first, so that text avoids them
            panel.draw_route(canvas)
            panel.draw_stages(canvas)
            bottoms.append(panel.draw_step_list(canvas, filter_format(steps, panel.format)))
        top = max(bottoms) + 1.5 * STEP_LINE_HEIGHT
    bottom = _draw_legend(canvas, nodes, pd.concat(drawn_edges), detail.cell, top, width - 10)
    chart = alt.layer(
        *canvas.build_layers(dimmed=_IS_UNHOVERED_EDGE),
        *_draw_nodes(pd.concat(positioned), detail.cell),
    )
    notes = wrap(" ".join(filter(None, detail.describe_omissions())), int(width / 6))
    return apply_style(chart, (width - 10, bottom), notes=notes)


def _layout_panels(
    nodes: pd.DataFrame,
    steps: pd.DataFrame,
    stages: pd.DataFrame,
    detail: _Detail,
    width: int,
    max_height: float,
) -> list[list[Panel]]:
    """Rows of panels, each at y = 0. The panels of a row share their layers."""
    formats, cell = list(dict.fromkeys(nodes["format"])), detail.cell
    panel_count = len(formats) if width >= _MIN_TWO_PANEL_WIDTH else 1
    stride = (width - 10 + _GUTTER) / panel_count
    nodes = nodes.assign(layer=nodes["layer"] - nodes["layer"] % detail.layers_per_row)
    route = steps[steps["on_route"] & detail.has_route]
    route = route.assign(lane=route.groupby(["format", "layer"]).cumcount())
    stages = stages if detail.has_route else stages.iloc[:0]
    columns = {}
    for index, format in enumerate(formats):
        roles = chain(filter_format(route, format)["at"], *filter_format(route, format)["reads"])
        left, grid_width = index % panel_count * stride, stride - _GUTTER - AXIS_WIDTH
        table = layout.layout_columns(filter_format(nodes, format), roles, format, grid_width, cell)
        columns[format] = table.assign(left=table["left"] + left + AXIS_WIDTH)
    nodes = pd.concat(layout.assign_x(filter_format(nodes, f), columns[f], cell) for f in formats)
    panel_rows = []
    for row_formats in batched(formats, panel_count, strict=False):
        row_nodes, row_route, row_stages = (
            f[f["format"].isin(row_formats)] for f in (nodes, route, stages)
        )
        rows = layout.layout_rows(
            row_nodes, row_route, row_stages, cell, min(_MIN_HEIGHT, max_height)
        )
        panel_rows.append(
            [
                Panel(
                    format,
                    columns[format],
                    rows,
                    layout.assign_y(filter_format(nodes, format), rows, cell),
                    filter_format(route, format),
                    filter_format(stages, format),
                    cell,
                )
                for format in row_formats
            ]
        )
    return panel_rows


def _get_step_colour(reader: str, read: str, on_route: bool) -> str:
    return _STEP_COLOURS.get((reader, read), _OTHER_STEP_COLOUR) if on_route else _OFF_ROUTE_COLOUR


def _select_edges(edges: pd.DataFrame, node_count: int) -> pd.DataFrame:
    """Every confirmed edge. Among few nodes, also the two strongest into a head that has none."""
    magnitudes, is_confirmed = edges["score"].abs(), edges["status"] == CONFIRMED
    by_target = magnitudes.groupby(edges["target"])
    is_strongest = by_target.rank("first", ascending=False) <= 2
    is_strongest &= magnitudes >= 0.6 * by_target.transform("max")
    is_strongest &= ~is_confirmed.groupby(edges["target"]).transform("any")
    return edges[is_confirmed | (is_strongest & (node_count <= _MAX_NODES_WITH_ALL_EDGES))]


def _draw_legend(
    canvas: Canvas, nodes: pd.DataFrame, edges: pd.DataFrame, cell: Cell, top: float, width: float
) -> float:
    """Draw a legend entry for each kind of mark in use, and return the legend's bottom."""
    boxes = {}  # each as layers of colour and height, from the back
    if cell == CHIP:
        boxes[_HEAD_LEGEND] = [(_OFF_ROUTE_COLOUR, 13)]
    if nodes["shared"].any():
        boxes["in both circuits"] = [(INK, 13), (_OFF_ROUTE_COLOUR, 9)]
    if (nodes["score"] < 0).any():
        boxes["negative score"] = [(fade_colour(_OFF_ROUTE_COLOUR, _NEGATIVE_OPACITY), 11)]
    if nodes["head"].isna().any():
        boxes["MLP"] = [(_OFF_ROUTE_COLOUR, 4)]
    statuses = set(edges["status"])
    noun = "confirmed edge" if statuses == {CONFIRMED} else "edge"
    inputs = [input for input in INPUT_COLOURS if input in set(edges["input"])]
    lines = {
        f"{noun} into a {input}" if input == inputs[0] else f"a {input}": (
            INPUT_COLOURS[input],
            CONFIRMED,
        )
        for input in inputs
    }
    for status in DASHES if statuses - {CONFIRMED} else ():
        lines["not patched" if status == ESTIMATED else status] = (INK, status)
    x, y = 0.0, top
    for text in (*boxes, *lines):
        if x + 23 + CHARACTER_WIDTH * len(text) > width:
            x, y = 0, y + 17
        if text in lines:
            colour, status = lines[text]
            canvas.add_curve([(x + 1, y), (x + 18, y)], colour, dash=DASHES[status])
        else:
            for index, (fill, height) in enumerate(boxes[text]):
                canvas.add_box(x + 2 * index, y - height / 2, 18 - 4 * index, height, fill)
        if text == _HEAD_LEGEND:
            canvas.add_text(x + 9, y, "7", colour="white", weight=600, opacity=1)
        canvas.add_text(x + 23, y, text, align="left")
        x += 38 + 0.9 * CHARACTER_WIDTH * len(text)
    return y + 6


def _draw_nodes(nodes: pd.DataFrame, cell: Cell) -> list[alt.Chart]:
    colour, is_negative = (
        nodes["colour"].astype(object).fillna(_OFF_ROUTE_COLOUR),
        nodes["score"] < 0,
    )
    table = nodes[["format", "name", "head_name", "rank", "step", "score", "x", "y"]].assign(
        fill=colour.mask(is_negative, colour.map(lambda c: fade_colour(c, _NEGATIVE_OPACITY))),
        outline=colour.mask(nodes["shared"], INK),
        label_colour=np.where(is_negative, INK, "white"),
        node=nodes["name"].str.partition("@")[0],
        label=nodes["head_name"].str.replace(r"^L\d+H", "", regex=True),
        at=[ROLE_LABELS[role].long for role in nodes["role"]],
    )
    base = alt.Chart(table).encode(
        **encode_pixels(), tooltip=create_tooltips("node", "at", "step", "rank", score=".2f")
    )
    boxes = base.mark_rect(
        width={"expr": f"datum.head_name ? {cell.width - 3} : {min(cell.width - 3, 20)}"},
        height={"expr": f"datum.head_name ? {cell.height - 3} : {cell.mlp_height - 3}"},
        cornerRadius=cell.height / 4,
        strokeWidth=1.2,
    ).encode(fill=alt.Fill("fill:N", scale=None), stroke=alt.Stroke("outline:N", scale=None))
    hover = alt.selection_point("pointed", fields=["name"], on="pointerover", clear="pointerout")
    boxes = boxes.add_params(hover)
    names = (
        base.mark_text(fontSize=11, fontWeight=600, dy=0.5)
        .encode(text=alt.Text("label:N"), fill=alt.Fill("label_colour:N", scale=None))
        .transform_filter("datum.label")
    )
    return [boxes, names] if cell == CHIP else [boxes]
