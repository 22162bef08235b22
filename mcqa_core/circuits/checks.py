"""The checks of each whole circuit, as one frame."""

import pandas as pd

from mcqa_core.analysis.frames import estimate_by_group
from mcqa_core.analysis.intervals import estimate_rate
from mcqa_core.circuits.frames import standing, summarize_faithfulness
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.circuit_schema import NODES, TRIALS
from mcqa_core.store.run_data import RunData

_COLUMNS = ["format", "check", "counterfactual", "value", "low", "high"]


@memoize_per_run
def summarize_checks(run: RunData) -> pd.DataFrame:
    """format, check, counterfactual, value, low, high.

    `check` is a `circuit` of `Run.faithfulness`, at the circuit's size (gradients: twice that);
    agreement, how often the circuit alone gives the model's answer; or stability, the share of its
    nodes among as many of a second fit, which has no counterfactual and no interval.
    """
    sizes = standing(run)[["format", "size"]]
    curves = (
        summarize_faithfulness(run).query("unit == 'node'").rename(columns={"circuit": "check"})
    )
    trials = run.read_table(TRIALS).query("circuit == 'own' & unit == 'node'").merge(sizes)
    agreement = estimate_by_group(
        trials.dropna(subset="agrees"),
        ["format", "counterfactual"],
        "value",
        lambda rows: estimate_rate(rows["agrees"], rows["question_id"]),
    )
    nodes = run.read_table(NODES).query("in_circuit").dropna(subset="second_rank").merge(sizes)
    nodes["value"] = nodes["second_rank"] < nodes["size"]
    stability = nodes.groupby("format", sort=False, as_index=False)["value"].mean()
    frames = (
        curves.merge(sizes),
        curves[curves["check"] == "gradients"],
        agreement.assign(check="agreement"),
        stability.assign(check="stability"),
    )
    rows = pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)
    return rows.reindex(columns=_COLUMNS)
