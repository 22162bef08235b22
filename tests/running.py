"""Run the product in this process, as the CLI would."""

from dataclasses import replace

import pytest

from mcqa_core import open_run
from mcqa_core.store.reader import RunReader
from precompute.cli import main
from precompute.engine.tuning import TUNING
from precompute.jobs.job import prepare_job
from precompute.jobs.loader import ModelLoader
from precompute.jobs.validation import create_request


def set_tuning(monkeypatch, **changes):
    monkeypatch.setitem(TUNING, "cpu", replace(TUNING["cpu"], **changes))


def create_job(model, questions, out, **options):
    options = {"precision": "fp32", "device": "cpu"} | options
    return prepare_job(create_request(dict(options, model=model, questions=questions, out=out)))


def measure_run(model, questions, out, **options):
    """The job, and its finished run."""
    job = create_job(model, questions, out, **options)
    return job, open_run(ModelLoader().run_job(job))


def run_command(*arguments):
    """Returns the exit code of `mcqa-lens`, or its error message."""
    with pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    return exit_info.value.code


def read_stored_rows(path):
    """Every row of a results file but its record, by table."""
    tables = RunReader.open(path).read_stored_tables()
    return {t.name: [row for chunk in tables[t] for row in chunk.to_pylist()] for t in tables}


def measure_in_small_batches(*arguments, **options):
    """The target of a child process."""
    set_tuning(pytest.MonkeyPatch(), batch_tokens=200)
    measure_run(*arguments, **options)
