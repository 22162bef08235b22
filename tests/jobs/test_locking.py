"""Runs on a file system whose `flock` is missing or fails."""

import errno
import fcntl
import os
import socket
import time
from pathlib import Path

import pytest
from filelock import Timeout

from mcqa_core.errors import UserError
from mcqa_core.store import locking
from mcqa_core.store.progress import create_run_lock, list_unfinished_runs
from precompute.jobs import runner
from precompute.models import local_directory
from tests.running import create_job, measure_run, read_stored_rows


def fail_flock(monkeypatch, error_number):
    def raise_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_error)


def leave_lease_of_killed_node(lock, monkeypatch):
    """Leave the lease file as a process on the host `other-node` wrote it."""
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "other-node")
        with lock:
            content = Path(lock.lock_file).read_bytes()
    Path(lock.lock_file).write_bytes(content)


def interrupt_run(model, questions, output_directory, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "write_run", interrupt)
        measure_run(model, questions, output_directory)
    return create_job(model, questions, output_directory)


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def test_run_killed_on_another_node_resumes(
    error_number, llama, crossed_file, tmp_path, monkeypatch, capsys
):
    expected, _ = measure_run(llama, crossed_file, tmp_path / "uninterrupted")
    fail_flock(monkeypatch, error_number)
    job = interrupt_run(llama, crossed_file, tmp_path, monkeypatch)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.3)
    leave_lease_of_killed_node(create_run_lock(tmp_path, job.id), monkeypatch)
    measure_run(llama, crossed_file, tmp_path)
    assert read_stored_rows(job.path) == read_stored_rows(expected.path)
    output = "".join(capsys.readouterr().err.split())
    assert "other-node" in output and f"{job.id}.lease" in output


def test_progress_is_stopped_once_the_lease_expires(llama, crossed_file, tmp_path, monkeypatch):
    fail_flock(monkeypatch, errno.ENOSYS)
    lock = create_run_lock(tmp_path, interrupt_run(llama, crossed_file, tmp_path, monkeypatch).id)
    assert list_unfinished_runs(tmp_path)[0].stopped
    leave_lease_of_killed_node(lock, monkeypatch)
    assert not list_unfinished_runs(tmp_path)[0].stopped
    expired_time = time.time() - 2 * locking.LEASE_SECONDS
    os.utime(lock.lock_file, (expired_time, expired_time))
    assert list_unfinished_runs(tmp_path)[0].stopped


def test_live_lease_excludes_a_second_holder(tmp_path, monkeypatch):
    fail_flock(monkeypatch, errno.ENOSYS)
    with create_run_lock(tmp_path, "abc"), pytest.raises(Timeout):
        create_run_lock(tmp_path, "abc").acquire(blocking=False)


def test_holder_stops_after_a_takeover(llama, crossed_file, tmp_path, monkeypatch):
    fail_flock(monkeypatch, errno.ENOSYS)
    job, write_progress = create_job(llama, crossed_file, tmp_path), runner.write_progress

    def take_over_lease(*arguments):
        write_progress(*arguments)
        lock = create_run_lock(tmp_path / "elsewhere", job.id)
        leave_lease_of_killed_node(lock, monkeypatch)
        Path(lock.lock_file).replace(create_run_lock(tmp_path, job.id).lock_file)

    monkeypatch.setattr(runner, "write_progress", take_over_lease)
    with pytest.raises(UserError, match=r"lost the lock.*other-node"):
        measure_run(llama, crossed_file, tmp_path)
    assert not job.path.exists()


def test_digest_cache_survives_a_killed_node(llama, tmp_path, monkeypatch):
    expected = local_directory.LocalDirectory(llama).compute_revision()
    fail_flock(monkeypatch, errno.ENOSYS)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(local_directory, "_MIN_CACHED_BYTES", 10**5)
    monkeypatch.setattr(local_directory, "_MIN_CACHED_AGE_SECONDS", -1)
    local_directory.LocalDirectory(llama).compute_revision()
    (lock_path,) = tmp_path.rglob("*.lock")
    leave_lease_of_killed_node(locking.create_lock(lock_path), monkeypatch)
    assert local_directory.LocalDirectory(llama).compute_revision() == expected


@pytest.mark.parametrize(
    ("error_number", "message"),
    [(errno.ENOLCK, "No locks available.*lock service"), (errno.EIO, "Input/output error")],
    ids=["ENOLCK", "EIO"],
)
def test_lock_failure_names_its_cause(
    error_number, message, llama, crossed_file, tmp_path, monkeypatch
):
    fail_flock(monkeypatch, error_number)
    with pytest.raises(UserError, match=message) as error:
        measure_run(llama, crossed_file, tmp_path)
    assert "Free some space" not in str(error.value)
