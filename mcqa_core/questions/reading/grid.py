"""Find the table in a grid of cells: below a title, and with or without a header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.layout import ID, is_header, is_usual_name
from mcqa_core.questions.reading.table import Cell, Columns, Record, Table, quoted, refuse_rows

SEARCHED_ROWS = 50
"""How far down the table may start."""
MIN_HEADERLESS_WIDTH = 4
"""A question, two options and the answer."""
BARE_ANSWER = re.compile(r"\(?([A-Za-z]|\d\d?)[.)]?")
QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}")
FULL_STOP = re.compile(r"[.!\u3002]\W?\Z")
PHRASE = re.compile(r"\w \w|[\u3040-\u9fff]{4}")
QUOTING_ADVICE = "Put a cell in quotes if it holds the separator."


@dataclass(frozen=True, slots=True)
class GridRow:
    location: str
    cells: Sequence[Cell]

    def texts(self) -> list[str]:
        """The cells, stripped, up to the last that holds something."""
        texts = [str(cell).strip() for cell in self.cells]
        while texts and not texts[-1]:
            texts.pop()
        return texts


def holds_questions(rows: Sequence[GridRow], columns: Columns) -> bool:
    return any(is_header(row.texts(), columns) or _is_question(row) for row in rows[:SEARCHED_ROWS])


def table_from_grid(rows: Sequence[GridRow], columns: Columns) -> Table:
    """Name the cells by the header, or by their place where there is none."""
    if not rows:
        return Table((), ())
    start = _find_start(rows[:SEARCHED_ROWS], columns)
    first, rest = rows[start], rows[start + 1 :]
    if any(_is_question(row) for row in rows[:start]):
        raise UserError(f"{first.location}: the header is below a question. Move it to the top.")
    notes = (f"What stands above {first.location} was taken as a title.",) if start else ()
    named = [name for names in columns.values() for name in names.split(",") if name]
    by_number = all(name.strip().isdecimal() for name in named)
    if not by_number or is_header(first.texts(), columns):
        return _with_header(first, rest, notes)
    if named or _is_question(first):
        return _without_header(rows[start:], columns, notes)
    if len(first.texts()) >= MIN_HEADERLESS_WIDTH and not any(map(is_usual_name, first.texts())):
        raise UserError(
            f"{first.location}: {quoted(first.texts())} is neither a header with usual names nor a "
            "question that ends with its answer. Mend it, or give --column question=NAME --column "
            "options=NAME,NAME,... --column answer=NAME. With no header, a column's NAME is its "
            "number."
        )
    return _with_header(first, rest, notes)  # the search for its columns says what it lacks


def _find_start(top: Sequence[GridRow], columns: Columns) -> int:
    """The header's row; without one that is understood, the first row too wide for a title."""
    headers = (index for index, row in enumerate(top) if is_header(row.texts(), columns))
    wide = (index for index, row in enumerate(top) if sum(map(bool, row.texts())) > 2)
    return next(chain(headers, wide), 0)


def _is_question(row: GridRow) -> bool:
    """Whether the row could be a question, its options and then its answer, as in MMLU."""
    texts = [text for text in row.texts() if text]
    if len(texts) < MIN_HEADERLESS_WIDTH or is_usual_name(texts[0]):
        return False
    return bool(BARE_ANSWER.fullmatch(texts[-1])) or texts[-1] in texts[1:-1]


def _with_header(header: GridRow, rows: Sequence[GridRow], notes: tuple[str, ...]) -> Table:
    given = [str(cell).strip() for cell in header.cells]
    problems = [
        f"{row.location}: it has {width} cells, but the header has {len(given)}."
        for row in rows
        if len(row.cells) > len(given) and (width := len(row.texts())) > len(given)
    ]
    if problems:
        raise refuse_rows(problems, f"Give every column a name. {QUOTING_ADVICE}")
    names = [name or f"column {number}" for number, name in enumerate(given, 1)]
    records = _records(names, rows)
    # A column with no name counts if it holds anything, so that leaving it out is reported.
    unnamed = [name for name in names if name not in given]
    empty = {x for x in unnamed if not any(str(r.cells.get(x, "")).strip() for r in records)}
    return Table(tuple(name for name in names if name not in empty), records, notes)


def _without_header(rows: Sequence[GridRow], columns: Columns, notes: tuple[str, ...]) -> Table:
    """The question, its options and the answer, unless `columns` gives their numbers."""
    width = len(rows[0].texts())
    # Rows of other widths are refused, as a stray comma would otherwise make another option.
    problems = [
        f"{row.location}: it has {count} cells, but {rows[0].location} has {width}."
        for row in rows
        if (count := len(row.texts())) != width
    ]
    if problems:
        advice = f"Keep the answer in the last column, with spare options empty. {QUOTING_ADVICE}"
        raise refuse_rows(problems, advice)
    if not columns.get("question") and _second_may_be_question(rows[:SEARCHED_ROWS]):
        first, second, *_ = rows[0].texts()
        raise UserError(
            "it has no header, and either of two columns could be the question. Say which:\n"
            f"  --column question=1  {quoted(first)}\n  --column question=2  {quoted(second)}\n"
            "With the second, --column passage=1, group=1 or id=1 keeps the first column."
        )
    selected = {role: list(map(int, names.split(","))) for role, names in columns.items() if names}
    numbers = {"question": [1], "answer": [width]} | selected
    taken = {number for given in numbers.values() for number in given}
    after_question = range(numbers["question"][0], width + 1)
    numbers.setdefault("options", [number for number in after_question if number not in taken])
    roles = {role: ",".join(f"column {n}" for n in given) for role, given in numbers.items()}
    names = tuple(f"column {number}" for number in range(1, width + 1))
    if not any(columns.values()):
        notes += ("There is no header: a row is read as the question, its options, the answer.",)
    return Table(names, _records(names, rows), notes, roles)


def _records(names: Sequence[str], rows: Sequence[GridRow]) -> list[Record]:
    return [Record(row.location, dict(zip(names, row.cells, strict=False))) for row in rows]


def _second_may_be_question(rows: Sequence[GridRow]) -> bool:
    """Whether the first column is like an id, subject or passage, or the second is no option."""
    cells = [row.texts() for row in rows]
    if len(cells[0]) <= MIN_HEADERLESS_WIDTH:
        return False
    firsts, seconds, thirds = ([row[column] for row in cells] for column in range(3))
    asks = [sum(text.endswith(QUESTION_MARKS) for text in texts) for texts in (firsts, seconds)]
    # The last option's letter as an answer shows that the second column is an option too.
    last_letter = chr(ord("A") + len(cells[0]) - 3)
    if all(row[-1].upper() != last_letter for row in cells):
        tells = fmean(bool(FULL_STOP.search(text)) for text in firsts) > 0.8
        if 2 * asks[1] > len(cells) or (tells and all(map(PHRASE.search, seconds))):
            return True
    if asks[0] != asks[1]:
        return asks[1] > asks[0]
    repeats = len(set(firsts)) <= len(firsts) * 2 / 3
    stands_out = fmean(map(len, seconds)) > 2 * fmean(map(len, thirds))
    capitalised = all(map(str.islower, firsts)) and all(text[:1].isupper() for text in seconds)
    starts_alone = capitalised and not all(text[:1].isupper() for text in thirds)
    return repeats or stands_out or starts_alone or all(map(ID.fullmatch, firsts))
