"""Read a file of lm-evaluation-harness's `--log_samples`, which has a row per document and filter.

A task may reword and reorder a document's fields, so the logged prompt decides what is read.
"""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from mcqa_core.errors import UserError
from mcqa_core.questions.model import EvaluationLog, Reasoning, group_by, has_open_think_block
from mcqa_core.questions.reading.labels import SERIES
from mcqa_core.questions.reading.literals import JSON, parse_literal
from mcqa_core.questions.reading.logs.options import (
    find_listed_options,
    find_named_option,
    list_texts,
    parse_label,
    split_question,
)
from mcqa_core.questions.reading.logs.samples import (
    LogTable,
    Sample,
    ScoredAnswer,
    check_columns,
    create_log_table,
    extract_reasoning,
    find_passage,
    get_group,
    list_field_values,
    read_logged,
    reconcile_answers,
)
from mcqa_core.questions.reading.roles import MEANINGS, AnswerIs
from mcqa_core.questions.reading.table import Columns, Record, quoted

ROW_KEYS = {"doc_id", "doc", "target", "arguments", "filtered_resps"}
_SCORING = {
    "cloze": "the likeliest option text (cloze scoring)",
    "label": "the likeliest label",
    "generation": "what its filters extracted from generated text",
}


class _Document(NamedTuple):
    location: str
    rows: list[Mapping[str, Any]]
    """One for each filter."""
    prompt: str
    continuations: list[str]
    """Empty if the model generated text."""

    @property
    def label_series(self) -> Sequence[str] | None:
        marks = tuple(map(parse_label, self.continuations))
        return next((x for x in SERIES if marks and marks == x[: len(marks)]), None)


def read_harness_log(
    records: Sequence[Record], columns: Columns, answer_is: str | None
) -> LogTable:
    check_columns(columns, ("question", "passage", "group"))
    documents = _group_documents(records)
    # In a cloze task, a few questions may have options such as 1, 2, 3, 4.
    has_labels = all(document.label_series for document in documents)
    scoring = "label" if has_labels else "cloze" if documents[0].continuations else "generation"
    samples = read_logged(documents, partial(_read_sample, scoring, columns))
    answers = _resolve_targets(documents, samples, answer_is)
    samples = [x._replace(answer=answer) for x, answer in zip(samples, answers, strict=True)]
    if scoring == "generation":
        samples = [*map(reconcile_answers, samples)]
    return create_log_table(samples, EvaluationLog("lm-evaluation-harness", _SCORING[scoring]))


def _group_documents(records: Sequence[Record]) -> list[_Document]:
    keys = read_logged(records, lambda row: (str(row.cells["doc_id"]), row.cells.get("filter")))
    filters = [*dict.fromkeys(name for _, name in keys)]
    groups = group_by(records, lambda record: str(record.cells["doc_id"]))

    def create_document(first: Record) -> _Document:
        doc_id = str(first.cells["doc_id"])
        rows = [record.cells for record in groups[doc_id]]
        names = [row.get("filter") for row in rows]
        if len(set(names)) < len(names):
            raise UserError(f"doc_id {doc_id} repeats, as in two joined logs. Give each log alone.")
        if missing := [name for name in filters if name not in names]:
            raise UserError(
                f"doc_id {doc_id} lacks the filter {missing[0]!r}: the log is truncated."
            )
        if any(row["target"] != rows[0]["target"] for row in rows):
            raise UserError(
                f"doc_id {doc_id} has different targets under its filters, so they do not fit "
                "its prompt. Seed the task's shuffle of options, and repeat the evaluation."
            )
        return _Document(first.location, rows, *_read_requests(first.cells))

    return read_logged((group[0] for group in groups.values()), create_document)


