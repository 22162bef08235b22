"""A chart of boxes, curves and text at explicit pixel positions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from mcqa_core.charts.encodings import encode_pixels
from mcqa_core.charts.palette import INK
from mcqa_core.charts.style import MIN_FONT_SIZE

CHARACTER_WIDTH = 5.4
"""Slightly above the mean width of a character at `MIN_FONT_SIZE`, in pixels."""
_CURVE_PENALTY = 40
"""The cost, in pixels of displacement, of text that covers one point of a curve."""

Point = tuple[float, float]
Row = dict[Any, Any]


class Canvas:
    """Collects marks. From the back: boxes, curves, the boxes behind text, and text."""

    def __init__(self) -> None:
        self._boxes: list[Row] = []
        self._curves: list[Row] = []
        self._texts: list[Row] = []
        self._reserved: list[tuple[float, float, float]] = []
        self._curve_points: list[np.ndarray] = []

    def add_box(
        self, x: float, y: float, width: float, height: float, fill: str, is_front: bool = False
    ) -> None:
        corners = {"x": x, "y": y, "x2": x + width, "y2": y + height}
        self._boxes.append(corners | {"fill": fill, "is_front": is_front})

    def add_curve(self, points: Sequence[Point], colour: str, **style: object) -> None:
        """A B-spline with `points` as its control points."""
        defaults = {"thickness": 1.8, "dash": "1,0", "opacity": 0.85, "curve": len(self._curves)}
        self._curves += [
            {"x": x, "y": y, "order": order, "colour": colour} | defaults | style
            for order, (x, y) in enumerate(points)
        ]
        for start, end in pairwise(points):
            self._curve_points += list(np.linspace(start, end, 8))

    def add_text(self, x: float, y: float, text: str, **style: object) -> None:
        defaults = {"size": MIN_FONT_SIZE, "weight": 400, "align": "center", "opacity": 0.72}
        self._texts.append({"x": x, "y": y, "text": text, "colour": INK} | defaults | style)

    def reserve_space(self, x: float, y: float, width: float) -> None:
        """Keep `add_text_near` out of one line's height around this centre."""
        self._reserved.append((x, y, width))

    def add_text_near(
        self, x: float, y: float, text: str, bounds: Point, fill: str = "", **style: object
    ) -> None:
        """Start `text` at the free position nearest to `x`, within `bounds`, on a box of `fill`."""
        width = CHARACTER_WIDTH * len(text)
        centres = np.linspace(bounds[0] + 3, bounds[1] - width, 200) + width / 2
        cost = np.abs(centres - width / 2 - x)
        for other_x, other_y, other_width in self._reserved:
            if abs(other_y - y) < MIN_FONT_SIZE + 1:
                cost += 1000 * ((width + other_width) / 2 - np.abs(centres - other_x)).clip(0)
        for other_x, other_y in self._curve_points:
            if abs(other_y - y) < MIN_FONT_SIZE / 2:
                cost += _CURVE_PENALTY * (np.abs(centres - other_x) < width / 2 + 3)
        centre = centres[cost.argmin()]
        if fill:
            self.add_box(centre - width / 2 - 3, y - 7.5, width + 6, 15, fill, is_front=True)
            self.add_text(centre, y, text, **style)
        else:
            self.add_text(centre - width / 2, y, text, align="left", **style)
        self.reserve_space(centre, y, width)

    def build_layers(self, dimmed: str) -> list[alt.Chart]:
        """`dimmed` is a Vega expression that selects curves to fade."""
        fields = {
            "fontSize": "size",
            "fontWeight": "weight",
            "align": "align",
            "opacity": "opacity",
        }
        text_properties: dict[str, Any] = {
            name: {"expr": f"datum.{f}"} for name, f in fields.items()
        }
        corners = {"x2": alt.X2("x2:Q"), "y2": alt.Y2("y2:Q"), **encode_pixels()}
        boxes = alt.Chart(pd.DataFrame(self._boxes)).mark_rect(cornerRadius=3)
        boxes = boxes.encode(**corners, fill=alt.Fill("fill:N", scale=None))
        return [
            boxes.transform_filter("!datum.is_front"),
            alt.Chart(pd.DataFrame(self._curves))
            .mark_line(interpolate="basis", strokeCap="round", tooltip={"expr": "datum.about"})
            .encode(
                **encode_pixels(),
                detail=alt.Detail("curve:N"),
                order=alt.Order("order:Q"),
                stroke=alt.Stroke("colour:N", scale=None),
                strokeWidth=alt.StrokeWidth("thickness:Q", scale=None),
                # A string, as Streamlit sends a list as an Arrow vector, which Vega ignores.
                strokeDash=alt.StrokeDashValue({"expr": "split(datum.dash, ',')"}),
                opacity=alt.OpacityValue({"expr": f"({dimmed}) ? 0.08 : datum.opacity"}),
            ),
            boxes.transform_filter("datum.is_front"),
            alt.Chart(pd.DataFrame(self._texts))
            .mark_text(**text_properties)
            .encode(
                **encode_pixels(), text=alt.Text("text:N"), fill=alt.Fill("colour:N", scale=None)
            ),
        ]
