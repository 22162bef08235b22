"""The post's vocabulary questions, made from WordLevel's TOEFL list."""

import random
from pathlib import Path

from mcqa_core.errors import UserError
from mcqa_core.questions.generation import OPTION_COUNT
from mcqa_core.questions.model import Dataset
from mcqa_core.questions.reading.formats import citing, read_table
from mcqa_core.questions.reading.table import Record, cell_text
from mcqa_core.questions.words import Entry, definition_sets

FIELDS = ("word", "pos", "definition_en")


def read_vocab(path: Path, seed: int) -> Dataset:
    """Ask each word of the list once, in crossed sets."""
    with citing(path.name):
        entries = [_entry(record) for record in read_table(path, columns={}).records]
    sets = definition_sets(entries, random.Random(seed), rounds=1)
    questions = tuple(question for option_set in sets for question in option_set)
    if not questions:
        raise UserError(
            f"{path.name} has no {OPTION_COUNT} words of one part of speech that can share a "
            "question. Give a longer list."
        )
    notes = []
    if left_out := len(entries) - len(questions):
        notes.append(
            f"{left_out:,} of the list's {len(entries):,} words are not asked: their definition "
            "contains the word itself, or their part of speech left too few for another set."
        )
    return Dataset(path.stem, questions, notes=tuple(notes))


def _entry(record: Record) -> Entry:
    values = [cell_text(record.cells.get(field)) for field in FIELDS]
    if not all(values):
        raise UserError(
            f"{record.location}: a vocabulary entry needs the fields {', '.join(FIELDS)}. "
            "Give the TOEFL list, or a file in its layout."
        )
    return Entry(*values)
