"""Two ranked columns of heads, with a line from each head to itself."""

import math
from itertools import batched

import altair as alt
import pandas as pd

from mcqa_core.analysis.lists import MEASURED
from mcqa_core.charts.encodings import (
    Label,
    create_tooltips,
    draw_labels,
    encode_pixels,
    encode_type,
)
from mcqa_core.charts.labels import shorten_labels
from mcqa_core.charts.palette import FORMAT_COLOURS, GREY, INK, TYPE_COLOURS, fade_colour
from mcqa_core.charts.sizing import make_resizable, select_first_rows
from mcqa_core.charts.style import FULL_WIDTH, MONO, AnyChart, apply_style

MAX_ROWS = 60
_ROW_HEIGHT, _HEADER_HEIGHT, _CHIP_WIDTH, _MIN_PANEL_WIDTH = 25, 66, 82, 290


@make_resizable
def ordering_chart(
    lists: pd.DataFrame,
    panel: str = "run",
    side: str = "format",
    width: int = FULL_WIDTH,
    max_rows: int = MAX_ROWS,
) -> AnyChart:
    """A panel for each run, whose two columns are the formats.

    `lists` is one or more frames from `head_lists`, measured or published. To set two runs against
    each other instead, swap `panel` and `side`. `max_rows` limits both the heads of a column and
    the panels.
    """
    lists, note = select_first_rows(lists, panel, max_rows, "panels")
    panels = [part for _, part in lists.groupby(panel, sort=False)]
    panel_count = max(1, width // _MIN_PANEL_WIDTH)
    step = (width - 10) / min(len(panels), panel_count)
    titles = shorten_labels(lists[panel].astype(str), step / 1.1)
    positioned, labels, top = [], [], 0.0
    for row in batched(panels, panel_count, strict=False):
        for index, part in enumerate(row):
            corner = (step * (index + 0.5), top)
            title = titles[str(part[panel].iloc[0])]
            heads, panel_labels = _layout_panel(part, title, side, corner, step, max_rows)
            positioned.append(heads)
            labels += panel_labels
        row_count = min(max(part["rank"].max() for part in row), max_rows + 1)
        top += _HEADER_HEIGHT + _ROW_HEIGHT * (row_count + 0.5)
    heads = pd.concat(positioned, ignore_index=True)
    if heads["effect"].notna().any():
        labels.append((width / 2, top, "Bars: mean direct effect, logits", GREY, 400))
        top += _ROW_HEIGHT / 2
    base = alt.Chart()
    encodings = encode_type(heads["type"])
    layers = [
        base.mark_rule(strokeWidth=1.8, opacity=0.7, strokeCap="round")
        .encode(
            **encode_pixels("edge"),
            x2=alt.X2("to_x:Q"),
            y2=alt.Y2("to_y:Q"),
            color=encodings["color"],
        )
        .transform_filter("datum.to_y > 0"),
        base.mark_rect(height=8, cornerRadius=2, opacity=0.45)
        .encode(**encode_pixels("bar_start"), x2=alt.X2("bar_end:Q"), color=encodings["color"])
        .transform_filter("datum.bar_end != datum.bar_start"),
        base.mark_point(filled=True, size=64, opacity=1, xOffset=11 - _CHIP_WIDTH / 2).encode(
            **encode_pixels(), **encodings
        ),
        base.mark_text(font=MONO, fontSize=12, align="left", dx=22 - _CHIP_WIDTH / 2).encode(
            **encode_pixels(), text=alt.Text("name:N")
        ),
        draw_labels(labels),
        base.mark_rect(
            width=_CHIP_WIDTH, height=_ROW_HEIGHT - 4, cornerRadius=5, strokeDash=[3, 2]
        ).encode(
            **encode_pixels(),
            fill=alt.Fill("fill:N", scale=None),
            stroke=alt.Stroke("outline:N", scale=None),
            tooltip=create_tooltips("name", "type", "rank", "source", effect=".3f"),
        ),
    ]
    return apply_style(
        alt.layer(*layers, data=heads), (width - 10, top - _ROW_HEIGHT / 2), notes=[note]
    )


def describe_source(lists: pd.DataFrame) -> str:
    """Whether `lists` were measured or published, with their sample sizes and top-p."""
    sizes = " and ".join(f"{n:,.0f}" for n in lists["n"].dropna().unique())
    sources = " | ".join(lists["source"].unique()).replace(MEASURED, f"{MEASURED}, n = {sizes}")
    return f"{sources}, top-p {' | '.join(f'{p:g}' for p in lists['p'].unique())}"


def _layout_panel(
    heads: pd.DataFrame,
    title: str,
    side: str,
    corner: tuple[float, float],
    width: float,
    max_rows: int,
) -> tuple[pd.DataFrame, list[Label]]:
    centre, top = corner
    sides = list(dict.fromkeys(heads[side]))
    offset = min(width * 0.24, 150)  # from the centre of the panel to that of a column
    bar_space = width / 2 - offset - _CHIP_WIDTH / 2 - 14
    sign = (heads[side] != sides[0]) * 2 - 1
    is_unique = ~heads["name"].duplicated(keep=False) & (len(sides) > 1)
    y = top + _HEADER_HEIGHT + _ROW_HEIGHT * (heads["rank"] - 0.5)
    is_visible = heads["rank"] <= max_rows
    is_right = (sign > 0) & is_visible
    partner = heads["name"].map(y[is_right].set_axis(heads["name"][is_right]))
    bar_lengths = sign * min(bar_space, 200) * (heads["effect"] / heads["effect"].max()).fillna(0)
    bar_start = centre + sign * (offset + _CHIP_WIDTH / 2 + 4)
    positioned = heads.assign(
        x=centre + sign * offset,
        y=y,
        edge=centre - offset + _CHIP_WIDTH / 2 + 3,
        to_x=centre + offset - _CHIP_WIDTH / 2 - 3,
        to_y=partner.where(sign < 0).fillna(0),
        bar_start=bar_start,
        bar_end=bar_start + bar_lengths,
        fill=[
            fade_colour(TYPE_COLOURS[kind], 0 if only else 0.16)
            for kind, only in zip(heads["type"], is_unique, strict=True)
        ],
        outline=[GREY if only else "transparent" for only in is_unique],
    )
    colour = FORMAT_COLOURS.get(title, INK)
    labels = [
        (centre, top + 8, title, colour, 600),
        (centre, top + 25, describe_source(heads), GREY, 400),
    ]
    side_names = shorten_labels(sides, offset / 0.55)
    for x, name in zip((centre - offset, centre + offset), sides, strict=False):
        text, colour = side_names[name], FORMAT_COLOURS.get(name, INK)
        labels.append((x, top + _HEADER_HEIGHT - 14, text, colour, 600))
        if (hidden_count := (heads[side] == name).sum() - max_rows) > 0:
            bottom = top + _HEADER_HEIGHT + _ROW_HEIGHT * (max_rows + 0.5)
            labels.append((x, bottom, f"and {hidden_count} more", GREY, 400))
    if bar_space > 240:
        ends = positioned[is_visible].dropna(subset="effect")
        for x, y, effect in zip(ends["bar_end"], ends["y"], ends["effect"], strict=True):
            labels.append((x + math.copysign(20, x - centre), y, f"{effect:.2f}", GREY, 400))
    return positioned[is_visible], labels
