"""Make a flat table of records that hold objects and lists of questions."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.roles import USUAL_NAMES
from mcqa_core.questions.reading.table import Columns, Record, Table, check_row_count, name_key

WRAPPER_KEYS = ("data", "questions", "examples", "items", "problems", "qas", "results", "quiz")
ROW_KEYS = {*USUAL_NAMES["question"], *USUAL_NAMES["options"], *USUAL_NAMES["answer"]}
SHARED_KEYS = {*USUAL_NAMES["passage"], *USUAL_NAMES["group"], "text"}
PARALLEL_LISTS = {"questions": "question", "options": "options", "answers": "answer"}


def flat_table(records: Sequence[Record], columns: Columns) -> Table:
    """A record for each question. A dotted path in `columns` becomes a column of that name."""
    paths = [name.strip() for names in columns.values() for name in names.split(",") if "." in name]
    row_keys = ROW_KEYS | {name_key(columns.get("question", "question").partition(".")[0])}
    flat = []
    for record in records:
        for inner in _unwrap(record, row_keys):
            cells = _lifted(inner.cells)
            for path in paths:
                if (value := follow_path(inner.cells, path.split("."))) is not None:
                    cells = {**cells, path: value}
            flat.append(inner if cells is inner.cells else Record(inner.location, cells))
        check_row_count(len(flat))
    return Table(tuple(dict.fromkeys(name for record in flat for name in record.cells)), flat)


def _unwrap(record: Record, row_keys: Set[str]) -> Iterator[Record]:
    """The questions that a record lists, with the passage and group that stand beside them."""
    items = None if "question" in record.cells else _find_items(record.cells, row_keys)
    if items is None:
        yield record
        return
    shared = {name: cell for name, cell in record.cells.items() if name_key(name) in SHARED_KEYS}
    prefix = "" if record.location == "line 1" else f"{record.location}, "
    for number, item in enumerate(items, 1):
        yield from _unwrap(Record(f"{prefix}item {number}", shared | item), row_keys)


def _find_items(cells: Mapping[str, Any], row_keys: Set[str]) -> list[dict[str, Any]] | None:
    """The only list of question objects; objects under their ids; or a list for each field."""
    lists = {name: x for name, x in cells.items() if type(x) is list and {*map(type, x)} <= {dict}}
    names = [name for name in lists if name in WRAPPER_KEYS]
    # Beside a question or an answer, a list under any other key holds options or metadata.
    if lists and row_keys.isdisjoint(map(name_key, _lifted(cells))):
        keys = {name: set(map(name_key, _lifted(x[0]))) for name, x in lists.items() if x}
        names = [name for name in keys if len(keys[name] & row_keys) > 1] or names or list(lists)
        if len(names) > 1:
            raise UserError(f"it has several lists of records, {names[:9]}. Save one alone.")
    if len(names) == 1:
        return lists[names[0]]
    if len(cells) > 1 and all(isinstance(x, dict) and _has_question(x) for x in cells.values()):
        return [{"id": key} | item for key, item in cells.items()]
    fields = [field for name in PARALLEL_LISTS if isinstance(field := cells.get(name), list)]
    if len(fields) == len(PARALLEL_LISTS) and len(set(map(len, fields))) == 1:
        rows = zip(*fields, strict=True)
        return [dict(zip(PARALLEL_LISTS.values(), row, strict=True)) for row in rows]
    return None


def _lifted(cells: Mapping[str, Any]) -> Mapping[str, Any]:
    """The fields of the one object that holds the question, as if they stood beside it."""
    if dict not in map(type, cells.values()) or _has_question(cells):
        return cells
    objects = {name: _lifted(value) for name, value in cells.items() if isinstance(value, dict)}
    holders = [name for name, inner in objects.items() if _has_question(inner)]
    if len(holders) != 1:
        return cells
    return {**{name: cells[name] for name in cells if name not in holders}, **objects[holders[0]]}


def follow_path(value: Any, path: Sequence[str]) -> Any:
    for step in path:
        if isinstance(value, list):
            value = dict(zip(map(str, range(len(value))), value, strict=True))
        value = value.get(step) if isinstance(value, Mapping) else None
    return value


def _has_question(cells: Mapping[str, Any]) -> bool:
    texts = (name for name, value in cells.items() if isinstance(value, str))
    return any(name_key(name) in USUAL_NAMES["question"] for name in texts)
