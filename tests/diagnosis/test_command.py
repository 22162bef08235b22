"""`--diagnose` as a pass of `mcqa-lens run`."""

import pytest

from mcqa_core import open_run
from precompute.passes.attribution.steps import MainStep
from precompute.passes.diagnosis.probe import FoldFitStep
from precompute.passes.diagnosis.rotations import RotationStep
from tests.jobs.test_resume import inject_error
from tests.running import measure_run, read_stored_rows, run_command, set_tuning


def test_it_is_added_to_a_finished_run_and_resumes(llama, crossed_file, tmp_path, monkeypatch):
    set_tuning(monkeypatch, batch_tokens=200)
    expected, _ = measure_run(llama, crossed_file, tmp_path / "expected", diagnose=True)
    measure_run(llama, crossed_file, tmp_path / "later")
    monkeypatch.setattr(MainStep, "launch", None)
    interrupted = inject_error(RotationStep.launch, 3, KeyboardInterrupt)
    monkeypatch.setattr(RotationStep, "launch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        measure_run(llama, crossed_file, tmp_path / "later", diagnose=True)
    monkeypatch.setattr(FoldFitStep, "launch", None)
    job, run = measure_run(llama, crossed_file, tmp_path / "later", diagnose=True)
    assert read_stored_rows(job.path) == read_stored_rows(expected.path)
    assert "--diagnose" in run.record.command


def test_the_summary_of_too_few_questions_for_a_probe(llama, crossed_file, tmp_path, capsys):
    arguments = ("--model", llama, "--questions", crossed_file, "--precision", "fp32", "--limit", 8)
    assert not run_command("run", *arguments, "--diagnose", "--no-text", "--out", tmp_path)
    output = " ".join(capsys.readouterr().out.split())
    assert "Errors Of 8 answers under question-first" in output and "(chance " in output
    assert "Left out: probe" in output
    rows = open_run(next(tmp_path.glob("*.duckdb"))).get_diagnosis()
    assert rows["probe_pick"].isna().all() and rows["cloze_pick"].notna().all()
