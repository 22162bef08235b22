"""What `--diagnose` adds to the Errors page, and the answers that differ on Compare."""

from collections.abc import Mapping
from functools import partial

import pandas as pd
import streamlit as st
from markupsafe import Markup, escape
from streamlit.delta_generator import DeltaGenerator

from mcqa_core.charts.diagnosis import cause_chart, group_cause_chart, reading_chart
from mcqa_core.dashboard import blocks, browser, links
from mcqa_core.dashboard.downloads import show_csv_button
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.dashboard.view import View
from mcqa_core.diagnosis.changes import SAME, compare_answers
from mcqa_core.diagnosis.questions import READINGS, RECOVERABLE, find_wrong_answers
from mcqa_core.diagnosis.summaries import (
    summarize_causes,
    summarize_group_causes,
    summarize_readings,
)
from mcqa_core.formatting import truncate_text
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.reports.captions import describe_questions
from mcqa_core.reports.diagnosis import (
    describe_accuracy_change,
    describe_changes,
    describe_readings,
    describe_recovery,
)
from mcqa_core.reports.glossary import TERMS
from mcqa_core.run import Run

_MAX_LISTED_QUESTIONS = 100
_MAX_TEXT_LENGTH = 400


def show_diagnosis(view: View) -> None:
    run, group = view.run, view.scope.group
    if (causes := summarize_causes(run, group)).empty:
        return
    left, right = st.columns(2)
    with left:
        show_figure(
            "Wrong answers by cause",
            cause_chart,
            causes,
            "Click a cause for its questions. Lines are 95% intervals. A diamond is the chance "
            "level: the share for a model that guesses anew in each order.",
            caption=describe_questions(run, group, QUESTION_FIRST),
            link_fields={"cause": "cause"},
        )
    with right:
        blocks.show_prose("Each question is asked again with its options in every cyclic order.")
        blocks.show_facts({cause.capitalize(): TERMS[cause] for cause in causes["cause"]})
    show_answers = partial(_show_wrong_answers, view, list(causes["cause"]))
    with st.container(key="wrong-answers"):
        links.show_expander("answers", "Which answers are wrong?", show_answers, ["cause"])
    label = "Does it know more than its label shows?"
    links.show_expander("readings", label, partial(_show_readings, run, group))


def show_group_causes(run: Run) -> None:
    if not (causes := summarize_group_causes(run)).empty:
        show_figure(
            "Causes by group",
            group_cause_chart,
            causes,
            "With each group’s number of wrong answers. Click a bar for its questions, intervals "
            "and chance levels.",
            caption=describe_questions(run, None, QUESTION_FIRST),
            link_fields={"cause": "cause", "group": "group"},
        )


def _show_readings(run: Run, group: str | None) -> None:
    left, right = st.columns(2)
    with left:
        blocks.show_statement(
            describe_readings(run, group),
            "A reading is a way to get the model’s answer. The usual one takes the likeliest "
            "label. The others are the [mean over rotations], [cloze] and a [held-out probe].",
        )
        blocks.show_prose(escape(describe_recovery(run, group)))
    with right:
        show_figure(
            "What another reading would win",
            reading_chart,
            summarize_readings(run, group),
            "Bars are paired 95% intervals.",
            caption=describe_questions(run, group, QUESTION_FIRST),
        )


def _show_wrong_answers(view: View, causes: list[str]) -> None:
    run, group = view.run, view.scope.group
    choices = {name: name.capitalize() for name in ("all", *causes, RECOVERABLE)}
    choice = links.show_segments("Cause", "cause", choices, label_visibility="collapsed")
    cause = None if choice == "all" else choice
    browser.scroll_into_view(f"{cause} {group}", bool(cause) and not links.has_notices())
    if cause:
        blocks.show_note(TERMS[cause])
    rows = find_wrong_answers(run, cause, group)
    readings = {column: title for column, title in READINGS.items() if rows[column].notna().any()}
    _show_questions(
        run,
        rows,
        {"answer": "Right", **readings, "cause": "Cause"},
        describe_questions(run, group, QUESTION_FIRST, f"cause: {choice}"),
    )


def show_answer_changes(view: View, other: Run, header: DeltaGenerator) -> None:
    """The finding goes into the container `header`."""
    run, group = view.run, view.scope.group
    answers = compare_answers(run, other, group)
    with header:
        blocks.show_finding(describe_changes(answers))
    view.show_group_control()
    if answers.empty:
        blocks.show_notice(
            "A question must have the same id, text, options and key in both. A run without text "
            "can be compared only with one of exactly the same questions.",
            "info",
        )
        return
    blocks.show_prose(escape(describe_accuracy_change(answers)))
    for item in (run, other):
        if not item.record.diagnosis:
            blocks.show_note(f"For the causes in {item.record.name}, repeat it with --diagnose.")
    columns = {"answer": "Right", "pick": "Here", "cause": "Cause here"}
    columns |= {"other_pick": "Other", "other_cause": "Cause in the other", "change": "Change"}
    caption = f"{describe_questions(run, group)} | {describe_questions(other, None)}"
    _show_questions(run, answers[answers["change"] != SAME], columns, caption)


def _show_questions(run: Run, rows: pd.DataFrame, columns: Mapping[str, str], caption: str) -> None:
    """A table whose rows link to the Questions page. `columns` maps those of `rows` to titles."""
    listed = rows.head(_MAX_LISTED_QUESTIONS)
    if len(listed):
        table = listed[list(columns)].astype(object).fillna("").rename(columns=dict(columns))
        cells = {index: _format_question(run, row) for index, row in listed.iterrows()}
        table.insert(0, "Question", pd.Series(cells, dtype=object))  # `str` would drop `Markup`
        blocks.show_table(table)
    with blocks.create_row():
        suffix = f", of which the first {len(listed)} are listed" * (len(listed) < len(rows))
        blocks.show_note(f"Questions found: {len(rows):,}{suffix}.")
        options = rows["options"].map(" | ".join, na_action="ignore")
        show_csv_button("CSV", rows.assign(options=options), "answers", caption)


def _format_question(run: Run, row: pd.Series) -> Markup:
    url = links.build_url("questions", question=row["question_id"])
    link = Markup('<a class="inner" href="{}">{}</a>')
    if not run.record.settings.has_text:
        return link.format(url, row["question_id"])
    options = [
        (label, truncate_text(text, _MAX_TEXT_LENGTH))
        for label, text in zip(run.labels, row["options"], strict=False)
    ]
    return link.format(url, truncate_text(row["question"], _MAX_TEXT_LENGTH)) + Markup(
        '<p class="note">{}</p>'
    ).format(blocks.format_rows("<b>{}</b>&nbsp;{} &ensp;", options))
