"""The tables of the main pass. docs/results.md explains each column.

Options are indexed from 0. A list over heads is layer-major: head `h` of layer `l` is element
`l * heads + h`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

FORMAT_VERSION = 2
STR, INT, FLOAT, FLOATS = "VARCHAR", "INTEGER", "FLOAT", "FLOAT[]"


@dataclass(frozen=True)
class Table:
    """A missing table reads as empty and a missing column as NULL, so both can be added later."""

    name: str
    columns: Mapping[str, str] = field(hash=False)
    """Each column's DuckDB type, which must never change."""


Tables = Mapping[Table, Iterable[pa.Table]]
"""Rows to store: each table as a stream of chunks."""

PROMPT_KEY = {"question_id": STR, "format": STR}
HEAD_KEY = {"layer": INT, "head": INT}
LOGITS = {"logits": FLOATS}

HEADER = Table("run", {"format_version": INT, "record": STR})
QUESTIONS = Table(
    "questions",
    {"question_id": STR, "set_id": STR, "group_name": STR, "n_options": INT, "answer": INT}
    | {"question": STR, "options": f"{STR}[]", "passage": STR, "item_id": STR},
)
PROMPTS = Table(
    "prompts", {**PROMPT_KEY, "text": STR, **LOGITS, "predicted": INT, "label_probability": FLOAT}
)
EFFECTS = Table(
    "effects",
    {**PROMPT_KEY, "centred_logit": FLOAT, "heads": FLOATS, "mlps": FLOATS}
    | {"embedding": FLOAT, "biases": FLOAT, "remainder": FLOAT},
)
LOGIT_LENS = Table("logit_lens", {**PROMPT_KEY, **LOGITS})
TAG_ATTENTION = Table(
    "tag_attention",
    {"format": STR, "answer": INT, "tag": STR, "prompts": INT, "mean": FLOATS, "total": FLOATS},
)
TOKENS = Table("tokens", {**PROMPT_KEY, "pieces": f"{STR}[]", "tags": f"{STR}[][]"})
TOKEN_DETAIL = Table(
    "token_detail", {**PROMPT_KEY, **HEAD_KEY, "attention": FLOATS, "effect": FLOATS}
)
LOGGED_ANSWERS = Table("logged_answers", {"question_id": STR, "source": STR, "logged": INT})
"""Only in a run of an evaluation log."""

MAIN_TABLES = (QUESTIONS, PROMPTS, EFFECTS, LOGIT_LENS, TAG_ATTENTION, TOKENS, TOKEN_DETAIL)
