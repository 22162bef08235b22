"""Decide which columns hold the passage, the question, the options, the answer, id and group."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count, takewhile
from typing import Any

from mcqa_core.errors import UserError
from mcqa_core.questions.reading import options as shapes
from mcqa_core.questions.reading.lists import has_list
from mcqa_core.questions.reading.roles import PASSAGE_OR_QUESTION, USUAL_NAMES
from mcqa_core.questions.reading.table import Columns, Table, name_key, quoted

OPTION_COLUMN = re.compile(
    r"(option|opt|op|choice|answerchoice|answer|ans|alternative|ending|sol|solution|mcanswer"
    r"|hyp|hypothesis|)([a-z]|\d\d?)"
)
DISTRACTOR_COLUMN = re.compile(r"(distractor|incorrect|wrong)(answer|option|choice)?([a-z]|\d*)")
WORDS = re.compile(r"\s|^\D+$")
"""Text that is no number and no id."""
ID = re.compile(r"[\w.-]*\d[\w.-]*", re.ASCII)
RUNNING_TEXT = re.compile(r"\w \S*[^\W\d][.?!](?!\w)|[\u3002\uff1f]|(?: \S+){7}")
"""The end of a sentence, or eight words."""
SAMPLED_ROWS = 50


class Shape(Enum):
    """Where a row has its options."""

    COLUMNS = auto()
    LIST = auto()
    MARKS = auto()
    """In one cell that also says which is right."""
    DISTRACTORS = auto()
    """The distractors have their own columns, and the answer column has the right option's text."""
    IN_QUESTION = auto()


@dataclass(frozen=True)
class Layout:
    question: str
    passage: tuple[str, ...]
    id: str | None
    group: str | None
    answers: tuple[str, ...]
    """The answer's column, then any that could disambiguate it."""
    shape: Shape = Shape.IN_QUESTION
    options: tuple[str, ...] = ()
    separator: str | None = None
    """The delimiter in a cell of unlabelled options, such as `wood,iron`."""
    reasoning: str | None = None

    def list_columns(self) -> list[str]:
        prompt_columns = (*self.passage, self.question, *self.options, self.reasoning)
        return [name for name in (self.id, *prompt_columns, *self.answers[:1], self.group) if name]


def find_layout(table: Table, requested: Columns) -> Layout:
    """Match columns to roles: by the user's choice (role -> name), else by their usual names."""
    for role in requested.keys() - USUAL_NAMES.keys():
        raise UserError(f"--column has no role '{role}'. The roles: {', '.join(USUAL_NAMES)}.")
    names_by_role = _match_columns_to_roles(table, requested)
    # With no question, and no other text column, the options continue the passage.
    if not (
        question := next(iter(names_by_role["question"] or names_by_role["passage"][-1:]), None)
    ):
        raise _build_missing_error("question", table.columns)
    if "passage" not in requested:
        names_by_role["passage"] += [
            name
            for name in names_by_role["question"]
            if _is_separate_passage(table, name, question)
        ]
    layout = Layout(
        question,
        passage=tuple(name for name in names_by_role["passage"] if name != question),
        id=next(iter(names_by_role["id"]), None),
        group=next(iter(names_by_role["group"]), None),
        answers=tuple(names_by_role["answer"]),
        reasoning=next(iter(names_by_role["reasoning"]), None),
    )
    option_columns = names_by_role["options"][: None if requested.get("options") else 1]
    has_options = any(map(shapes.holds_options, _sample_cells(table, *option_columns)))
    # Beside columns A to D, one named `choice` is something else.
    if option_columns and "options" not in requested and not has_options:
        option_columns = [] if _find_option_columns(table.columns) else option_columns
    layout = _add_option_layout(layout, table, option_columns)
    unused_cells = _sample_cells(table, *(set(table.columns) - set(layout.list_columns())))
    if not names_by_role["question"] and any(WORDS.search(str(x)) for x in unused_cells):
        raise _build_missing_error("question", table.columns)
    return layout


