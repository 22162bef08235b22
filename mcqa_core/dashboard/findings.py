"""The Overview's findings: for each claim a statement, one small chart and a link."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import streamlit as st

from mcqa_core.causal.key_figures import tabulate_key_figures
from mcqa_core.causal.rules import Claim, Decision, Outcome
from mcqa_core.causal.verdict import evaluate_claims
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.circuits.frames import FAITHFUL
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.dashboard.verdicts import format_badge
from mcqa_core.reports.captions import describe_questions
from mcqa_core.run import Run


class _Finding(NamedTuple):
    question: str
    method: str
    """What was done, with each term defined at its first use."""
    chart_title: str
    link_label: str
    page: str
    query: dict[str, str]
    marks: Mapping[str, float] | None = None
    """The chart's reference lines."""


_FINDINGS = {
    "not necessary": _Finding(
        "Can the model answer with the options first?",
        "Each question is asked in both orders, or formats. [Options-only] leaves the question "
        "out, to show what guessing from the options achieves. The answer is yes if "
        "options-first keeps over half of question-first’s margin over that.",
        "Accuracy in each order",
        "More on accuracy",
        "errors",
        {},
    ),
    "exists": _Finding(
        "With the question first, does each option get a score?",
        "At the end of each option we read the model’s activations. The [answer direction] is the "
        "mean difference between right and wrong options there, and an option’s score is how far "
        "it lies along that direction.",
        "Scores on held-out questions",
        "The probe, layer by layer",
        "causal",
        {"test": "probe"},
    ),
    "carries": _Finding(
        "Does the model use that score?",
        "We move the right option’s score to a wrong option, which is called steering, and see "
        "whether the answer follows. A random direction is the control.",
        "Steering to a wrong option",
        "Steering and the other causal tests",
        "causal",
        {"test": "steering"},
    ),
    "encodes correctness": _Finding(
        "Does the score mean “correct”?",
        "In “Which is NOT a fruit?”, the right option is the one that does not match. A score of "
        "correctness stays highest on it, and a score of the match does not.",
        "Scores without and with NOT",
        "The negation test",
        "causal",
        {"test": "negation"},
    ),
    "one circuit": _Finding(
        "Do both orders use the same circuit?",
        "A [circuit] is a small set of attention heads that suffices for the answer. We give each "
        "order the other order’s best heads, twice as many as it needs of its own. With one shared "
        f"circuit, they would restore over {FAITHFUL:.0%} as much of the answer. Each row restores "
        "it after one change to the prompt: two options are swapped, or the question is replaced.",
        "The other order’s heads",
        "The circuits",
        "circuit",
        {},
        {"same circuit": FAITHFUL},
    ),
}
"""By claim."""
_OPEN_OUTCOMES: dict[Outcome, str] = {
    "mixed": "Mixed: the tests disagree.",
    "undecided": "Undecided: this run has too little evidence either way.",
}


def show_findings(run: Run) -> None:
    for claim, decision in evaluate_claims(run):
        finding = _FINDINGS[claim.name]
        blocks.show_html('<h2 class="section">{}</h2>', finding.question)
        text_column, chart_column = st.columns(2)
        with text_column:
            _show_statement(finding, claim, decision)
        table = tabulate_key_figures(run).query("claim == @claim.name")
        if not table.empty:
            domain = (min(0, table["low"].min()), max(1, table["high"].max()))
            axis = {"title": table["measure"].iloc[0], "number": ".0%", "domain": domain}
            draw = partial(interval_chart, row="condition", marks=finding.marks, **axis)
            with chart_column:
                show_figure(finding.chart_title, draw, table, caption=describe_questions(run, None))


def _show_statement(finding: _Finding, claim: Claim, decision: Decision) -> None:
    statements = {**_OPEN_OUTCOMES, **claim.conclusions}
    statement = statements.get(decision.outcome, f"{decision.outcome.capitalize()}.")
    blocks.show_statement(statement, finding.method)
    if decision.outcome == "not tested":
        blocks.show_note(decision.explanation)
    else:
        blocks.show_html(
            '<details class="note"><summary>Rule and intervals</summary><p>{}: {}</p><p>{}</p>'
            "<p>Rule: {}</p></details>",
            claim.title,
            format_badge(decision.outcome),
            decision.explanation,
            decision.rule,
        )
    links.show_page_link(finding.page, finding.link_label, **finding.query)
