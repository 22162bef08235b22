"""Text blocks of a page. They may hold user text, so they are escaped HTML, never Markdown."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pandas as pd
import streamlit as st
from markupsafe import Markup
from streamlit.delta_generator import DeltaGenerator

from mcqa_core.reports.glossary import TERMS

_FIRST_SENTENCE = re.compile(r"((?:“[^”]*”|[^“])*?\.) (.+)", re.DOTALL)
"""A full stop in a quoted name ends no sentence."""


def show_html(template: str, *values: object) -> None:
    """Fill the `{}` of a fixed template. Values are escaped, unless they are `Markup`."""
    st.html(Markup(template).format(*values))


def format_rows(template: str, rows: Iterable[Iterable[object]]) -> Markup:
    """A template filled for each row, as a value for `show_html`."""
    return Markup().join(Markup(template).format(*row) for row in rows)


def annotate_terms(text: str) -> Markup:
    """Add a tooltip to each glossary `[term]`. `Markup` (escaped user text) is unchanged."""
    if isinstance(text, Markup):
        return text
    pieces = re.split(r"\[(.+?)\]", text)
    term = Markup('<span class="term" tabindex="0" data-meaning="{}">{}</span>')
    return Markup().join(
        term.format(TERMS.get(piece) or TERMS[piece.lower()], piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


def reserve_height(text: str, *alternatives: str) -> Markup:
    """`text` as tall as the tallest of `alternatives`, so that changing it shifts no layout."""
    spacers = format_rows('<span data-spacer="{}"></span>', zip(alternatives))
    return Markup('<span class="reserved"><span>{}</span>{}</span>').format(text, spacers)


def create_row(alignment: Literal["center", "bottom"] = "center", **options: Any) -> DeltaGenerator:
    """A horizontal container. `options` are those of `st.container`."""
    return st.container(horizontal=True, vertical_alignment=alignment, **options)


def show_finding(text: str, explanation: str = "") -> None:
    """The first sentence of `text` is the page's heading. The rest precedes `explanation`.

    `explanation` may hold glossary terms. A `Markup` value of `text` is not split.
    """
    match = None if isinstance(text, Markup) else _FIRST_SENTENCE.fullmatch(text)
    heading, remainder = match.groups() if match else (text, "")
    show_html('<h1 class="finding">{}</h1>', heading)
    if remainder or explanation:
        show_html('<p class="prose">{} {}</p>', remainder, annotate_terms(explanation))


def show_statement(text: str, explanation: str = "") -> None:
    """The finding of a section. `explanation` may hold glossary terms."""
    template = '<p class="statement">{}</p><p class="prose">{}</p>'
    show_html(template, text, annotate_terms(explanation))


def show_prose(text: str) -> None:
    show_html('<p class="prose">{}</p>', annotate_terms(text))


def show_section(title: str, text: str = "") -> None:
    show_html('<h2 class="section">{}</h2><p class="prose">{}</p>', title, annotate_terms(text))


def show_note(text: str) -> None:
    show_html('<p class="note">{}</p>', text)


def show_notice(text: str, kind: str = "warning") -> None:
    """`kind` is `warning` or `info`."""
    show_html('<div class="notice {}" role="status">{}</div>', kind, text)


def show_command(line: str) -> None:
    """Text to copy. `disableDataExport` removes Streamlit's button, so browser.js has one."""
    # A line would otherwise break between an option's two hyphens.
    spans = format_rows("{}<span>{}</span>", re.findall(r"(\s*)(\S+)", line))
    show_html('<div class="command"><code>{}</code><button class="copy">Copy</button></div>', spans)


def show_stats(cards: Iterable[tuple[str, str, str, str]]) -> None:
    """A row of cards: label (with glossary terms), value, detail, and a CSS colour variable."""
    rows = [(colour, annotate_terms(label), *texts) for label, *texts, colour in cards]
    content = "<span>{}</span><b>{}</b><small>{}</small>"
    card = '<div class="stat" style="--hue: var(--{})">' + content + "</div>"
    show_html('<div class="stats">{}</div>', format_rows(card, rows))


def show_facts(pairs: Mapping[str, object]) -> None:
    show_html('<dl class="facts">{}</dl>', format_rows("<dt>{}</dt><dd>{}</dd>", pairs.items()))


def show_table(frame: pd.DataFrame) -> None:
    """A small table, with its cells as given. On a phone, each cell shows its `data-column`."""
    cells = [
        [format_rows('<td data-column="{}">{}</td>', zip(frame.columns, row, strict=True))]
        for row in frame.itertuples(index=False)
    ]
    show_html(
        '<div class="table"><table><tr>{}</tr>{}</table></div>',
        format_rows("<th>{}</th>", zip(frame.columns)),
        format_rows("<tr>{}</tr>", cells),
    )


def show_type_legend(types: Iterable[str]) -> None:
    """The definitions of some head types."""
    present = set(types)
    rows = [(name, name, meaning) for name, meaning in TERMS.items() if name in present]
    entries = format_rows('<p style="--hue: var(--{})"><b>{}</b> {}</p>', rows)
    show_html('<div class="key">{}</div>', entries)
