"""One question in both formats: a run's stored answer, or that of the server's model."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd
import streamlit as st

from mcqa_core.analysis import answers
from mcqa_core.analysis.answers import LARGEST_HEAD_COUNT, Answer, StoredAnswer
from mcqa_core.analysis.heads import add_head_names, format_head, list_heads, parse_head
from mcqa_core.catalog import Catalog
from mcqa_core.charts.answers import heads_chart, options_chart
from mcqa_core.charts.scales import compute_domain
from mcqa_core.dashboard import blocks, links, prompts, question_form, shell
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.dashboard.question_form import QuestionInput
from mcqa_core.dashboard.view import open_view
from mcqa_core.formatting import truncate_text
from mcqa_core.prompts.formats import COMPARED_FORMATS, QUESTION_FIRST
from mcqa_core.reports.answers import WIDEST_ABLATION_FINDING, describe_answers
from mcqa_core.reports.captions import describe_run
from mcqa_core.reports.provenance import build_app_command, describe_missing_paths
from mcqa_core.run import Run

if TYPE_CHECKING:
    import precompute

Answers = Mapping[str, Answer]
MAX_ABLATED_HEADS, MAX_LISTED_QUESTIONS = 64, 300
REPLACEMENTS = {"zero": "Zero", "mean": "Its mean"}
STORED, MODEL = "stored", "model"
"""The values of the `source` parameter."""


class AnswerCache:
    """One session's latest answers. An ablation reuses their cached activations."""

    def __init__(self, lens: precompute.Lens) -> None:
        self._lens = lens
        self.ask, self.ablate = (
            lru_cache(1)(self._compute_clean),
            lru_cache(1)(self._compute_ablated),
        )

    def _compute_clean(self, question: QuestionInput) -> dict[str, precompute.Answer]:
        question.validate()
        return self._lens.ask_both(question.text, question.options, question.answer_label)

    def _compute_ablated(
        self, question: QuestionInput, off: tuple[str, ...], to: Literal["zero", "mean"]
    ) -> Answers:
        clean = self.ask(question)
        return {format: clean[format].ablate(off, to=to) for format in clean} if off else clean


def select_question_id(run: Run, allow_typed: bool = False) -> str:
    """The id of one of the run's questions. With `allow_typed`, empty for a typed question."""
    questions = run.questions().set_index("question_id")["question"].fillna("")
    ids = [*run.detailed_questions(), *questions.index[:MAX_LISTED_QUESTIONS]][
        :MAX_LISTED_QUESTIONS
    ]
    ids += [id for id in st.query_params.get_all("question") if id in questions.index]
    labels = {id: truncate_text(f"{id} · {questions[id]}".removesuffix(" · "), 90) for id in ids}
    typed = {"": "Your own question"} if allow_typed else {}
    return links.show_select("Stored question", "question", typed | labels)


def show_options(now: Answers, before: Answers, caption: str, is_live: bool) -> None:
    template = "Probability among the labels. {} is {:+z.2f} logits from their mean{}."
    widest = [template.format("D", 99, " (was +99.00)")] if is_live else []
    for column, (format, answer) in zip(st.columns(2), now.items(), strict=True):
        logit, previous = (a.logits[a.answer] - a.logits.mean() for a in (answer, before[format]))
        change = "" if now is before else f" (was {previous:+z.2f})"
        with column:
            show_figure(
                format.capitalize(),
                partial(options_chart, format=format, answer=answer.answer),
                answers.answer_probabilities(answer, before[format]),
                blocks.reserve_height(template.format(answer.answer, logit, change), *widest),
                caption=caption,
            )


