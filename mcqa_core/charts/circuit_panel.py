"""One format's panel of the circuit chart: its heading, grid, edges, route and steps."""

from dataclasses import dataclass, replace
from textwrap import wrap

import numpy as np
import pandas as pd

from mcqa_core.analysis.heads import format_head
from mcqa_core.charts.canvas import CHARACTER_WIDTH, Canvas
from mcqa_core.charts.circuit_layout import LANE_HEIGHT, Cell
from mcqa_core.charts.palette import FORMAT_COLOURS, GREY, fade_colour
from mcqa_core.circuits.diagram import CONFIRMED, ESTIMATED, NOT_CONFIRMED
from mcqa_core.circuits.frames import FAITHFUL
from mcqa_core.circuits.route import describe_step
from mcqa_core.circuits.steps import CARRIED_LABELS
from mcqa_core.formatting import count_decimals, format_count, format_number, round_half_up

INPUT_COLOURS = {"query": "#b05cd6", "key": "#d9a010", "value": GREY}
DASHES = {CONFIRMED: "1,0", NOT_CONFIRMED: "5,4", ESTIMATED: "1,3.5"}
STEP_LINE_HEIGHT, _LOSS_WIDTH = 16, 46
_TITLE_HEIGHT, _HEADING_LINE_HEIGHT = 27, 14
AXIS_WIDTH, _FOOTER_HEIGHT = 26, 56


