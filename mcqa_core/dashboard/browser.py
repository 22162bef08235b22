"""Requests to browser.js. They are sent as hidden tags, so user text never enters a script."""

import json
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

import streamlit as st

from mcqa_core.dashboard import blocks

STACKED_WIDTH = 740
"""On a narrower page, columns are stacked vertically."""
_MAX_PAGE_WIDTH = 960
"""Set by the stylesheet."""
_WIDTH_OBSERVER = """export default ({ data, setStateValue }) => {
  const page = document.querySelector(".stMainBlockContainer > .stVerticalBlock");
  const observer = new ResizeObserver(() => {
    const width = 10 * Math.floor(page.clientWidth / 10);
    if (width && width !== data) setStateValue("width", (data = width));
  });
  observer.observe(page);
  return () => observer.disconnect();
}"""


def get_page_width() -> int:
    """In pixels. A change of width reruns the page."""
    return max(280, st.session_state.get("screen", {}).get("width") or _MAX_PAGE_WIDTH)


def is_narrow() -> bool:
    return get_page_width() < STACKED_WIDTH


def install_scripts() -> None:
    observer = st.components.v2.component("screen", js=_WIDTH_OBSERVER)
    observer(key="screen", data=get_page_width(), on_width_change=lambda: None)
    script = Path(__file__).with_name("browser.js").read_text(encoding="utf-8")
    st.html(f'<i class="request"></i><script>{script}</script>', unsafe_allow_javascript=True)


def replace_url(params: Mapping[str, Sequence[str]]) -> None:
    """Set query parameters in place. `st.query_params` would add a history entry."""
    _send_request("view", params)


def link_marks(base: str, fields: Mapping[str, str]) -> None:
    """Make links of this figure's marks: `base`, and a parameter from each of their `fields`.

    Streamlit's selections are state, not events, so they miss a click that changes nothing.
    """
    _send_request("marks", {"base": base, "fields": fields})


def scroll_into_view(subject: str, is_requested: bool) -> None:
    """Scroll to the enclosing container, when a click or a link has changed its `subject`.

    Every rerun repeats the request, as a rerun can be interrupted. The browser runs it once.
    """
    if st.session_state.get("revealed", (None,))[0] != subject:
        st.session_state["revealed"] = (subject, uuid.uuid4().hex if is_requested else None)
    if request := st.session_state["revealed"][1]:
        _send_request("reveal", request)


def _send_request(kind: str, content: object) -> None:
    # The id makes a repeated request a new tag.
    tag = '<i class="request" id="{}" data-{}="{}"></i>'
    blocks.show_html(tag, uuid.uuid4(), kind, json.dumps(content))
