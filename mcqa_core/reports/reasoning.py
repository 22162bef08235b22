"""Findings about the answers after reasoning."""

import pandas as pd

from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.intervals import estimate_gap
from mcqa_core.analysis.reasoning import KNOCKOUTS, get_reasoning, select_reasoning
from mcqa_core.formatting import format_count, format_percent
from mcqa_core.store.run_data import RunData


def describe_settling(run: RunData, format: str, group: str | None = None) -> str:
    rows = filter_format(select_reasoning(run, group), format)
    if rows.empty:
        return "Every reasoning is empty."
    before, after = (
        format_percent((rows[column] == rows["answer"]).mean())
        for column in ("first_predicted", "predicted")
    )
    late = rows[rows["settled_tokens"] > 0]
    sentence = (
        f"Accuracy is {before} before the reasoning and {after} after it, at a median length of "
        f"{rows['tokens'].median():,.0f} tokens. The answer never changes in "
        f"{len(rows) - len(late):,} of {format_count(len(rows), 'prompt')}"
    )
    if late.empty:
        return f"{sentence}."
    share = (late["settled_tokens"] / late["tokens"]).median()
    return f"{sentence}; in the rest it settles after a median {share:.0%} of the reasoning."


def describe_answer_source(run: RunData, format: str, group: str | None = None) -> str:
    """Names a source only if the paired interval of the two knockouts excludes 0."""
    rows = filter_format(select_reasoning(run, group), format)
    if rows.empty:
        return ""
    is_same = {name: rows[f"without_{name}"] == rows["predicted"] for name in KNOCKOUTS}
    gap = estimate_gap(is_same["options"], is_same["reasoning"], rows["set_id"])
    source = "reasoning" if gap.low > 0 else "options" if gap.high < 0 else None
    finding = (
        f"It is read more from the {source}" if source else "The first two do not differ clearly"
    )
    shares = {name: format_percent(values.mean()) for name, values in is_same.items()}
    return (
        f"The final answer stays in {shares['reasoning']} with the reasoning hidden, "
        f"{shares['options']} with the options hidden, and {shares['both']} with both. {finding}."
    )


def describe_prompt_reasoning(run: RunData, question_id: str, format: str) -> str:
    rows = filter_format(get_reasoning(run), format)
    row: pd.Series = rows[rows["question_id"] == question_id].iloc[0]
    if not row["tokens"]:
        return "The reasoning is empty."
    length = format_count(row["tokens"], "token")
    start = (
        f"after {row['settled_tokens']:,} of" if row["settled_tokens"] else "before the first of"
    )
    return (
        f"It settles on {row['predicted']} {start} its {length}. It answers "
        f"{row['without_reasoning']} with the reasoning hidden, {row['without_options']} with the "
        f"options hidden, and {row['without_both']} with both."
    )
