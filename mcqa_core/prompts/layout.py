"""Lay a question out as a list of parts, each of which knows its role.

Parts are joined and never searched, so no text in a question can be taken for structure.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import (
    COMPARED_FORMATS,
    FORMATS,
    OPTIONS_FIRST,
    OPTIONS_ONLY,
    QUESTION_FIRST,
)
from mcqa_core.prompts.style import PromptStyle, fill
from mcqa_core.questions.model import Question, has_open_think_block
from mcqa_core.questions.references import options_under

Role = Literal[
    "template",
    "system",
    "preamble",
    "examples",
    "passage",
    "question",
    "lead",
    "label",
    "content",
    "answer",
    "reasoning",
]
CLOSING = {"(": ")", "[": "]", "{": "}"}
THINK_END = "\n</think>\n\n"


class Part(NamedTuple):
    text: str
    role: Role
    option: int | None = None


@dataclass(frozen=True)
class Frame:
    """What a chat template, or the lack of one, puts around the user's turn."""

    opening: tuple[Part, ...] = ()
    closing: tuple[Part, ...] = ()
    examples: Mapping[str, str] = field(default_factory=dict)
    """By format, the text of few-shot examples for a question that has none of its own."""
    after_reasoning: str = ""
    """The markup that ends a reasoning block, if `closing` opens one."""


def lay_out(
    question: Question,
    formats: Sequence[str],
    style: PromptStyle,
    frame: Frame,
    cue: str | None = None,
) -> list[list[Part]]:
    """The parts of each format's prompt. `cue` is the style's, as a tokenizer needs it spaced."""
    first_line = fill(style.first_line or "", group=_get_group(question, style))
    opening = _drop_empty(*frame.opening, Part(first_line and f"{first_line}\n", "preamble"))
    closing, answer = _drop_empty(*frame.closing), Part(cue or style.answer_cue, "answer")
    bodies = _lay_out_bodies(question, style)
    examples = _lay_out_examples(question.examples, style) if question.examples else frame.examples
    return [
        [
            *opening,
            *([Part(examples[format], "examples")] if examples else ()),
            *bodies[format],
            *closing,
            *(_lay_out_reasoning(question, format, frame) if question.reasoning else ()),
            answer,
        ]
        for format in formats
    ]


def lay_out_cloze(question: Question, style: PromptStyle) -> tuple[str, str]:
    """The few-shot examples and the question, with no option list, as lm-evaluation-harness words
    them. A space and an option's text follow. A custom question line replaces `Question: ...`.
    """
    is_default = style.question_line == "{question}"
    pattern = "Question: {question}" if is_default else style.question_line

    def format_context(item: Question) -> str:
        line = fill(pattern, question=item.text, group=_get_group(item, style))
        return "\n".join(filter(None, (item.passage, line, item.detail, "Answer:")))

    examples = (
        f"{format_context(item)} {item.options[item.answer]}\n\n" for item in question.examples
    )
    return "".join(examples), format_context(question)


def _lay_out_reasoning(question: Question, format: str, frame: Frame) -> list[Part]:
    """The options-only control has an empty reasoning, as any other could reveal the question."""
    text = "" if format == OPTIONS_ONLY else question.reasoning[COMPARED_FORMATS.index(format)].text
    # Some models open a block themselves, where their template has none.
    default_ending = THINK_END if has_open_think_block(text) else text and "\n"
    return [
        Part(text, "reasoning"),
        *_drop_empty(Part(frame.after_reasoning or default_ending, "template")),
    ]


def _drop_empty(*parts: Part) -> list[Part]:
    return [part for part in parts if part.text]


def _lay_out_bodies(question: Question, style: PromptStyle) -> dict[str, list[Part]]:
    """By format."""
    line = fill(style.question_line, question=question.text, group=_get_group(question, style))
    passage = [Part(f"{question.passage}\n", "passage")] if question.passage else []
    question_line = Part(f"{line}\n", "question")
    detail = [Part(f"{question.detail}\n", "question")] if question.detail else []
    options: list[Part] = []
    for index, option in enumerate(options_under(question, style.labels)):
        label_parts, before, after = _lay_out_label(style.option_line, style.labels[index], index)
        options += (*label_parts, Part(f"{before}{option}{after}\n", "content", index))
    return {
        QUESTION_FIRST: [*passage, question_line, *options, *detail],
        OPTIONS_FIRST: [*passage, *options, question_line, *detail],
        OPTIONS_ONLY: [*passage, *options],
    }


@lru_cache(maxsize=1024)
def _lay_out_label(option_line: str, label: str, index: int) -> tuple[list[Part], str, str]:
    """An option line's parts up to its label, and its text before and after the option."""
    lead, before, after = map(fill, re.split("{label}|{option}", option_line))
    return _drop_empty(Part(lead, "lead", index), Part(label, "label", index)), before, after


@lru_cache(maxsize=16)
def _lay_out_examples(examples: tuple[Question, ...], style: PromptStyle) -> dict[str, str]:
    """By format: few-shot examples in that format, each with its answer and an empty line."""
    cue, texts = style.answer_cue.rstrip(" ") + style.gap_before_label, dict.fromkeys(FORMATS, "")
    for example in examples:
        ending = f"{cue}{style.labels[example.answer]}{CLOSING.get(cue[-1], '')}\n\n"
        for format, parts in _lay_out_bodies(example, style).items():
            texts[format] += "".join(part.text for part in parts) + ending
    return texts


def _get_group(question: Question, style: PromptStyle) -> str:
    if question.group is None and style.names_group:
        raise UserError("The prompt has a {group} field, and this question has no group.")
    return (question.group or "").replace("_", " ")
