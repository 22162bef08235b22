import os
import pickle
import signal
from unittest.mock import Mock

import pytest
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission, JobPaths

from mcqa_core.catalog import read_catalog
from mcqa_core.errors import UserError
from mcqa_core.paths import DATA
from mcqa_core.published import published_accuracy, published_lists
from precompute.jobs import loader
from precompute.jobs.studies.slurm import CellTask
from precompute.jobs.studies.study import SlurmConfig, read_study
from tests.hub import serve
from tests.running import run_command


@pytest.fixture
def run_study(tmp_path):
    """Run a study file with this text, and return the exit code or message."""

    def invoke(text, *flags):
        (tmp_path / "study.toml").write_text(text)
        return run_command("study", tmp_path / "study.toml", "--out", tmp_path / "out", *flags)

    return invoke


def format_grid(model, extra_lines=""):
    options = 'domains = ["sums"]\nlimit = 8\ndevice = "cpu"'
    return f'[[grid]]\nmodels = ["{model}"]\n{options}\n{extra_lines}\n'


def test_each_model_loads_once_and_a_failed_cell_stops_no_other(
    run_study, llama, crossed_file, tmp_path, monkeypatch
):
    load_model = Mock(wraps=loader.place_and_load_model)
    monkeypatch.setattr(loader, "place_and_load_model", load_model)
    precisions = 'precisions = ["fp32", "8bit"]'
    files = f'questions = ["absent.csv", "{os.path.relpath(crossed_file, tmp_path)}"]'
    message = run_study(
        format_grid(llama, f"{precisions}\n{files}") + format_grid(llama, f"{precisions}\nseed = 1")
    )
    assert "2 of 8 cells failed" in message and "absent.csv" in message
    assert (len(read_catalog([tmp_path / "out"]).entries), load_model.call_count) == (6, 2)


def test_a_dry_run_lists_needs_and_gated_models(run_study, llama, tmp_path, monkeypatch, capsys):
    with serve({}, tmp_path / "cache", monkeypatch, {"/lab/gated": (401, "GatedRepo")}):
        message = run_study(format_grid(llama) + format_grid("lab/gated"), "--dry-run")
    assert "lab/gated is gated" in message
    assert "8bit, 0.5 GB of memory, a local directory\n  sums" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "at grid: Field required"),
        ("[[grid]\n", "as a TOML file"),
        (format_grid("m", "limt = 3"), "unknown key 'limt'"),
        (format_grid("m", 'precisions = ["3bit"]'), "at grid.1.precisions.1"),
        (format_grid("m", 'seed = "x"'), "Invalid seed='x'"),
        (format_grid("m").replace("sums", "summs"), "no domain 'summs'"),
        (format_grid("m", "[slurm]\ngpu = 1"), "at slurm.gpu"),
        (format_grid("m", '[slurm]\ntime = "4h"'), "time must be like"),
        (format_grid("m@v1", 'revisions = ["v2"]'), "given no other revision"),
        (format_grid("runs/step-*"), "No directory matches runs/step-*"),
    ],
)
def test_an_error_in_the_file_is_named(run_study, text, message):
    assert message in run_study(text)


def test_paths_are_relative_to_the_study_file(tmp_path):
    paths = 'shots = 1\nshots-from = "dev.csv"\ndirection_from = "run.duckdb"'
    (tmp_path / "study.toml").write_text(format_grid("lab/tiny", paths))
    (cell,), _ = read_study(tmp_path / "study.toml", tmp_path / "out", {})
    assert (cell.shots_from, cell.direction_from) == (tmp_path / "dev.csv", tmp_path / "run.duckdb")


def test_a_grid_takes_revisions_and_patterns_of_directories(tmp_path):
    for name in ("step-10", "step-9", "step-100", "other"):
        (tmp_path / "runs" / name).mkdir(parents=True)
    (tmp_path / "runs" / "step-9.log").touch()
    file = tmp_path / "study.toml"
    file.write_text(
        format_grid("lab/m", 'revisions = ["step1", "main"]') + format_grid("runs/step-*")
    )
    directories = [str(tmp_path / "runs" / f"step-{step}") for step in (9, 10, 100)]
    cells, _ = read_study(file, tmp_path, {})
    assert [cell.model for cell in cells] == ["lab/m@step1", "lab/m@main", *directories]


@pytest.mark.parametrize(
    ("time", "minutes"),
    [(90, 90), ("5:01", 6), ("04:00:00", 240), ("2-1", 2940), ("1-0:30", 1470), ("UNLIMITED", 0)],
)
def test_each_form_of_slurms_time_is_read(time, minutes):
    for config in (SlurmConfig(time=time), SlurmConfig(sbatch={"time": time})):
        assert config.get_minutes() == minutes


@pytest.fixture
def fake_slurm(tmp_path, monkeypatch):
    """Its sbatch saves the script that it is given."""
    sbatch = tmp_path / "sbatch"
    sbatch.write_text(f'#!/bin/sh\ncp "$1" "{tmp_path}/script"\necho Submitted batch job 7')
    sbatch.chmod(0o755)
    (tmp_path / "srun").symlink_to(sbatch)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)


def test_a_job_is_requeued_at_its_time_limit(run_study, fake_slurm, tmp_path):
    table = '[slurm]\ntime = "00:05:00"'
    assert run_study(format_grid("one") + format_grid("two") + table, "--slurm") == 0
    paths, environment = JobPaths(tmp_path / "out" / "slurm", "7_0"), Mock(global_rank=0)
    handler = SignalHandler(environment, paths, DelayedSubmission.load(paths.submitted_pickle))
    with pytest.raises(SystemExit):
        handler.checkpoint_and_try_requeue(signal.SIGUSR2)
    environment._requeue.assert_called_once_with(19)


def test_the_slurm_table_reaches_sbatch(run_study, fake_slurm, tmp_path):
    table = '[slurm]\npartition = "a40"\naccount = "lab"\ntime = "2:00:00"\nmemory = "9G"\ngpus = 2'
    assert run_study(format_grid("one") + format_grid("two") + table, "--slurm") == 0
    script = (tmp_path / "script").read_text()
    options = ("partition=a40", "account=lab", "time=120", "mem=9G", "gres=gpu:2", "array=0-1")
    assert not [option for option in (*options, "requeue") if f"#SBATCH --{option}" not in script]


def test_a_pre_empted_cell_is_submitted_again_unchanged(tmp_path):
    request = read_study(DATA / "studies" / "shipped.toml", tmp_path, {})[0][0]
    again = pickle.loads(pickle.dumps(CellTask().checkpoint(request)))
    assert isinstance(again, DelayedSubmission) and again.args == (request,)


def test_the_posts_studies_cover_what_it_published(tmp_path):
    def list_cells(name):
        requests, _ = read_study(DATA / "studies" / name, tmp_path, {})
        return {(cell.model.removeprefix("meta-llama/"), cell.domain) for cell in requests}

    table = published_accuracy()
    expected = set(zip(table["model"], table["domain"], strict=True))
    assert list_cells("post-accuracy.toml") == expected
    assert list_cells("post-heads.toml") >= {
        (item.model, item.domain) for item in published_lists().values()
    }


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*absent\.toml"):
        read_study(tmp_path / "absent.toml", tmp_path, {})
