"""The faithfulness of one format's heads under the other format."""

import pandas as pd

from mcqa_core.analysis.frames import estimate_by_group
from mcqa_core.analysis.intervals import Estimate, estimate_ratio
from mcqa_core.circuits.frames import estimate_faithfulness, has_learned_ranking
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.circuit_schema import TRIALS
from mcqa_core.store.run_data import RunData


@memoize_per_run
def crossed(run: RunData) -> pd.DataFrame:
    """format, counterfactual, size, value, low, high, pairs, own_low, other_size.

    `value` is what `other_size` whole heads of the other format restore, relative to `size` of
    this format's, paired by prompt. That is twice as many, or as many in a circuit that was ranked
    by gradients alone. `own_low` is the lower limit of the faithfulness of this format's heads.
    """
    factor = 2 if has_learned_ranking(run) else 1
    trials = run.read_table(TRIALS).query("half == 'report' & unit == 'head' & circuit != 'random'")
    sizes = trials["size"].where(trials["circuit"] == "own", trials["size"] // factor)
    table = estimate_by_group(
        trials.assign(size=sizes),
        ["format", "counterfactual", "size"],
        "value",
        _estimate_relative_gain,
        pairs=lambda rows: rows["question_id"].nunique(),
        own_low=lambda rows: estimate_faithfulness(rows[rows["circuit"] == "own"]).low,
    )
    return table.assign(other_size=factor * table["size"])


def _estimate_relative_gain(trials: pd.DataFrame) -> Estimate:
    gains = trials.assign(gain=trials["metric"] - trials["counterfactual_metric"])
    paired = gains.pivot_table("gain", "question_id", "circuit")
    return estimate_ratio(paired["other format"], paired["own"], paired.index)
