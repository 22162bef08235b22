"""Steering: the answer direction is moved from the correct option to a wrong one, the target."""

import math
from functools import partial

import pandas as pd

from mcqa_core.analysis.frames import estimate_accuracy, estimate_by_group
from mcqa_core.analysis.intervals import Estimate, estimate_gap
from mcqa_core.causal.answer_direction import read_location
from mcqa_core.causal.trials import join_clean_trials, pivot_accuracy
from mcqa_core.formatting import format_number
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.causal_schema import STEERING
from mcqa_core.store.run_data import RunData

MOVED, ADDED, REMOVED, RANDOM = "probe", "add", "remove", "random"
"""The values of `direction`. `MOVED` combines `ADDED` and `REMOVED`."""


@memoize_per_run
def summarize_steering(run: RunData, all_sites: bool = False) -> pd.DataFrame:
    """half, site, layer, direction (probe, add, remove or random), follows, low, high, questions.

    `follows` is how often the target is predicted. The rows of the half `fit` are the scan that
    selected the location: at the selected site, or at `all_sites`.
    """
    trials = run.read_trials(STEERING)
    if not (all_sites or trials.empty):
        trials = trials[trials["site"] == read_location(run).site]
    return estimate_by_group(
        trials,
        ["half", "site", "layer", "direction"],
        "follows",
        partial(estimate_accuracy, expected="target"),
        questions=lambda rows: rows["question_id"].nunique(),
    )


def estimate_steering_margin(run: RunData) -> Estimate:
    """How much more often the target is predicted than with a random direction."""
    trials = run.read_trials(STEERING).query("half == 'report'")
    rates = pivot_accuracy(trials, "direction", expected="target")
    return estimate_gap(rates[MOVED], rates[RANDOM], rates["set_id"])


@memoize_per_run
def estimate_target_rate(run: RunData) -> tuple[Estimate, float]:
    """The share of moved answers that are the target, and that share under erasure.

    An answer has moved if it was correct and no longer is. With two options it can only move to
    the target, so there every correct answer counts, and erasure leaves a guess.
    """
    trials = join_clean_trials(run, STEERING)
    trials = trials.query("half == 'report' & direction == @MOVED & clean_predicted == answer")
    wrong_counts = trials["logits"].map(len).astype(int) - 1
    mask = (trials["predicted"] != trials["answer"]) | (wrong_counts == 1)
    erasure_rate = float((1 / wrong_counts.clip(lower=2))[mask].mean())
    return estimate_accuracy(trials[mask], expected="target"), erasure_rate


def build_target_rate_template(run: RunData) -> str:
    """`estimate_target_rate` as a sentence, with `{}` for the estimate."""
    rate, erasure_rate = estimate_target_rate(run)
    if math.isnan(erasure_rate):
        return "It moves no right answer."
    is_binary = run.questions()["n_options"].max() == 2
    answers = "right answers" if is_binary else "answers that it moves"
    points = format_number(100 * erasure_rate, 0, 100 * rate.low, 100 * rate.high)
    return f"Of the {answers}, {{}} land on the target, where erasing would send {points}%."
