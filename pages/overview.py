"""The question, the selected run's answer to it, and the findings behind that answer."""

import streamlit as st

from mcqa_core import published
from mcqa_core.dashboard import blocks, diagrams, findings, links, verdicts
from mcqa_core.dashboard.view import View, open_optional_view
from mcqa_core.formatting import truncate_text
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.reports.accuracy import describe_guessing
from mcqa_core.reports.captions import describe_average
from mcqa_core.reports.glossary import OVERLAP_CAVEAT
from mcqa_core.reports.overlap import describe_shared_heads
from mcqa_core.reports.verdict import describe_answer
from mcqa_core.run import Run

MAX_EXAMPLE_LENGTH = 120


def show_question() -> None:
    blocks.show_finding("Does a language model judge each option as it reads it?")
    blocks.show_prose(
        "One theory says that it scores each option for correctness, and then picks the best. But "
        "a token sees only earlier ones, so moving the question below the options rules that out."
    )
    for column, format in zip(st.columns(2), COMPARED_FORMATS, strict=True):
        with column:
            diagrams.show_visibility(format)


def show_example(run: Run) -> None:
    """A data set's name does not say what it asks."""
    if run.record.settings.has_text:
        question = truncate_text(run.questions()["question"].iloc[0], MAX_EXAMPLE_LENGTH)
        blocks.show_note(f"A question of {run.record.settings.dataset.name}: {question}")


def show_shared_heads(view: View) -> None:
    problem = describe_guessing(view.run, view.scope.group)
    control = view.catalog.find_control(view.run.record)
    blocks.show_html('<h2 class="section">Do the same heads give the answer?</h2>')
    blocks.show_statement(
        problem or describe_shared_heads(view.run, control, view.scope),
        f"The [leading heads] are those with the largest [direct effect]. {OVERLAP_CAVEAT}",
    )
    blocks.show_note(f"At top-p {view.scope.p:g}; {describe_average(view.scope.over)}.")
    if problem:
        unit = "group" if view.scope.group else "run"
        blocks.show_notice(f"Choose another {unit}, or measure a larger model or an easier domain.")
    if view.scope.group:
        blocks.show_note(f"For the group {view.scope.group} only. The findings above cover all.")
        view.show_group_control()
    with st.container(horizontal=True, gap="xxsmall"):
        links.show_page_link("ordering", "The heads, in order")
        links.show_page_link("overlap", "Is that much overlap?", open="baselines")


def show_cases() -> None:
    blocks.show_prose(
        "In both, the highlighted line decides whether A is right, and A cannot see it."
    )
    left, right = st.columns(2)
    with left:
        diagrams.show_case(
            "Intransitive options",
            "Which hand wins?\nA) rock",
            "B) paper",
            "Rock loses here, and would win if B were scissors.",
        )
    with right:
        diagrams.show_case(
            "A late detail",
            "Which key opens the door?\nA) brass   B) iron",
            "The lock is made for iron.",
            "The deciding fact arrives after every option has been read.",
        )


def show_credit() -> None:
    blocks.show_html(
        '<p class="note">The argument and the head analysis follow {}, '
        '<a href="{}" target="_blank">{}</a>.</p>',
        published.CREDIT,
        published.URL,
        published.TITLE,
    )


selected = open_optional_view("Overview")
show_question()
if selected:
    blocks.show_html('<p class="answer">{}</p>', describe_answer(selected.run))
    show_example(selected.run)
    selected.show_caveats()
    findings.show_findings(selected.run)
    show_shared_heads(selected)
    verdicts.show_all_verdicts(selected.catalog)
links.show_expander(
    "cases", "Two more cases that a score for each option cannot handle", show_cases
)
show_credit()
