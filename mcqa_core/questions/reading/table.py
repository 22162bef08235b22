"""The shape that every file format is read into, and how a cell becomes text."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from mcqa_core.errors import UserError

MAX_ROWS = 1_000_000
MAX_MEGABYTES = 500
BYTES_PER_CELL = 8
PROBLEMS_SHOWN = 5
NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")

Columns = Mapping[str, str]
"""The name of the column, or columns, that each role is given."""


@dataclass(frozen=True, slots=True)
class Record:
    location: str
    """Where a person finds it, such as `line 7`."""
    cells: Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    records: Sequence[Record]
    notes: tuple[str, ...] = ()
    roles: Columns | None = None
    """Each role's column, where their places and not their names decide it."""


@dataclass(frozen=True)
class Unreadable:
    """A cell whose text cannot be known. It is an error only if its column is used."""

    reason: str


type Cell = str | Unreadable


@lru_cache(maxsize=1024)
def name_key(name: str) -> str:
    """`Correct Answer`, `correct_answer` and `correctAnswer` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def cell_text(value: Any) -> str:
    """A cell as typed, less the differences that nobody can see. Empty if it has no value."""
    if isinstance(value, str):
        text = value.strip()
        return text if text.isascii() and text.isprintable() else _tidy(text)
    if value is None or value != value:  # pandas writes a missing value as NaN
        return ""
    if isinstance(value, int | float | Decimal):
        return str(value)
    if isinstance(value, Unreadable):
        raise UserError(value.reason)
    raise UserError(f"expected text but found the {type(value).__name__} {quoted(value)}.")


def _tidy(text: str) -> str:
    if found := NOT_TEXT.search(text):
        raise UserError(f"{quoted(text)} holds {found[0]!a}, which is not a character. Remove it.")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")
    return unicodedata.normalize("NFC", text)


def quoted(value: Any, width: int = 60) -> str:
    """A value for a message, short enough for one line."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def check_row_count(count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"it has more than {MAX_ROWS:,} rows. Split it, or save a sample of it.")


def check_size(byte_count: int = 0, cell_count: int = 0) -> None:
    """Refuse content above the limit, whether it is the file's or what that expands to."""
    if byte_count + BYTES_PER_CELL * cell_count > MAX_MEGABYTES * 10**6:
        raise UserError(f"its content is larger than {MAX_MEGABYTES} MB. Split or sample it.")


def read_each[Located: Any, Result](
    rows: Iterable[Located], read: Callable[[Located], Result]
) -> list[Result]:
    """What `read` makes of each row, or one refusal with the `location` of all that it refuses."""
    results, problems = [], []
    for row in rows:
        try:
            results.append(read(row))
        except UserError as error:
            problems.append(f"{row.location}: {error}")
    if problems:
        raise refuse_rows(problems)
    return results


def refuse_rows(problems: Sequence[str], advice: str = "") -> UserError:
    """One error for all the bad rows, so that they can be mended in one go."""
    lines = list(problems[:PROBLEMS_SHOWN])
    if len(problems) > PROBLEMS_SHOWN:
        lines.append(f"... and {len(problems) - PROBLEMS_SHOWN:,} more.")
    if len(problems) > 1:
        lines.insert(0, f"{len(problems):,} rows cannot be read.")
    return UserError("\n  ".join([*lines, advice]).rstrip())
