"""Execute a job into its results file, computing only the passes that the file lacks."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import duckdb
from filelock import Timeout

from mcqa_core.errors import UserError
from mcqa_core.run import Run
from mcqa_core.store.locking import describe_lock, is_lost
from mcqa_core.store.progress import Progress, create_run_lock, get_work_directory, write_progress
from mcqa_core.store.reader import RunReader, read_record
from mcqa_core.store.writer import rewrite_run, write_run
from precompute.engine.decoder import Decoder
from precompute.jobs.added_passes import ADDED_PASSES
from precompute.jobs.assembly import compute_added_results, compute_main_results
from precompute.jobs.cache_miss import explain_cache_miss
from precompute.jobs.job import Job
from precompute.jobs.journal import discard_journals
from precompute.jobs.stages import Stages
from precompute.terminal import print_message

_RESUME_HINT = "The same command resumes after the last finished batch."
# By message, as DuckDB's errors have no errno.
_FIXES = {
    "Permission denied|Read-only|not permitted|is denied": "Make that directory writable",
    "No space left|quota exceeded|not enough space": "Free some space",
    "No locks available": "The file system refused a file lock. Restore its lock service",
}


def execute_job(job: Job, load_decoder: Callable[[Job], Decoder]) -> None:
    """`load_decoder` is called only if there is something to compute."""
    work_directory = get_work_directory(job.path)
    if _is_done(job) and not work_directory.exists():  # needs no lock, so no write access
        print_message(f"{job.name} is already done.")
        return
    with _translate_errors(job), _hold_run_lock(job) as check_lock:
        if job.path.exists():
            print_message(f"The main pass of {job.name} is already done.")
            record = read_record(job.path)
        else:
            if explanation := explain_cache_miss(job):
                print_message(explanation)
            decoder = load_decoder(job)
            stages = _create_stages(job, decoder, work_directory / "main", check_lock)
            record, tables = compute_main_results(job, decoder, stages)
            write_run(job.path, record, tables)
        discard_journals(work_directory / "main")
        for added_pass in job.added_passes:
            journal_directory = work_directory / f"{added_pass.name}-{added_pass.limit}"
            if not added_pass.is_done_in(record):
                decoder = load_decoder(job)
                stages = _create_stages(job, decoder, journal_directory, check_lock)
                record, tables = compute_added_results(job, decoder, stages, added_pass, record)
                rewrite_run(job.path, record, tables)
            discard_journals(journal_directory)
        if job.request.name not in (None, record.name):
            rewrite_run(job.path, record.model_copy(update={"name": job.name}))
        if not any(any(work_directory.glob(f"{item.name}-*")) for item in ADDED_PASSES):
            shutil.rmtree(work_directory, ignore_errors=True)


def open_results(path: Path) -> Run:
    """The file of an executed job. `execute_job` has either written or verified it."""
    return Run(RunReader.attach(path), path)


def _is_done(job: Job) -> bool:
    if not job.path.is_file():
        return False
    record = read_record(job.path)
    has_name = job.request.name in (None, record.name)
    return has_name and all(added_pass.is_done_in(record) for added_pass in job.added_passes)


def _create_stages(
    job: Job, decoder: Decoder, journal_directory: Path, check_lock: Callable[[], None]
) -> Stages:
    def report_progress(stage: str, done: int, total: int) -> None:
        check_lock()
        progress = Progress(
            name=job.name,
            command=job.format_command(full_paths=True),
            stage=stage,
            done=done,
            total=total,
            updated=datetime.now(UTC),
            settings=job.settings,
        )
        journal_directory.parent.mkdir(exist_ok=True)
        write_progress(journal_directory.parent, progress)

    return Stages(decoder, journal_directory, report_progress)


@contextmanager
def _hold_run_lock(job: Job) -> Iterator[Callable[[], None]]:
    """Yields a function that raises `UserError` if another process has taken the lock over."""
    lock = create_run_lock(job.path.parent, job.id)

    def check_lock() -> None:
        if is_lost(lock):
            raise UserError(
                f"This process lost the lock of {job.name}, as happens after a suspension. "
                f"{describe_lock(lock)} {_RESUME_HINT}"
            )

    try:
        acquired_lock = lock.acquire(blocking=False)
    except Timeout:
        print_message(f"Waiting for another process that runs {job.name}. {describe_lock(lock)}")
        acquired_lock = lock.acquire()
    with acquired_lock:
        yield check_lock


@contextmanager
def _translate_errors(job: Job) -> Iterator[None]:
    """Says how to resume after Ctrl-C, and turns a failed write into `UserError`."""
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        # DuckDB converts KeyboardInterrupt to other exception types.
        if re.search("^Query interrupted|KeyboardInterrupt", f"{error} {type(error).__name__}"):
            print_message(f"Stopped. {_RESUME_HINT}")
            raise KeyboardInterrupt from None
        if not isinstance(error, OSError | duckdb.OperationalError | duckdb.FatalException):
            raise
        fixes = (fix for pattern, fix in _FIXES.items() if re.search(pattern, str(error), re.I))
        raise UserError(
            f"Cannot write the results to {job.path.parent}: {error}. "
            f"{next(fixes, 'Fix that error')}, or choose another --out. {_RESUME_HINT}"
        ) from error
