"""Stop where a column with no role holds running text: the questions may be about it."""

import shlex
from itertools import islice

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.layout import RUNNING_TEXT, SAMPLED_ROWS, Layout, Shape
from mcqa_core.questions.reading.literals import parse_literal
from mcqa_core.questions.reading.roles import ASIDE, PASSAGE_OR_QUESTION
from mcqa_core.questions.reading.table import Record, Table, name_key, quoted

WRITTEN_FOR_THE_MODEL = ("instruction", "instructions", "prompt", "hint")
"""Here two words are enough."""


def check_leftovers(table: Table, layout: Layout) -> None:
    used = (*layout.list_columns(), *layout.answers)
    for name in table.columns:
        if name in used or ASIDE.search(name_key(name)):
            continue
        filled = (record for record in table.records if record.cells.get(name) not in (None, ""))
        sample = list(islice(filled, SAMPLED_ROWS))
        texts = [text for record in sample if (text := _new_text(record, name, layout))]
        if texts and 2 * len(texts) >= len(sample):
            raise _doubt(table, layout, name, texts[0])


def _new_text(record: Record, name: str, layout: Layout) -> str | None:
    """The cell's running text, unless it is part of what is asked, or a prompt made from it."""
    value = parse_literal(record.cells[name])
    shown = " ".join(str(record.cells.get(used)) for used in layout.list_columns()).casefold()
    question = str(record.cells.get(layout.question) or "").strip().casefold()
    for text in value if isinstance(value, list) else [value]:
        folded = text.strip().casefold() if isinstance(text, str) else ""
        if folded in shown or (" " in question and question in folded):
            continue
        if RUNNING_TEXT.search(text) or (" " in folded and name_key(name) in WRITTEN_FOR_THE_MODEL):
            return text
    return None


def _doubt(table: Table, layout: Layout, name: str, text: str) -> UserError:
    def passage(*names: str) -> str:
        return "--column " + shlex.quote(f"passage={','.join((*layout.passage, *names))}")

    def is_full(column: str) -> bool:
        return all(record.cells.get(column) for record in table.records)

    choices = [f"{passage(name)}  shows it before the question", f"{passage()}  leaves it out"]
    could_swap = name_key(layout.question) in PASSAGE_OR_QUESTION and is_full(name)
    if could_swap and layout.shape is not Shape.IN_QUESTION:
        question = f"--column {shlex.quote(f'question={name}')}"
        swap = f"{question} {passage(layout.question)}  asks it as the question"
        choices = [swap, *choices] if is_full(layout.question) else [swap]
    return UserError(
        f"the column {quoted(name)} holds text such as {quoted(text)}, and has no role. "
        "Say whether the model needs it:\n  " + "\n  ".join(choices)
    )
