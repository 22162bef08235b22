"""A chart in a card, with its title, its explanation and its downloads."""

import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from mcqa_core.charts.files import to_spec
from mcqa_core.charts.sizing import get_chart_width, resized
from mcqa_core.charts.style import FULL_WIDTH, AnyChart, Draw
from mcqa_core.dashboard import blocks, browser, links
from mcqa_core.dashboard.downloads import build_file_stem, show_save_menu


def show_figure(
    title: str,
    draw: Draw,
    data: pd.DataFrame,
    note: str = "",
    *,
    caption: str,
    link_fields: Mapping[str, str] | None = None,
    control: Callable[[], None] | None = None,
) -> None:
    """Draw `data`. `title` is unique on its page, and `note` may hold glossary terms.

    `caption` states the scope of `data` in the saved files; see `reports.captions`. `link_fields`
    maps URL parameters to fields of the data: a click on a mark that has those fields sets them, on
    the Head page if they include `head`, and otherwise on this page. `control` draws a widget
    beside the title.
    """
    name, is_narrow = build_file_stem(title), browser.is_narrow()
    with st.container(border=True, key=f"figure-{name}", gap="xsmall", height="stretch"):
        with blocks.create_row(wrap=False):
            blocks.show_html('<h3 class="figure">{}</h3>', title)
            if control and not is_narrow:
                control()
            with st.container(width="content"):
                show_save_menu(title, caption, draw, data)
        if control and is_narrow:
            control()
        if note:
            blocks.show_html('<p class="note">{}</p>', blocks.annotate_terms(note))
        if link_fields:
            browser.link_marks(
                links.build_url("head") if "head" in link_fields else "", link_fields
            )
        spec = _build_spec(partial(draw, data), browser.get_page_width())
        st.vega_lite_chart(spec=spec, theme=None, width="content", alt=title)


show_head_figure = partial(show_figure, link_fields={"head": "name"})


@st.cache_data(max_entries=256, show_spinner=False, hash_funcs={partial: pickle.dumps})
def _build_spec(draw: partial[AnyChart], page_width: int) -> dict[str, Any]:
    """Cached, as building charts takes most of a rerun's time."""
    chart = draw()
    is_stacked = page_width < browser.STACKED_WIDTH
    columns = 1 if is_stacked else round(FULL_WIDTH / get_chart_width(chart))
    chart = resized(chart, page_width // columns - 40)
    # Streamlit would turn a large chart into a canvas, which has no marks to click.
    return to_spec(chart) | {"usermeta": {"embedOptions": {"renderer": "svg"}}}
