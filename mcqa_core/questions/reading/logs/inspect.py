"""Read a log of Inspect: one JSON object, or a `.eval` archive with a JSON file per sample."""

import io
import zlib
from collections.abc import Mapping, Sequence
from compression.zstd import ZstdError
from functools import partial
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from mcqa_core.errors import UserError
from mcqa_core.formatting import get_natural_sort_key
from mcqa_core.questions.model import EvaluationLog, Reasoning, group_by
from mcqa_core.questions.reading.literals import JSON
from mcqa_core.questions.reading.logs.options import (
    find_listed_options,
    find_named_option,
    find_stated_option,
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
    read_logged,
    reconcile_answers,
)
from mcqa_core.questions.reading.table import Columns, Record, check_size, quoted

LOG_KEYS = {"version", "status", "eval"}
_SCORING = "what its scorer extracted from generated text"


class _Epochs(NamedTuple):
    location: str
    samples: list[Mapping[str, Any]]


def read_archive(data: bytes) -> dict[str, Any]:
    """A `.eval` file as the object of a `.json` log."""
    try:
        with ZipFile(io.BytesIO(data)) as archive:
            # Of several members with one name, as after a retry, the last is current.
            names = dict.fromkeys(x for x in archive.namelist() if x.startswith("samples/"))
            if "header.json" not in archive.namelist():
                raise UserError("it has no header.json, so its evaluation has not ended.")
            check_size(sum(archive.getinfo(name).file_size for name in ("header.json", *names)))
            header, *samples = (
                JSON.decode(archive.read(x).decode()) for x in ("header.json", *names)
            )
            return header | {"samples": samples}
    except (BadZipFile, EOFError, TypeError, ValueError, ZstdError, zlib.error) as error:
        raise UserError(
            f"it is truncated, or is not an Inspect log ({error}). Copy it again."
        ) from error


def read_inspect_log(log: Mapping[str, Any], columns: Columns) -> LogTable:
    check_columns(columns, ("passage", "group"))
    if not log.get("samples"):
        raise UserError("it holds no samples. Repeat the evaluation without --no-log-samples.")
    records = [Record(f"sample {number}", x) for number, x in enumerate(log["samples"], 1)]
    keys = read_logged(records, lambda x: (str(x.cells["id"]), int(x.cells["epoch"]), x.cells))
    keys.sort(key=lambda key: (get_natural_sort_key(key[0]), key[1]))
    groups = [
        _Epochs(f"sample {sample_id}", [sample for *_, sample in epochs])
        for sample_id, epochs in group_by(keys, lambda key: key[0]).items()
    ]
    has_epochs = len({epoch for _, epoch, _ in keys}) > 1
    samples = read_logged(groups, partial(_read_sample, columns, has_epochs))
    samples = [*map(reconcile_answers, samples)]
    notes = []
    if log.get("status") != "success":
        notes.append(
            f"The evaluation's status is {log.get('status')!r}, so samples may be missing."
        )
    if unscored_count := sum(not sample.get("scores") for *_, sample in keys):
        notes.append(f"{unscored_count:,} of the log's {len(keys):,} samples have no score.")
    if has_epochs:
        notes.append(
            "Each sample is asked once, with the option order and any reasoning of its first "
            "scored epoch. The answers of all epochs are kept."
        )
    model = log["eval"].get("model") if isinstance(log.get("eval"), dict) else None
    return create_log_table(samples, EvaluationLog("Inspect", _SCORING, model), notes)


