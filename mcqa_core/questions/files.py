"""Read a user's questions from a file, a frame or the Hub. The steps are in `reading`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mcqa_core.errors import UserError
from mcqa_core.questions import hub, vocab
from mcqa_core.questions.arranging import arrange, caveats, set_ids
from mcqa_core.questions.model import Dataset, Question, Reasoning
from mcqa_core.questions.reading.answers import is_answer_apart, read_answers
from mcqa_core.questions.reading.entities import unescape_rows
from mcqa_core.questions.reading.formats import citing, frame_table, read_table, row_table
from mcqa_core.questions.reading.layout import Shape, find_layout
from mcqa_core.questions.reading.leftovers import check_leftovers
from mcqa_core.questions.reading.logs.samples import LogTable
from mcqa_core.questions.reading.reasoning import add_given_reasoning
from mcqa_core.questions.reading.roles import ANSWER_IS, MEANINGS, AnswerIs
from mcqa_core.questions.reading.rows import Row, parse_rows, strip_padding
from mcqa_core.questions.reading.table import (
    Columns,
    Table,
    cell_text,
    check_row_count,
    quoted,
    read_each,
    refuse_rows,
)

if TYPE_CHECKING:
    import pandas as pd


def load_file(
    path: Path,
    *,
    limit: int | None,
    seed: int,
    columns: Columns,
    answer_is: str | None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """A file's questions, in whole option sets of at most `limit` questions."""
    with citing(path.name):
        table = read_table(path, columns, sheet=sheet, encoding=encoding, answer_is=answer_is)
        name = "-".join(filter(None, (path.stem, sheet)))
        return arrange(_parse_table(table, name, columns, answer_is), limit, seed)


def load_frame(
    frame: pd.DataFrame,
    *,
    name: str,
    limit: int | None,
    seed: int,
    columns: Columns,
    answer_is: str | None,
) -> Dataset:
    """As `load_file`, for a frame with a row for each question."""
    with citing(name):
        table = frame_table(frame, columns)
        return arrange(_parse_table(table, name, columns, answer_is), limit, seed)


def load_hub(
    dataset: str, *, limit: int | None, seed: int, columns: Columns, answer_is: str | None
) -> Dataset:
    """As `load_file`, for `OWNER/NAME[:CONFIG][:SPLIT]` on the Hugging Face Hub."""
    with citing(dataset):
        name, rows, notes = hub.read_split(dataset)
        table = replace(row_table(rows, columns), notes=notes)
        return arrange(_parse_table(table, name, columns, answer_is), limit, seed)


def read_questions(path: Path) -> Dataset:
    """Every question of a file, with its options in their given order."""
    with citing(path.name):
        return _parse_table(read_table(path, {}), path.stem, {}, answer_is=None)


def _parse_table(table: Table, name: str, columns: Columns, answer_is: str | None) -> Dataset:
    if not table.records:
        raise UserError("it holds no questions. Add a row for each question.")
    check_row_count(len(table.records))
    if set(vocab.FIELDS) <= set(table.columns) and not columns:
        raise UserError("it is a word list. Run it with --domain vocab --source FILE.")
    stated = _get_stated_reading(table, answer_is)
    layout = find_layout(table, table.roles or columns)
    if "passage" not in columns and not table.roles:
        check_leftovers(table, layout)
    rows, notes = parse_rows(table.records, layout), list(table.notes)
    if not stated and not table.roles and is_answer_apart(rows, layout):
        notes.append("The answer is never one of the options, so it was added to them.")
        rows = parse_rows(table.records, replace(layout, shape=Shape.DISTRACTORS))
    reading, answers = read_answers(rows, layout.answers, stated)
    if unescape_rows(rows):
        notes.append("HTML entities such as &quot; were decoded.")
    if stated is None and reading is not AnswerIs.LABEL:
        notes.append(f"Each answer was read as {MEANINGS[reading]}.")
    options = [strip_padding(row.options) for row in rows]
    if any(answer >= len(texts) for texts, answer in zip(options, answers, strict=True)):
        options = [row.options for row in rows]  # `N/A` is an answer, so it is a real option
    if count := sum(row.options != texts for row, texts in zip(rows, options, strict=True)):
        notes.append(f"A last option 'N/A' was taken as padding in {count:,} of the questions.")
    used = {
        ANSWER_IS,
        *layout.list_columns(),
        *(path.split(".")[0] for path in layout.list_columns()),
    }
    if unused := [name for name in table.columns if name not in used]:
        notes.append(f"These columns are not used: {', '.join(map(quoted, unused))}.")
    keys = list(zip([row.passage or None for row in rows], options, answers, strict=True))
    questions = tuple(
        Question(id_, row.text, texts, answer, set_id, row.group or None, passage=passage)
        for id_, row, (passage, texts, answer), set_id in zip(
            _ids(rows), rows, keys, set_ids(keys), strict=True
        )
    )
    dataset = Dataset(name, questions, notes=(*notes, *caveats(questions)))
    if isinstance(table, LogTable):
        return table.annotate_dataset(dataset, columns)
    if not (column := layout.reasoning):
        return dataset
    reasonings = read_each(rows, lambda row: Reasoning(cell_text(row.cells.get(column))))
    return add_given_reasoning(dataset, reasonings, f"The column {quoted(column)}")


def _get_stated_reading(table: Table, answer_is: str | None) -> AnswerIs | None:
    """`answer_is`, or else the value that every row has in the column of that name."""
    if isinstance(table, LogTable):
        return AnswerIs.INDEX0
    if answer_is is None and ANSWER_IS in table.columns:
        values = {str(record.cells.get(ANSWER_IS)).strip() for record in table.records}
        answer_is = values.pop() if len(values) == 1 else None
    if answer_is is not None and answer_is not in AnswerIs:
        raise UserError(f"--answer-is cannot be '{answer_is}'. Choose from: {', '.join(AnswerIs)}.")
    return AnswerIs(answer_is) if answer_is else None


def _ids(rows: Sequence[Row]) -> list[str]:
    """The file's ids. A row is numbered if it has none, or if its id would give its text away."""
    passages = {row.id: row.passage for row in rows}
    # In RACE and its like, the id is the passage's.
    is_shared = all(row.passage and passages[row.id] == row.passage for row in rows)
    of_passages = is_shared and len(passages) < len(rows)
    locations: dict[str, str] = {}
    problems = []
    for number, row in enumerate(rows, 1):
        id_ = f"q{number:04d}" if of_passages or not row.id or _has_text_as_id(row) else row.id
        if id_ in locations:
            problems.append(f"{row.location}: the id {quoted(id_)} is also at {locations[id_]}.")
        locations.setdefault(id_, row.location)
    if problems:
        raise refuse_rows(problems, "Make the ids distinct, or number the rows with --column id=")
    return list(locations)


def _has_text_as_id(row: Row) -> bool:
    """The id may be a whole prompt, from which the list of options has been removed."""
    first_lines = (text.partition("\n")[0] for text in (row.text, row.passage))
    return row.id in (row.text, row.passage) or any(" " in x and x in row.id for x in first_lines)
