"""Excel workbooks: find the sheet of questions, and read its cells as they are shown.

openpyxl opens the workbook and its styles. The cells are taken from its XML parser, as its own cell
objects take longer to make than all the rest, and hold a formula or its result but never both.
"""

import io
import re
import warnings
from collections.abc import Callable, Mapping
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache
from string import digits
from typing import Any
from xml.etree.ElementTree import Element

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_date_format
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.grid import GridRow, holds_questions
from mcqa_core.questions.reading.table import Cell, Columns, Unreadable, check_size, quoted

PLAIN_FORMATS = ("General", "@")
SIMPLE_FORMAT = re.compile(
    r'(?:["\\]?(?P<currency>[$£€])"?)?(?P<thousands>#,##)?'
    r"(?P<digits>0+)(?:\.(?P<decimals>0+))?(?P<percent>%)?"
)
EXCEL_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)  # enough digits for any double
SCRIPTS = {
    "superscript": dict(zip("0123456789+-−=()nix ", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾ⁿⁱˣ ", strict=True)),
    "subscript": dict(zip("0123456789+-−=()nix ", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎ₙᵢₓ ", strict=True)),
}
ORDINAL_ENDINGS = ("st", "nd", "rd", "th")
DATE = "a date or time (Excel makes dates of 1/2 and 3-4)"

ROW, MERGE, VALUE, FORMULA, SHARED, INLINE, TEXT, RUN, FONT, POSITION = (
    f"{{{SHEET_MAIN_NS}}}{tag}"
    for tag in ("row", "mergeCell", "v", "f", "si", "is", "t", "r", "rPr", "vertAlign")
)


class _Workbook(ExcelReader):
    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):
            for _, element in iterparse(self.archive.open(part.PartName[1:])):
                if element.tag == SHARED:
                    self.shared_strings.append(_text(element))
                    element.clear()


def question_sheet(data: bytes, columns: Columns, name: str | None) -> list[GridRow]:
    """The rows of the named sheet, else of the one that holds questions, else of the longest."""
    try:
        with warnings.catch_warnings():
            # openpyxl warns of styles and drop-down lists that it would lose on saving.
            warnings.simplefilter("ignore", UserWarning)
            sheets = {sheet.title: _rows(sheet) for sheet in _candidates(data, name)}
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise UserError(
            f"it is not a readable xlsx workbook ({error}). Save it again, with no password."
        ) from error
    names = [name for name, rows in sheets.items() if holds_questions(rows, columns)]
    if len(names) > 1:
        raise UserError(
            f"the sheets {', '.join(map(repr, names))} all hold questions. "
            "Choose one with --sheet NAME."
        )
    return sheets[names[0]] if names else max(sheets.values(), key=len, default=[])


def _candidates(data: bytes, name: str | None) -> list[Any]:
    book = _Workbook(io.BytesIO(data), read_only=True)
    check_size(sum(part.file_size for part in book.archive.infolist()))
    book.read()
    sheets = book.wb.worksheets
    if name is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if named := [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]:
        return named
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    raise UserError(f"it has no sheet {name!r}. Give --sheet one of {titles}.")


def _rows(sheet: Any) -> list[GridRow]:
    @cache
    def number_format(style: str) -> str:
        return ReadOnlyCell(sheet, 0, 0, None, style_id=int(style)).number_format

    rows: dict[int, list[Cell]] = {}
    number = byte_count = cell_count = 0
    for _, element in iterparse(sheet._get_source()):
        if element.tag == ROW:
            number = int(float(element.get("r", number + 1)))
            cells = _cells(element, number, sheet._shared_strings, number_format)
            element.clear()
            content = "".join(map(str, cells))
            byte_count, cell_count = byte_count + len(content), cell_count + len(cells)
            check_size(byte_count, cell_count)
            if content.strip():
                rows[number] = cells
        elif element.tag == MERGE:
            _fill_down(rows, element.get("ref"))
    width = max(map(len, rows.values()), default=0)
    check_size(cell_count=width * len(rows))
    return [GridRow(f"row {n}", cells + [""] * (width - len(cells))) for n, cells in rows.items()]


def _cells(
    row: Element, number: int, shared: list[Cell], number_format: Callable[[str], str]
) -> list[Cell]:
    cells: list[Cell] = []
    column = 0
    for cell in row:
        letters = cell.get("r", "").rstrip(digits)
        column = column_index_from_string(letters) if letters else column + 1
        shown = _shown(cell, shared, number_format)
        if isinstance(shown, Unreadable):
            shown = Unreadable(f"cell {get_column_letter(column)}{number} holds {shown.reason}")
        cells += [""] * (column - len(cells))  # empty cells are not saved
        cells[column - 1] = shown
    return cells


def _fill_down(rows: dict[int, list[Cell]], merged: str) -> None:
    """A cell that is merged over several rows belongs to each."""
    left, top, _, bottom = range_boundaries(merged)
    if value := rows.get(top, [])[left - 1 : left]:
        for number in range(top + 1, bottom + 1):
            if cells := rows.get(number):
                cells += [""] * (left - 1 - len(cells))
                cells[left - 1 : left] = value


def _shown(cell: Element, shared: list[Cell], number_format: Callable[[str], str]) -> Cell:
    value = cell.findtext(VALUE)
    match cell.get("t", "n"):
        case "inlineStr" if (inline := cell.find(INLINE)) is not None:
            return _text(inline)
        case "n" if not value and cell.find(FORMULA) is not None:
            return _unreadable("a formula with no saved result")
        case _ if not value:
            return ""
        case "s":
            return shared[int(value)]
        case "n":
            return _number(float(value), number_format(cell.get("s") or "0"))
        case "b":
            return "TRUE" if int(value) else "FALSE"
        case "d":
            return _unreadable(DATE)
        case "e":
            return _unreadable(f"the error {value}")
    return unescape(value)  # the result of a formula


def _text(string: Element) -> Cell:
    """Text, with its raised or lowered parts. Without them, 10³ would be 103."""
    pieces = [string.findtext(TEXT, "")]
    for run in string.findall(RUN):
        text, script = run.findtext(TEXT, ""), run.find(f"{FONT}/{POSITION}")
        position = "" if script is None else script.get("val")
        if position in SCRIPTS and text.strip() not in ORDINAL_ENDINGS:
            if not set(text) <= SCRIPTS[position].keys():
                return Unreadable(
                    f"the {position} {quoted(text)}, which plain text cannot show. "
                    "Type it with ^ or _, as in x^a."
                )
            text = "".join(SCRIPTS[position][character] for character in text)
        pieces.append(text)
    return unescape("".join(pieces))  # Excel writes a carriage return as _x000D_


def _number(value: float, number_format: str) -> Cell:
    kept = f"{value:.15g}"  # what Excel keeps of a number
    if number_format in PLAIN_FORMATS:
        return kept
    if pattern := SIMPLE_FORMAT.fullmatch(number_format):
        return _formatted(Decimal(kept), pattern.groupdict(default=""))
    if is_date_format(number_format):
        return _unreadable(DATE)
    return _unreadable(f"{kept} in the number format {number_format!r}")


def _formatted(number: Decimal, parts: Mapping[str, str]) -> str:
    """Excel stores 10%, 1.50 and 007 as 0.1, 1.5 and 7, with a format that restores them."""
    size = abs(number) * (100 if parts["percent"] else 1)
    rounded = EXCEL_ROUNDING.quantize(size, Decimal(10) ** -len(parts["decimals"]))
    whole, point, fraction = format(rounded, ",f" if parts["thousands"] else "f").partition(".")
    sign = "-" if number < 0 else ""
    whole = whole.zfill(len(parts["digits"]))
    return f"{sign}{parts['currency']}{whole}{point}{fraction}{parts['percent']}"


def _unreadable(content: str) -> Unreadable:
    return Unreadable(
        f"{content}. Format the cell as text and type it again, or save the sheet as CSV UTF-8."
    )
