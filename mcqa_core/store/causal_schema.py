"""The tables of the causal tests, a row per trial. docs/results.md explains each column."""

from mcqa_core.store.schema import FLOAT, FLOATS, HEAD_KEY, INT, LOGITS, PROMPT_KEY, STR, Table

_STEERED = {"direction": STR, "target": INT, **LOGITS}
_NEGATION_KEY = {**PROMPT_KEY, "set_id": STR, "answer": INT}
"""The negation test has questions of its own, which are not in the table `questions`."""

CLEAN = Table("clean", {**PROMPT_KEY, **LOGITS})
MARK = Table("mark", {"site": STR, "layer": INT, "token": STR, "direction": FLOATS})
OPTION_SWAP = Table(
    "option_swap",
    {**PROMPT_KEY, "donor_id": STR, "tokens": STR, "first_layer": INT, "last_layer": INT, **LOGITS},
)
BLIND_OPTIONS = Table(
    "blind_options", {**PROMPT_KEY, "hidden": STR, "hidden_tokens": INT, **LOGITS}
)
PROBE = Table("probe", {**PROMPT_KEY, "half": STR, "layer": INT, "picked": INT})
STEERING = Table("steering", {**PROMPT_KEY, "half": STR, "site": STR, "layer": INT, **_STEERED})
TRANSPLANT = Table("transplant", {**PROMPT_KEY, "condition": STR, "donor_id": STR, **LOGITS})
NECESSITY = Table("necessity", {**PROMPT_KEY, "condition": STR, **LOGITS})
NEGATION = Table(
    "negation",
    {**_NEGATION_KEY, "group_name": STR, "polarity": STR, "question": STR, "options": f"{STR}[]"}
    | {"projections": FLOATS, **LOGITS},
)
NEGATION_PATCHING = Table(
    "negation_patching",
    {**_NEGATION_KEY, "donor_id": STR, "patched": STR}
    | {"layers": f"{INT}[]", "heads": f"{INT}[]", **LOGITS},
)
CONFLICT = Table("conflict", {**PROMPT_KEY, "strength": FLOAT, "target": INT, **LOGITS})
TRANSFER = Table("transfer", {**PROMPT_KEY, "source": STR, "picked": INT, **_STEERED})
QUERY_KEY = Table(
    "query_key",
    {"set_id": STR, "format": STR, **HEAD_KEY}
    | {"feature": FLOAT, "lookup": FLOAT, "interaction": FLOAT},
)
ABLATION = Table("ablation", {**PROMPT_KEY, "chosen_in": STR, "heads": STR, "k": INT, **LOGITS})
PATCHING = Table(
    "patching",
    {**PROMPT_KEY, "donor_id": STR, "exchanged": INT, **HEAD_KEY}
    | {"total": FLOAT, "direct": FLOAT, "listed": INT},
)
