"""Infer how the answer column is written: as a label, an index or an option's text.

One reading must fit every row, so a mistyped answer is an error and is never read another way.
If readings that disagree both fit, a second answer column may decide; otherwise the user must.
"""

import re
import shlex
from collections.abc import Sequence
from functools import partial
from itertools import chain, product, takewhile
from typing import NamedTuple

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.labels import BARE_LETTER, LABEL, SERIES
from mcqa_core.questions.reading.layout import Layout, Shape
from mcqa_core.questions.reading.literals import parse_literal
from mcqa_core.questions.reading.options import as_marks, only_right
from mcqa_core.questions.reading.roles import MEANINGS, AnswerIs
from mcqa_core.questions.reading.rows import Row
from mcqa_core.questions.reading.table import cell_text, quoted, read_each, refuse_rows

DECORATED_LABEL = re.compile(r"(?:(?:option|choice|answer)[ _:]{0,2})?[(\[]?(\w{1,4}?)[.):\]]?")
WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(?:\.0+)?")
LIKE_A_LABEL = re.compile(r"^\W*\w(?:\W+\w)*\W*$|\b[A-J]+\b(?! [a-z])|^(?i:opt|choice|ans)|^\[")

Matches = dict[AnswerIs, list[list[int]]]
"""For each reading that fits all rows, the option indices that each row's answer matches."""


class RawAnswer(NamedTuple):
    text: str
    options: Sequence[str]
    labels: Sequence[str]
    has_label_type: bool = False
    """Whether the row has labels, and the answer is of their type: "2" is like "1", 2 is not."""
    marked: int | None = None


def read_answers(
    rows: Sequence[Row], columns: Sequence[str], stated: AnswerIs | None
) -> tuple[AnswerIs, list[int]]:
    """The reading of the first of `columns`, and each row's answer as an index from 0."""
    if all(row.marked is not None for row in rows):
        return AnswerIs.LABEL, [row.marked or 0 for row in rows]
    answers = read_each(rows, partial(_parse_answer, columns[0]))
    matches = _match_readings(answers, stated)
    if result := _resolve(matches):
        return result
    for column in columns[1:] if matches else ():
        if result := _resolve_jointly(matches, _match_column(rows, column)):
            return result
    if exact := {reading: x for reading, x in matches.items() if _resolve({reading: x})}:
        index = next(i for i in range(len(rows)) if len({x[i][0] for x in exact.values()}) > 1)
        choices = "".join(
            f"\n  --answer-is {key:6}  {MEANINGS[key]}: {quoted(rows[index].options[x[index][0]])}"
            for key, x in exact.items()
        )
        raise UserError(
            f"the answers are ambiguous. At {rows[index].location}, {quoted(answers[index].text)} "
            f"can be read in {len(exact)} ways that fit every row. Say which is meant:{choices}"
        )
    raise _build_mismatch_error(rows, answers, columns, stated)


def is_answer_apart(rows: Sequence[Row], layout: Layout) -> bool:
    """Whether columns such as `option1` are all distractors, beside the right option's text."""
    if layout.shape is not Shape.COLUMNS or len(layout.options[0]) == 1 or layout.answers[1:]:
        return False
    column, similar_count, answers = layout.answers[0], 0, set()
    for row in rows:
        cell = row.cells.get(column)
        answer = cell_text(cell) if isinstance(cell, str | int) else ""
        text, options = answer.casefold(), [option.casefold() for option in row.options]
        if not text or text in options or row.labels:
            return False
        similar_count += any(text in x or x in text or LIKE_A_LABEL.search(answer) for x in options)
        answers.add(text)
    # Labels in an unknown notation, such as `second`, have no more values than there are options.
    is_varied = len(answers) >= min(len(rows), len(layout.options) + 1)
    is_named = bool(re.search("answer|correct", column, re.IGNORECASE))
    return is_named and is_varied and len(rows) > max(1, 2 * similar_count)


def settle_answer(answer: str, options: Sequence[str], labels: Sequence[str] = ()) -> int:
    """The index of one typed answer: a label (A, B, ... unless given), else an option's text."""
    raw = RawAnswer(answer.strip(), options, labels[: len(options)])
    if len(indices := _match_label(raw) or _match_text(raw.text, options)) == 1:
        return indices[0]
    expected = f"the label or the text of exactly one of the options {quoted(list(options))}"
    raise UserError(f"The answer {quoted(answer)} is not {expected}.")


def _parse_answer(column: str, row: Row) -> RawAnswer:
    """An answer may be a list: of itself alone, or of a mark for each option."""
    cell = row.cells.get(column)
    value = cell if cell in row.options else parse_literal(cell)
    if isinstance(value, list):
        if len(value) == len(row.options) and (marks := as_marks(value)):
            return RawAnswer(str(value), row.options, row.labels, marked=only_right(marks))
        if len(value) != 1:
            raise UserError(f"it has {len(value)} answers, {quoted(value)}. Keep exactly one.")
        cell = value[0]
    if not (text := cell_text(cell)):
        raise UserError(f"the answer ('{column}') is empty. Fill it in.")
    has_label_type = bool(row.labels) and (row.is_numbered or isinstance(cell, str))
    return RawAnswer(text, row.options, row.labels, has_label_type)


