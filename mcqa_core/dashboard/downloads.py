"""Download buttons. Each file is generated only on request."""

import re
from collections.abc import Callable
from functools import partial

import pandas as pd
import streamlit as st

from mcqa_core.charts.files import to_csv, to_image
from mcqa_core.charts.latex import to_latex
from mcqa_core.charts.style import Draw

_MIME_TYPES = {"svg": "image/svg+xml", "png": "image/png", "pdf": "application/pdf"}
_INCHES_BY_TAB = {"Wide": None, "5.5 in": 5.5, "3.3 in": 3.3}
_MAX_LATEX_ROWS, _MAX_LATEX_COLUMNS = 60, 16


def build_file_stem(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")


def show_save_menu(title: str, caption: str, draw: Draw, data: pd.DataFrame) -> None:
    name = build_file_stem(title)

    def render_image(kind: str, inches: float | None) -> bytes:
        return to_image(draw(data), kind, inches, title, caption)

    with st.popover("Save", type="tertiary", key=f"save-{name}"):
        # Tabs and not a widget, whose rerun would invalidate the files just as one is clicked.
        tabs = st.tabs(list(_INCHES_BY_TAB))
        for tab, inches in zip(tabs, _INCHES_BY_TAB.values(), strict=True):
            stem = f"{name}-{inches}in" if inches else name
            with tab:
                for kind, mime in _MIME_TYPES.items():
                    render = partial(render_image, kind, inches)
                    _show_button(kind.upper(), render, f"{stem}.{kind}", mime)
        show_table_buttons(select_drawn_data(draw, data), title, caption)


def show_table_buttons(data: pd.DataFrame, title: str, caption: str) -> None:
    name = build_file_stem(title)
    show_csv_button("CSV", data, name, caption)
    if len(data) <= _MAX_LATEX_ROWS and len(data.columns) <= _MAX_LATEX_COLUMNS:
        latex = partial(to_latex, data, f"{title}. {caption}")
        _show_button("LaTeX", latex, f"{name}.tex", "application/x-tex")


def show_csv_button(label: str, data: pd.DataFrame, name: str, caption: str) -> None:
    """A CSV has no title, so `caption` goes in a last column, `scope`."""
    _show_button(label, lambda: to_csv(data.assign(scope=caption)), f"{name}.csv", "text/csv")


def select_drawn_data(draw: Draw, data: pd.DataFrame) -> pd.DataFrame:
    """The rows that `draw`'s keywords select, with its axis titles as column names."""
    keywords = getattr(draw, "keywords", {})
    for choice in ("format", "measure"):
        if choice in keywords and choice in data:
            data = data[data[choice] == keywords[choice]]
    return data.rename(columns={axis: keywords[axis] for axis in "xy" if axis in keywords})


def _show_button(
    label: str, create_content: Callable[[], bytes | str], file_name: str, mime: str
) -> None:
    st.download_button(
        label,
        create_content,
        file_name,
        mime,
        key=file_name,
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )
