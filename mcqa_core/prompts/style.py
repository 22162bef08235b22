"""The wording around a question. The defaults are those of Lewis (2026)."""

import hashlib
import re
import string
from functools import lru_cache
from typing import Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from mcqa_core.errors import UserError

DEFAULT_FIRST_LINE = "A highly knowledgeable and intelligent AI answers multiple-choice questions."
FIELD = re.compile(r"\{(\{\w+\})\}|\{(\w+)\}")
"""`{name}` is a field, and `{{name}}` the text `{name}`. Other braces are text."""
FIELDS = {
    "first_line": ("group",),
    "question_line": ("question", "group"),
    "option_line": ("label", "option"),
}


def fill(pattern: str, **fields: str) -> str:
    return FIELD.sub(lambda found: found[1] or fields[found[2]], pattern)


@lru_cache(maxsize=64)
def fields_in(pattern: str | None) -> list[str]:
    return [name for _, name in FIELD.findall(pattern or "") if name]


class PromptStyle(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    first_line: str | None = None
    """None stands for the domain's own first line, or else the default one."""
    question_line: str = "{question}"
    labels: tuple[str, ...] = tuple(string.ascii_uppercase)
    option_line: str = "{label}) {option}"
    answer_cue: str = "Answer: ("
    system: str | None = None

    @field_validator("labels", mode="before")
    @classmethod
    def _split_labels(cls, labels: object) -> object:
        if not isinstance(labels, str):
            return labels
        parts = labels.split(",") if "," in labels else labels.split()
        return [part.strip() for part in parts] if len(parts) > 1 else list(labels.strip())

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.labels) < 2 or len(set(self.labels)) < len(self.labels) or "" in self.labels:
            raise ValueError("give two or more different labels, such as QZRX or I,II,III,IV")
        after_label = self.option_line.partition("{label}")[2]
        fields = self.option_line.count("{label}") + self.option_line.count("{option}")
        if "{option}" not in after_label or fields != 2:
            raise ValueError("the option line needs {label} and then {option}, once each")
        if fields_in(self.question_line).count("question") != 1:
            raise ValueError("the question line needs {question}, once")
        if not self.answer_cue.strip():
            raise ValueError("the answer cue cannot be empty")
        return self

    def check_fields(self) -> None:
        """Not part of validation: in a stored run, a word in braces may have been plain text."""
        for line, known in FIELDS.items():
            for name in fields_in(getattr(self, line)):
                if name not in known:
                    listed = " and ".join(f"{{{field}}}" for field in known)
                    raise UserError(
                        f"--{line.replace('_', '-')} has no field {{{name}}}, only {listed}. "
                        f"For that text itself, write {{{{{name}}}}}."
                    )

    @property
    def names_group(self) -> bool:
        return "group" in fields_in(self.first_line) + fields_in(self.question_line)

    @property
    def gap_before_label(self) -> str:
        """After a word or a colon, a writer leaves a space."""
        last = self.answer_cue[-1]
        return " " if last.isalnum() or last in " :.?!" else ""

    def differences(self, usual: Self) -> list[str]:
        """A few words that tell this style from the usual one, and from any other."""
        words = []
        if self.labels != usual.labels:
            gap = " " if max(map(len, self.labels)) > 1 else ""
            words.append(f"labels {gap.join(self.labels)}")
        wording = self.model_dump_json(exclude={"labels"})
        if wording != usual.model_dump_json(exclude={"labels"}):
            words.append(f"wording {hashlib.sha256(wording.encode()).hexdigest()[:4]}")
        return words

    def with_first_line(self, domain_first_line: str | None) -> Self:
        """Settle the first line: the user's, else the domain's, else the default."""
        if self.first_line is not None:
            return self
        return self.model_copy(update={"first_line": domain_first_line or DEFAULT_FIRST_LINE})
