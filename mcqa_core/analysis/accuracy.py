"""A run's accuracy, and whether it is high enough to study the heads."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcqa_core.analysis.balance import compute_balanced_weights
from mcqa_core.analysis.frames import estimate_accuracy, estimate_by_group, filter_format
from mcqa_core.analysis.intervals import Estimate, estimate_gap, estimate_mean, estimate_rate
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import COMPARED_FORMATS, FORMATS, OPTIONS_ONLY
from mcqa_core.store.run_data import RunData

THRESHOLD = 0.9
"""The accuracy in both formats from which Lewis (2026) analyses a model and domain."""
NEAR_CHANCE = "is not clearly above chance"


def select_prompts(run: RunData, group: str | None, *formats: str) -> pd.DataFrame:
    """The rows of `RunData.prompts` in `group`, one format after another."""
    prompts, mask = run.prompts(), run.get_group_mask(group)
    return pd.concat(filter_format(prompts, format)[mask] for format in formats)


def weight_prompts(prompts: pd.DataFrame) -> NDArray[np.float64]:
    return compute_balanced_weights(prompts["answer"], prompts["n_options"])


@memoize_per_run
def accuracy(run: RunData, group: str | None = None) -> pd.DataFrame:
    """format, value, low, high, n, chance: a row for each of three formats."""

    def compute_chance(rows: pd.DataFrame) -> float:
        return (1 / rows["n_options"]).mean()

    prompts = select_prompts(run, group, *FORMATS)
    return estimate_by_group(
        prompts, ["format"], "value", estimate_accuracy, n=len, chance=compute_chance
    )


@memoize_per_run
def balanced_accuracy(run: RunData, group: str | None = None) -> pd.DataFrame:
    """As `accuracy`, with each correct label weighted equally: the mean of the labels' recalls.

    `chance` is the most that a label bias alone can score. That exceeds one over the number of
    options if a label is rarely or never correct.
    """

    def estimate(rows: pd.DataFrame) -> Estimate:
        return estimate_rate(rows["correct"], rows["set_id"], weight_prompts(rows))

    def compute_chance(rows: pd.DataFrame) -> float:
        labels = rows.assign(weight=weight_prompts(rows)).groupby(["n_options", "answer"])
        return labels["weight"].sum().groupby("n_options").max().sum()

    prompts = select_prompts(run, group, *FORMATS)
    return estimate_by_group(prompts, ["format"], "value", estimate, n=len, chance=compute_chance)


@memoize_per_run
def accuracy_gap(run: RunData, group: str | None = None) -> Estimate:
    """Question-first minus options-first accuracy, paired by question."""
    first, second = (select_prompts(run, group, format) for format in COMPARED_FORMATS)
    return estimate_gap(first["correct"], second["correct"], first["set_id"])


@memoize_per_run
def label_probability(run: RunData, group: str | None = None) -> pd.DataFrame:
    """format, value, low, high: the total next-token probability of the labels."""

    def estimate(rows: pd.DataFrame) -> Estimate:
        return estimate_mean(rows["label_probability"], rows["set_id"])

    table = estimate_by_group(select_prompts(run, group, *FORMATS), ["format"], "value", estimate)
    return table.assign(low=table["low"].clip(0, 1), high=table["high"].clip(0, 1))


@memoize_per_run
def label_recall(run: RunData, group: str | None = None) -> pd.DataFrame:
    """format, label, value, low, high, n: accuracy on the questions whose answer is each label."""
    prompts = select_prompts(run, group, *COMPARED_FORMATS)
    prompts = prompts.iloc[np.argsort(prompts["answer"].map(run.labels.index), kind="stable")]
    table = estimate_by_group(prompts, ["format", "answer"], "value", estimate_accuracy, n=len)
    return table.rename(columns={"answer": "label"})


@memoize_per_run
def group_accuracy(run: RunData) -> pd.DataFrame:
    """format, group, value, low, high, n."""
    formats = (select_prompts(run, None, format) for format in COMPARED_FORMATS)
    prompts = pd.concat(rows.sort_values("group", kind="stable") for rows in formats)
    return estimate_by_group(prompts, ["format", "group"], "value", estimate_accuracy, n=len)


def find_majority_label(run: RunData, group: str | None = None) -> tuple[str, float]:
    """The label that is correct most often, and the accuracy of always predicting it."""
    shares = run.questions()["answer"][run.get_group_mask(group)].value_counts(normalize=True)
    label = max(run.labels, key=lambda label: shares.get(label, 0))
    return label, float(shares[label])


def compute_baselines(run: RunData, group: str | None, threshold: float) -> dict[str, float]:
    """Reference accuracies by name. The majority label's is included only if above chance."""
    chance, (label, score) = accuracy(run, group)["chance"].iloc[0], find_majority_label(run, group)
    majority = {f"always {label}": score} if score > chance + 0.005 else {}
    return {"chance": chance, **majority, "threshold": threshold}


def compute_shared_baselines(
    run: RunData, group: str | None, threshold: float, column: str
) -> dict[str, float]:
    """Reference accuracies for a chart with a row for each value of the questions' `column`.

    Chance is omitted if it differs between the rows, as it does with mixed numbers of options.
    """
    questions = run.questions()[run.get_group_mask(group)]
    chances = 1 / questions["n_options"]
    is_shared = np.ptp(chances.groupby(questions[column], dropna=False).mean()) <= 0.01
    return ({"chance": chances.mean()} if is_shared else {}) | {"threshold": threshold}


@memoize_per_run
def find_guessed_formats(run: RunData, group: str | None = None) -> dict[str, str]:
    """The compared formats in which the model only guesses, each with its symptom."""
    scores = balanced_accuracy(run, group).set_index("format").to_dict("index")
    symptoms = {}
    for format in COMPARED_FORMATS:
        predicted, score = select_prompts(run, group, format)["predicted"], scores[format]
        if score["value"] == 0:
            symptoms[format] = "answers nothing right"
        elif predicted.nunique() == 1:
            symptoms[format] = f"always answers {predicted.iloc[0]}"
        elif score["low"] <= score["chance"]:
            symptoms[format] = NEAR_CHANCE
    return symptoms


def list_answered_formats(run: RunData, group: str | None = None) -> tuple[str, ...]:
    """The compared formats in which the model does better than guess."""
    return tuple(f for f in COMPARED_FORMATS if f not in find_guessed_formats(run, group))


@dataclass(frozen=True)
class Competence:
    """Whether the model solves a task well enough to draw conclusions. All values are balanced."""

    accuracy: float
    chance: float
    margin: Estimate
    """Accuracy minus the options-only control's."""

    @property
    def required_accuracy(self) -> float:
        return (1 + self.chance) / 2

    @property
    def is_sufficient(self) -> bool:
        return bool(self.accuracy >= self.required_accuracy - 1e-9 and self.margin.low > 0)


@memoize_per_run
def assess_competence(run: RunData, format: str) -> Competence:
    score = balanced_accuracy(run).set_index("format").to_dict("index")[format]
    rows, control = (select_prompts(run, None, name) for name in (format, OPTIONS_ONLY))
    margin = estimate_gap(rows["correct"], control["correct"], rows["set_id"], weight_prompts(rows))
    return Competence(score["value"], score["chance"], margin)
