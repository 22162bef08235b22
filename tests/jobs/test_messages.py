"""The messages for a cache miss, a read-only directory, Ctrl-C and a finished run."""

import errno
import os
import shutil

import pytest
from filelock import FileLock

from mcqa_core.errors import UserError
from mcqa_core.store.database import create_connection
from precompute.jobs import job as jobs
from precompute.jobs import runner
from precompute.jobs.cache_miss import explain_cache_miss
from precompute.jobs.summary import print_summary
from tests import tiny
from tests.running import create_job, measure_run


def test_a_cache_miss_is_explained(llama, tmp_path, monkeypatch, capsys):
    directory, rows = shutil.copytree(llama, tmp_path / "model"), list(tiny.crossed_rows(1))
    file = tiny.write_questions(tmp_path / "q.jsonl", rows)
    measure_run(directory, file, tmp_path)
    assert "cannot be reused" not in capsys.readouterr().err
    assert explain_cache_miss(create_job(directory, file, tmp_path, seed=1)) is None

    tiny.write_questions(file, [{**rows[0], "question": "Other?"}, *rows[1:]])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(runner, "write_run", lambda *_: 1 / 0)
        measure_run(directory, file, tmp_path)
    assert "cannot be reused: the questions differ" in capsys.readouterr().err
    assert explain_cache_miss(create_job(directory, file, tmp_path)) is None  # it resumes

    tiny.save(tiny.random_model(seed=1), directory)
    get_version = jobs.version
    monkeypatch.setattr(
        jobs, "version", lambda name: "99" if name == "torch" else get_version(name)
    )
    assert explain_cache_miss(create_job(directory, file, tmp_path)) == (
        "An unfinished run of model · q · fp32 cannot be reused: the model's files "
        f"differ; torch was {get_version('torch')} and is 99. Starting a separate run."
    )


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_a_read_only_directory_stops_only_new_work(
    code, llama, crossed_file, tmp_path, monkeypatch
):
    def raise_error(*_, **__):
        raise OSError(code, os.strerror(code))

    job, _ = measure_run(llama, crossed_file, tmp_path, limit=4)
    monkeypatch.setattr(FileLock, "acquire", raise_error)  # root ignores permissions
    assert measure_run(llama, crossed_file, tmp_path, limit=4)[1].record.id == job.id
    with pytest.raises(UserError, match="Make that directory writable"):
        measure_run(llama, crossed_file, tmp_path, limit=4, name="New")


def test_ctrl_c_inside_duckdb_is_a_stop(llama, crossed_file, tmp_path, monkeypatch, capsys):
    def raise_interrupt(number: int) -> int:
        raise KeyboardInterrupt

    def interrupt_function(*_):
        with create_connection() as connection:
            connection.create_function("ctrl_c", raise_interrupt)
            connection.execute("SELECT ctrl_c(1)").fetchall()

    def interrupt_query(*_):
        raise RuntimeError("Query interrupted")

    for writer in (interrupt_function, interrupt_query):
        monkeypatch.setattr(runner, "write_run", writer)
        with pytest.raises(KeyboardInterrupt):
            measure_run(llama, crossed_file, tmp_path, limit=4)
        assert "Stopped. The same command resumes" in capsys.readouterr().err


def test_the_summary_rounds_the_largest_remainder_up(
    llama, crossed_file, tmp_path, monkeypatch, capsys
):
    _, run = measure_run(llama, crossed_file, tmp_path, limit=4)
    parts = run.add_up().assign(remainder=0.0104)
    monkeypatch.setattr(type(run), "add_up", lambda _: parts)
    print_summary(run)
    assert "0.011 at worst" in " ".join(capsys.readouterr().out.split())
