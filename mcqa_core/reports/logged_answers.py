"""A run's agreement with the evaluation log that it read."""

from mcqa_core.analysis.logged_answers import get_logged_answers, summarize_log_agreement
from mcqa_core.diagnosis.questions import select_diagnoses
from mcqa_core.formatting import format_list, format_percent
from mcqa_core.store.run_data import RunData

_MAX_SOURCES = 4


def describe_log_agreement(run: RunData, group: str | None = None) -> str:
    """Empty if the run read no log."""
    rows, sentences = summarize_log_agreement(run, group).to_dict("records"), []
    for row in rows[:_MAX_SOURCES]:
        sentences.append(
            f"Question-first agrees with the log ({row['source']}) on "
            f"{round(row['agreement'] * row['n']):,} of {row['n']:,}, where chance would give "
            f"{row['chance'] * row['n']:,.1f}. The log scores "
            f"{format_percent(row['logged_accuracy'])}, and this run "
            f"{format_percent(row['accuracy'])}."
        )
        if row["unanswered"]:
            sentences.append(f"In {row['unanswered']:,} the log names no option.")
        if run.record.diagnosis:
            sentences.append(_describe_cloze_agreement(run, row["source"], group))
    if len(rows) > _MAX_SOURCES:
        sentences.append(f"run.summarize_log_agreement() has {len(rows) - _MAX_SOURCES:,} more.")
    return " ".join(sentences)


def _describe_cloze_agreement(run: RunData, source: str, group: str | None) -> str:
    """A log that was scored by cloze should agree with that reading, and not with the label."""
    logged = get_logged_answers(run)
    rows = logged[logged["source"] == source].merge(select_diagnoses(run, group), on="question_id")
    summed, normalized = (
        (rows["logged"] == rows[pick]).sum() for pick in ("cloze_pick", "cloze_normalized_pick")
    )
    return f"Cloze agrees with it on {summed:,}, and cloze per character on {normalized:,}."


def describe_logged_answers(run: RunData, question_id: str) -> str:
    """Empty if the question has none."""
    rows = get_logged_answers(run)
    rows = rows[rows["question_id"] == question_id].fillna({"logged": "no option"})
    answers = [f"{row.logged} ({row.source})" for row in rows.itertuples()]
    return f"The log has {format_list(answers)}." if answers else ""
