"""The tables of `--diagnose`. docs/results.md explains each column."""

from mcqa_core.store.schema import FLOATS, INT, LOGITS, STR, Table

ROTATIONS = Table(
    "diagnosis_rotations",
    {"question_id": STR, "rotation": INT, "option_order": f"{INT}[]", **LOGITS},
)
CLOZE = Table(
    "diagnosis_cloze", {"question_id": STR, "log_likelihoods": FLOATS, "per_character": FLOATS}
)
PROBE = Table("diagnosis_probe", {"question_id": STR, "layer": INT, "scores": FLOATS})