def is_header(cells: Sequence[str], requested: Columns) -> bool:
    """Whether a row names a question, its options and an answer."""
    try:
        find_layout(Table(tuple(cell for cell in cells if cell), ()), requested)
    except UserError:
        return False
    return True


def is_usual_name(name: str) -> bool:
    return any(name_key(name) in aliases for aliases in USUAL_NAMES.values())


def _match_columns_to_roles(table: Table, requested: Columns) -> dict[str, list[str]]:
    """The requested columns of each role, or else those of its usual names that are not empty."""
    names = table.columns
    names_by_role = {}
    for role, value in requested.items():
        is_list = role in ("options", "passage") and value not in names
        parts = value.split(",") if is_list else [value]
        names_by_role[role] = [_resolve_column(name.strip(), names) for name in parts if name]
    reserved_names = {
        name for role in names_by_role.keys() - {"id"} for name in names_by_role[role]
    }
    keys = {name_key(name) for name in names if name not in reserved_names}
    for role, aliases in USUAL_NAMES.items():
        if role not in names_by_role:
            matches = [_resolve_column(key, names) for key in aliases if key in keys]
            nonempty = [name for name in matches if _has_values(table, name)]
            names_by_role[role] = nonempty or (matches if role in ("question", "answer") else [])
    if "passage" not in requested:
        text_columns = (name for name in names_by_role["passage"] if not _contains_ids(table, name))
        names_by_role["passage"] = sorted(text_columns, key=names.index)
    if "reasoning" not in requested:
        names_by_role["reasoning"] = [
            name for name in names_by_role["reasoning"] if _contains_sentences(table, name)
        ]
    return names_by_role


def _contains_sentences(table: Table, name: str) -> bool:
    """False for a category such as `deductive`, a flag or nested fields."""
    values = (record.cells.get(name) for record in table.records)
    return any(isinstance(value, str) and RUNNING_TEXT.search(value) for value in values)


def _has_values(table: Table, name: str) -> bool:
    values = (record.cells.get(name) for record in table.records)
    return not table.records or any(value not in (None, "", []) for value in values)


def _contains_ids(table: Table, name: str) -> bool:
    """Whether a column such as `paragraph` only points to a text, as 7 or `doc7.pdf` does."""
    values = [str(value) for value in _sample_cells(table, name) if value not in (None, "")]
    return bool(values) and all(map(ID.fullmatch, values))


def _is_separate_passage(table: Table, name: str, question: str) -> bool:
    """Whether a column such as `text` is a passage, and not the question in other words."""
    pairs = zip(_sample_cells(table, question), _sample_cells(table, name), strict=True)
    repeats_question = any(str(question_text).strip() in str(text) for question_text, text in pairs)
    return name_key(name) in PASSAGE_OR_QUESTION and not repeats_question


def _sample_cells(table: Table, *names: str) -> list[Any]:
    return [record.cells.get(name) for record in table.records[:SAMPLED_ROWS] for name in names]


def _add_option_layout(layout: Layout, table: Table, option_columns: Sequence[str]) -> Layout:
    free_columns = [name for name in table.columns if name not in layout.list_columns()]
    # Beside an answer, {"A": 0, "B": 1} is two numbers with their labels.
    cells = _sample_cells(table, *option_columns)
    is_labelled = layout.answers and not any(map(shapes.maps_texts, cells))
    if len(option_columns) == 1 and not is_labelled and _find_marked_column(table, option_columns):
        return replace(layout, shape=Shape.MARKS, options=tuple(option_columns), answers=())
    if options := tuple(option_columns) or _find_option_columns(free_columns):
        shape = Shape.COLUMNS if len(options) > 1 else Shape.LIST
    elif options := _find_distractor_columns(free_columns):
        shape = Shape.DISTRACTORS
        if len(options) == 1 and name_key(options[0]).endswith("s"):
            shapes.check_semicolons(_sample_cells(table, *options))
    elif marked_column := _find_marked_column(table, free_columns):
        return replace(layout, shape=Shape.MARKS, options=(marked_column,), answers=())
    # A passage may list other things, so it is trusted only if every column has a role.
    elif any(
        _has_lists(table, x) for x in (layout.question, *(() if free_columns else layout.passage))
    ):
        shape = Shape.IN_QUESTION
    else:
        raise _build_missing_error("options", table.columns)
    if not layout.answers:
        raise _build_missing_error("answer", table.columns, set(free_columns) - set(options))
    if shape is Shape.LIST and not _has_lists(table, *options):
        cells = [record.cells.get(options[0]) for record in table.records]
        layout = replace(layout, separator=shapes.find_separator(cells))
    return replace(layout, shape=shape, options=options)


