"""The probe: how often the correct option has the largest projection on the answer direction."""

import pandas as pd

from mcqa_core.analysis.frames import estimate_accuracy, estimate_by_group
from mcqa_core.analysis.intervals import Estimate, estimate_gap
from mcqa_core.causal.answer_direction import read_location
from mcqa_core.causal.trials import pivot_accuracy
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.store.causal_schema import PROBE
from mcqa_core.store.run_data import RunData


@memoize_per_run
def summarize_probe(run: RunData) -> pd.DataFrame:
    """format, layer, accuracy, low, high, questions, chosen (whether this is the steered layer)."""
    trials, by = _read_trials(run), ["format", "layer"]
    scores = estimate_by_group(trials, by, "accuracy", estimate_accuracy, questions=len)
    steered_layer = None if scores.empty else read_location(run).layer
    return scores.assign(chosen=scores["layer"] == steered_layer)


def estimate_probe_margin(run: RunData) -> Estimate:
    """The accuracy under question-first minus under options-first, at the steered layer.

    An earlier layer can score as well by detecting only a word that the question repeats.
    """
    trials = _read_trials(run)
    rates = pivot_accuracy(trials[trials["layer"] == read_location(run).layer], "format")
    return estimate_gap(rates[QUESTION_FIRST], rates[OPTIONS_FIRST], rates["set_id"])


def _read_trials(run: RunData) -> pd.DataFrame:
    return run.read_trials(PROBE).rename(columns={"picked": "predicted"})
