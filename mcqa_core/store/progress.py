"""The progress of an unfinished run, stored in a hidden work directory beside the results."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from filelock import BaseFileLock
from pydantic import BaseModel, ValidationError

from mcqa_core.filesystem import write_atomically
from mcqa_core.store.locking import create_lock, is_held
from mcqa_core.store.record import Settings

_FILE_NAME = "progress.json"


class Progress(BaseModel):
    name: str
    command: str
    """Resumes the run from any working directory of this machine."""
    stage: str
    done: int
    total: int
    updated: datetime
    settings: Settings | None = None
    stopped: bool = False
    """Set from the run's lock on reading, as a killed process cannot write it."""


def get_work_directory(result_path: Path) -> Path:
    return result_path.with_name(f".{result_path.stem}.partial")


def create_run_lock(results_directory: Path, run_id: str) -> BaseFileLock:
    """The lock that a process holds while it computes a run."""
    return create_lock(results_directory / ".locks" / run_id)


def write_progress(work_directory: Path, progress: Progress) -> None:
    with write_atomically(work_directory / _FILE_NAME) as temporary_path:
        temporary_path.write_text(progress.model_dump_json(), encoding="utf-8")


def list_unfinished_runs(results_directory: Path) -> list[Progress]:
    runs = []
    for path in sorted(results_directory.glob(f".*.partial/{_FILE_NAME}")):
        try:
            progress = Progress.model_validate_json(path.read_bytes())
        except OSError, ValidationError:
            continue  # the run has just finished, and its directory is being removed
        # Another account's lock cannot be tested, so its run counts as running.
        with suppress(OSError):
            lock = create_run_lock(results_directory, path.parent.stem.rpartition("-")[2])
            progress.stopped = not is_held(lock)
        runs.append(progress)
    return runs