def _resolve_column(column_name: str, names: Sequence[str]) -> str:
    matches = [name for name in names if name == column_name]
    matches = matches or [name for name in names if name_key(name) == name_key(column_name)]
    if not matches:
        raise UserError(
            f"it has no column '{column_name}'. {_describe_columns(names)} Correct --column."
        )
    if len(matches) > 1:
        raise UserError(f"{len(matches)} columns are named '{column_name}'. Rename all but one.")
    return matches[0]


def _find_distractor_columns(names: Sequence[str]) -> tuple[str, ...]:
    matches = (name for name in names if DISTRACTOR_COLUMN.fullmatch(name_key(name)))
    return tuple(_resolve_column(name, names) for name in matches)


def _find_option_columns(names: Sequence[str]) -> tuple[str, ...]:
    """Columns such as A, B, C or option_1, option_2, sorted by their suffix."""
    by_pattern: dict[tuple[str, bool], dict[int, str]] = {}
    for name in names:
        if match := OPTION_COLUMN.fullmatch(name_key(name)):
            stem, suffix = match.groups()
            index = int(suffix) if suffix.isdigit() else ord(suffix) - ord("a")
            by_pattern.setdefault((stem, suffix.isdigit()), {})[index] = _resolve_column(
                match[0], names
            )
    candidates = []
    for (_, is_numbered), by_index in by_pattern.items():
        indices = list(takewhile(by_index.__contains__, count(is_numbered and 0 not in by_index)))
        if indices and (after_gap := by_index.get(indices[-1] + 2)):
            raise UserError(
                f"an option column is missing between '{by_index[indices[-1]]}' and '{after_gap}'. "
                "Add it, or list the columns with --column options=NAME,NAME,..."
            )
        if len(indices) > 1:
            candidates.append(tuple(by_index[index] for index in indices))
    if len(candidates) > 1:
        choices = " or ".join(f"--column options={','.join(series)}" for series in candidates)
        raise UserError(f"several sets of columns could be the options. Choose with {choices}.")
    return candidates[0] if candidates else ()


def _find_marked_column(table: Table, candidates: Sequence[str]) -> str | None:
    """The column that marks its options. Prefers one right answer per row, then most options."""
    sort_keys = {}
    for name in candidates:
        if any(map(shapes.marks_in, _sample_cells(table, name))):
            rows = [shapes.marks_in(record.cells.get(name)) or [] for record in table.records]
            error_count = sum(
                len(shapes.right_indices([mark for _, mark in row])) != 1 for row in rows
            )
            sort_keys[name] = error_count, -sum(map(len, rows))
    return min(sort_keys, key=sort_keys.__getitem__, default=None)


def _has_lists(table: Table, name: str) -> bool:
    cells = _sample_cells(table, name)
    return 2 * sum(map(has_list, cells)) > len(cells)


def _build_missing_error(
    role: str, names: Sequence[str], candidates: Iterable[str] = ()
) -> UserError:
    example = "NAME,NAME,..." if role == "options" else "NAME"
    other_keys = [name_key(name) for name in names if not is_usual_name(name)]
    has_other = any(role == "options" or not OPTION_COLUMN.fullmatch(key) for key in other_keys)
    advice = (
        f"Say which it is with --column {role}={example}" if has_other or candidates else "Add one."
    )
    return UserError(f"no column is recognised as the {role}. {_describe_columns(names)} {advice}")


def _describe_columns(names: Sequence[str]) -> str:
    return f"Its columns are {', '.join(quoted(name) for name in names[:30])}."
