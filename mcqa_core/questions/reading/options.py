"""The shapes in which benchmarks put a question's options into one cell."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.lists import has_list, join_around, split_list
from mcqa_core.questions.reading.literals import parse_literal
from mcqa_core.questions.reading.table import cell_text, name_key, quoted

MARK_NAMES = ("labels", "label", "scores", "score", "correct", "iscorrect")
TEXT_NAMES = ("text", "choices", "options", "answer", "option", "choice", "content", "value")
LABEL_NAMES = ("label", "labels", "key", "letter")
BRACKET_OR_BULLET = re.compile(r"\s*(?:[\[{'\"]|[-*•] )")


class Options(NamedTuple):
    texts: Sequence[Any]
    labels: Sequence[Any] = ()
    is_keyed: bool = False
    """Whether the labels are keys or headers, which are text even where they mean numbers."""
    marked: int | None = None
    """The right option's index, where the options say so themselves."""
    is_split: bool = False
    """Whether the options were split from one text at their labels, and so have no others."""


def parse_options(cell: Any, separator: str | None) -> Options:
    value = parse_literal(cell)
    if isinstance(value, str):
        if separator:
            return Options(split_cell(value, separator))
        if (parts := split_list(cell_text(value))) and not join_around(*parts[:2]):
            return Options(*parts[2:], is_split=True)
    if fields := _parallel_lists(value):
        labels = next((fields[name] for name in LABEL_NAMES if name in fields), ())
        return Options(fields["text"], labels)
    if isinstance(value, list):
        return Options(value)
    if isinstance(value, dict):  # {"A": ..., "B": ...}, whose keys may come in any order
        keys = sorted(value, key=lambda label: (len(str(label)), str(label)))
        return Options([value[key] for key in keys], keys, is_keyed=True)
    advice = 'Write them as ["one", "two"], or give each a column.'
    raise UserError(f"the options are {quoted(value)}, not a list. {advice}")


def marked_options(cell: Any) -> Options:
    """Options that each have a mark, as in {"wood": 0, "iron": 1}."""
    if (marks := marks_in(cell)) is None:
        raise UserError(f"the options {quoted(cell)} are not each marked as right or wrong.")
    return Options([text for text, _ in marks], marked=only_right([mark for _, mark in marks]))


def marks_in(cell: Any) -> list[tuple[Any, float]] | None:
    """Each option with its mark, if the cell has that shape."""
    value = parse_literal(cell)
    if fields := _parallel_lists(value):
        texts, values = fields["text"], next((fields[x] for x in MARK_NAMES if x in fields), [])
    elif isinstance(value, dict):  # Parquet gives each row the keys of all rows
        texts = [text for text, mark in value.items() if mark is not None]
        values = [value[text] for text in texts]
    else:
        return None
    if len(texts) != len(values) or not (marks := as_marks(values)):
        return None
    # TruthfulQA has some empty wrong answers.
    return [(text, mark) for text, mark in zip(texts, marks, strict=True) if text != "" or mark]


def maps_texts(cell: Any) -> bool:
    """Whether the cell is a mapping whose keys are too long to be labels."""
    value = parse_literal(cell)
    is_mapping = isinstance(value, dict) and not _parallel_lists(value)
    return is_mapping and any(len(str(key).strip("().")) > 1 for key in value)


def as_marks(values: Sequence[Any]) -> list[float] | None:
    """The values as numbers, if they are two or more that lie between 0 and 1."""
    try:
        marks = [float(value) for value in values]
    except TypeError, ValueError, OverflowError:
        return None
    return marks if len(marks) > 1 and all(0 <= mark <= 1 for mark in marks) else None


def right_indices(marks: Sequence[float]) -> list[int]:
    best = max(marks, default=0)
    return [index for index, mark in enumerate(marks) if mark == best > 0]


def only_right(marks: Sequence[float]) -> int:
    if len(right := right_indices(marks)) != 1:
        raise UserError(f"{len(right)} of its options are marked as right. Mark exactly one.")
    return right[0]


def holds_options(cell: Any) -> bool:
    value = parse_literal(cell)
    return isinstance(value, list | dict) or has_list(value)


def split_cell(text: str, separator: str) -> list[str]:
    """Split at `separator`, except where it ends an HTML entity."""
    return re.findall(rf"(?:^|{re.escape(separator)})((?:&#?\w+;|[^{separator}])*)", text)


def find_separator(cells: Sequence[Any]) -> str | None:
    """The only separator that all cells have, if it gives each as many whole options."""
    if not all(isinstance(cell, str) and not BRACKET_OR_BULLET.match(cell) for cell in cells):
        return None
    separators = [x for x in "\n|;," if all(len(split_cell(cell, x)) > 1 for cell in cells)]
    if len(separators) != 1 or all(re.search(r"\d,\d| (or|and|/) ", cell) for cell in cells):
        return None
    rows = [split_cell(cell.strip(), separators[0]) for cell in cells]
    is_balanced = all(text.count("(") == text.count(")") for row in rows for text in row)
    return separators[0] if is_balanced and len(set(map(len, rows))) == 1 else None


def check_semicolons(cells: Sequence[Any]) -> None:
    """Wrong answers with another separator between them would be read as one."""
    texts = [str(cell) for cell in cells if not holds_options(cell)]
    if texts and all(";" not in text and re.search(r"[,|\n]", text) for text in texts):
        raise UserError(
            f"{quoted(texts[0])} could be one wrong answer or several. Put semicolons between "
            'them, or write them as ["one", "two"].'
        )


def parse_wrong_answers(cell: Any) -> list[Any]:
    """The cell of a column such as `incorrect_answers`: a list, or text with semicolons."""
    value = parse_literal(cell)
    answers = value if isinstance(value, list) else split_cell(cell_text(value), ";")
    return [answer for answer in answers if cell_text(answer)]


def _parallel_lists(value: Any) -> dict[str, list] | None:
    """The lists of {"text": [...], "label": [...]}, or of [{"text": ..., "label": ...}, ...]."""
    if isinstance(value, list) and set(map(type, value)) == {dict}:
        value = {name: [item.get(name) for item in value] for name in value[0]}
    if not isinstance(value, dict):
        return None
    fields = {name_key(str(key)): items for key, items in value.items() if isinstance(items, list)}
    texts = next((fields[name] for name in TEXT_NAMES if name in fields), None)
    return None if texts is None else fields | {"text": texts}
