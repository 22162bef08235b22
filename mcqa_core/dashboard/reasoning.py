"""The Questions page's sections for a run with reasoning."""

from functools import partial

import pandas as pd
import streamlit as st

from mcqa_core.analysis import reasoning
from mcqa_core.charts.reasoning import draw_forced_answers, draw_knockout, draw_settling
from mcqa_core.dashboard import blocks
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.reports import reasoning as reports
from mcqa_core.reports.captions import describe_questions
from mcqa_core.store.run_data import RunData


def show_run_reasoning(run: RunData, group: str | None) -> None:
    if reasoning.select_reasoning(run, group).empty:
        blocks.show_notice("Every reasoning is empty.", "info")
        return
    blocks.show_facts(
        {
            format.capitalize(): f"{reports.describe_settling(run, format, group)} "
            + reports.describe_answer_source(run, format, group)
            for format in COMPARED_FORMATS
        }
    )
    caption, (left, right) = describe_questions(run, group), st.columns(2)
    with left:
        show_figure(
            "When answers settle",
            draw_settling,
            reasoning.summarize_settling(run, group),
            "An answer has settled once every later [forced answer] is the final one.",
            caption=caption,
        )
    with right:
        show_figure(
            "Where answers are read from",
            draw_knockout,
            reasoning.summarize_knockout(run, group),
            "The tokens after the reasoning cannot attend to the named part. The reasoning has "
            "still read the options.",
            caption=caption,
        )


def show_question_reasoning(run: RunData, question_id: str, answer: str, caption: str) -> None:
    prompts = reasoning.get_reasoning(run).set_index(["question_id", "format"])
    probabilities = {
        format: reasoning.tabulate_forced_probabilities(run, question_id, format)
        for format in COMPARED_FORMATS
    }
    for column, format in zip(st.columns(2), COMPARED_FORMATS, strict=True):
        with column:
            show_figure(
                f"Forced answer under {format}",
                partial(draw_forced_answers, answer=answer),
                probabilities[format],
                "The [forced answer] along the reasoning, among the labels.",
                caption=caption,
            )
    for column, format in zip(st.columns(2), COMPARED_FORMATS, strict=True):
        with column:
            if prompts["is_truncated"][question_id, format]:
                blocks.show_notice("This reasoning hit the token limit, so it is unfinished.")
            blocks.show_note(reports.describe_prompt_reasoning(run, question_id, format))
            if run.record.settings.has_text:
                _show_sentences(probabilities[format])


def _show_sentences(probabilities: pd.DataFrame) -> None:
    points = probabilities.loc[probabilities.groupby("tokens")["probability"].idxmax()]
    answers = points["label"] + points["probability"].map("\N{NO-BREAK SPACE}{:.0%}".format)
    texts = points["text"].replace("", "(before any reasoning)")
    blocks.show_table(pd.DataFrame({"Answer": answers, "After this reasoning": texts}))
