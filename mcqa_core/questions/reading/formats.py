"""Open a file of any supported format, or a frame, as a table."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.decoding import decode
from mcqa_core.questions.reading.grid import table_from_grid
from mcqa_core.questions.reading.logs.inspect import read_archive, read_inspect_log
from mcqa_core.questions.reading.nesting import flat_table
from mcqa_core.questions.reading.table import Columns, Record, Table, check_row_count, check_size
from mcqa_core.questions.reading.text import parse_text

if TYPE_CHECKING:
    import pandas as pd

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")
SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".parquet", ".arrow", ".feather", ".eval")


@contextmanager
def citing(name: str) -> Iterator[None]:
    """Put the file's name in front of any complaint about it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from error


def read_table(
    path: Path,
    columns: Columns,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    answer_is: str | None = None,
) -> Table:
    """Read a file by its extension. `columns` helps to find a header below a title."""
    if not path.is_file():
        cause = "it is a directory" if path.is_dir() else f"there is no file at {path}"
        raise UserError(f"{cause}. Give the path of a question file.")
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise UserError(f"its type is not supported. Save it as one of {', '.join(SUFFIXES)}.")
    if sheet is not None and suffix != ".xlsx":
        raise UserError("it is not a workbook. Leave out --sheet.")
    if encoding is not None and suffix not in TEXT_SUFFIXES:
        raise UserError("it is not a text file. Leave out --encoding.")
    check_size(path.stat().st_size)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"it cannot be opened ({error.strerror}).") from error
    if not data.strip():
        raise UserError("it is empty. Save or download it again.")
    if suffix in TEXT_SUFFIXES:
        content, notes = decode(data, encoding)
        table = parse_text(content, suffix, columns, answer_is)
        return replace(table, notes=notes + table.notes)
    if suffix == ".eval":
        return read_inspect_log(read_archive(data), columns)
    # openpyxl and pyarrow are slow to import.
    if suffix == ".xlsx":
        from mcqa_core.questions.reading.workbook import question_sheet

        return table_from_grid(question_sheet(data, columns, sheet), columns)
    from mcqa_core.questions.reading.arrow import read_rows

    return row_table(read_rows(data, "Parquet" if suffix == ".parquet" else "Arrow"), columns)


def row_table(rows: list[dict[str, Any]], columns: Columns) -> Table:
    return flat_table([Record(f"row {number}", row) for number, row in enumerate(rows, 1)], columns)


def frame_table(frame: pd.DataFrame, columns: Columns) -> Table:
    check_row_count(len(frame))
    if frame.columns.has_duplicates:
        raise UserError("two of its columns have one name. Rename one.")
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return row_table([_plain(row) for row in rows], columns)


def _plain(value: Any) -> Any:
    """A frame's cell without NumPy's arrays and scalars."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