@dataclass(frozen=True)
class Panel:
    """Draws everything of one format except its nodes."""

    format: str
    columns: pd.DataFrame
    rows: pd.DataFrame
    nodes: pd.DataFrame
    route: pd.DataFrame
    stages: pd.DataFrame
    cell: Cell

    @property
    def bounds(self) -> tuple[float, float]:
        return self.columns["left"].min(), (self.columns["left"] + self.columns["width"]).max()

    def move_down(self, distance: float) -> Panel:
        rows = self.rows.copy()
        rows[["top", "middle", "mlps", "heads", "lanes"]] += distance
        return replace(self, rows=rows, nodes=self.nodes.assign(y=self.nodes["y"] + distance))

    def draw_heading(self, canvas: Canvas, restored: pd.DataFrame, top: float) -> float:
        """The format, and the faithfulness of its nodes. Returns the bottom."""
        left, full_size = self.bounds[0] - AXIS_WIDTH, restored["size"].max()
        title = {"colour": FORMAT_COLOURS[self.format], "size": 15, "weight": 600, "opacity": 1}
        canvas.add_text(left, top + 9, self.format.capitalize(), align="left", **title)
        status = f"{format_count(full_size, 'node')}, {restored['status'].iloc[0]}"
        canvas.add_text(left + 112, top + 10, status, align="left", size=12, opacity=1)
        max_length = int((self.bounds[1] - left) / CHARACTER_WIDTH)
        lines = wrap("Held-out faithfulness (logit difference, ± 95% CI):", max_length)
        for index, (size, rows) in enumerate(restored.groupby("size")):
            shares = [
                f"{_format_faithfulness(value, low)} ({kind})"
                for value, low, kind in rows[["value", "low", "counterfactual"]].to_numpy()
            ]
            subject = f"The {size:,} drawn" if index == 0 else f"All {size:,}"
            text = f"{subject} restore {', '.join(shares)}"
            lines += [text] if len(text) <= max_length else text.replace("), ", "),\n").splitlines()
        for index, line in enumerate(lines):
            y = top + _TITLE_HEIGHT + _HEADING_LINE_HEIGHT * index
            canvas.add_text(left, y, line, align="left")
        return top + _TITLE_HEIGHT + _HEADING_LINE_HEIGHT * len(lines) - 2

    def draw_grid(self, canvas: Canvas) -> None:
        top, height = self.rows["top"].min(), self.rows["height"].sum()
        for part, columns in self.columns.drop_duplicates().groupby("part", sort=False):
            left, width = columns["left"].min(), columns["width"].sum()
            canvas.add_box(left, top, width, height, fade_colour(GREY, 0.08))
            canvas.add_box(left, top + height + 2, width, 32, fade_colour(GREY, 0.2))
            for x in columns["left"].iloc[1:]:
                canvas.add_box(x - 0.5, top, 1, height, fade_colour(GREY, 0.14))
            titled = columns[columns["title"] != ""]
            for x, title in zip(titled["left"] + titled["width"] / 2, titled["title"], strict=True):
                canvas.add_text(x, top + height + 11, title)
            y = top + height + (25 if len(titled) else 18)
            canvas.add_text(left + width / 2, y, str(part), weight=600, opacity=1)
        left, right = self.bounds
        for y in self.rows["top"].iloc[1:]:  # a layer can take several lines
            canvas.add_box(left, y - 0.5, right - left, 1, fade_colour(GREY, 0.14))
        # Label the tall rows first, then the others where there is space.
        label_ys: list[float] = []
        rows = self.rows.sort_index().sort_values("height", ascending=False, kind="stable")
        for layer, y in rows["middle"].items():
            if all(abs(y - other) >= 13 for other in label_ys):
                label_ys.append(y)
                canvas.add_text(self.bounds[0] - 3, y, f"L{layer}", align="right")
        for x, y in self.nodes[["x", "y"]].to_numpy():
            canvas.reserve_space(x, y, self.cell.width)

    def draw_route(self, canvas: Canvas) -> None:
        """An arrow for each step, from the tokens that its strongest head reads to that head."""
        for step in self.route.to_dict("records"):
            name, colour = format_head(step["layer"], step["head"]), step["colour"]
            drawn = self.nodes["x"][self.nodes["name"] == f"{name}@{step['at']}"]
            end = drawn.iloc[0] if len(drawn) else self._get_x(step["at"])
            tip = self.rows["lanes"][step["layer"]]
            y = tip + LANE_HEIGHT * step["lane"] + 8
            starts = [self._get_x(role) for role in step["reads"]]
            style = {"opacity": 1, "thickness": 2.2}
            for x in starts:
                canvas.add_box(x - 3.5, y - 3.5, 7, 7, colour)
                bend = end - np.clip(end - x, -8, 8)
                canvas.add_curve(
                    [(x, y), (bend, y), (bend, y), (end, y), (end, tip)], colour, **style
                )
            for side in (-3.5, 3.5):
                canvas.add_curve([(end + side, tip + 4), (end, tip)], colour, **style)
            canvas.add_text_near(
                min([*starts, end]) - 4,
                y + 12,
                f"{step['step']}. {describe_step(step['reader'], step['read'])} ({name})",
                self.bounds,
                fill=colour,
                colour="white",
                weight=600,
                opacity=1,
                head_name=name,
            )

    def draw_step_list(self, canvas: Canvas, steps: pd.DataFrame) -> float:
        """The `steps`, below the grid. Returns the y of the last line."""
        (left, right), add_text = self.bounds, canvas.add_text
        y = self.rows["top"].min() + self.rows["height"].sum() + _FOOTER_HEIGHT
        if steps.empty:
            return y - STEP_LINE_HEIGHT
        add_text(left, y, "Step (grey: off the route)", align="left")
        add_text(right - _LOSS_WIDTH, y, "Nodes", align="right")
        if steps["loss"].notna().any():
            add_text(right, y - 12, "Lost if", align="right")
            add_text(right, y, "patched", align="right")
        for step in steps.to_dict("records"):
            y += STEP_LINE_HEIGHT
            style = {"weight": 600, "opacity": 1} if step["on_route"] else {}
            canvas.add_box(left, y - 7, 18, 14, step["colour"])
            add_text(left + 9, y, str(step["step"]), colour="white", weight=600, opacity=1)
            text = describe_step(step["reader"], step["read"])
            add_text(left + 24, y, text, align="left", **style)
            add_text(right - _LOSS_WIDTH, y, str(len(step["nodes"])), align="right", **style)
            if not np.isnan(step["loss"]):
                add_text(right, y, f"{step['loss']:z.0%}", align="right", **style)
        return y

    def draw_stages(self, canvas: Canvas) -> None:
        left, right = self.bounds
        for layer, outcome, step in self.stages[["layer", "outcome", "step"]].to_numpy():
            y = self.rows["top"][layer] + self.rows["height"][layer]
            canvas.add_box(left, y - 0.5, right - left, 1, fade_colour(GREY, 0.55))
            text = f"↑ last tokens carry {CARRIED_LABELS[outcome]}"
            text += "" if pd.isna(step) else f", by step {step}"
            canvas.add_text_near(left, y - 7, text, self.bounds)

    def draw_edges(self, canvas: Canvas, edges: pd.DataFrame) -> None:
        centres, max_score = self.nodes.set_index("name")[["x", "y"]], edges["score"].abs().max()
        for edge in reversed(edges.to_dict("records")):
            (x, y), (to_x, to_y) = centres.loc[edge["source"]], centres.loc[edge["target"]]
            rise, run = y - to_y, to_x - x
            if abs(run) > 1.6 * self.cell.width:
                bend = [(x + 0.25 * run, to_y + 0.45 * rise)]
            else:  # curve around the intervening nodes, on the target's side
                offset = min(self.cell.width / 2 + 6 + 0.2 * rise, 44)
                on_right = run > 0 if abs(run) > 1 else edge["input"] == "value"
                side = np.clip(
                    max(x, to_x) + offset if on_right else min(x, to_x) - offset, *self.bounds
                )
                bend = [(side, y), (side, to_y + 0.2 * rise)]
            patched = "" if np.isnan(edge["patched"]) else f", patched {edge['patched']:+z.2f}"
            canvas.add_curve(
                [(x, y), *bend, (to_x, to_y)],
                INPUT_COLOURS[edge["input"]],
                dash=DASHES[edge["status"]],
                source=edge["source"],
                target=edge["target"],
                opacity=0.7,
                thickness=0.9 + 0.9 * abs(edge["score"]) / max_score,
                about=f"{edge['source']} → {edge['input']} of {edge['target']}: {edge['status']}; "
                f"score {edge['score']:+z.2f}{patched}",
            )

    def _get_x(self, role: str) -> float:
        return self.columns["left"][role] + self.columns["width"][role] / 2


def _format_faithfulness(value: float, low: float) -> str:
    """Such as `95 ± 1%`, where the printed difference compares with `FAITHFUL` as `low` does."""
    if np.isnan(value):
        return "?"
    decimals = count_decimals([100 * low], [100 * FAITHFUL], 0)
    margin = round_half_up(100 * value, decimals) - round_half_up(100 * low, decimals)
    return f"{format_number(100 * value, decimals)} ± {format_number(margin, decimals)}%"
