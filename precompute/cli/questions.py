"""`mcqa-lens questions`: print the parsed questions of a file, without a model."""

import gc
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Dataset, Question, is_crossed, option_sets
from mcqa_core.questions.reading.roles import ANSWER_IS, AnswerIs
from precompute.cli.options import add_request_options

_JSON = json.JSONEncoder(ensure_ascii=False)


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Rows have no reference cycles, and garbage collection takes 1/3 of a large file's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@add_request_options("dataset", "column", "answer_is", "sheet", "encoding", "seed")
@_disable_gc()
def print_questions(
    file: Annotated[
        Path | None,
        typer.Argument(help="A CSV, TSV, xlsx, JSON, Aiken, Parquet or Arrow file, or a log."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Print a sample of at most this many questions.")
    ] = None,
    **options: Any,
) -> None:
    """Print a file's questions as JSON Lines, as a run would ask them. Needs no model."""
    from mcqa_core.questions.files import load_file, load_hub

    hub_id, options["columns"] = options.pop("dataset"), options.pop("column")
    sheet, encoding = options.pop("sheet"), options.pop("encoding")
    if file and not hub_id:
        dataset = load_file(file, limit=limit, sheet=sheet, encoding=encoding, **options)
    elif hub_id and not (file or sheet or encoding):
        dataset = load_hub(hub_id, limit=limit, **options)
    else:
        raise UserError("Give either a file, with any --sheet or --encoding, or --dataset.")
    # Bytes, because JSON Lines is UTF-8 whatever the terminal's encoding.
    sys.stdout.buffer.writelines(map(str.encode, map(_format_json_line, dataset.questions)))
    sys.stdout.buffer.flush()
    typer.echo("\n".join(_summarize_dataset(dataset)), err=True)


def _format_json_line(question: Question) -> str:
    fields = {
        "id": question.id,
        "passage": question.passage,
        "question": question.text,
        "options": question.options,
        "answer": question.answer,
        ANSWER_IS: AnswerIs.INDEX0,
        "group": question.group,
        "reasoning": question.reasoning[0].text if question.reasoning else None,
        "logged_answers": dict(question.logged_answers) or None,
    }
    return _JSON.encode({name: value for name, value in fields.items() if value is not None}) + "\n"


def _summarize_dataset(dataset: Dataset) -> list[str]:
    sets = option_sets(dataset.questions)
    sizes = Counter(len(question.options) for question in dataset.questions)
    answers = Counter(question.answer for question in dataset.questions)
    lines = [
        f"Questions: {len(dataset.questions):,}",
        f"Option sets: {len(sets):,} ({sum(map(is_crossed, sets)):,} crossed)",
        "Options: " + ", ".join(f"{size} in {n:,}" for size, n in sorted(sizes.items())),
        "Answers: " + ", ".join(f"{chr(ord('A') + i)} {n:,}" for i, n in sorted(answers.items())),
    ]
    if passages := {question.passage for question in dataset.questions} - {None}:
        lines.append(f"Passages: {len(passages):,}")
    if groups := {question.group for question in dataset.questions} - {None}:
        lines.append(f"Groups: {len(groups):,}")
    if log := dataset.log:
        lines.append(f"Log: {log.tool}, whose answer is {log.scoring}")
    return lines + [f"Note: {note}" for note in dataset.notes]
