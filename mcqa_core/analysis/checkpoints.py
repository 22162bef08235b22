"""Runs that differ only in their weights, such as a training run's checkpoints."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

import pandas as pd

from mcqa_core.analysis.accuracy import accuracy
from mcqa_core.analysis.averages import select_questions
from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.lists import Scope, head_lists
from mcqa_core.analysis.profiles import estimate_head_effect
from mcqa_core.formatting import get_natural_sort_key
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.record import RunRecord
from mcqa_core.store.run_data import RunData

MIN_SERIES_LENGTH = 3
MAX_HEADS = 8

_STEP_NAME = re.compile(r"^\d+$|(step|checkpoint|ckpt|epoch|iter)[-_=]?\d", re.IGNORECASE)
_FINAL_NAME = re.compile(r"\b(main|final|last)\b", re.IGNORECASE)
_COMMIT = re.compile("^([0-9a-f]{7})[0-9a-f]{33}$")


def find_checkpoint_series(record: RunRecord, records: Iterable[RunRecord]) -> dict[str, str]:
    """Short names by run id, in training order. Empty below `MIN_SERIES_LENGTH`."""
    matching = [other for other in records if _get_task_key(other) == _get_task_key(record)]
    matching.sort(key=lambda other: other.created)
    members = list({r.settings.model: r for r in (*matching, record)}.values())
    if len(members) < MIN_SERIES_LENGTH:
        return {}
    names = _build_short_names(members)
    counts = Counter(names.values())
    members.sort(key=lambda r: (*_get_training_order(names[r.id]), r.created))
    return {r.id: names[r.id] + f" · {r.id[:6]}" * (counts[names[r.id]] > 1) for r in members}


def accuracy_by_checkpoint(runs: Mapping[str, RunData], group: str | None = None) -> pd.DataFrame:
    """run, format, value, low, high, n. `runs` are by name, in order."""
    table = pd.concat(accuracy(run, group).assign(run=name) for name, run in runs.items())
    compared = table[table["format"].isin(COMPARED_FORMATS)].reset_index(drop=True)
    return compared[["run", "format", "value", "low", "high", "n"]]


def effects_by_checkpoint(
    reference: RunData, runs: Mapping[str, RunData], format: str, scope: Scope
) -> pd.DataFrame:
    """run, name, value, low, high: the effect in each of `runs` of `reference`'s top heads."""
    heads = filter_format(head_lists(reference, scope), format)["name"][:MAX_HEADS]
    rows = [
        (run_name, head, *estimate_head_effect(run, format, head, scope))
        for run_name, run in runs.items()
        if select_questions(run, format, scope.over, scope.group).any()
        for head in heads
    ]
    return pd.DataFrame(rows, columns=["run", "name", "value", "low", "high"])


def _get_task_key(record: RunRecord) -> tuple[object, ...]:
    settings = record.settings
    return settings.model.shape, settings.dataset, settings.prompt, settings.chat, settings.weights


def _build_short_names(records: list[RunRecord]) -> dict[str, str]:
    """The revision alone, if all are of one repository."""
    names = {r.id: r.settings.name_parts[0] for r in records}
    revisions = {r.id: re.sub(_COMMIT, r"\1", r.asked_revision or "") for r in records}
    if len(set(names.values())) == 1 and any(revisions.values()):
        return {id: revision or "main" for id, revision in revisions.items()}
    return {id: "@".join(filter(None, (names[id], revisions[id]))) for id in names}


def _get_training_order(name: str) -> tuple[int, str]:
    """A base model sorts before the numbered steps, and the final model after them."""
    stage = 1 if _STEP_NAME.search(name) else 2 if _FINAL_NAME.search(name) else 0
    return stage, get_natural_sort_key(name)
