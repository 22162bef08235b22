"""The tables of a run with reasoning. docs/results.md explains each column."""

from mcqa_core.store.schema import INT, LOGITS, PROMPT_KEY, STR, Table

REASONING = Table("reasoning", {**PROMPT_KEY, "text": STR, "is_truncated": "BOOLEAN"})
FORCED_ANSWERS = Table("forced_answers", {**PROMPT_KEY, "characters": INT, "tokens": INT, **LOGITS})
REASONING_KNOCKOUT = Table("reasoning_knockout", {**PROMPT_KEY, "hidden": STR, **LOGITS})
