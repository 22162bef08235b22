"""Operations on trials that the summaries share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mcqa_core.analysis.frames import estimate_by_group
from mcqa_core.analysis.intervals import Estimate, Floats, estimate_mean
from mcqa_core.store.causal_schema import CLEAN
from mcqa_core.store.run_data import RunData
from mcqa_core.store.schema import HEAD_KEY, PROMPT_KEY, Table


def join_clean_trials(run: RunData, table: Table) -> pd.DataFrame:
    """The trials of `table`, with `clean_logits` and `clean_predicted` of the same prompts."""
    clean = run.read_trials(CLEAN).set_index([*PROMPT_KEY])[["logits", "predicted"]]
    return run.read_trials(table).merge(clean.add_prefix("clean_").reset_index())


def gather_logits(trials: pd.DataFrame, option: str, logits: str = "logits") -> Floats:
    """For each trial, the element of the column `logits` at the index in the column `option`."""
    return np.array([row[i] for row, i in zip(trials[logits], trials[option], strict=True)], float)


def pivot_accuracy(trials: pd.DataFrame, condition: str, expected: str = "answer") -> pd.DataFrame:
    """A row per question: set_id, and its rate of predicting `expected` under each `condition`."""
    keys = [trials["set_id"], trials["question_id"], trials[condition]]
    rates = (trials["predicted"] == trials[expected]).groupby(keys).mean()
    return rates.unstack().reset_index("set_id")


def estimate_head_means(
    trials: pd.DataFrame, columns: Sequence[str], variable: str, name: str
) -> pd.DataFrame:
    """format, layer, head, `variable` (one of `columns`), `name` (its mean), low, high."""

    def estimate(rows: pd.DataFrame) -> Estimate:
        return estimate_mean(rows["value"], rows["set_id"])

    values = trials.melt(["set_id", "format", *HEAD_KEY], list(columns), variable)
    return estimate_by_group(values, ["format", *HEAD_KEY, variable], name, estimate)
