"""However a run is stopped, the same command gives the results of an uninterrupted one."""

import errno
import itertools
import multiprocessing
import os
import random
import shlex
import time
from unittest.mock import Mock

import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose

from mcqa_core.catalog import read_catalog
from mcqa_core.errors import UserError
from precompute.jobs.journal import Journal, StageState
from precompute.passes.attribution.steps import MainStep
from precompute.passes.circuits.checks import CheckStep
from precompute.passes.circuits.fit import FitStep
from precompute.passes.circuits.scores import ScoreStep
from precompute.passes.step import BatchResult
from tests import tiny
from tests.circuits import built
from tests.running import (
    measure_in_small_batches,
    measure_run,
    read_stored_rows,
    run_command,
    set_tuning,
)

KILL_COUNT = int(os.environ.get("MCQA_LENS_KILLS", "2"))


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    set_tuning(monkeypatch, batch_tokens=200)


@pytest.fixture(scope="module")
def start_run():
    """Start a run in a child process, forked from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["tests.running", "bitsandbytes", "transformers.models.llama.modeling_llama"]
    )

    def start_process(*arguments, **options):
        process = context.Process(target=measure_in_small_batches, args=arguments, kwargs=options)
        process.start()
        return process

    return start_process


def wait_for_rows(process, out):
    process.join()
    assert process.exitcode == 0
    (path,) = out.glob("*.duckdb")
    assert {other.name for other in out.iterdir()} == {path.name, ".locks"}
    return read_stored_rows(path)


def inject_error(function, call, error):
    """Wraps `function` to raise `error` at call number `call`."""
    calls = itertools.count(1)

    def call_or_raise(*arguments):
        if next(calls) == call:
            raise error
        return function(*arguments)

    return call_or_raise


@pytest.mark.parametrize("precision", ["fp32", "8bit"])
def test_a_kill_at_a_random_moment_changes_no_number(
    precision, start_run, llama, crossed_file, tmp_path
):
    def start_causal_run(out):
        return start_run(
            llama, crossed_file, out, precision=precision, causal=True, causal_limit=16
        )

    process, start_time = start_causal_run(tmp_path / "expected"), time.monotonic()
    expected = wait_for_rows(process, tmp_path / "expected")
    duration, rng, kill_count = time.monotonic() - start_time, random.Random(0), 0
    for attempt in itertools.count():
        process = start_causal_run(out := tmp_path / str(attempt))
        process.join(rng.uniform(0, duration))
        process.kill()
        process.join()
        assert not read_catalog([out]).skipped
        assert wait_for_rows(start_causal_run(out), out) == expected
        if (kill_count := kill_count + bool(process.exitcode)) == KILL_COUNT:
            break


def test_two_processes_on_one_run_do_not_corrupt_it(start_run, llama, crossed_file, tmp_path):
    expected = wait_for_rows(start_run(llama, crossed_file, tmp_path / "one"), tmp_path / "one")
    first, second = (start_run(llama, crossed_file, tmp_path / "two") for _ in range(2))
    first.join()
    assert first.exitcode == 0
    assert wait_for_rows(second, tmp_path / "two") == expected


def test_ctrl_c_loses_one_batch_and_shows_progress(llama, crossed_file, tmp_path, monkeypatch):
    expected, _ = measure_run(llama, crossed_file, tmp_path / "expected")
    steps, original_launch = [], MainStep.launch

    def record_launch(step):
        steps.append(step)
        return original_launch(step)

    monkeypatch.setattr(MainStep, "launch", inject_error(record_launch, 3, KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        measure_run(llama, crossed_file, tmp_path)
    catalog = read_catalog([tmp_path])
    assert not catalog.entries
    assert [(progress.done, progress.total) for progress in catalog.unfinished] == [(8, 24)]
    assert catalog.unfinished[0].stopped
    monkeypatch.chdir(tmp_path / "expected")  # the command that is offered works from anywhere
    assert run_command(*shlex.split(catalog.unfinished[0].command)[1:]) == 0
    assert len(steps) == 6  # one for each option set
    assert read_stored_rows(tmp_path / expected.path.name) == read_stored_rows(expected.path)


def test_an_unreadable_batch_is_not_treated_as_empty(tmp_path):
    journal = Journal(tmp_path)
    for done in (1, 2):
        journal.commit(BatchResult({"table": pa.table({"done": [done]})}), StageState(done))
    assert (len([*journal.read_table("table")]), len([*journal.read_table("other")])) == (2, 0)
    min(tmp_path.iterdir()).rename(tmp_path / "elsewhere")  # a mode would not stop root
    with pytest.raises(FileNotFoundError):
        list(journal.read_table("table"))


@pytest.mark.parametrize("write", [1, 9, 36, 37], ids=["first", "early", "last-batch", "results"])
def test_a_full_disk_is_explained_and_resumed(write, llama, crossed_file, tmp_path, monkeypatch):
    expected, _ = measure_run(llama, crossed_file, tmp_path / "expected")
    error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    monkeypatch.setattr(os, "fsync", inject_error(os.fsync, write, error))
    with pytest.raises(UserError, match=r"No space left.*The same command resumes"):
        measure_run(llama, crossed_file, tmp_path)
    assert not list(tmp_path.glob("*.duckdb"))
    job, _ = measure_run(llama, crossed_file, tmp_path)
    assert read_stored_rows(job.path) == read_stored_rows(expected.path)


def test_running_out_of_memory_shrinks_the_batch(llama, crossed_file, tmp_path, monkeypatch):
    set_tuning(monkeypatch, batch_tokens=4096)
    _, expected = measure_run(llama, crossed_file, tmp_path / "expected")
    monkeypatch.setattr(
        MainStep, "launch", inject_error(MainStep.launch, 1, torch.OutOfMemoryError)
    )
    _, shrunk = measure_run(llama, crossed_file, tmp_path)
    assert "Memory ran out, so batches were shrunk" in shrunk.record.notes[-1]
    assert_allclose(*(run.head_effects("options-first") for run in (shrunk, expected)), atol=1e-4)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, MemoryError])
def test_a_question_that_never_fits_is_named(error, llama, crossed_file, tmp_path, monkeypatch):
    monkeypatch.setattr(MainStep, "launch", Mock(side_effect=error))
    with pytest.raises(UserError, match="Memory ran out on question 0-0"):
        measure_run(llama, crossed_file, tmp_path)


def test_a_stopped_run_without_text_leaves_none(llama, crossed_file, tmp_path, monkeypatch):
    monkeypatch.setattr(MainStep, "launch", inject_error(MainStep.launch, 3, KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        measure_run(llama, crossed_file, tmp_path, text=False)
    content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"options-first" in content
    assert not [word for word in (b"Which", b"river", b"bread") if word in content]


def test_a_circuit_is_added_to_a_finished_run_and_resumes(llama, tmp_path, monkeypatch):
    file = tiny.write_questions(tmp_path / "q.jsonl", built.rows(6))
    expected, _ = measure_run(llama, file, tmp_path / "expected", circuit=True, circuit_limit=6)
    measure_run(llama, file, tmp_path / "later")
    for step_class in (FitStep, CheckStep):
        launch = inject_error(step_class.launch, 2, KeyboardInterrupt)
        monkeypatch.setattr(step_class, "launch", launch)
        with pytest.raises(KeyboardInterrupt):
            measure_run(llama, file, tmp_path / "later", circuit=True, circuit_limit=6)
    for step_class in (MainStep, ScoreStep, FitStep):
        monkeypatch.setattr(step_class, "launch", lambda _: pytest.fail("computed again"))
    job, run = measure_run(llama, file, tmp_path / "later", circuit=True, circuit_limit=6)
    assert read_stored_rows(job.path) == read_stored_rows(expected.path)
    assert "--circuit" in run.record.command
