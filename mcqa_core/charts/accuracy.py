"""Accuracy by model and domain, and the distribution of predicted labels."""

import textwrap
from itertools import chain

import altair as alt
import numpy as np
import pandas as pd

from mcqa_core.analysis.accuracy import THRESHOLD
from mcqa_core.analysis.label_bias import KEY
from mcqa_core.charts.encodings import create_condition, create_tooltips, encode_pixels
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.labels import shorten_labels
from mcqa_core.charts.palette import ACCENT, FORMAT_COLOURS, GREY, INK, fade_colour
from mcqa_core.charts.sizing import make_resizable, select_first_rows
from mcqa_core.charts.style import FULL_WIDTH, NARROW_WIDTH, AnyChart, apply_style
from mcqa_core.formatting import format_number, format_setting
from mcqa_core.prompts.formats import COMPARED_FORMATS

_NAME_WIDTH, _ROW_HEIGHT, _HEADER_HEIGHT, _MIN_CELL_WIDTH, _LINE_HEIGHT = 226, 34, 36, 76, 17


@make_resizable
def accuracy_table(
    table: pd.DataFrame,
    threshold: float = THRESHOLD,
    selected: str | None = None,
    width: int = FULL_WIDTH,
    max_rows: int | None = None,
) -> AnyChart:
    """Model by domain, with both formats in a cell, filled where both reach `threshold`.

    `table` is `Catalog.accuracy()` or `published_accuracy()`. `selected` is a run id to outline.
    """
    cells, step = _layout_cells(table, width)
    cells, note = select_first_rows(cells.sort_values("y", kind="stable"), "y", max_rows)
    cells["passes"] = cells[list(COMPARED_FORMATS)].min(axis=1) >= threshold
    cells["is_selected"] = cells["run_id"] == selected if "run_id" in cells else False
    base = alt.Chart()
    details = [name for name in ("model", "domain", "n", "source") if name in cells]
    boxes = base.mark_rect(
        width=step - 4, height=_ROW_HEIGHT - 6, cornerRadius=5, strokeWidth=1.5
    ).encode(
        **encode_pixels(),
        fill=alt.FillValue(
            **create_condition("datum.passes", fade_colour(ACCENT, 0.16), fade_colour(GREY, 0.08))
        ),
        stroke=alt.StrokeValue(**create_condition("datum.is_selected", INK, "transparent")),
        tooltip=create_tooltips(*details, **dict.fromkeys(COMPARED_FORMATS, ".1%")),
    )
    bottom = cells["y"].max() + _ROW_HEIGHT / 2
    caption = textwrap.wrap(
        f"{table['source'].iloc[0]}. Percent right, question-first | options-first. "
        f"Bold on green: both at or above {format_setting(threshold)}.",
        int(width / 6),
    )
    labels = alt.Chart(
        _layout_labels(cells, step, width, threshold, (bottom + _LINE_HEIGHT, "\n".join(caption)))
    )
    names = labels.mark_text(
        lineBreak="\n", align={"expr": "datum.align"}, fontWeight={"expr": "datum.weight"}
    )
    texts = names.encode(
        **encode_pixels(), text=alt.Text("text:N"), color=alt.Color("colour:N", scale=None)
    )
    # The boxes are translucent and lie on top, so that a whole cell is clickable.
    rules = (
        base.mark_rule(x=0, x2=width - 10, color=GREY, opacity=0.18, yOffset=_ROW_HEIGHT / 2)
        .encode(y=encode_pixels()["y"])
        .transform_aggregate(groupby=["y"], cells="count()")
    )
    chart = alt.layer(rules, texts, boxes, data=cells)
    return apply_style(chart, (width - 10, bottom + _LINE_HEIGHT * len(caption)), notes=[note])


def label_share_chart(shares: pd.DataFrame) -> AnyChart:
    """Draw `label_shares`."""
    colours = {KEY: GREY} | {format: FORMAT_COLOURS[format] for format in COMPARED_FORMATS}
    title = "Share of the questions"
    return interval_chart(
        shares, "label", title=title, number=".1%", domain=None, series="source", colours=colours
    )


def _layout_cells(table: pd.DataFrame, width: int) -> tuple[pd.DataFrame, float]:
    """Domains wrap into blocks, and a repeat of a model and domain gets a separate row."""
    name_width, name_height = (0, _LINE_HEIGHT) if width < NARROW_WIDTH else (_NAME_WIDTH, 0)
    grid_width = width - 10 - name_width
    cells = table.assign(repeat=table.groupby(["model", "domain"]).cumcount())
    block, column = np.divmod(
        pd.factorize(cells["domain"], sort=True)[0], grid_width // _MIN_CELL_WIDTH
    )
    row = cells.assign(block=block).groupby(["block", "model", "repeat"]).ngroup()
    step = min(168, grid_width / (column.max() + 1))
    y = _HEADER_HEIGHT * (block + 1) + (_ROW_HEIGHT + name_height) * (row + 1) - _ROW_HEIGHT / 2
    return cells.assign(block=block, x=name_width + step * (column + 0.5), y=y), step


def _layout_labels(
    cells: pd.DataFrame, step: float, width: int, threshold: float, caption: tuple[float, str]
) -> pd.DataFrame:
    labels: list[tuple[float, float, str, str, int, str]] = [(0, *caption, "left", 400, GREY)]
    name_height = _LINE_HEIGHT + 6 if width < NARROW_WIDTH else 0
    for cell in cells.to_dict("records"):
        for side, format in zip((-1, 1), COMPARED_FORMATS, strict=True):
            score = format_number(100 * cell[format], 1, 100 * threshold).replace("100.0", "100")
            align, weight = "left" if side > 0 else "right", 700 if cell["passes"] else 400
            labels.append(
                (cell["x"] + 4.5 * side, cell["y"], score, align, weight, FORMAT_COLOURS[format])
            )
        labels.append((cell["x"], cell["y"], "|", "center", 400, GREY))
    model_lines = _wrap_model_names(cells["model"])
    for cell in cells.drop_duplicates("y").to_dict("records"):
        lines = model_lines[cell["model"]]
        y = cell["y"] - name_height - 6 * (len(lines) - 1)
        labels.append((0, y, "\n".join(lines), "left", 400, INK))
    tops = cells.groupby("block")["y"].min()
    domain_lines = {domain: _wrap_domain(domain, int(step / 6.2)) for domain in cells["domain"]}
    texts = shorten_labels((rest for _, rest in domain_lines.values()), step / 1.15)
    for cell in cells.drop_duplicates("domain").to_dict("records"):
        first, rest = domain_lines[cell["domain"]]
        text = f"{first}\n{texts[rest]}".strip()
        y = tops[cell["block"]] - name_height - 26 - 13 * text.count("\n")
        labels.append((cell["x"], y, text, "center", 600, INK))
    return pd.DataFrame(labels, columns=["x", "y", "text", "align", "weight", "colour"])


def _wrap_model_names(models: pd.Series) -> dict[str, list[str]]:
    """By model: the weights and their precision, then on a second line any prompt name."""
    parts = {model: model.split(" · ", 2) for model in models}
    texts = shorten_labels(chain(*parts.values()), _NAME_WIDTH - 40)
    shortened = {model: [texts[part] for part in parts[model]] for model in parts}
    return {model: [" · ".join(names[:2]), *names[2:]] for model, names in shortened.items()}


def _wrap_domain(domain: str, max_length: int) -> tuple[str, str]:
    """The first line, and the rest of the name."""
    first = textwrap.wrap(domain, max_length)[0]
    return first, domain.removeprefix(first)
