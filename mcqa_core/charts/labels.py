"""Axis labels, and users' text shortened so that distinct strings stay distinct."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from os.path import commonprefix
from typing import Any

import altair as alt
from rich.cells import cell_len, set_cell_size

_CELL_WIDTH = 6
"""Pixels per terminal cell in a 12 px label. A CJK character takes two cells."""
_MIN_CELLS = 6


def shorten_labels(labels: Iterable[str], pixels: float) -> dict[str, str]:
    """Map each label to one line of about `pixels` or less, unlike that of any other label.

    Labels that would truncate to the same text lose part of their common prefix instead. Any that
    are still equal are numbered.
    """
    lines = {label: " ".join(label.split()) for label in labels}
    elided = _elide_texts(set(lines.values()), max(_MIN_CELLS, int(pixels / _CELL_WIDTH)))
    shortened: dict[str, str] = {}
    used_texts = set()
    for label, line in lines.items():
        text, number = elided[line], 1
        while text in used_texts:
            number += 1
            text = f"{elided[line]} ({number})"
        used_texts.add(text)
        shortened[label] = text
    return shortened


def create_axis_labels(texts: Mapping[str, str]) -> dict[str, Any]:
    """The `alt.Axis` arguments that show `texts[value]` at each value, with no truncation."""
    if all(value == text for value, text in texts.items()):
        return {"labelLimit": 0}
    values, labels = json.dumps(list(texts)), json.dumps(list(texts.values()))
    return {"labelLimit": 0, "labelExpr": f"{labels}[indexof({values}, '' + datum.value)]"}


def shorten_axis_labels(values: Iterable[object], pixels: float) -> dict[str, Any]:
    """The `alt.Axis` arguments that apply `shorten_labels`."""
    return create_axis_labels(shorten_labels(map(str, values), pixels))


def stack_axis_labels(step: float) -> dict[str, Any]:
    """The `alt.Axis` arguments that put each y label above its row, of height `step`."""
    alignment = {"labelAlign": "left", "labelBaseline": "top"}
    return alignment | {"labelPadding": 0, "labelOffset": 3 - step / 2}


def create_stacked_axis(rows: Iterable[object], width: int, step: float) -> alt.Axis:
    """A y axis for a narrow chart of `width` pixels, with each label above its row."""
    return alt.Axis(title=None, **stack_axis_labels(step), **shorten_axis_labels(rows, width - 60))


def _elide_texts(texts: set[str], max_cells: int) -> dict[str, str]:
    groups = defaultdict(list)
    for text in texts:
        groups[_truncate_cells(text, max_cells)].append(text)
    elided: dict[str, str] = {}
    for truncated, group in groups.items():
        if len(group) == 1 or max_cells < _MIN_CELLS:
            elided |= dict.fromkeys(group, truncated)
            continue
        # Resume at the word that differs, or a few characters before the difference.
        prefix = commonprefix(group)  # noqa: RUF071 (the texts are not paths)
        start = max(prefix.rfind(" ") + 1, len(prefix) - max_cells // 6)
        head = _truncate_cells(prefix[:start], max_cells // 3)
        tails = _elide_texts({text[start:] for text in group}, max_cells - cell_len(head))
        elided |= {text: head + tails[text[start:]] for text in group}
    return elided


def _truncate_cells(text: str, max_cells: int) -> str:
    return (
        text if cell_len(text) <= max_cells else f"{set_cell_size(text, max_cells - 1).rstrip()}…"
    )
