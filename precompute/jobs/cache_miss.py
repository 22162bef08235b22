"""Explain why a job cannot reuse an earlier run of the same name."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from mcqa_core.errors import UserError
from mcqa_core.machine import list_package_changes
from mcqa_core.store.progress import list_unfinished_runs
from mcqa_core.store.reader import read_record
from mcqa_core.store.record import Settings
from precompute.jobs.job import Job


def explain_cache_miss(job: Job) -> str | None:
    """None if the output directory has no similar run, or has one that the job resumes."""
    # Options set these fields, so a difference in them needs no explanation.
    explicit_fields = ["name_parts", "prompt", "seed", "has_text", "detail_megabytes"]
    explicit_fields += ["model"] if job.requested_revision else []
    similar_runs = [
        (timestamp, status, settings)
        for timestamp, status, settings in _list_earlier_runs(job)
        if all(getattr(settings, name) == getattr(job.settings, name) for name in explicit_fields)
    ]
    if not similar_runs or any(settings == job.settings for *_, settings in similar_runs):
        return None
    _, status, settings = max(similar_runs, key=lambda run: run[0])
    reasons = "; ".join(_list_differences(settings, job.settings)) or "its settings differ"
    return f"{status} run of {job.name} cannot be reused: {reasons}. Starting a separate run."


def _list_earlier_runs(job: Job) -> Iterator[tuple[datetime, str, Settings]]:
    for path in job.path.parent.glob(job.path.name.replace(job.id, "*")):
        with suppress(UserError):
            record = read_record(path)
            yield record.created, "An earlier", record.settings
    for progress in list_unfinished_runs(job.path.parent):
        if progress.settings:
            yield progress.updated, "An unfinished", progress.settings


def _list_differences(old: Settings, new: Settings) -> Iterator[str]:
    if old.dataset != new.dataset:
        yield "the questions differ, as after an edit or with another --limit"
    if old.model != new.model:
        yield "the model's files differ"
    if old.chat != new.chat:
        yield f"it ran {'with' if old.chat else 'without'} the chat template"
    if (old.device_type, old.arithmetic) != (new.device_type, new.arithmetic):
        yield f"it ran on {old.device_type} in {old.arithmetic}"
    if old.quantization != new.quantization:
        yield f"it used {old.weights}"
    yield from list_package_changes(old.packages, new.packages)
