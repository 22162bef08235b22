"""What the readers of all evaluation logs return, and how that becomes a data set."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Dataset, EvaluationLog, LoggedAnswer, Reasoning, group_by
from mcqa_core.questions.reading.layout import RUNNING_TEXT
from mcqa_core.questions.reading.logs.options import ANSWER_STATEMENT, list_texts
from mcqa_core.questions.reading.nesting import follow_path
from mcqa_core.questions.reading.reasoning import add_given_reasoning, strip_think_tags
from mcqa_core.questions.reading.roles import USUAL_NAMES
from mcqa_core.questions.reading.table import Columns, Record, Table, name_key, quoted, read_each

_ROLES = ("id", "passage", "question", "options", "answer", "group")
_LAST_SENTENCE_END = re.compile(r"(?s).*(?:[.?!](?=\s)|\n)")


class ScoredAnswer(NamedTuple):
    source: str
    option: int | None
    is_correct: bool | None = None
    """The log's own score, if it has one to check `option` against."""


class Sample(NamedTuple):
    location: str
    id: str
    passage: str
    question: str
    options: Sequence[str]
    answer: int
    group: Any
    prompt: str
    answers: Sequence[ScoredAnswer]
    reasoning: Reasoning = Reasoning("")


@dataclass(frozen=True, kw_only=True)
class LogTable(Table):
    """Its answers are indices from 0."""

    samples: Sequence[Sample]
    log: EvaluationLog
    sources: Collection[str]
    """Those whose answers are kept."""

    def annotate_dataset(self, dataset: Dataset, columns: Columns) -> Dataset:
        """Adds the logged answers and reasoning to the questions parsed from this table."""
        questions, prompts = [], {}
        for question, sample in zip(dataset.questions, self.samples, strict=True):
            indices = range(len(question.options))  # without any padding
            answers = (
                LoggedAnswer(source, option if option in indices else None)
                for source, option, _ in sample.answers
                if source in self.sources
            )
            questions.append(replace(question, logged_answers=tuple(answers)))
            prompts[question.id] = sample.prompt
        log = replace(self.log, prompts=prompts)
        dataset = replace(dataset, questions=tuple(questions), log=log)
        reasonings = [sample.reasoning for sample in self.samples]
        count = sum(bool(reasoning.text) for reasoning in reasonings)
        if "reasoning" in columns or not count:
            return dataset
        if 2 * count < len(reasonings):
            note = (
                f"Only {count:,} of {len(reasonings):,} responses have reasoning, so it is omitted."
            )
            return replace(dataset, notes=(*dataset.notes, note))
        return add_given_reasoning(dataset, reasonings, "Each logged response, up to its answer,")


def reconcile_answers(sample: Sample) -> Sample:
    """For generated text, where the log's scorer may be stricter or more lenient than our parser.

    The score decides whether a response names the right option, so accuracies equal the log's.
    """

    def reconcile(answer: ScoredAnswer) -> ScoredAnswer:
        if answer.is_correct and answer.option is None:
            return answer._replace(option=sample.answer)
        if answer.is_correct is False and answer.option == sample.answer:
            return answer._replace(option=None)
        return answer

    return sample._replace(answers=[*map(reconcile, sample.answers)])


def create_log_table(
    samples: Sequence[Sample], log: EvaluationLog, notes: Sequence[str] = ()
) -> LogTable:
    """Omits each source of answers that contradicts the log's own scores."""
    sources = dict.fromkeys(answer.source for sample in samples for answer in sample.answers)
    if not sources:
        raise UserError("it has no scored sample. Score the log, or repeat the evaluation.")
    conflicts = group_by(
        (
            (source, sample.location)
            for sample in samples
            for source, option, is_correct in sample.answers
            if is_correct not in (None, option == sample.answer)
        ),
        itemgetter(0),
    )
    if len(conflicts) == len(sources):
        source, location = next(iter(conflicts.values()))[0]
        raise UserError(
            f"at {location}, the score {source!r} contradicts the answer and target, so the task "
            "is not scored as one choice among its options. Give the task's question file instead."
        )
    # Notes are stored, so they have no location: a sample's id may be its text.
    conflict_notes = [
        f"The logged answers of {source!r} are omitted, as that score contradicts the answer and "
        f"target in {len(items):,} of {len(samples):,} samples."
        for source, items in conflicts.items()
    ]
    records = [Record(x.location, {role: getattr(x, role) for role in _ROLES}) for x in samples]
    return LogTable(
        _ROLES,
        records,
        (*notes, *conflict_notes),
        {role: role for role in _ROLES},
        samples=samples,
        log=log,
        sources=sources.keys() - conflicts.keys(),
    )