def _read_requests(row: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The prompt and its continuations. Older releases log lists, and newer ones objects."""
    requests = row["arguments"]
    if isinstance(requests, dict):
        ordered = (requests[f"gen_args_{index}"] for index in range(len(requests)))
        requests = [(request["arg_0"], request.get("arg_1")) for request in ordered]
    context = requests[0][0]
    prompt = context if isinstance(context, str) else _join_messages(context)
    if isinstance(requests[0][-1], dict):  # the settings of a generation
        return prompt, []
    if "acc_mutual_info" in row:  # each continuation is scored again without the prompt
        requests = requests[: len(requests) // 2]
    if len(requests) < 2:
        raise UserError("it scores a single text, so it is not a multiple-choice question.")
    if any(request[0] != context for request in requests):
        raise UserError(
            "each option has a prompt of its own, as in WinoGrande. To read the documents as a "
            "plain question file, name their options with --column options=NAME,NAME"
        )
    return prompt, [request[1] for request in requests]


def _join_messages(context: Sequence[Any]) -> str:
    """The prompt of an API model: its chat messages, or a list that holds them as JSON text."""
    messages = JSON.decode(context[0]) if isinstance(context[0], str) else context
    return "\n".join(message["content"] for message in messages)


def _read_sample(scoring: str, columns: Columns, document: _Document) -> Sample:
    """Its `answer` is a placeholder."""
    row, prompt = document.rows[0], document.prompt
    doc, question = row["doc"], _find_question(row["doc"], prompt, columns)
    texts = set(list_texts(doc))
    if scoring == "cloze":
        options = [text.strip() for text in document.continuations]
    elif not (options := find_listed_options(prompt, texts, document.label_series or SERIES[0])):
        question, options = split_question(question)
    if scoring == "label" and len(options) > len(document.continuations):
        counts = f"{len(options)} options, and scores {len(document.continuations)} labels"
        raise UserError(f"its prompt lists {counts}.")
    reasoning = Reasoning("")
    if scoring == "generation":
        response = row["resps"][0][0]
        reasoning = Reasoning(extract_reasoning(response), has_open_think_block(response))
        answers = [
            ScoredAnswer(
                x.get("filter", "none"),
                find_named_option(x["filtered_resps"][0], options),
                float(x["exact_match"]) == 1 if "exact_match" in x else None,
            )
            for x in document.rows
        ]
    else:
        answers = [answer for x in document.rows for answer in _compute_answers(x, document)]
    passage = find_passage(doc, prompt, [question, *options], columns)
    return Sample(
        document.location,
        str(row["doc_id"]),
        passage,
        question,
        options,
        0,
        get_group(doc, columns),
        prompt,
        answers,
        reasoning,
    )


def _find_question(doc: Mapping[str, Any], prompt: str, columns: Columns) -> str:
    for value in list_field_values(doc, "question", columns):
        text = value.strip() if isinstance(value, str) else ""
        if text and ("question" in columns or re.search(rf"(?<![a-z]){re.escape(text)}", prompt)):
            return text
    raise UserError(
        f"none of its fields {quoted([*doc], 200)} is recognised as the question of its prompt. "
        "Say which it is with --column question=NAME"
    )


def _compute_answers(row: Mapping[str, Any], document: _Document) -> list[ScoredAnswer]:
    """The option that each logged accuracy metric selects, from the log-likelihoods."""
    scores = [float(response[0]) for response in row["filtered_resps"]]
    texts = [text.removeprefix(" ") for text in document.continuations]
    pairs = [*zip(scores[: len(texts)], texts, strict=True)]
    by_metric = {
        "acc": scores[: len(texts)],
        "acc_norm": [score / (len(text) or 1) for score, text in pairs],
        "acc_bytes": [score / (len(text.encode()) or 1) for score, text in pairs],
        "acc_mutual_info": [x - y for x, y in zip(scores, scores[len(texts) :], strict=False)],
    }
    answers = []
    for metric in [name for name in by_metric if name in row] or ["acc"]:
        if (score := float(row[metric]) if metric in row else None) not in (None, 0, 1):
            raise UserError(
                f"its {metric} is {score:.3g}, not 0 or 1: several options may be right."
            )
        source = f"{metric}, {row.get('filter')}" if len(document.rows) > 1 else metric
        values = by_metric[metric]
        is_correct = None if score is None else score == 1
        answers.append(ScoredAnswer(source, values.index(max(values)), is_correct))
    return answers


def _resolve_targets(
    documents: Sequence[_Document], samples: Sequence[Sample], answer_is: str | None
) -> list[int]:
    """The log stores a target as text, so `2` may have been an index or an option."""
    options = {sample.location: sample.options for sample in samples}
    by_row = read_logged(documents, lambda item: _list_readings(item, options[item.location]))
    readings = {
        kind: [row[kind] for row in by_row]
        for kind in by_row[0]
        if answer_is in (None, kind) and all(kind in row for row in by_row)
    }
    if not readings:
        expected = MEANINGS[AnswerIs(answer_is)] if answer_is else "one kind: label, index or text"
        raise UserError(f"its targets are not all written as {expected}.")

    def count_conflicts(answers: list[int]) -> int:
        pairs = zip(samples, answers, strict=True)
        return sum(x.is_correct not in (None, x.option == i) for s, i in pairs for x in s.answers)

    fewest = min(map(count_conflicts, readings.values()))
    best = {tuple(x): kind for kind, x in readings.items() if count_conflicts(x) == fewest}
    if len(best) > 1:
        choices = " or ".join(f"--answer-is {kind}" for kind in best.values())
        raise UserError(
            f"its targets are ambiguous, and its scores fit each reading. Give {choices}"
        )
    return [*next(iter(best))]


def _list_readings(document: _Document, options: Sequence[str]) -> dict[AnswerIs, int]:
    target = str(document.rows[0]["target"]).strip()
    if target not in options and isinstance(targets := parse_literal(target), list):
        if len(targets) != 1:
            raise UserError(f"its target, {quoted(target)}, does not name exactly one option.")
        target = str(targets[0])
    indices = range(len(options))
    keys = {
        AnswerIs.INDEX0: (target, [*map(str, indices)]),
        AnswerIs.LABEL: (parse_label(target), (document.label_series or SERIES[0])[: len(options)]),
        AnswerIs.TEXT: (target, options),
    }
    readings = {kind: names.index(key) for kind, (key, names) in keys.items() if key in names}
    if not readings:
        raise UserError(f"its target, {quoted(target)}, names none of its {len(options)} options.")
    return readings
