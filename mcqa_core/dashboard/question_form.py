"""The question that a user types for a loaded model: its form, URL parameters and limits."""

from dataclasses import dataclass

import streamlit as st

from mcqa_core.analysis.answers import StoredAnswer
from mcqa_core.dashboard import blocks, links
from mcqa_core.errors import UserError
from mcqa_core.prompts.style import PromptStyle

MODEL_VARIABLE, PRECISION_VARIABLE = "MCQA_LENS_MODEL", "MCQA_LENS_PRECISION"
# Bytes, as they bound the tokens in any script, and so a request's time and memory.
_MAX_BYTES, _MAX_OPTIONS = 2000, 8
_LIMITS = f"Up to {_MAX_OPTIONS} options and {_MAX_BYTES:,} bytes in all, about 300 English words."
_LABELS = PromptStyle().labels[:_MAX_OPTIONS]


@dataclass(frozen=True)
class QuestionInput:
    text: str
    options: tuple[str, ...]
    answer_index: int | None = None

    @classmethod
    def from_form(cls, text: str, lines: str, label: str) -> QuestionInput:
        """`lines` holds an option on each line. `label` is the correct one's, or empty."""
        options = tuple(line.strip() for line in lines.splitlines() if line.strip())
        return cls(text, options, _LABELS.index(label) if label else None)

    @classmethod
    def from_stored(cls, stored: StoredAnswer) -> QuestionInput:
        index = list(stored.options.index).index(stored.answer)
        return cls(stored.question, tuple(stored.options), index)

    @property
    def lines(self) -> str:
        return "\n".join(" ".join(option.splitlines()) for option in self.options)

    @property
    def answer_label(self) -> str | None:
        """None for a stored question's index beyond `_LABELS` too, which `validate` rejects."""
        index = self.answer_index
        return None if index is None or index >= len(_LABELS) else _LABELS[index]

    def validate(self) -> None:
        size = len("".join([self.text, *self.options]).encode())
        if size > _MAX_BYTES or len(self.options) > _MAX_OPTIONS:
            raise UserError(
                f"This question has {len(self.options):,} options and {size:,} bytes. {_LIMITS} "
                "For more, use precompute.Lens in Python."
            )
        if not self.text.strip() or len(self.options) < 2:
            raise UserError("Type a question, and two or more options on lines of their own.")
        if self.answer_index is not None and self.answer_index >= len(self.options):
            last = _LABELS[len(self.options) - 1]
            raise UserError(f"The right option is {self.answer_label}, but the last is {last}.")


_EXAMPLE = QuestionInput("Which of these is a metal?", ("wood", "glass", "iron", "wool"))


def read_question() -> QuestionInput:
    """The typed question in the URL, or else an example."""
    is_typed = "text" in st.query_params or "options" in st.query_params
    text = st.query_params.get("text", "") if is_typed else _EXAMPLE.text
    lines = st.query_params.get("options", "") if is_typed else _EXAMPLE.lines
    links.record_param("text", [text])
    links.record_param("options", [lines])
    return QuestionInput.from_form(text, lines, links.read_choice("right", ["", *_LABELS]))


def show_form(question: QuestionInput) -> None:
    # New keys for each question, so that a draft lasts until the question changes.
    keys = {name: f"{name}-{hash(question)}" for name in ("text", "options", "right")}

    def submit_form() -> None:
        values = {name: st.session_state[key] for name, key in keys.items()}
        links.update_params(**values, question="", head="")

    with st.form("typed", border=False):
        left, right = st.columns(2)
        left.text_area("Question", question.text, key=keys["text"], height=144)
        right.text_area("Options, one a line", question.lines, key=keys["options"], height=144)
        with blocks.create_row():
            choices = ["", *_LABELS]
            st.selectbox(
                "Right option",
                choices,
                choices.index(question.answer_label or ""),
                format_func=lambda label: f"Right option: {label or 'not given'}",
                key=keys["right"],
                label_visibility="collapsed",
                width=210,
            )
            st.form_submit_button("Ask", on_click=submit_form, type="primary")
            st.caption(_LIMITS)
