"""What makes a run the same run, and what a results file reveals."""

import shlex
import shutil
from pathlib import Path

import psutil
import pytest
import torch

from precompute.jobs.loader import ModelLoader
from precompute.models import fingerprint
from tests import tiny
from tests.running import create_job, measure_run, read_stored_rows, run_command


@pytest.mark.parametrize(
    "change",
    [
        {"precision": "8bit"},
        {"seed": 1},
        {"chat": False},
        {"labels": "WXYZ"},
        {"limit": 8},
        {"text": False},
        {"system": "Be brief."},
    ],
    ids=str,
)
def test_another_setting_makes_another_run(change, llama, crossed_file, tmp_path):
    plain = create_job(llama, crossed_file, tmp_path)
    assert create_job(llama, crossed_file, tmp_path, **change).path != plain.path


def test_changed_weights_or_questions_make_another_run(llama, tmp_path):
    directory, rows = shutil.copytree(llama, tmp_path / llama.name), list(tiny.crossed_rows(2))
    file = tiny.write_questions(tmp_path / "q.jsonl", rows)
    first = create_job(directory, file, tmp_path).id
    assert create_job(llama, file, tmp_path).id == first  # the same weights in another directory
    tiny.save(tiny.random_model(seed=1), directory)
    second = create_job(directory, file, tmp_path).id
    tiny.write_questions(file, [{**rows[0], "question": "Other?"}, *rows[1:]])
    assert len({first, second, create_job(directory, file, tmp_path).id}) == 3


def test_a_finished_run_is_not_computed_again(llama, crossed_file, tmp_path, monkeypatch):
    job, _ = measure_run(llama, crossed_file, tmp_path, causal=True)
    rows = read_stored_rows(job.path)
    monkeypatch.setattr(ModelLoader, "load", lambda *_: pytest.fail("the model was loaded"))
    _, renamed = measure_run(llama, crossed_file, tmp_path, causal=True, name="Mine")
    assert (renamed.record.name, read_stored_rows(renamed.path)) == ("Mine", rows)


def test_causal_tests_are_added_to_a_finished_run(llama, crossed_file, tmp_path, monkeypatch):
    expected, _ = measure_run(llama, crossed_file, tmp_path / "at-once", causal=True)
    _, opened_run = measure_run(llama, crossed_file, tmp_path)
    monkeypatch.setattr(
        "precompute.jobs.runner.compute_main_results", lambda *_: pytest.fail("measured again")
    )
    later, _ = measure_run(llama, crossed_file, tmp_path, causal=True)
    assert read_stored_rows(later.path) == read_stored_rows(expected.path)
    assert len(opened_run.prompts()) == 72  # as in a dashboard that was open throughout


def test_a_run_replaces_no_file_that_it_holds_open(llama, crossed_file, tmp_path, monkeypatch):
    """Windows would refuse, after everything had been computed."""
    replaced, replace = [], Path.replace

    def replace_if_closed(source, target):
        open_paths = {Path(file.path) for file in psutil.Process().open_files()}
        assert not open_paths & {source.resolve(), Path(target).resolve()}
        replaced.append(target)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_if_closed)
    job = create_job(llama, crossed_file, tmp_path, causal=True)
    ModelLoader().run_job(job)
    assert replaced.count(job.path) == 2


def test_the_stored_command_repeats_the_run_and_names_no_directory(llama, tmp_path, monkeypatch):
    directory = shutil.copytree(llama, tmp_path / "secret-path" / "my model")
    file = tiny.write_questions(directory.with_name("it's.jsonl"), tiny.crossed_rows(3))
    options = {"limit": 8, "seed": 3, "first_line": "$HOME; `ls`", "chat": False}
    job, run = measure_run(directory, file, directory.with_name("out"), **options)
    assert "secret-path" not in run.record.model_dump_json() + str(read_stored_rows(job.path))
    monkeypatch.chdir(directory.parent)
    assert run_command(*shlex.split(run.record.command)[1:]) == 0
    assert read_stored_rows(Path("results", job.path.name)) == read_stored_rows(job.path)


def test_a_run_without_text_holds_none(llama, crossed_file, tmp_path):
    job, run = measure_run(llama, crossed_file, tmp_path, text=False, causal=True)
    content = run.record.model_dump_json() + str(read_stored_rows(job.path))
    assert not [word for word in ("Which option", "river", "bread") if word in content]
    assert len(run.token_detail("0-0", "question-first", *run.detailed_heads()[0])) > 20
    assert [path.name for path in tmp_path.iterdir() if path != job.path] == [".locks"]


def test_a_run_says_when_little_probability_falls_on_the_labels(llama, crossed_file, tmp_path):
    _, run = measure_run(llama, crossed_file, tmp_path, limit=4)
    assert "of the next-token probability falls on the labels" in run.record.notes[-1]


def test_weighted_sums_detect_flipped_bits_and_moved_words(monkeypatch):
    raw = torch.randint(256, (2**17 + 6,), generator=torch.manual_seed(0), dtype=torch.uint8)
    expected = fingerprint.compute_weighted_sums(raw)
    monkeypatch.setattr(fingerprint, "_CPU_CHUNK_BYTES", 2**16)
    assert torch.equal(fingerprint.compute_weighted_sums(raw), expected)  # on any device
    variants = [raw, raw.roll(4), raw.roll(2**15)]
    for indices in ([0], [3], [3, 7], [2**16], [-1]):
        for bit in (1, 128):
            variants.append(raw.clone())
            variants[-1][indices] ^= bit
    sums = {tuple(fingerprint.compute_weighted_sums(variant).tolist()) for variant in variants}
    assert len(sums) == len(variants)
