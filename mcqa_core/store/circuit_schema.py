"""The tables of `--circuit`. docs/results.md explains each column."""

from mcqa_core.store.schema import FLOAT, HEAD_KEY, INT, PROMPT_KEY, STR, Table

_PAIR = {**PROMPT_KEY, "counterfactual": STR}
_NODE = {**HEAD_KEY, "role": STR}
_METRICS = {"metric": FLOAT, "prompt_metric": FLOAT, "counterfactual_metric": FLOAT}
_ENDS = {f"{end}_{name}": kind for end in ("source", "target") for name, kind in _NODE.items()}

PAIRS = Table(
    "circuit_pairs", {**_PAIR, "half": STR, "other": INT, "donor_id": STR, "available": INT}
)
NODES = Table(
    "circuit_nodes",
    {"format": STR, **_NODE, "score": FLOAT, "in_circuit": "BOOLEAN", "of_nodes": INT}
    | {"learned_score": FLOAT, "second_rank": INT, "step": INT, "step_reads": STR},
)
TRIALS = Table(
    "circuit_trials",
    {**_PAIR, "half": STR, "circuit": STR, "unit": STR, "size": INT}
    | {**_METRICS, "agrees": "BOOLEAN"},
)
STEPS = Table("circuit_steps", {**_PAIR, "step": INT, "target_step": INT, "input": STR, **_METRICS})
READS = Table("circuit_reads", {"format": STR, **_NODE, "reads": STR, "score": FLOAT})
EDGES = Table("circuit_edges", {"format": STR, "edge": INT, **_ENDS, "input": STR, "score": FLOAT})
PATHS = Table("circuit_paths", {**_PAIR, "edge": INT, "effect": FLOAT})
CARRIED = Table("circuit_carried", {**PROMPT_KEY, "donor_id": STR, "layer": INT, "outcome": STR})
