"""Value-weighted attention by token tag."""

from typing import Any

import altair as alt
import pandas as pd

from mcqa_core.charts.encodings import create_tooltips, encode_type
from mcqa_core.charts.ordering import MAX_ROWS
from mcqa_core.charts.palette import FORMAT_COLOURS, GREY, INK, fade_colour
from mcqa_core.charts.scales import create_heat_scale
from mcqa_core.charts.sizing import make_resizable, select_first_rows
from mcqa_core.charts.style import FULL_WIDTH, MONO, AnyChart, apply_style
from mcqa_core.prompts.tags import TEMPLATE

_MAX_TAGS = 60
_ROW_HEIGHT, _MIN_COLUMN_WIDTH = 22, 13


@make_resizable
def heads_by_tags(
    attention: pd.DataFrame,
    format: str,
    measure: str = "mean",
    width: int = FULL_WIDTH,
    max_rows: int = MAX_ROWS,
) -> AnyChart:
    """Draw `leading_attention`. `measure` is `mean`, shown against each head's peak, or `share`."""
    if measure == "mean":
        # Template tokens are an attention sink, and would dominate the colour scale.
        means = attention["mean"]
        peaks = means.mask(attention["tag"] == TEMPLATE).groupby(attention["name"]).transform("max")
        cells, title = attention.assign(heat=means / peaks), "Mean, against the head’s peak"
    else:
        cells, title = attention.assign(heat=attention["share"]), "Share of the head’s attention"
    grid = _Grid(cells, width, max_rows)
    max_heads = (width - 130) // _MIN_COLUMN_WIDTH if grid.is_transposed else max_rows
    cells, note = select_first_rows(cells, "name", max_heads, "heads")
    heads = cells.drop_duplicates("name")[["name", "type"]]
    axis = {"labelFont": MONO, "labelPadding": 22, "labelAngle": -90 if grid.is_transposed else 0}
    rows = grid.encode_rows("name", list(heads["name"]), None, **axis)
    legend = alt.Legend(title=title, format=".0%", tickCount=2, orient="top", titleOrient="top")
    offset: dict[str, Any] = {"y" if grid.is_transposed else "x": -11}
    chart = alt.layer(
        grid.draw_cells(cells, format, 1, legend).encode(
            **rows, tooltip=create_tooltips("name", "type", "tag", mean=".3f", share=".1%")
        ),
        alt.Chart(heads)
        .mark_point(filled=True, size=64, opacity=1, **offset)
        .encode(**rows, **encode_type(heads["type"])),
    )
    return apply_style(
        chart, (width, grid.get_height(len(heads))), fit=True, notes=[note, grid.note]
    )


@make_resizable
def labels_by_tags(
    attention: pd.DataFrame, format: str, width: int = FULL_WIDTH, max_rows: int = MAX_ROWS
) -> AnyChart:
    """Draw `head_attention`, with a ring on the peak of each row."""
    cells = attention.assign(heat=attention["mean"])
    limit = cells.loc[cells["tag"] != TEMPLATE, "mean"].max()
    labels, grid = list(dict.fromkeys(cells["label"])), _Grid(cells, width, max_rows)
    rows = grid.encode_rows("label", labels, "Right label", labelAngle=0)
    title = ["Attention ×", "value norm"]
    legend = alt.Legend(
        title=title, tickCount=3, orient="right", direction="vertical", gradientLength=64
    )
    chart = alt.layer(
        grid.draw_cells(cells, format, limit, legend).encode(
            **rows, tooltip=create_tooltips("label", "tag", "n", mean=".3f")
        ),
        alt.Chart(cells[cells["peak"] & cells["tag"].isin(grid.tags)])
        .mark_point(color=INK, size=36, opacity=0.9, strokeWidth=1.5)
        .encode(**rows, **grid.encode_columns()),
    )
    return apply_style(chart, (width, grid.get_height(len(labels))), fit=True, notes=[grid.note])


class _Grid:
    """A heat map with a column for each tag, transposed if the tag names would not fit."""

    def __init__(self, cells: pd.DataFrame, width: int, max_rows: int) -> None:
        peaks = cells.groupby("tag", sort=False)["heat"].max()
        self.step = (width - 130) / min(len(peaks), _MAX_TAGS)
        self.is_transposed = self.step < _MIN_COLUMN_WIDTH
        strongest = peaks.nlargest(max_rows if self.is_transposed else _MAX_TAGS).index
        self.tags = [tag for tag in peaks.index if tag in strongest]
        is_complete = len(self.tags) == len(peaks)
        self.note = "" if is_complete else f"The strongest {len(self.tags)} of {len(peaks)} tags."

    def get_height(self, row_count: int) -> int:
        return 15 * len(self.tags) if self.is_transposed else _ROW_HEIGHT * row_count

    def encode_rows(
        self, field: str, names: list[str], title: str | None, **axis: Any
    ) -> dict[str, Any]:
        channel = {"field": field, "type": "nominal", "scale": {"domain": names}, "title": title}
        if self.is_transposed:
            return {"x": channel | {"axis": axis | {"orient": "top", "labelOverlap": False}}}
        return {"y": channel | {"axis": axis}}

    def encode_columns(self) -> dict[str, Any]:
        axis = alt.Axis(
            labelAngle=0 if self.is_transposed else -90 if self.step < 19 else -50,
            labelFontSize=11,
            labelFontWeight={"expr": "indexof(datum.value, ':correct') > 0 ? 700 : 400"},
            labelOverlap=False,
        )
        name, channel = ("y", alt.Y) if self.is_transposed else ("x", alt.X)
        return {name: channel("tag:N", scale=alt.Scale(domain=self.tags), title=None, axis=axis)}

    def draw_cells(
        self, cells: pd.DataFrame, format: str, limit: float, legend: alt.Legend
    ) -> alt.Chart:
        scale = create_heat_scale(limit, FORMAT_COLOURS[format])
        return (
            alt.Chart(cells[cells["tag"].isin(self.tags)])
            .mark_rect(stroke=fade_colour(GREY, 0.14), strokeWidth=0.5, aria=False)
            .encode(**self.encode_columns(), fill=alt.Fill("heat:Q", scale=scale, legend=legend))
        )
