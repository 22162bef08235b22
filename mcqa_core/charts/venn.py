"""An area-proportional Venn diagram that names the heads of each region.

Names go inside a region where they fit, and otherwise in a list at the side, joined by a line.
"""

from dataclasses import dataclass, field
from itertools import compress

import altair as alt
import numpy as np
import pandas as pd

from mcqa_core.charts.circles import Circles, Points, layout_circles
from mcqa_core.charts.encodings import (
    Label,
    create_tooltips,
    draw_labels,
    encode_pixels,
    encode_type,
)
from mcqa_core.charts.labels import shorten_labels
from mcqa_core.charts.ordering import describe_source
from mcqa_core.charts.palette import ACCENT, FORMAT_COLOURS, GREY, INK, PINK
from mcqa_core.charts.sizing import make_resizable
from mcqa_core.charts.style import FULL_WIDTH, MONO, AnyChart, apply_style
from mcqa_core.formatting import format_count

_TOP, _SIDE_WIDTH = 58, 180
_CELL_SIZE = np.array([76.0, 21.0])
_MAX_LIST_ROWS = 15
_RUN_COLOURS = (ACCENT, PINK, "#b39a3c")


@dataclass
class _Drawing:
    width: float
    side_width: float
    """The width for lists on each side of the circles. If 0, the lists go below."""
    height: float
    """Of the circles."""
    next_ys: list[float]
    """Where the next list starts, on the left and on the right."""
    max_rows: int
    """Of a list."""
    names: list[dict[str, object]] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    leaders: list[tuple[float, ...]] = field(default_factory=list)

    @classmethod
    def from_width(cls, width: float, max_rows: int) -> _Drawing:
        if width > 4 * _SIDE_WIDTH:
            return cls(width, _SIDE_WIDTH, 370, [_TOP + 30] * 2, max_rows)
        height = max(250, 0.5 * width)
        return cls(width, 0, height, [_TOP + height + 24] * 2, max_rows)

    def add_names(self, heads: pd.DataFrame, points: Points) -> None:
        for head, (x, y) in zip(heads.to_dict("records"), points, strict=False):
            self.names.append({"name": head["name"], "type": head["type"], "x": x, "y": y})

    def find_anchor(self, circles: Circles, inside: tuple[bool, ...]) -> Points:
        """The point that lies deepest in a region."""
        xs = np.arange(self.side_width, self.width - self.side_width, 4)
        points = _create_grid(xs, _TOP + np.arange(1, self.height, 4))
        return points[circles.compute_clearance(points, inside).argmax()]


@make_resizable
def venn_chart(
    lists: pd.DataFrame, by: str = "format", width: int = FULL_WIDTH, max_rows: int = _MAX_LIST_ROWS
) -> AnyChart:
    """A circle for each format in `head_lists` or, with `by="run"`, for up to three runs."""
    members = {str(key): set(part["name"]) for key, part in lists.groupby(by, sort=False)}
    sets, drawing = list(members.values()), _Drawing.from_width(width - 10, max_rows)
    circles = layout_circles(sets).fit_into(
        (drawing.width / 2, _TOP + drawing.height / 2),
        (drawing.width - 2.3 * drawing.side_width - 4, drawing.height),
    )
    colours = [FORMAT_COLOURS.get(*pair) for pair in zip(members, _RUN_COLOURS, strict=False)]
    short_names = _add_legend(drawing, lists, by, colours)
    heads = lists.drop_duplicates("name")
    # A region is identified by the circles that it is inside.
    regions = heads["name"].map(lambda name: tuple(name in names for names in sets))
    # From the top down, so that their lines do not cross.
    for inside in sorted(
        regions.unique(), key=lambda inside: drawing.find_anchor(circles, inside)[1]
    ):
        title = f"Only {' and '.join(compress(short_names, inside))}"
        title = "In every list" if all(inside) else title
        _layout_region(drawing, circles, inside, heads[regions == inside], title)
    # A circle shows through the gaps of a later one that coincides with it.
    gaps = [9 * sets[:index].count(names) for index, names in enumerate(sets)]
    discs = pd.DataFrame(circles.centres, columns=["x", "y"])
    return _build_chart(drawing, discs.assign(size=4 * circles.radii**2, colour=colours, gap=gaps))


