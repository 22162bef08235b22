"""Display labels of the roles, and the part of the prompt that each belongs to."""

from typing import NamedTuple

from mcqa_core.prompts.formats import QUESTION_FIRST

_PASSAGE, _QUESTION, _END = "passage", "question", "last tokens"
_OPTIONS = {
    "": ("options", "the options’"),
    # Only in circuits that were ranked by gradients alone, like the parts of the question below.
    ":a": ("right option", "the right option’s"),
    ":b": ("rival option", "the rival option’s"),
    ":rest": ("others", "the other options’"),
}
_OPTION_TOKENS = {
    "label": ("label", "label"),
    "words": ("text", "text"),
    "newline": ("end", "line end"),
}
_OPTION_PARTS = tuple(part for part, _ in _OPTIONS.values())


class RoleLabel(NamedTuple):
    part: str
    short: str
    """Unique among the roles of its part."""
    long: str

    @property
    def is_option(self) -> bool:
        return self.part in _OPTION_PARTS


ROLE_LABELS = {
    "opening": RoleLabel("opening", "", "the prompt’s opening"),
    "passage": RoleLabel(_PASSAGE, "", "the passage"),
    "question": RoleLabel(_QUESTION, "", "the question"),
    "question:key": RoleLabel(_QUESTION, "topic", "the question’s key words"),
    "question:other": RoleLabel(_QUESTION, "rest", "the question’s other words"),
    "question:end": RoleLabel(_QUESTION, "end", "the question’s line end"),
    **{
        kind + suffix: RoleLabel(part, short, f"{possessive} {long}")
        for suffix, (part, possessive) in _OPTIONS.items()
        for kind, (short, long) in _OPTION_TOKENS.items()
    },
    "closing": RoleLabel(_END, "chat", "the chat template’s closing"),
    "cue": RoleLabel(_END, "cue", "the answer cue"),
    "last": RoleLabel(_END, "last", "the last token"),
}


def sort_roles(format: str) -> list[str]:
    """All roles in prompt order, with the correct option before the others."""
    is_question_first = format == QUESTION_FIRST
    middle = (_QUESTION, *_OPTION_PARTS) if is_question_first else (*_OPTION_PARTS, _QUESTION)
    parts = ("opening", _PASSAGE, *middle, _END)
    return sorted(ROLE_LABELS, key=lambda role: parts.index(ROLE_LABELS[role].part))
