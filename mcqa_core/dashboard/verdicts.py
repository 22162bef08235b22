"""One claim's outcome, and the table of all runs' verdicts."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import pandas as pd
import streamlit as st
from markupsafe import Markup

from mcqa_core.analysis.lists import DEFAULT_SCOPE
from mcqa_core.catalog import Catalog
from mcqa_core.causal.claims import CLAIMS
from mcqa_core.causal.rules import Claim
from mcqa_core.causal.verdict import evaluate_claims
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.downloads import show_table_buttons
from mcqa_core.reports.captions import describe_average
from mcqa_core.reports.verdict import describe_verdict
from mcqa_core.run import Run

_SYMBOLS = {"supported": "✓ ", "contradicted": "✗ "}
_COLUMN_TITLES = {
    "not necessary": "Answers with the options first",
    "exists": "Options get a score",
    "carries": "The score is used",
    "encodes correctness": "It means “correct”",
    "one circuit": "Same circuit",
}
"""By claim."""
_CAPTION = (
    f"All questions of each run; head overlap at top-p {DEFAULT_SCOPE.p:g}, "
    + describe_average(DEFAULT_SCOPE.over)
)
_INITIAL_RUN_COUNT = 30  # a new file's verdict is slow, and a directory can hold hundreds


def show_decision(run: Run, claim: Claim) -> None:
    """One claim's outcome on the page of its evidence, or why the run has no verdict."""
    decisions = {evaluated.name: decision for evaluated, decision in evaluate_claims(run)}
    if decision := decisions.get(claim.name):
        template = '<p>{} {}</p><p class="note">Rule: {}</p>'
        blocks.show_html(
            template, format_badge(decision.outcome), decision.explanation, decision.rule
        )
    else:
        blocks.show_notice(describe_verdict(run), "info")


def show_all_verdicts(catalog: Catalog) -> None:
    blocks.show_section(
        "Across models and domains",
        "The same five findings for every run, beside the [Jaccard] overlap of its top-p 0.8 "
        "[leading heads]. A claim is supported if every 95% interval lies above its threshold, and "
        "contradicted if a decisive one lies below. It is mixed if the tests clearly disagree.",
    )
    count = len(catalog.entries)
    if count > _INITIAL_RUN_COUNT and not links.show_toggle(f"Show all {count:,} runs", "all"):
        catalog = replace(
            catalog, entries=dict(islice(catalog.entries.items(), _INITIAL_RUN_COUNT))
        )
    show_verdict_table(catalog.verdicts(), "Verdicts")


def show_verdict_table(table: pd.DataFrame, title: str) -> None:
    """Show rows of `Catalog.verdicts`."""
    columns: dict[str, Iterable[str]] = {
        "Run": table["name"],
        "Head overlap": table["overlap"].map("{:.2f}".format).replace("nan", "–"),
        **{_COLUMN_TITLES[claim.name]: map(format_badge, table[claim.name]) for claim in CLAIMS},
    }
    # As objects, as a string column would lose the `Markup` type.
    blocks.show_table(
        pd.DataFrame({name: list(cells) for name, cells in columns.items()}, dtype=object)
    )
    with st.container(horizontal=True):
        show_table_buttons(table, title, _CAPTION)


def format_badge(outcome: str) -> Markup:
    symbol = _SYMBOLS.get(outcome, "")
    return Markup('<span class="outcome {0}">{1}{0}</span>').format(outcome, symbol)
