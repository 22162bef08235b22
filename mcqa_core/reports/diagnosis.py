"""Findings about wrong answers, as plain-text sentences."""

import pandas as pd

from mcqa_core.analysis.intervals import Estimate, estimate_gap
from mcqa_core.diagnosis.changes import BOTH_WRONG, ONLY_OTHER_RIGHT, ONLY_THIS_RIGHT, SAME
from mcqa_core.diagnosis.questions import RECOVERABLE, select_diagnoses
from mcqa_core.diagnosis.summaries import summarize_causes, summarize_readings, summarize_recovery
from mcqa_core.formatting import format_count, format_list, format_percent, format_points
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.store.run_data import RunData


def describe_errors(run: RunData, group: str | None = None) -> str:
    """How many answers are wrong, and their most frequent causes."""
    causes, total = summarize_causes(run, group), len(select_diagnoses(run, group))
    if causes.empty:
        return f"Of {format_count(total, 'answer')} under {QUESTION_FIRST}, none is wrong."
    wrong_count, largest = causes["n"].sum(), causes[causes["n"] == causes["n"].max()]
    verb = "is" if wrong_count == 1 else "are"
    return (
        f"Of {format_count(total, 'answer')} under {QUESTION_FIRST}, {wrong_count:,} {verb} wrong, "
        f"and the most common cause is {format_list([*largest['cause']])}, with "
        f"{largest['n'].iloc[0]:,}{' each' * (len(largest) > 1)}."
    )


def describe_causes(run: RunData, group: str | None = None) -> str:
    return ", ".join(
        f"{row['cause']} {format_percent(row['value'])} (chance {row['chance']:.0%})"
        for row in summarize_causes(run, group).to_dict("records")
    )


def describe_readings(run: RunData, group: str | None = None) -> str:
    """What the best other reading would win."""
    label, *others = summarize_readings(run, group).to_dict("records")
    best = max(others, key=lambda row: row["value"])
    gain = Estimate(best["value"], best["low"], best["high"])
    scores = (
        f"{best['reading'].lower()}, scores {format_percent(best['accuracy'], label['accuracy'])} "
        f"against the label’s {format_percent(label['accuracy'], best['accuracy'])}"
    )
    outcome = "a gain of" if gain.low > 0 else "no clear gain, at"
    return f"The best other reading, {scores}: {outcome} {_describe_points(gain)}."


def describe_recovery(run: RunData, group: str | None = None) -> str:
    """Empty if no answer is wrong."""
    if summarize_causes(run, group).empty:
        return ""
    rows = summarize_recovery(run, group).set_index("measure")
    share, chance = rows["value"][RECOVERABLE], rows["value"]["chance"]
    excess = Estimate(*rows.loc["excess"])
    outcome = (
        f"The excess of {_describe_points(excess)} is knowledge that the label misses."
        if excess.low > 0
        else "That is not clearly above chance."
    )
    return (
        f"Other readings recover {format_percent(share, chance)} of the wrong answers, where "
        f"chance is {format_percent(chance, share)}. {outcome}"
    )


def describe_changes(answers: pd.DataFrame) -> str:
    """For the frame of `compare_answers`."""
    if answers.empty:
        return "These runs have no question in common."
    counts, questions = answers["change"].value_counts(), format_count(len(answers), "question")
    if counts[SAME] == len(answers):
        return f"Of {questions} in both runs, none is answered differently."
    return (
        f"The runs differ on {len(answers) - counts[SAME]:,} of {questions}: "
        f"{counts[ONLY_OTHER_RIGHT]:,} right only in the other, {counts[ONLY_THIS_RIGHT]:,} right "
        f"only here, and {counts[BOTH_WRONG]:,} wrong in both."
    )


def describe_accuracy_change(answers: pd.DataFrame) -> str:
    is_right, is_other_right = (answers[c] == answers["answer"] for c in ("pick", "other_pick"))
    gap = estimate_gap(is_right, is_other_right, answers["set_id"])
    return (
        f"Under {QUESTION_FIRST}, this run scores {format_percent(is_right.mean())} and the other "
        f"{format_percent(is_other_right.mean())}: a paired difference of {_describe_points(gap)}."
    )


def _describe_points(estimate: Estimate) -> str:
    value, low, high = format_points(estimate, 0, decimals=1)
    return f"{value} points (95% CI {low} to {high})"
