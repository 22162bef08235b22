"""Frames as tables for a paper."""

from typing import Any

import numpy as np
import pandas as pd

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
    # After the end of a row, these would be read as its options.
    | {"[": "{[}", "*": "{*}"}
)


def to_latex(frame: pd.DataFrame, caption: str = "") -> str:
    """A `booktabs` table, scaled down with `graphicx` if it exceeds the page.

    `low` and `high` join the column before them, as its 95% interval. Constant columns other than
    that one move into the caption.
    """
    cells, estimate = frame.map(_format_cell), None
    if {"low", "high"} <= set(frame):
        estimate = frame.columns[list(frame).index("low") - 1]
        interval = " [" + cells["low"] + ", " + cells["high"] + "]"
        cells[estimate] += interval.where(frame["low"].notna(), "")
        cells = cells.drop(columns=["low", "high"])
    titles = {
        name: _escape_text(str(name).replace("_", " ")) + r" [95\% CI]" * (name == estimate)
        for name in cells
    }
    constants = [name for name in cells if name != estimate and cells[name].nunique() == 1]
    sentences = [_escape_text(caption)] if caption else []
    if constants and len(cells) > 1 and len(titles) - len(constants) > 1:
        values = "; ".join(f"{titles[name]}: {cells[name].iloc[0]}" for name in constants)
        sentences.append(f"In every row, {values}.")
        cells = cells.drop(columns=constants)
    alignments = "".join(
        "r" if pd.api.types.is_numeric_dtype(frame[name]) else "l" for name in cells
    )
    rows = [" & ".join(row) + r" \\" for row in ([titles[name] for name in cells], *cells.values)]
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            r"\centering",
            *([rf"\caption{{{' '.join(sentences)}}}"] if sentences else []),
            r"\resizebox*{!}{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{%",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignments}}}",
            *(r"\toprule", rows[0], r"\midrule", *rows[1:], r"\bottomrule"),
            r"\end{tabular}}}",
            "\\end{table}\n",
        ]
    )


def _format_cell(value: Any) -> str:
    if isinstance(value, np.ndarray | list | tuple):
        return ", ".join(map(_format_cell, value))
    if pd.isna(value):
        return "--"
    return f"${value:z.3f}$" if isinstance(value, float) else _escape_text(str(value))


def _escape_text(text: str) -> str:
    return text.translate(_ESCAPES)
