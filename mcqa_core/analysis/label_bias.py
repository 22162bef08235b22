"""Which labels a model favours, and its accuracy with that bias removed."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcqa_core.analysis.accuracy import balanced_accuracy, select_prompts, weight_prompts
from mcqa_core.analysis.frames import estimate_accuracy, tabulate_estimates
from mcqa_core.analysis.intervals import Estimate, estimate_gap, estimate_rate
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.run_data import RunData

KEY = "answer key"
AS_ANSWERED, BALANCED, WITHOUT_PRIOR = "As answered", "Balanced", "Label prior removed"
_MIN_QUESTIONS_PER_LABEL = 2


@memoize_per_run
def label_shares(run: RunData, group: str | None = None) -> pd.DataFrame:
    """label, source, value, low, high: how often the key, and each format, gives each label."""
    questions = run.questions()[run.get_group_mask(group)]
    predictions = {f: select_prompts(run, group, f)["predicted"] for f in COMPARED_FORMATS}
    estimates = {
        (label, source): estimate_rate(labels == label, questions["set_id"])
        for label in run.labels[: questions["n_options"].max()]
        for source, labels in {KEY: questions["answer"], **predictions}.items()
    }
    return tabulate_estimates(estimates, "label", "source")


@memoize_per_run
def accuracy_without_bias(run: RunData, group: str | None = None) -> pd.DataFrame:
    """measure, format, value, low, high: accuracy as answered, balanced, and without the prior.

    The last is missing if some label is correct too rarely to estimate a prior.
    """
    estimates = {}
    balanced = balanced_accuracy(run, group).set_index("format")[["value", "low", "high"]]
    for format in COMPARED_FORMATS:
        prompts = select_prompts(run, group, format)
        estimates[AS_ANSWERED, format] = estimate_accuracy(prompts)
        estimates[BALANCED, format] = Estimate(*balanced.loc[format])
        if (correct := _score_without_prior(run, format, group)) is not None:
            estimates[WITHOUT_PRIOR, format] = estimate_rate(correct, prompts["set_id"])
    return tabulate_estimates(estimates, "measure", "format")


def prior_cost(run: RunData, format: str, group: str | None = None) -> Estimate | None:
    """Accuracy without the label prior minus accuracy as answered, paired by question."""
    prompts, correct = select_prompts(run, group, format), _score_without_prior(run, format, group)
    return None if correct is None else estimate_gap(correct, prompts["correct"], prompts["set_id"])


@memoize_per_run
def _score_without_prior(run: RunData, format: str, group: str | None) -> NDArray[np.bool_] | None:
    """[question]: whether the prediction is correct once each label's mean logit is subtracted.

    The mean is balanced, as a skewed key would otherwise pass for a bias of the model. It is taken
    per option count; where that has too few questions, the predictions are unchanged.
    """
    prompts = select_prompts(run, group, format)
    correct, has_prior = prompts["correct"].to_numpy(copy=True), False
    answers = pd.Index(run.labels).get_indexer(pd.Index(prompts["answer"]))
    for option_count in prompts["n_options"].unique():
        rows = np.flatnonzero(prompts["n_options"] == option_count)
        if np.bincount(answers[rows], minlength=option_count).min() >= _MIN_QUESTIONS_PER_LABEL:
            logits = np.stack(prompts["logits"].iloc[rows].tolist())
            prior = weight_prompts(prompts.iloc[rows]) @ logits
            correct[rows], has_prior = (logits - prior).argmax(axis=1) == answers[rows], True
    return correct if has_prior else None
