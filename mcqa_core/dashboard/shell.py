"""What surrounds every page: navigation, the catalog of runs and the stylesheets."""

import json
import os
from pathlib import Path

import streamlit as st
from altair.utils.schemapi import disable_debug_mode

from mcqa_core.catalog import Catalog, list_default_locations, read_catalog
from mcqa_core.charts.palette import ACCENT, FORMAT_COLOURS, TYPE_COLOURS
from mcqa_core.dashboard import blocks, browser, links
from mcqa_core.errors import UserError
from mcqa_core.paths import APP_ROOT

PAGES = {
    "The argument": {
        "overview": ("Overview", "lightbulb"),
        "errors": ("Errors", "target"),
        "ordering": ("Head ordering", "format_list_numbered"),
        "overlap": ("Overlap", "join_inner"),
        "causal": ("Causal tests", "science"),
        "circuit": ("Circuit", "account_tree"),
    },
    "Up close": {
        "map": ("Head map", "grid_on"),
        "head": ("Head", "center_focus_strong"),
        "questions": ("Questions", "quiz"),
        "ask": ("Ask", "chat"),
    },
    "Across runs": {
        "compare": ("Compare", "compare_arrows"),
        "runs": ("Runs", "database"),
    },
}
"""Section, then the name of a file in pages/, then its title and Material icon."""

LOCATIONS_VARIABLE = "MCQA_LENS_APP_PATHS"
"""The paths that `mcqa-lens app` was given, as a JSON list."""

# A Material icon as the page's icon would be fetched from the internet.
_ICON = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">
<circle cx="11" cy="16" r="10" fill="{}"/><circle cx="21" cy="16" r="10" fill="{}" opacity=".85"/>
</svg>""".format(*FORMAT_COLOURS.values())


def run_app() -> None:
    # Altair otherwise validates each part of a chart as it is made, which is most of a rerun.
    disable_debug_mode()
    st.set_page_config(layout="wide", initial_sidebar_state=216, page_icon=_ICON)
    page = _register_pages()
    colours = {"accent": ACCENT, **FORMAT_COLOURS, **TYPE_COLOURS}
    variables = "".join(f"--{name}: {colour};" for name, colour in colours.items())
    names = ["style.css", *(["narrow.css"] if browser.is_narrow() else [])]
    stylesheet = "".join(
        Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names
    )
    st.html(f"<style>:root {{{variables}}} {stylesheet}</style>")
    browser.install_scripts()
    catalog = st.session_state["catalog"] = reload_catalog()
    links.start_page(catalog.get_names())
    links.read_choice("run", list(catalog.entries) or [""])  # before the sidebar's links carry it
    _show_sidebar(page.title)
    try:
        page.run()
        links.reject_unread_params()
    except UserError as error:
        blocks.show_notice(str(error))


def get_catalog() -> Catalog:
    """Every page calls this first, directly or through `open_view`."""
    if "catalog" not in st.session_state:
        # Beside a directory named pages/, a deep link as the first visit skips app.py.
        _register_pages()
        st.rerun()
    return st.session_state["catalog"]


def reload_catalog() -> Catalog:
    paths = json.loads(os.environ.get(LOCATIONS_VARIABLE, "[]"))
    return read_catalog([*paths, *list_default_locations()])


def _register_pages() -> st.Page:
    pages = [
        st.Page(APP_ROOT / "pages" / f"{name}.py", title=title, default=name == "overview")
        for section in PAGES.values()
        for name, (title, _) in section.items()
    ]
    pages.append(st.Page(APP_ROOT / "pages" / "accuracy.py", title="Errors"))  # not in the menu
    # Streamlit's built-in menu would drop the run from the URL.
    return st.navigation(pages, position="hidden")


def _show_sidebar(current_title: str) -> None:
    with st.sidebar, st.container(gap="xxsmall"):
        blocks.show_html('<div class="brand"><i></i><i></i>mcqa-lens</div>')
        for section, pages in PAGES.items():
            blocks.show_html('<div class="eyebrow menu">{}</div>', section)
            for name, (title, icon) in pages.items():
                with st.container(key="current-page" if title == current_title else None):
                    links.show_page_link(name, title, icon)
