"""One question's two prompts, side by side."""

from collections.abc import Mapping
from functools import partial

import streamlit as st

from mcqa_core.analysis.answers import Answer
from mcqa_core.analysis.heads import parse_head
from mcqa_core.charts.logit_lens import prompt_lens_chart
from mcqa_core.charts.tokens import compute_colour_limit, token_chart
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.figures import show_figure

_MEASURES = {"attention": "Attention", "effect": "Effect"}


def show_tokens(
    answers: Mapping[str, Answer],
    heads: Mapping[str, str],
    caption: str,
    has_head_link: bool = False,
) -> None:
    """What one of `heads` reads in each prompt. `heads` maps those with detail to labels."""
    # The notices are here, as a link to a question scrolls past the top of the page.
    if not heads:
        for key in ("head", "shade"):
            links.record_param(key, st.query_params.get_all(key))
        blocks.show_notice("Token detail was not stored for this question.", "info")
        _show_texts(answers)
        return
    if (requested := st.query_params.get("head")) and requested not in heads:
        fallback = next(iter(heads))
        links.record_param("head", [fallback])
        blocks.show_notice(
            f"There is no token detail for {requested}, so {fallback} is shown instead."
        )
    with blocks.create_row("bottom"):
        head = links.show_select("Head", "head", heads, width=240)
        measure = links.show_segments("Shade by", "shade", _MEASURES)
        if has_head_link:
            links.show_page_link("head", f"Open {head}", head=head)
    details = {format: answer.token_detail(*parse_head(head)) for format, answer in answers.items()}
    limit = compute_colour_limit(list(details.values()), measure)
    for column, (format, detail) in zip(st.columns(2), details.items(), strict=True):
        with column:
            draw = partial(token_chart, format=format, measure=measure, limit=limit)
            show_figure(f"{head} under {format}", draw, detail, caption=caption)
    blocks.show_prose(
        "Shading is the last token’s [attention] to each token, or that token’s part of the "
        "head’s [direct effect]. Hover for its [tags]."
    )
    links.show_expander("prompts", "The prompts as text", partial(_show_texts, answers))


def show_logit_lens(answers: Mapping[str, Answer], caption: str) -> None:
    lenses = {format: answer.logit_lens() for format, answer in answers.items()}
    if any(lens.empty for lens in lenses.values()):
        blocks.show_note("This run is older than the logit lens, so it has none to show.")
        return
    note = "The [logit lens] of each label, as if the model stopped after each layer."
    for column, (format, lens) in zip(st.columns(2), lenses.items(), strict=True):
        with column:
            draw = partial(prompt_lens_chart, answer=answers[format].answer, format=format)
            show_figure(f"Logit lens under {format}", draw, lens, note, caption=caption)


def _show_texts(answers: Mapping[str, Answer]) -> None:
    card = '<div class="card"><h3 class="figure">{}</h3><pre>{}</pre></div>'
    for column, (format, answer) in zip(st.columns(2), answers.items(), strict=True):
        with column:
            blocks.show_html(card, format.capitalize(), answer.text or "No text was stored.")
