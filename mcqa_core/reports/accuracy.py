"""Findings about accuracy, as plain-text sentences."""

import pandas as pd

from mcqa_core.analysis.accuracy import (
    NEAR_CHANCE,
    THRESHOLD,
    accuracy,
    accuracy_gap,
    balanced_accuracy,
    find_guessed_formats,
    find_majority_label,
    list_answered_formats,
)
from mcqa_core.analysis.intervals import MIN_SETS
from mcqa_core.analysis.label_bias import KEY, label_shares, prior_cost
from mcqa_core.analysis.outcomes import FLIPS, find_questions
from mcqa_core.analysis.rotations import right_in_all_rotations
from mcqa_core.formatting import (
    compare_values,
    format_count,
    format_list,
    format_number,
    format_percent,
    format_setting,
)
from mcqa_core.prompts.formats import COMPARED_FORMATS, QUESTION_FIRST
from mcqa_core.store.run_data import RunData


def describe_guessing(run: RunData, group: str | None = None) -> str | None:
    """Why the run has no two head lists to compare, or None if the model does the task."""
    if not (symptoms := find_guessed_formats(run, group)):
        return None
    clause = format_list([f"{symptom} under {format}" for format, symptom in symptoms.items()])
    if answered := list_answered_formats(run, group):
        score = accuracy(run, group).set_index("format")["value"][answered[0]]
        clause = f"scores {format_percent(score)} under {answered[0]} but {clause}"
    elif len(set(symptoms.values())) == 1:
        symptom = symptoms[QUESTION_FIRST]
        clause = f"{symptom} in {'either format' if symptom == NEAR_CHANCE else 'both formats'}"
    if NEAR_CHANCE in symptoms.values():
        scores = balanced_accuracy(run, group).set_index("format")["value"][list(symptoms)]
        set_count = run.questions()["set_id"][run.get_group_mask(group)].nunique()
        sets = f", on just {format_count(set_count, 'option set')}" if set_count < MIN_SETS else ""
        clause += f" (balanced accuracy {format_list([*map(format_percent, scores)])}{sets})"
    subject, unit = (f"On “{group}” the model", "group") if group else ("The model", "run")
    return f"{subject} {clause}, so this {unit} cannot compare the formats’ heads."


def describe_low_accuracy(
    run: RunData, group: str | None = None, threshold: float = THRESHOLD
) -> str | None:
    """A warning, if a format in which the model does not guess is below `threshold`."""
    scores = accuracy(run, group).set_index("format")["value"][[*list_answered_formats(run, group)]]
    if scores.empty or compare_values(scores.min(), threshold) >= 0:
        return None
    suffix = f" on “{group}”" if group else ""
    return (
        f"Below the {format_setting(threshold)} threshold: {scores.idxmin()} scores "
        f"{format_percent(scores.min(), threshold)}{suffix}. The questions that the model cannot "
        "answer blur the head lists."
    )


def describe_caveats(run: RunData, group: str | None = None, threshold: float = THRESHOLD) -> str:
    """The reasons to doubt the run's head lists. Empty if there are none."""
    reasons = (describe_guessing(run, group), describe_low_accuracy(run, group, threshold))
    return " ".join(filter(None, reasons))


def describe_accuracy(run: RunData, group: str | None = None) -> str:
    first, second, _ = accuracy(run, group)["value"]
    gap, effect = accuracy_gap(run, group), "makes no clear difference"
    if gap.low > 0 or gap.high < 0:
        points = format_number(100 * abs(gap.value), 1, 0)
        effect = f"{'costs' if gap.low > 0 else 'gains'} {points} points"
    return (
        f"Moving the question below the options {effect}: {format_percent(first, second)} with the "
        f"question first, {format_percent(second, first)} with it last."
    )


def describe_chance(run: RunData, group: str | None = None) -> str:
    label, score = find_majority_label(run, group)
    chance = accuracy(run, group)["chance"].iloc[0]
    if compare_values(score, chance) <= 0:
        return f"Chance is {format_percent(chance)}, and always giving one label scores no more."
    return (
        f"Chance is {format_percent(chance, score)}, and always answering {label} scores "
        f"{format_percent(score, chance)}."
    )


def describe_label_bias(run: RunData, format: str, group: str | None = None) -> str:
    shares = label_shares(run, group).pivot(index="label", columns="source", values="value")
    excess = shares[format] - shares[KEY]
    if excess.max() < 1e-9:
        return f"Under {format} the model gives each label as often as the key does."
    label = str(excess.idxmax())
    model_share, key_share = shares[format][label], shares[KEY][label]
    bias = (
        f"Under {format} the model answers {label} in {format_percent(model_share, key_share)} of "
        f"the questions, and the key in {format_percent(key_share, model_share)}"
    )
    if (cost := prior_cost(run, format, group)) is None:
        return f"{bias}; the key uses some label too seldom to remove that bias."
    suffix = "" if cost.low > 0 or cost.high < 0 else ", which is no clear change"
    points = f"{100 * cost.value:+z.1f} points"
    return f"{bias}; removing its label prior moves accuracy by {points}{suffix}."


def describe_rotations(run: RunData, group: str | None = None) -> str:
    scores = right_in_all_rotations(run, group).set_index("format")
    first, second = (f"{format_percent(scores['value'][f])} under {f}" for f in COMPARED_FORMATS)
    items = format_count(scores["n"].iloc[0], "item")
    return f"Of {items}, the share right in every rotation is {first} and {second}."


def describe_flips(run: RunData, group: str | None = None) -> str:
    outcomes = find_questions(run, group=group)["outcome"]
    second, first = (int((outcomes == flip).sum()) for flip in FLIPS)
    questions = format_count(len(outcomes), "question")
    if first + second == 0:
        return f"Of {questions}, none is right in just one format."
    return (
        f"Of {questions}, the model gets {first:,} right only with the question first, and "
        f"{second:,} only with the options first."
    )


def describe_checkpoints(accuracies: pd.DataFrame) -> str:
    """For the frame of `accuracy_by_checkpoint`."""
    changes = [
        f"from {format_percent(values.iloc[0])} to {format_percent(values.iloc[-1])} under {format}"
        for format, values in accuracies.groupby("format", sort=False)["value"]
    ]
    first, last = accuracies["run"].iloc[[0, -1]]
    return f"Between {first} and {last}, accuracy goes {format_list(changes)}."