def _match_readings(answers: Sequence[RawAnswer], stated: AnswerIs | None) -> Matches:
    matches = {}
    for reading in [stated] if stated else AnswerIs:
        indices = list(takewhile(bool, (_match(answer, reading) for answer in answers)))
        if len(indices) == len(answers):
            matches[reading] = indices
    # A file that labels its own options, as ARC does with 1-4, answers with those labels.
    if AnswerIs.LABEL in matches and all(answer.has_label_type for answer in answers):
        return {AnswerIs.LABEL: matches[AnswerIs.LABEL]}
    return matches


def _match_column(rows: Sequence[Row], column: str) -> Matches:
    try:
        return _match_readings([_parse_answer(column, row) for row in rows], stated=None)
    except UserError:
        return {}


def _resolve(matches: Matches) -> tuple[AnswerIs, list[int]] | None:
    """The answers, if the readings that match one option in every row all agree."""
    exact = [(key, list(chain(*x))) for key, x in matches.items() if max(map(len, x)) == 1]
    return exact[0] if exact and all(indices == exact[0][1] for _, indices in exact) else None


def _resolve_jointly(matches: Matches, others: Matches) -> tuple[AnswerIs, list[int]] | None:
    """The answers that both columns can mean. A copy of the first column decides nothing."""
    agreed = [
        (reading, shared)
        for (reading, first), second in product(matches.items(), others.values())
        if all(shared := [sorted({*a} & {*b}) for a, b in zip(first, second, strict=True)])
    ]
    return _resolve(dict(agreed)) if all(x == agreed[0][1] for _, x in agreed) else None


def _match(answer: RawAnswer, reading: AnswerIs) -> list[int]:
    if answer.marked is not None:
        return [answer.marked]
    if reading is AnswerIs.LABEL:
        return _match_label(answer)
    if reading is AnswerIs.TEXT:
        return _match_text(answer.text, answer.options)
    number = WHOLE_NUMBER.fullmatch(answer.text)
    index = int(number[1]) - (reading is AnswerIs.INDEX1) if number else -1
    return [index] if 0 <= index < len(answer.options) else []


def _match_label(answer: RawAnswer) -> list[int]:
    """`B`, `(b)` or `Option B`; or `B) iron` or `2. iron`, if that is its text."""
    if answer.text in answer.labels:
        return [answer.labels.index(answer.text)]
    letters, numbers = SERIES[0][: len(answer.options)], SERIES[1]
    labels = [label.casefold() for label in answer.labels] or letters
    if bare := DECORATED_LABEL.fullmatch(answer.text.casefold()):
        if bare[1] in labels:
            return [labels.index(bare[1])]
        if bare[1] in letters and labels[0] in ("1", "i"):  # B beside `1. wood`, `2. iron`
            return [letters.index(bare[1])]
    if start := LABEL.match(answer.text) or (answer.labels and BARE_LETTER.match(answer.text)):
        indices = _match_text(answer.text[start.end() :].lstrip(), answer.options)
        names = labels if answer.labels or not start["mark"].isdigit() else numbers
        return [index for index in indices if names[index] == start["mark"].casefold()]
    return []


def _match_text(text: str, options: Sequence[str]) -> list[int]:
    exact = [index for index, option in enumerate(options) if option == text]
    return exact or [i for i, option in enumerate(options) if option.casefold() == text.casefold()]


def _build_mismatch_error(
    rows: Sequence[Row], answers: list[RawAnswer], columns: Sequence[str], stated: AnswerIs | None
) -> UserError:
    """Report the rows that break the reading which most rows follow, and name what would fit."""
    failures = {x: [i for i, a in enumerate(answers) if len(_match(a, x)) != 1] for x in AnswerIs}
    best = stated or min(failures, key=lambda reading: len(failures[reading]))
    is_inferred = stated or len(failures[best]) < len(rows)
    expected = f"{MEANINGS[best]} for" if is_inferred else "a label, an index or the text of"
    problems = [
        f"{rows[i].location}: the answer {quoted(answers[i].text)} is not {expected} exactly one "
        f"of its {len(rows[i].options)} options, {quoted(list(rows[i].options))}."
        for i in failures[best]
    ]
    fixes = [f"--answer-is {reading}" for reading, indices in failures.items() if not indices]
    usable = [name for name in columns[1:] if not stated and _resolve(_match_column(rows, name))]
    fixes += [f"--column {shlex.quote(f'answer={name}')}" for name in usable]
    return refuse_rows(problems, ", or give ".join(["Correct the answer", *fixes]) + ".")
