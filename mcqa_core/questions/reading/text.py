"""Parse a text file as a table: CSV, TSV, JSON, or Moodle's Aiken format."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import zip_longest
from statistics import mode
from typing import Any

import clevercsv

from mcqa_core.errors import UserError
from mcqa_core.questions.reading import grid
from mcqa_core.questions.reading.labels import LABEL
from mcqa_core.questions.reading.literals import JSON
from mcqa_core.questions.reading.logs.detection import read_log
from mcqa_core.questions.reading.nesting import flat_table
from mcqa_core.questions.reading.table import Columns, Record, Table, check_row_count, quoted

DELIMITERS = (",", ";", "\t", "|")
SNIFFED_CHARACTERS = 20_000
# The sniffer would try other marks as quotes and escapes, and it gives up on a tie.
DISTRACTIONS = re.compile(r'[^\w\s,;|"]')
NEXT_VALUE = re.compile(r"\S")
JSON_START = re.compile(r'[\s\[]*\{\s*"[^"\n]*"\s*:')
AIKEN_ANSWER = re.compile(r"^[^\S\n]*ANSWER[^\S\n]?:[^\S\n]*(\w)[.)]?[^\S\n]*$", re.I | re.M)
SECOND_PARAGRAPH = re.compile(rf"\n[^\S\n]*\n[^\S\n]*(?!{LABEL.pattern})\S")
JSON_EXAMPLE = 'JSON Lines of {"passage": ..., "question": ..., "options": [...], "answer": "B"}'
NOT_A_TABLE = (
    "it is not a table, as no separator splits its lines into the same columns. Convert it to CSV "
    f"with the header question,A,B,C,D,answer, or to {JSON_EXAMPLE}."
)


def parse_text(content: str, suffix: str, columns: Columns, answer_is: str | None) -> Table:
    """JSON is recognised by its start, and Aiken in a `.txt` file by its `ANSWER:` lines."""
    if "json" in suffix or JSON_START.match(content):
        records = _parse_json(content)
        return read_log(records, columns, answer_is) or flat_table(records, columns)
    if suffix == ".txt" and AIKEN_ANSWER.search(content):
        return flat_table(list(_parse_aiken(content)), columns)
    delimiter = _detect_delimiter(content)
    try:
        rows = _split(content, delimiter, csv.QUOTE_MINIMAL)
    except UserError:
        rows = _check_table(_split(content, delimiter, csv.QUOTE_NONE), columns)
        if delimiter != "\t":  # in plain TSV, a quote is just text
            raise
    return grid.table_from_grid(_check_table(rows, columns), columns)


def _check_table(rows: list[grid.GridRow], columns: Columns) -> list[grid.GridRow]:
    widths = [len(row.cells) for row in rows[: grid.SEARCHED_ROWS]]
    is_ragged = widths and (mode(widths) == 1 or 2 * widths.count(mode(widths)) < len(widths))
    if is_ragged and not grid.holds_questions(rows, columns):
        raise UserError(NOT_A_TABLE)
    return rows


def _parse_aiken(content: str) -> Iterator[Record]:
    """Each block has a question, a line for each option, and then `ANSWER: B`."""
    parts, line = AIKEN_ANSWER.split(content), 1
    for block, answer in zip_longest(parts[::2], parts[1::2]):
        if text := block.lstrip():
            start = line + block.removesuffix(text).count("\n")
            if SECOND_PARAGRAPH.search(text):  # a title or an explanation would join the question
                raise UserError(f"line {start}: this paragraph has no ANSWER. Add one, or cut it.")
            yield Record(f"line {start}", {"question": text, "answer": answer})
        line += block.count("\n")


def _split(content: str, delimiter: str, quoting: Any) -> list[grid.GridRow]:
    dialect = {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": True, "strict": True}
    reader = csv.reader(io.StringIO(content), **dialect)
    rows, line = [], 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                rows.append(grid.GridRow(f"line {line}", cells))
                check_row_count(len(rows) - grid.SEARCHED_ROWS)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"line {line}: a cell is too long or its quotes do not pair up ({error}). Put the "
            'whole cell in quotes, and write each quote inside it as "".'
        ) from error
    return rows


def _detect_delimiter(content: str) -> str:
    # Whole lines only: a truncated row would count against the right delimiter.
    sample = "".join(io.StringIO(content).readlines(SNIFFED_CHARACTERS))
    dialect = clevercsv.Detector().detect(DISTRACTIONS.sub("x", sample), delimiters=DELIMITERS)
    if dialect is None or not dialect.delimiter:
        raise UserError(NOT_A_TABLE)
    return dialect.delimiter


def _parse_json(content: str) -> list[Record]:
    """The objects of JSON Lines, or of one JSON array. One value may span many lines."""
    records: list[Record] = []
    line, start, end = 1, 0, 0
    while match := NEXT_VALUE.search(content, end):
        line, start = line + content.count("\n", start, match.start()), match.start()
        try:
            value, end = JSON.raw_decode(content, start)
        except (ValueError, RecursionError) as error:
            advice = "Correct it; JSON has no comments, single quotes or trailing commas."
            if not content[getattr(error, "pos", 0) :].rstrip().endswith(("}", "]")):
                advice = f"The file may be truncated. If not: {advice}"
            raise UserError(
                f"line {line}: the JSON that starts here is not valid ({error}). {advice}"
            ) from error
        records.append(Record(f"line {line}", value))
        check_row_count(len(records))
    if len(records) == 1 and isinstance(value, list):
        check_row_count(len(value))
        records = [Record(f"item {number}", item) for number, item in enumerate(value, 1)]
    for record in records:
        if not isinstance(record.cells, dict):
            cause = f"{quoted(record.cells)} is not an object, so its fields have no names"
            raise UserError(f"{record.location}: {cause}. Convert the file to {JSON_EXAMPLE}.")
    return records
