"""Print the summary of a finished run, and the prompts of a dry run."""

from rich.table import Table
from rich.text import Text

from mcqa_core.analysis.accuracy import find_guessed_formats, list_answered_formats
from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.heads import DEFAULT_P
from mcqa_core.analysis.lists import compare_formats, head_lists
from mcqa_core.analysis.rotations import is_rotated
from mcqa_core.formatting import format_count, format_percent, format_upper_bound
from mcqa_core.prompts.formats import COMPARED_FORMATS, FORMATS
from mcqa_core.reports.accuracy import describe_caveats, describe_chance, describe_rotations
from mcqa_core.reports.causal.answer_direction import report_transfer
from mcqa_core.reports.circuits import describe_circuit, describe_pairs, list_skipped_checks
from mcqa_core.reports.diagnosis import (
    describe_causes,
    describe_errors,
    describe_readings,
    describe_recovery,
)
from mcqa_core.reports.logged_answers import describe_log_agreement
from mcqa_core.reports.reasoning import describe_answer_source, describe_settling
from mcqa_core.reports.route import describe_route, describe_route_limits
from mcqa_core.reports.verdict import describe_verdict
from mcqa_core.run import Run
from precompute.jobs.job import Job
from precompute.jobs.logs import format_prompt_diff
from precompute.terminal import print_message, print_result

_MAX_LISTED_HEADS = 24


def print_summary(run: Run) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for title, value in _list_summary_rows(run):
        table.add_row(title, Text(value))
    print_result(table)
    print_result(Text(f"Results: {run.path}"))


def _list_summary_rows(run: Run) -> list[tuple[str, str]]:
    accuracy = run.prompts().groupby("format")["correct"].mean()
    remainder, logits = run.add_up()["remainder"].abs(), run.add_up()["centred_logit"].abs()
    rows = [
        ("Run", f"{run.record.name}, {format_count(len(run.questions()), 'question')}"),
        ("Weights", run.record.settings.weights),
        (
            "Accuracy",
            ", ".join(f"{format} {format_percent(accuracy[format])}" for format in FORMATS),
        ),
        ("", describe_chance(run)),
        *([("Rotations", describe_rotations(run))] if is_rotated(run) else []),
        *_list_diagnosis_rows(run),
        *([("Log", agreement)] if (agreement := describe_log_agreement(run)) else []),
        *_list_head_rows(run),
        (
            "Parts add up",
            f"to within {format_upper_bound(remainder.mean())} on average and "
            f"{format_upper_bound(remainder.max())} at worst, "
            f"of logits that average {logits.mean():.2f}",
        ),
    ]
    if problem := describe_caveats(run):
        rows.append(("Caution", problem))
    for format in COMPARED_FORMATS if run.record.settings.reasoning else ():
        findings = describe_settling(run, format), describe_answer_source(run, format)
        rows.append((f"Reasoning, {format}", " ".join(findings)))
    if run.record.circuit:
        rows += _list_circuit_rows(run)
    if run.record.causal or run.record.circuit:
        rows.append(("Verdict", describe_verdict(run)))
    if causal := run.record.causal:
        rows += [(f"Left out: {test}", reason) for test, reason in causal.skipped.items()]
    if run.record.transfer:
        rows.append(("Transfer", report_transfer(run)[0]))
    return rows + [("Note", note) for note in run.record.notes]


def _list_diagnosis_rows(run: Run) -> list[tuple[str, str]]:
    if not (entry := run.record.diagnosis):
        return []
    rows = {
        "Errors": describe_errors(run),
        "Causes": describe_causes(run),
        "Readings": describe_readings(run),
        "Recoverable": describe_recovery(run),
    }
    rows |= {f"Left out: {name}": reason for name, reason in entry.skipped.items()}
    return [(title, text) for title, text in rows.items() if text]


def _list_head_rows(run: Run) -> list[tuple[str, str]]:
    """As on the pages, a format in which the model guesses has no heads to list."""
    lists, guessed_formats, rows = head_lists(run), find_guessed_formats(run), []
    for format in COMPARED_FORMATS:
        names = list(filter_format(lists, format)["name"])
        if len(names) > _MAX_LISTED_HEADS:
            names[_MAX_LISTED_HEADS:] = [f"and {len(names) - _MAX_LISTED_HEADS} more"]
        text = "not listed, as the model guesses" if format in guessed_formats else " ".join(names)
        rows.append((f"Heads (top-p {DEFAULT_P}), {format}", text or "none"))
    agreement = compare_formats(lists)
    overlap = f"{agreement.shared} of {format_count(agreement.either, 'head')} in both lists"
    return [*rows, ("Overlap", "not measured" if guessed_formats else overlap)]


def _list_circuit_rows(run: Run) -> list[tuple[str, str]]:
    answered_formats = list_answered_formats(run)
    rows = [
        (
            f"Circuit, {format}",
            describe_circuit(run, format)
            + "; but the model guesses" * (format not in answered_formats),
        )
        for format in COMPARED_FORMATS
    ]
    if answered_formats:
        route = describe_route(run, answered_formats), describe_route_limits(run, answered_formats)
        rows.append(("Route", " ".join(route).strip()))
    return [*rows, ("Pairs", " ".join([describe_pairs(run), *list_skipped_checks(run)]))]


def print_notes(job: Job) -> None:
    """How the questions were read. Call it before the model loads, so that the user can stop."""
    for note in job.dataset.notes:
        print_message(f"Note: {note}")
    if diff := format_prompt_diff(job.dataset, job.encoder):
        print_message(diff)


def print_prompts(job: Job) -> None:
    """The first question in both formats: as text, then token by token with its tags."""
    for format in COMPARED_FORMATS:
        prompt = job.encoder.encode(job.dataset.questions[0], format)
        print_result(Text.assemble((f"{format}\n", "bold"), prompt.text))
        table = Table("position", "token", "tags")
        for position, (piece, tags) in enumerate(zip(prompt.pieces, prompt.tags, strict=True)):
            table.add_row(str(position), Text(repr(piece)), Text(" ".join(tags)))
        print_result(table)
    questions = format_count(len(job.dataset.questions), "question")
    print_result(Text(f"A real run would ask {questions} and write {job.path}"))