def show_heads(
    title: str,
    now: Answers,
    tables: Mapping[str, pd.DataFrame],
    rows: slice,
    note: str,
    caption: str,
    **link_settings: Any,
) -> None:
    """Draw `rows` of each format's `answer_heads`, on an axis that covers all rows."""
    if all(table.iloc[rows].empty for table in tables.values()):
        return
    domain = compute_domain(pd.concat(tables.values())[["effect", "before"]])
    for column, (format, table) in zip(st.columns(2), tables.items(), strict=True):
        if table.iloc[rows].empty:
            continue
        with column:
            show_figure(
                f"{title} under {format}",
                partial(heads_chart, format=format, reach=domain),
                table.iloc[rows],
                blocks.annotate_terms("Each attention head’s [direct effect] on ")
                + f"{now[format].answer}. {note}",
                caption=f"{caption}; effects on {now[format].answer}",
                **link_settings,
            )


def show_details(
    now: Answers, tables: Mapping[str, pd.DataFrame], detailed: Sequence[str], caption: str
) -> None:
    """`detailed` are the heads that have token detail. The strongest of them come first."""
    strongest = pd.concat(tables.values()).sort_values("before", ascending=False)["name"]
    names = [*strongest[strongest.isin(detailed)], *detailed]
    show_lens = partial(prompts.show_logit_lens, now, caption)
    show_tokens = partial(prompts.show_tokens, now, dict(zip(names, names, strict=True)), caption)
    links.show_expander("lens", "At which layer does the model decide?", show_lens)
    links.show_expander("tokens", "Which tokens does a head read?", show_tokens, ["head", "shade"])


def show_app_command(run: Run) -> None:
    blocks.show_prose(
        "To type your own questions and switch heads off, start the dashboard with a model:"
    )
    command = build_app_command(run.record.settings)
    blocks.show_command(command)
    if missing := describe_missing_paths(run.model, command):
        blocks.show_note(missing)


def show_model_links(run: Run, question_id: str) -> None:
    with blocks.create_row():
        if run.record.settings.has_text:
            blocks.show_prose("This is the run’s stored answer.")
            links.show_page_link("ask", "Ask the loaded model", question=question_id, source=MODEL)
        else:
            blocks.show_prose("This is the run’s stored answer. It has no text to ask a model.")
        links.show_page_link("ask", "Type a question", source=MODEL)


def show_stored_answer(has_model: bool) -> None:
    view = open_view("Ask", uses_group=False)
    run = view.run
    if not has_model:
        keys = ["text", "options", "right", "off", "to"]
        keys += ["source"] if st.query_params.get("source") == MODEL else []
        links.reject_params(keys, "but no model is loaded. The page shows a stored answer instead.")
    links.read_choice("source", [STORED])
    header = st.container()
    question_id = select_question_id(run)
    stored = {format: StoredAnswer(run, question_id, format) for format in COMPARED_FORMATS}
    caption = describe_run(run, f"question {question_id}")
    with header:
        blocks.show_finding(describe_answers(run.record.settings.name_parts[0], stored, stored))
        if has_model:
            show_model_links(run, question_id)
        else:
            blocks.show_prose("This is a stored answer, as no model is loaded.")
    view.show_caveats()
    show_options(stored, stored, caption, is_live=False)
    tables = {format: answers.answer_heads(answer, answer) for format, answer in stored.items()}
    note = "Click one to open it."
    show_heads("Heads", stored, tables, slice(None), note, caption, link_fields={"head": "name"})
    detailed = [format_head(*head) for head in run.detailed_heads()]
    has_tokens = detailed and len(stored[QUESTION_FIRST].token_detail(*parse_head(detailed[0])))
    show_details(stored, tables, detailed if has_tokens else [], caption)
    if not has_model:
        label = "How do I ask my own question?"
        links.show_expander("model", label, partial(show_app_command, run))


def select_stored_answer() -> StoredAnswer | None:
    """The question-first answer to the selected stored question, if one is selected."""
    catalog = shell.get_catalog()
    if not catalog.entries:
        return None
    with st.popover("Open a stored question", type="tertiary"), st.container(key="stored"):
        run = catalog.entries[links.show_select("Run", "run", catalog.get_names())].open()
        question_id = select_question_id(run, allow_typed=True)
    return StoredAnswer(run, question_id, QUESTION_FIRST) if question_id else None


