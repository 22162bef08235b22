import shlex
from importlib.metadata import version

import pytest

from mcqa_core import __version__, machine
from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.reports.provenance import (
    build_app_command,
    describe_methods,
    describe_missing_paths,
    describe_reproducibility,
    remove_source_option,
)
from mcqa_core.store.record import IN_MEMORY
from tests.synthetic import synthetic_run


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    original = synthetic_run(tmp_path_factory.mktemp("run"), detailed=0).record.settings
    return original.model_copy(
        update={"packages": {"mcqa-lens": __version__, "rich": version("rich")}}
    )


def test_a_command_names_the_local_files_and_folders_that_it_needs(settings):
    assert not describe_missing_paths(settings.model, "mcqa-lens run --model lab/toy --domain sums")
    model = settings.model.model_copy(update={"adapter": "step-9", "adapter_revision": "sha256:0"})
    command = "mcqa-lens run --model lab/toy --adapter step-9 --questions 'my quiz.csv'"
    assert "in place of step-9 and my quiz.csv" in describe_missing_paths(model, command)


@pytest.mark.parametrize(
    ("weights", "named", "needs_a_path"),
    [
        ({"revision": "abc"}, "lab/toy@abc", False),
        ({"adapter": "lab/lora", "adapter_revision": "def"}, "lab/lora@def", False),
        ({"name": "my model", "revision": "sha256:0"}, "my model", True),
        ({"revision": f"{IN_MEMORY}sha256:0"}, "lab/toy", False),
    ],
)
def test_the_command_to_ask_keeps_the_runs_commit(settings, weights, named, needs_a_path):
    model = settings.model.model_copy(update=weights)
    command = build_app_command(settings.model_copy(update={"model": model}))
    assert shlex.split(command)[2:] == ["--model", named, "--precision", "8bit"]
    assert bool(describe_missing_paths(model, command)) == needs_a_path


@pytest.mark.parametrize(
    ("run", "flags", "has_driver", "words"),
    [
        ({"arithmetic": "bfloat16"}, "avx2 amx_bf16", False, None),
        ({"arithmetic": "bfloat16"}, "avx2", False, "lacks bfloat16"),
        ({"arithmetic": "float32"}, "avx2", False, None),
        ({"arithmetic": "float32"}, "avx512_bf16", False, "has bfloat16"),
        ({"arithmetic": "float32", "precision": "fp32"}, "avx512_bf16", False, None),
        ({"arithmetic": "float32"}, "avx2", True, "will use a card"),
        ({"arithmetic": "bfloat16", "device_type": "cuda"}, "avx2", False, "no NVIDIA driver"),
        ({"arithmetic": "bfloat16", "device_type": "cuda"}, "avx2", True, None),
        ({"packages": {"rich": "0.1"}}, "avx2", False, f"rich was 0.1 and is {version('rich')}"),
        ({"packages": {"no-such-package": "1"}}, "avx2", False, "was 1 and is not installed"),
    ],
)
def test_a_command_says_how_this_machine_differs(
    settings, run, flags, has_driver, words, tmp_path, monkeypatch
):
    (tmp_path / "cpuinfo").write_text(f"flags\t: fpu {flags}\n")
    monkeypatch.setattr(machine, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(machine.shutil, "which", lambda _: has_driver)
    differs = describe_reproducibility(settings.model_copy(update=run)).partition(
        "This machine differs"
    )[2]
    assert words in differs if words else not differs


def test_no_shipped_command_needs_a_file_once_its_source_is_left_out():
    for entry in read_catalog([SHIPPED]).entries.values():
        command = remove_source_option(entry.record.command)
        assert f"--domain {entry.record.settings.dataset.name}" in command
        assert not describe_missing_paths(entry.record.settings.model, command)


def test_the_methods_give_the_exact_settings(tmp_path):
    record = synthetic_run(tmp_path).record
    words = describe_methods(record, 0.85, "correct")
    settings = record.settings
    for fact in (settings.model.revision, settings.dataset.digest, "“Answer: (”", "64 questions"):
        assert fact in words
    assert "reach 85%" in words and "correctly in that format" in words