def read_logged[Item, Result](
    items: Iterable[Item], read: Callable[[Item], Result]
) -> list[Result]:
    """As `read_each`, where an item may lack a field or hold a value of another type."""

    def read_item(item: Item) -> Result:
        try:
            return read(item)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"a field of the log is missing or malformed ({error!r}).") from error

    return read_each(items, read_item)


def check_columns(columns: Columns, allowed_roles: Sequence[str]) -> None:
    for role, name in columns.items():
        if role not in allowed_roles and (role, name) != ("reasoning", ""):
            expected = ", ".join(f"{allowed}=NAME" for allowed in allowed_roles)
            raise UserError(
                f"--column {role}={name} does not apply to this evaluation log. It takes "
                f"{expected} and an empty reasoning=."
            )


def list_field_values(fields: Mapping[str, Any], role: str, columns: Columns) -> list[Any]:
    """The values of the fields that `columns` names for `role`, or else of its usual names."""
    if role not in columns:
        by_key = {name_key(name): value for name, value in fields.items()}
        return [by_key[key] for key in USUAL_NAMES[role] if key in by_key]
    values = []
    for name in filter(None, columns[role].split(",")):
        path = name.strip().removeprefix("doc.").split(".")
        if path[0] not in fields:
            raise UserError(f"it has no field {name!r}, only {quoted([*fields], 200)}.")
        values.append(follow_path(fields, path))
    return values


def find_passage(
    fields: Mapping[str, Any], prompt: str, shown_texts: Sequence[str], columns: Columns
) -> str:
    """Unless `columns` names it: the other running text in `fields` that the prompt has."""
    named = [*list_texts(list_field_values(fields, "passage", columns))]
    if "passage" in columns:
        return "\n".join(named)
    # A task may tidy a passage, or store a whole prompt that it built from the question.
    texts = [x for x in named if " " in x and (x[:40] in prompt or x[-40:] in prompt)]
    values = (x.strip() for x in fields.values() if isinstance(x, str) and RUNNING_TEXT.search(x))
    texts += [x for x in values if x in prompt and shown_texts[0] not in x]
    texts = [x for x in dict.fromkeys(texts) if not any(x in y for y in shown_texts)]
    texts = [x for x in texts if not any(x != y and x in y for y in texts)]
    return "\n".join(sorted(texts, key=lambda text: prompt.rfind(text[:40])))


def get_group(fields: Mapping[str, Any], columns: Columns) -> Any:
    values = list_field_values(fields, "group", columns)
    return next((value for value in values if isinstance(value, str | int)), None)


def extract_reasoning(response: str) -> str:
    """A response's thinking block, or else its sentences before the last statement of an answer."""
    if "<think>" in response or "</think>" in response:
        return strip_think_tags(response)
    if statements := [*ANSWER_STATEMENT.finditer(response)]:
        sentences = _LAST_SENTENCE_END.match(response[: statements[-1].start()])
        response = sentences[0] if sentences else ""
    # What follows an answer, as in `B. It melts`, did not lead to it.
    is_answer = re.match(r"[\s*(]*[A-Z](?:[.):*\n]|, (?![A-Z]\b))", response)
    return response.strip() if RUNNING_TEXT.search(response) and not is_answer else ""
