"""Parse each record into a question and its options, or report what is wrong with it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import multimode
from typing import Any

from mcqa_core.errors import UserError
from mcqa_core.questions.mentions import find_letters
from mcqa_core.questions.reading import lists
from mcqa_core.questions.reading import options as shapes
from mcqa_core.questions.reading.labels import CLOSE, SERIES, UNAMBIGUOUS_LABEL, split_labels
from mcqa_core.questions.reading.layout import Layout, Shape
from mcqa_core.questions.reading.literals import parse_literal
from mcqa_core.questions.reading.options import Options
from mcqa_core.questions.reading.table import Record, cell_text, name_key, quoted, read_each

MIN_OPTIONS, MAX_OPTIONS = 2, 26
MAX_CHARACTERS = 100_000
"""For a passage, a question and its options together."""
CLAUSE_END = re.compile(r"\w,? (?:and|but|while|whereas)\Z|[.,;!] .*\?")


@dataclass(slots=True)
class Row:
    """A question whose answer is not yet interpreted. See `Options` for the last four fields."""

    location: str
    cells: Mapping[str, Any]
    id: str
    group: str
    passage: str
    text: str
    options: tuple[str, ...]
    labels: Sequence[str]
    is_numbered: bool
    marked: int | None
    is_split: bool


def parse_rows(records: Sequence[Record], layout: Layout) -> list[Row]:
    rows = read_each(records, partial(_parse_row, layout))
    usual_count = max(multimode(len(row.options) for row in rows))
    read_each((row for row in rows if len(row.options) < usual_count), _check_last_option)
    labelled = [
        (row, split)
        for row in rows
        if not row.is_split
        and (split := split_labels(strip_padding(row.options), row.passage, row.text))
    ]
    for row, (texts, marks) in labelled:
        # `B. subtilis` has no label, unless most rows have labels.
        if 2 * len(labelled) > len(rows) or UNAMBIGUOUS_LABEL.match(row.options[0]):
            if not any(tuple(map(str.lower, marks)) == x[: len(marks)] for x in SERIES):
                raise UserError(
                    f"{row.location}: its options start with {', '.join(marks)}, out of order, so "
                    "a letter could mean a label or a position. Sort them, or remove the labels."
                )
            row.options, row.labels = (*texts, *row.options[len(texts) :]), row.labels or marks
    read_each(rows, _remove_lists)
    return rows


def _parse_row(layout: Layout, record: Record) -> Row:
    cells = record.cells
    if not (text := cell_text(cells.get(layout.question))):
        raise UserError(f"the question ('{layout.question}') is empty. Fill it in.")
    passage = _parse_passage(cells, layout.passage) if layout.passage else ""
    given = _parse_options(cells, layout)
    options = list(map(cell_text, given.texts))
    if len(passage) + len(text) + sum(map(len, options)) > MAX_CHARACTERS:
        raise UserError(f"it is longer than {MAX_CHARACTERS:,} characters. Shorten it.")
    # Options that are just A, B, ... may stand for a list in the question.
    if all(x.strip("(.)").lower() == y for x, y in zip(options, SERIES[0], strict=False) if x):
        # With no passage, "A. is red. B. is blue." is the whole question.
        if (split := _extract_options(text, given)) and (split[0] or passage):
            text, given = split
        elif not re.search(r"\bA:", passage) and (split := _extract_options(passage, given)):
            passage, given = split
        elif not options or lists.UNSPLIT_LIST.match(text):
            raise UserError(f"its question has no list with consecutive labels. {lists.ADVICE}")
        options = list(map(cell_text, given.texts))
    labels = list(map(cell_text, given.labels))
    if labels and not len(options) == len(labels) == len(set(labels)):
        raise UserError(f"the labels are {quoted(labels)}. Give each option one label of its own.")
    renamed = {x for x, y in zip(labels, SERIES[0], strict=False) if x.isalpha() and x.lower() != y}
    if renamed and renamed & find_letters("\n".join(options)):
        raise UserError(f"an option may name its labels, {quoted(labels)}. Relabel them A, B, ...")
    while options and not options[-1]:  # a row with fewer options than the table has columns
        options.pop()
    _check_options(options, given.marked)
    return Row(
        record.location,
        cells,
        id=cell_text(cells.get(layout.id)) if layout.id else "",
        group=cell_text(cells.get(layout.group)) if layout.group else "",
        passage="" if " " in passage and passage in text else passage,
        text=text,
        options=tuple(options),
        labels=tuple(labels[: len(options)]),
        is_numbered=given.is_keyed or (bool(labels) and not isinstance(given.labels[0], str)),
        marked=given.marked,
        is_split=given.is_split,
    )


def _parse_passage(cells: Mapping[str, Any], columns: Sequence[str]) -> str:
    """Several columns, or a list of texts such as the turns of a dialogue, give a line each."""
    parts = []
    for column in columns:
        if isinstance(cell := cells.get(column), dict):
            fix = f"Choose with --column passage={column}.PART"
            raise UserError(f"the passage has the parts {quoted(list(cell))}. {fix}")
        lines = parse_literal(cell)
        is_list = isinstance(lines, list) and all(isinstance(line, str) for line in lines)
        parts.append("\n".join(map(cell_text, lines)) if is_list else cell_text(cell))
    return "\n".join(dict.fromkeys(filter(None, parts)))


def _parse_options(cells: Mapping[str, Any], layout: Layout) -> Options:
    values = [cells.get(name) for name in layout.options]
    match layout.shape:
        case Shape.LIST:
            return shapes.parse_options(values[0], layout.separator)
        case Shape.MARKS:
            return shapes.marked_options(values[0])
        case Shape.DISTRACTORS:
            texts = [cells.get(layout.answers[0])]
            for name, value in zip(layout.options, values, strict=True):
                is_list = name_key(name).endswith("s") or isinstance(value, list)
                texts += shapes.parse_wrong_answers(value) if is_list else [value]
            return Options(texts, marked=0)
    # Bare numbers in a header are labels. `option1` says less: it may count from 0.
    is_keyed = "".join(layout.options).isdigit()
    return Options(values, layout.options if is_keyed else (), is_keyed)


def _extract_options(text: str, given: Options) -> tuple[str, Options] | None:
    """The rest of a text that lists the options, and those options. `given` may be bare labels."""
    count = sum(bool(cell_text(option)) for option in given.texts)
    if not (parts := lists.split_list(text, count)):
        return None
    before, after, texts, labels = parts
    # Letters may point into sentences: "He (A) go (B) home", "A. is red and B. is blue".
    clause_ends = (CLAUSE_END.search(option + after[:1]) for option in texts)
    if count and before[-1:] != "\n" and (re.search(r"\w \Z", before) or any(clause_ends)):
        return None
    if count not in (0, len(texts)):
        raise UserError(f"it has {count} labels as its options, but lists {quoted(texts)}.")
    return lists.join_around(before, after), Options(texts, labels, False, given.marked, True)


def _check_options(options: Sequence[str], marked: int | None) -> None:
    if marked is not None and not any(options[marked : marked + 1]):
        raise UserError("the right answer is empty. Fill it in.")
    if "" in options:
        raise UserError(
            f"option {options.index('') + 1} is empty, but a later one is not. Fill it in; "
            "pandas, for one, turns the options None and NA into empty cells."
        )
    if not MIN_OPTIONS <= len(options) <= MAX_OPTIONS:
        expected = f"a question needs {MIN_OPTIONS} to {MAX_OPTIONS} options"
        raise UserError(f"{expected}, and this has {len(options)}: {quoted(options)}.")


def _check_last_option(row: Row) -> None:
    """In a row with fewer options than usual, the next label may have been read as text."""
    next_label = f"(?:{SERIES[0][len(row.options)]}|{len(row.options) + 1}){CLOSE}"
    if row.is_split and re.search(rf"(?i:{next_label})\s*\S", row.options[-1]):
        raise UserError(f"{quoted(row.options[-1])} could be two options. {lists.ADVICE}")


def _remove_lists(row: Row) -> None:
    """A text that lists the options would show them twice, and first in every format."""
    options = strip_padding(row.options)
    text = lists.remove_list(row.text, options)
    passage = row.passage and lists.remove_list(row.passage, options, is_passage=True)
    if not text and not passage:
        raise UserError("the question is only a list of its options. Add one.")
    row.text, row.passage = text or passage, passage if text else ""


def strip_padding(options: tuple[str, ...]) -> tuple[str, ...]:
    """The options without the `N/A` that pads a short list."""
    while len(options) > MIN_OPTIONS and options[-1] == "N/A":
        options = options[:-1]
    return options
