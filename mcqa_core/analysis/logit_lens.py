"""The logit lens: what the model would answer if it stopped after each layer."""

import numpy as np
import pandas as pd

from mcqa_core.analysis.accuracy import balanced_accuracy, list_answered_formats
from mcqa_core.analysis.averages import compute_weights
from mcqa_core.analysis.frames import filter_format, tabulate_estimates
from mcqa_core.analysis.intervals import estimate_mean, estimate_rate
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.run_data import RunData

ACCURACY, CENTRED_LOGIT = "accuracy", "centred logit"


@memoize_per_run
def lens_by_layer(run: RunData, group: str | None = None) -> pd.DataFrame:
    """format, measure, layer, value, low, high. No rows if the run has no logit lens.

    The measures are `accuracy` and the correct label's `centred logit`. Each correct label has
    equal weight, as early layers favour one label regardless of the question.
    """
    estimates = {}
    for format in COMPARED_FORMATS:
        questions = run.questions()[["question_id", "set_id", "answer"]]
        questions["weight"] = compute_weights(run, format, "balanced", group)
        lens = run.logit_lens(format).merge(questions)
        # The rows of one prompt and layer are adjacent, and start with the first label.
        logits = lens["logit"].groupby((lens["label"] == run.labels[0]).cumsum())
        lens[ACCURACY] = lens.index.isin(logits.idxmax())
        lens[CENTRED_LOGIT] = lens["logit"] - logits.transform("mean")
        for layer, rows in lens[lens["label"] == lens["answer"]].groupby("layer"):
            for name, estimate in ((ACCURACY, estimate_rate), (CENTRED_LOGIT, estimate_mean)):
                estimates[format, name, layer] = estimate(
                    rows[name], rows["set_id"], rows["weight"]
                )
    return tabulate_estimates(estimates, "format", "measure", "layer")


def deciding_layers(run: RunData, group: str | None = None) -> dict[str, int]:
    """The layer from which accuracy stays at least halfway from chance to the last layer's.

    Omits a format in which the model guesses.
    """
    curves = lens_by_layer(run, group).query("measure == @ACCURACY")
    chance = balanced_accuracy(run, group)["chance"].iloc[0]
    layers = {}
    for format in list_answered_formats(run, group):
        margins = filter_format(curves, format)["value"].to_numpy() - chance
        if len(margins) and margins[-1] > 0:
            layers[format] = int(np.flatnonzero(margins < margins[-1] / 2).max(initial=-1)) + 1
    return layers


def question_lens(run: RunData, question_id: str, format: str) -> pd.DataFrame:
    """layer, label, logit: the logit lens of one prompt."""
    lens = run.logit_lens(format)
    return lens[lens.pop("question_id") == str(question_id)].reset_index(drop=True)