def _read_sample(columns: Columns, has_epochs: bool, epochs: _Epochs) -> Sample:
    sample = next((x for x in epochs.samples if x.get("scores")), epochs.samples[0])
    *context, question = _list_input_texts(sample)
    choices = [choice.strip() for choice in sample.get("choices") or ()]
    if not choices:
        question, choices = split_question(question)
    messages, output = _get_model_call(sample)
    prompt = "\n".join(_get_text(sample, message) for message in messages)
    order = _find_shown_order(prompt, choices)
    # Targets and scores name the options in the order of `choices`.
    shown_indices: dict[int | None, int] = {old: new for new, old in enumerate(order)}
    target = sample["target"]
    target = target[0] if isinstance(target, list) and len(target) == 1 else target
    if (answer := shown_indices.get(find_named_option(target, choices))) is None:
        raise UserError(f"its target, {quoted(target)}, does not name exactly one option.")
    answers = []
    for epoch in epochs.samples:
        if any(epoch.get(name) != sample.get(name) for name in ("input", "choices", "target")):
            raise UserError("its epochs differ in their input, choices or target.")
        for scorer, score in (epoch.get("scores") or {}).items():
            source = f"{scorer}, epoch {epoch['epoch']}" if has_epochs else scorer
            is_correct = {"C": True, "I": False}.get(str(score["value"]))
            option = shown_indices.get(find_stated_option(score.get("answer") or "", choices))
            answers.append(ScoredAnswer(source, option, is_correct))
    metadata = sample.get("metadata") or {}
    # A template may take the passage from the metadata.
    passage = find_passage(metadata, prompt, [question, *choices, *context], columns)
    return Sample(
        epochs.location,
        str(sample["id"]),
        passage if "passage" in columns else "\n".join([*context, passage]).strip(),
        question,
        [choices[index] for index in order],
        answer,
        get_group(metadata, columns),
        prompt,
        answers,
        _read_reasoning(sample, output),
    )


def _list_input_texts(sample: Mapping[str, Any]) -> list[str]:
    """The messages of the sample's input up to its last user turn, without few-shot exchanges."""
    if isinstance(messages := sample["input"], str):
        return [messages]
    roles = [message["role"] for message in messages]
    last = len(roles) - 1 - roles[::-1].index("user")
    return [
        _get_text(sample, message)
        for index, message in enumerate(messages[: last + 1])
        if message["role"] == "system" or "assistant" not in roles[index:last]
    ]


def _get_model_call(sample: Mapping[str, Any]) -> tuple[list[Any], Mapping[str, Any]]:
    """The input messages and the output. A solver that shuffles rewrites them outside `events`."""
    messages, output = sample.get("messages") or [], sample.get("output") or {}
    for event in sample.get("events") or ():
        if event["event"] == "model" and _list_ids(event["output"]) == _list_ids(output):
            pool = (sample.get("events_data") or {}).get("messages", [])
            pooled = [x for start, stop in event.get("input_refs") or () for x in pool[start:stop]]
            return pooled or event["input"], event["output"]
    return [x for x in messages if x["role"] != "assistant"], output


def _list_ids(output: Mapping[str, Any]) -> list[str | None]:
    return [choice["message"].get("id") for choice in output.get("choices", ())]


def _find_shown_order(prompt: str, choices: Sequence[str]) -> list[int]:
    """For each option of `prompt`, its index in `choices`."""
    shown = find_listed_options(prompt, choices)
    if sorted(shown) != sorted(choices):
        return [*range(len(choices))]
    indices = group_by(range(len(choices)), choices.__getitem__)
    return [indices[text].pop(0) for text in shown]


def _read_reasoning(sample: Mapping[str, Any], output: Mapping[str, Any]) -> Reasoning:
    if not output.get("choices"):
        return Reasoning("")
    choice = output["choices"][0]
    content = choice["message"]["content"]
    blocks = [x for x in content if x["type"] == "reasoning"] if isinstance(content, list) else []
    thinking = "\n".join(_resolve(sample, x["reasoning"]) for x in blocks if not x.get("redacted"))
    text = thinking or extract_reasoning(_get_text(sample, choice["message"]))
    return Reasoning(text, choice.get("stop_reason") in ("max_tokens", "model_length"))


def _get_text(sample: Mapping[str, Any], message: Mapping[str, Any]) -> str:
    if isinstance(content := message["content"], str):
        return _resolve(sample, content)
    for block in content:
        if message["role"] == "user" and block["type"] != "text":
            raise UserError(f"its input has content of the type {block['type']!r}; expected text.")
    return "\n".join(_resolve(sample, x["text"]) for x in content if x["type"] == "text")


def _resolve(sample: Mapping[str, Any], text: str) -> str:
    """A log stores each long text once, as an attachment."""
    key = text.removeprefix("attachment://")
    return sample["attachments"][key] if key != text else text
