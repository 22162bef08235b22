"""Single questions, down to their tokens."""

from functools import partial

import pandas as pd
import streamlit as st
from markupsafe import escape

from mcqa_core.analysis import outcomes, profiles
from mcqa_core.analysis.answers import StoredAnswer
from mcqa_core.charts.tokens import probability_chart
from mcqa_core.dashboard import blocks, browser, links, prompts, reasoning
from mcqa_core.dashboard.downloads import show_csv_button
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.dashboard.view import View, estimate_text_width, open_view
from mcqa_core.prompts.formats import COMPARED_FORMATS, QUESTION_FIRST
from mcqa_core.reports.accuracy import describe_flips, describe_guessing
from mcqa_core.reports.answers import describe_answers
from mcqa_core.reports.captions import describe_questions, describe_run
from mcqa_core.reports.logged_answers import describe_logged_answers
from mcqa_core.run import Run

FILTERS = {"all": "All", "flips": "Flips", "right": "Right in both", "wrong": "Wrong in both"}
Text = st.column_config.TextColumn
COLUMNS = {
    "question_id": Text("Id", width=85),
    "question": Text("Question", width=235),
    "options": Text("Options", width=170),
    "answer": Text("Right", width=50),
    "question-first": Text("Q first", width=58, help="Its answer under question-first"),
    "options-first": Text("O first", width=58, help="Its answer under options-first"),
    "logged": Text("Log", width=50, help="The evaluation log’s answer"),
    "truncated": st.column_config.CheckboxColumn(
        "Cut", width=45, help="Its reasoning hit the limit"
    ),
    "outcome": Text("Outcome", width=125),
    "detailed": st.column_config.CheckboxColumn("Tokens", width=62, help="Token detail was stored"),
}


def filter_questions(view: View) -> tuple[pd.DataFrame, str]:
    """The matching questions, and a caption that names the filters."""
    filters = FILTERS | ({"log": "Differs from log"} if len(view.run.get_logged_answers()) else {})
    with blocks.create_row("bottom", key="controls"):
        search = links.show_text_input(
            "Search", "search", placeholder="Question, option or id"
        ).strip()
        show = links.show_segments(
            "Show", "show", filters, help="A flip is right in just one format."
        )
        view.show_group_control()
        detailed = links.show_toggle(
            "With tokens", "detailed", help="Only questions whose token detail was stored."
        )
    caption = describe_questions(
        view.run,
        view.scope.group,
        f"outcomes: {filters[show].lower()}",
        f"containing “{search}”" if search else "",
        "with token detail" if detailed else "",
    )
    return outcomes.find_questions(view.run, search, show, view.scope.group, detailed), caption


def select_question(matches: pd.DataFrame, caption: str) -> str:
    """The question that the user clicked, or the link names, or else the first with tokens."""
    ids = list(matches["question_id"])
    selected_id = links.read_choice(
        "question", [*matches.loc[matches["detailed"], "question_id"], *ids]
    )

    def open_row() -> None:
        cells = st.session_state["table"]["selection"]["cells"]
        if cells and ids[cells[0][0]] != selected_id:
            links.update_params(question=ids[cells[0][0]])

    # The selection follows the open question, so a click on any other row is a change.
    st.session_state["table"] = {"selection": {"cells": [(ids.index(selected_id), "question_id")]}}
    group = Text("Group", width=estimate_text_width(["Group", *matches["group"].dropna()]))
    st.dataframe(
        matches.dropna(axis="columns", how="all"),
        column_config=COLUMNS | {"group": group},
        hide_index=True,
        height=min(248, 38 + 30 * len(matches)),
        row_height=30,
        key="table",
        on_select=open_row,
        selection_mode="single-cell",
    )
    with blocks.create_row():
        blocks.show_note(f"Questions found: {len(matches):,}. Click one to open it.")
        show_csv_button("CSV", matches, "questions", caption)
    return selected_id


def show_question(run: Run, question_id: str) -> None:
    answers = {format: StoredAnswer(run, question_id, format) for format in COMPARED_FORMATS}
    blocks.show_section(f"Question {question_id}")
    caption = describe_run(run, f"question {question_id}")
    with blocks.create_row():
        finding = describe_answers("It", answers, answers)
        finding += f" {answers[QUESTION_FIRST].answer} is right."
        blocks.show_prose(escape(f"{finding} {describe_logged_answers(run, question_id)}".strip()))
        links.show_page_link("ask", "Its heads, on Ask", question=question_id)
    if run.record.settings.reasoning:
        reasoning.show_question_reasoning(run, question_id, answers[QUESTION_FIRST].answer, caption)
    types = profiles.classify_detailed_heads(run) if question_id in run.detailed_questions() else {}
    labels = {name: f"{name} · {kind}" for name, kind in types.items()}
    prompts.show_tokens(answers, labels, caption, has_head_link=True)

    def show_probabilities() -> None:
        show_figure(
            "Label probabilities",
            probability_chart,
            outcomes.label_probabilities(run, question_id),
            "Of the whole vocabulary, so they need not add up to 100%. The sentence above takes "
            "the labels alone.",
            caption=caption,
        )
        prompts.show_logit_lens(answers, caption)

    label = "How sure is the model, and from which layer?"
    links.show_expander("probabilities", label, show_probabilities)


view = open_view("Questions")
blocks.show_finding(describe_flips(view.run, view.scope.group))
if guessing := describe_guessing(view.run, view.scope.group):
    blocks.show_notice(f"{guessing} Where it guesses, a right answer is luck or a favoured label.")
view.show_caveats()
if not view.run.record.settings.has_text:
    blocks.show_notice(
        "This run holds no text, so tokens are shown by their role: ? for the question, ↵ for a "
        "line’s end. To read its questions, repeat its command (see Runs) without --no-text.",
        "info",
    )
if view.run.record.settings.reasoning:
    show_reasoning = partial(reasoning.show_run_reasoning, view.run, view.scope.group)
    links.show_expander("reasoning", "What does reasoning change?", show_reasoning)
matches, matches_caption = filter_questions(view)
if matches.empty:
    blocks.show_notice("No question matches. Clear the search, or show all questions.", "info")
else:
    question_id = select_question(matches, matches_caption)
    with st.container(key="opened"):
        is_linked = st.query_params.get("question") == question_id
        browser.scroll_into_view(question_id, is_requested=is_linked and not links.has_notices())
        show_question(view.run, question_id)