def _add_legend(drawing: _Drawing, lists: pd.DataFrame, by: str, colours: list[str]) -> list[str]:
    """Add the circles' legend, and return a short name for each."""
    short_names, names = [], shorten_labels(lists[by].astype(str), drawing.width - 120)
    for index, (key, heads) in enumerate(lists.groupby(by, sort=False)):
        if by == "format":
            short_names.append(str(key))
            start, label = (drawing.width / 2 - 152 + 160 * index, _TOP - 16), str(key)
        else:
            short_names.append(f"run {index + 1}")
            start = (0, 8 + 17 * index)
            label = f"Run {index + 1}: {names[str(key)]}"
        label += f", {format_count(len(heads), 'head')}"
        drawing.labels.append((*start, label, colours[index], 600))
    if by == "format":
        lines = shorten_labels([lists["run"].iloc[0], describe_source(lists)], drawing.width)
        for y, line in zip((6, 22), lines.values(), strict=True):
            drawing.labels.append((0, y, line, GREY, 400))
    return short_names


def _layout_region(
    drawing: _Drawing, circles: Circles, inside: tuple[bool, ...], heads: pd.DataFrame, title: str
) -> None:
    anchor = drawing.find_anchor(circles, inside)
    for columns in sorted(range(1, 5), key=lambda n: abs(n - np.sqrt(len(heads) / 2.5))):
        rows = 1 - (-len(heads) // columns)  # the first row is for the count
        cells = anchor + _CELL_SIZE * _create_grid(
            np.arange(columns) - (columns - 1) / 2, np.arange(rows) - (rows - 1) / 2
        )
        corners = cells[:, None] + _CELL_SIZE / 2 * np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]])
        if circles.compute_clearance(corners, inside).min() > 2:
            count = format_count(len(heads), "head")
            drawing.labels.append((anchor[0] - 22, cells[0, 1], count, GREY, 600))
            drawing.add_names(heads, cells[columns:])
            return
    is_visible = bool(circles.compute_clearance(anchor, inside) > 0)
    _add_side_list(drawing, heads, f"{title} ({len(heads)})", anchor, is_visible)


def _add_side_list(
    drawing: _Drawing, heads: pd.DataFrame, title: str, anchor: Points, is_visible: bool
) -> None:
    right = int(anchor[0] > drawing.width / 2)
    list_width = drawing.side_width - 14 if drawing.side_width else drawing.width / 2
    left, top = (drawing.width - list_width) * right, drawing.next_ys[right]
    columns = max(1, int(list_width // _CELL_SIZE[0]))
    listed = heads.iloc[: drawing.max_rows * columns]
    rows = -(-len(listed) // columns)
    drawing.labels.append((left, top, title, INK, 600))
    grid = _create_grid(np.arange(columns) + 0.5, np.arange(rows) + 1.1)
    drawing.add_names(listed, (left, top) + _CELL_SIZE * grid)
    if len(heads) > len(listed):
        rows += 1
        text = f"and {len(heads) - len(listed)} more"
        drawing.labels.append((left, top + _CELL_SIZE[1] * (rows + 0.1), text, GREY, 400))
    if is_visible and drawing.side_width:
        width = max(6.4 * len(title), _CELL_SIZE[0] * min(len(listed), columns))
        drawing.leaders.append((*anchor, left - 8 if right else width + 6, top))
    drawing.next_ys[right] += _CELL_SIZE[1] * (rows + 2)


def _create_grid(xs: np.ndarray, ys: np.ndarray) -> Points:
    """[point, x and y], row by row."""
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2).astype(float)


def _build_chart(drawing: _Drawing, discs: pd.DataFrame) -> AnyChart:
    names = pd.DataFrame(drawing.names)
    fill, heads = alt.Fill("colour:N", scale=None), alt.Chart().encode(**encode_pixels())
    layers = [
        alt.Chart(discs)
        .mark_point(
            filled=True,
            opacity=1,
            fillOpacity=0.09,
            strokeWidth=2,
            strokeDash={"expr": "[9, datum.gap]"},
        )
        .encode(
            **encode_pixels(),
            size=alt.Size("size:Q", scale=None),
            fill=fill,
            stroke=alt.Stroke("colour:N", scale=None),
        ),
        heads.mark_point(filled=True, size=64, opacity=1, xOffset=-29).encode(
            **encode_type(names["type"])
        ),
        heads.mark_text(font=MONO, fontSize=12, align="left", dx=-20).encode(
            text=alt.Text("name:N"), tooltip=create_tooltips("name", "type")
        ),
        draw_labels(drawing.labels, align="left"),
    ]
    if drawing.leaders:
        leaders = alt.Chart(pd.DataFrame(drawing.leaders, columns=["x", "y", "to_x", "to_y"]))
        layers += [
            leaders.mark_rule(color=GREY).encode(
                **encode_pixels(), x2=alt.X2("to_x:Q"), y2=alt.Y2("to_y:Q")
            ),
            leaders.mark_circle(color=GREY, size=20, opacity=1).encode(**encode_pixels()),
        ]
    height = max(_TOP + drawing.height, *(y - 1.5 * _CELL_SIZE[1] for y in drawing.next_ys))
    return apply_style(alt.layer(*layers, data=names), (drawing.width, height))
