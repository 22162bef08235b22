"""Transfer: probing and steering with the answer direction of another domain."""

import pandas as pd

from mcqa_core.analysis.frames import estimate_accuracy, filter_format
from mcqa_core.causal.probe import summarize_probe
from mcqa_core.causal.steering import MOVED, RANDOM, summarize_steering
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.store.causal_schema import TRANSFER
from mcqa_core.store.run_data import RunData


@memoize_per_run
def summarize_transfer(run: RunData) -> pd.DataFrame:
    """source, test (probe or steering), direction (borrowed, own or random), value, low, high."""
    trials = run.read_trials(TRANSFER)
    columns = ["source", "test", "direction", "value", "low", "high"]
    if trials.empty:
        return pd.DataFrame(columns=columns)
    moved, random = (trials[trials["direction"] == name] for name in (MOVED, RANDOM))
    probe = filter_format(summarize_probe(run).query("chosen"), QUESTION_FIRST).iloc[0]
    steering = summarize_steering(run).query("half == 'report' & direction == @MOVED").iloc[0]
    rows = [
        ("probe", "borrowed", *estimate_accuracy(moved.drop_duplicates("question_id"), "picked")),
        ("probe", "own", *probe[["accuracy", "low", "high"]]),
        ("steering", "borrowed", *estimate_accuracy(moved, expected="target")),
        ("steering", "own", *steering[["follows", "low", "high"]]),
        ("steering", RANDOM, *estimate_accuracy(random, expected="target")),
    ]
    return pd.DataFrame([(trials["source"].iloc[0], *row) for row in rows], columns=columns)
