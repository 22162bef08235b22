"""What a question is, wherever it came from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Reasoning(NamedTuple):
    text: str
    is_truncated: bool = False
    """Whether its generation stopped at a token limit."""


def create_reasoning(text: str, is_truncated: bool = False) -> tuple[Reasoning, ...]:
    """A value for `Question.reasoning`, with one text for both formats."""
    return (Reasoning(text, is_truncated),) * 2


def has_open_think_block(text: str) -> bool:
    return text.rfind("<think>") > text.rfind("</think>")


class LoggedAnswer(NamedTuple):
    source: str
    """The metric, filter or epoch of the evaluation log."""
    option: int | None
    """None if the logged response names no single option."""


@dataclass(frozen=True, slots=True)
class Question:
    """One multiple-choice question. `id` and `set_id` never hold its text."""

    id: str
    text: str
    options: tuple[str, ...]
    answer: int
    """Index of the right option, from 0."""
    set_id: str
    """The option set: the unit of every sample, split, batch and bootstrap."""
    group: str | None = None
    detail: str | None = None
    """A line that follows the question and the options in both formats."""
    passage: str | None = None
    """What the question is about. It stands before the question and the options in every format."""
    examples: tuple[Question, ...] = ()
    """Questions that the prompt shows first, with their answers."""
    item: str | None = None
    """Where options are rotated: the id of the question that has them in their given order."""
    reasoning: tuple[Reasoning, ...] = ()
    """What stands before the answer cue, under question-first and under options-first."""
    logged_answers: tuple[LoggedAnswer, ...] = ()


@dataclass(frozen=True)
class EvaluationLog:
    tool: str
    scoring: str
    """What the log takes as the model's answer."""
    model: str | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)
    """By question id."""


@dataclass(frozen=True)
class Dataset:
    """The questions of one run."""

    name: str
    questions: tuple[Question, ...]
    first_line: str | None = None
    """The prompt's first line, where the domain has its own."""
    notes: tuple[str, ...] = ()
    """What a reader of the results must know, such as that the options were shuffled."""
    log: EvaluationLog | None = None
    """Where the questions come from, if they have logged answers."""

    @property
    def unrotated(self) -> tuple[Question, ...]:
        return tuple(
            question for question in self.questions if question.item in (None, question.id)
        )


def group_by[Item, Key](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items of each key, in order of first appearance."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def option_sets(questions: Iterable[Question]) -> list[list[Question]]:
    return list(group_by(questions, lambda question: question.set_id).values())


def measuring_order(questions: Iterable[Question]) -> list[list[Question]]:
    """The option sets, with those that share a prefix adjacent, so that it is computed once."""
    by_examples = group_by(option_sets(questions), lambda s: tuple(q.id for q in s[0].examples))
    by_passage = (group_by(sets, lambda s: s[0].passage) for sets in by_examples.values())
    return [option_set for groups in by_passage for sets in groups.values() for option_set in sets]


def is_crossed(option_set: Sequence[Question]) -> bool:
    """Whether the set asks one list of options once for each of its answers."""
    options = option_set[0].options
    answers = sorted(question.answer for question in option_set)
    return answers == list(range(len(options))) and all(q.options == options for q in option_set)
