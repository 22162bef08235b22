"""A head's roles and its incoming and outgoing edges in the circuits."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import streamlit as st
from markupsafe import Markup

from mcqa_core.circuits.diagram import CONFIRMED, ESTIMATED, NOT_CONFIRMED, select_head_edges
from mcqa_core.circuits.roles import ROLE_LABELS
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.downloads import show_csv_button
from mcqa_core.reports.captions import describe_questions
from mcqa_core.reports.circuits import describe_head_roles
from mcqa_core.run import Run

_MAX_ROWS = 5
_STATUS_SYMBOLS = {CONFIRMED: "✓", NOT_CONFIRMED: "?", ESTIMATED: "≈"}
_CELLS = Markup(
    '<div style="flex: 1; min-width: 0"><b>{}</b> at {}<p class="note">{}</p></div>'
    '<div style="padding-left: 0.8rem; white-space: nowrap" title="{}">{} {}</div>'
)


def show_head_edges(run: Run, head: str, formats: Sequence[str]) -> None:
    blocks.show_section(
        "Who feeds it, and whom it feeds",
        "Its strongest [edges], by their effect on the logit difference, whatever group and "
        "average are selected. [Path patching] confirmed an edge (✓) or did not (?). For an edge "
        "that was not patched, the effect is an estimate (≈).",
    )
    for column, format in zip(st.columns(2), formats, strict=False):
        edges = select_head_edges(run, format, head)
        caption = describe_questions(run, None, format, f"edges of {head}")
        with column, st.container(border=True, gap="xsmall", height="stretch"):
            with blocks.create_row():
                title = '<h3 class="figure" style="color: var(--{})">{}</h3>'
                blocks.show_html(title, format, format.capitalize())
                show_csv_button("CSV", edges, f"edges-{format}", caption)
            blocks.show_html("<p>{}</p>", describe_head_roles(run, format, head))
            _show_edge_list("Fed by", edges[edges["feeds_it"]])
            _show_edge_list("Feeds", edges[~edges["feeds_it"]])
    links.show_page_link("circuit", "See the whole circuit")


def _show_edge_list(title: str, edges: pd.DataFrame) -> None:
    if not edges.empty:
        if len(edges) > _MAX_ROWS:
            title += f" · top {_MAX_ROWS} of {len(edges)}"
        rows = Markup().join(map(_format_edge, edges.head(_MAX_ROWS).to_dict("records")))
        blocks.show_html('<div class="eyebrow">{}</div><div class="edges">{}</div>', title, rows)


def _format_edge(edge: Mapping[Any, Any]) -> Markup:
    """A head can be a node at several tokens, so a row names both ends and the input."""
    component, _, role = edge["other"].partition("@")
    if edge["feeds_it"]:
        path = (
            f"into a {edge['input']} that this head uses at {ROLE_LABELS[edge['target_role']].long}"
        )
    else:
        path = (
            f"into its {edge['input']}, from this head at {ROLE_LABELS[edge['source_role']].long}"
        )
    status = edge["status"]
    effect = edge["score" if status == ESTIMATED else "patched"]
    cells = _CELLS.format(
        component, ROLE_LABELS[role].long, path, status, _STATUS_SYMBOLS[status], f"{effect:+z.2f}"
    )
    if pd.isna(edge["other_head"]):
        return Markup('<div class="row">{}</div>').format(cells)
    url = links.build_url("head", head=edge["other_head"])
    return Markup('<a class="row inner" href="{}">{}</a>').format(url, cells)