def show_live_answer(model_path: str) -> None:
    from precompute.cli.serving import get_served_lens

    with blocks.create_row(key="top"):
        blocks.show_html('<div class="eyebrow">Ask</div>')
        typed, stored = question_form.read_question(), select_stored_answer()
    question = QuestionInput.from_stored(stored) if stored else typed
    question_form.show_form(question)
    with st.container(key="waiting"), st.spinner("Asking the model"):
        lens = get_served_lens()
        decoder = lens.decoder
        heads = add_head_names(list_heads(decoder.head_counts))
        all_heads = list(heads["name"])
        off = tuple(links.read_choices("off", all_heads, MAX_ABLATED_HEADS))
        to: Literal["zero", "mean"]
        to = "mean" if links.read_choice("to", list(REPLACEMENTS)) == "mean" else "zero"
        cache = st.session_state.setdefault("answer_cache", AnswerCache(lens))
        before, now = cache.ask(question), cache.ablate(question, off, to)
    # Not `lens.name`, which for an adapter is the base model's. A Hub id may end in @REVISION.
    path = Path(model_path)
    model = (path.resolve() if path.exists() else Path(model_path.partition("@")[0])).name
    caption = f"{model}; {truncate_text(question.text, 80)}"
    caption += f"; {', '.join(off)} set to {to}" if off else ""

    # A click must not move the clickable rows, so everything above them has a fixed height.
    finding = describe_answers(model, now, before, off)
    unedited = describe_answers(model, before, before)
    blocks.show_finding(blocks.reserve_height(finding, unedited, WIDEST_ABLATION_FINDING))
    if stored:
        with blocks.create_row():
            is_same_prompt = stored.text == before[QUESTION_FIRST].text
            blocks.show_prose(
                "This is the loaded model’s answer, not the run’s."
                + ("" if is_same_prompt else " The run laid the question out in another prompt.")
            )
            links.show_page_link(
                "ask", "See the stored answer", question=st.query_params["question"]
            )
    show_options(now, before, caption, is_live=True)
    tables = {format: answers.answer_heads(now[format], before[format], off) for format in now}
    note = "Click a head to switch it off. Outlines: before."
    show_heads(
        "Heads", now, tables, slice(LARGEST_HEAD_COUNT), note, caption, link_fields={"off": "name"}
    )
    with blocks.create_row("bottom", key="controls"):
        label = "Heads switched off at the last token"
        names = {name: name for name in all_heads}
        links.show_multiselect(
            label, "off", names, MAX_ABLATED_HEADS, placeholder="Click one above, or type any"
        )
        meaning = "The mean is over this question with its options in every cyclic order."
        links.show_segments("Replace each output by", "to", REPLACEMENTS, help=meaning)
    note = "These are switched off, or have become large. Switch them in the list above."
    show_heads("Other heads", now, tables, slice(LARGEST_HEAD_COUNT, None), note, caption)
    attends = [not decoder.blocks[layer].is_recurrent for layer in heads["layer"]]
    show_details(now, tables, list(heads.loc[attends, "name"]), caption)


def select_source(catalog: Catalog) -> str:
    """With a model loaded: a link to a run's question gets the stored answer, unless it asks for
    the model's or ablates heads. A run without text has stored answers only.
    """
    if not catalog.entries:
        return links.read_choice("source", [MODEL])
    has_question = bool(st.query_params.get("question"))
    run = catalog.entries[links.read_choice("run", list(catalog.entries))]
    if has_question and not run.record.settings.has_text:
        return STORED
    is_stored = has_question and "off" not in st.query_params
    return links.read_choice("source", [STORED, MODEL] if is_stored else [MODEL, STORED])


catalog, model_path = shell.get_catalog(), os.environ.get(question_form.MODEL_VARIABLE)
if model_path and select_source(catalog) == MODEL:
    show_live_answer(model_path)
else:
    show_stored_answer(has_model=bool(model_path))
