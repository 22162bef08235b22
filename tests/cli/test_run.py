"""`mcqa-lens run`, as typed."""

import json
import shutil

import pytest
import torch

from precompute import extras
from precompute.jobs.loader import ModelLoader
from precompute.jobs.request import format_flag
from precompute.models import devices
from tests import tiny
from tests.hub import serve
from tests.running import run_command


@pytest.fixture
def run_cli(tmp_path, llama, crossed_file):
    """Run the command with some options changed, and return its exit code or message."""

    def invoke(*flags, **changes):
        options = {"model": llama, "questions": crossed_file, "out": tmp_path / "out"}
        options |= {"device": "cpu"} | changes
        arguments = [f"{format_flag(key)}={v}" for key, v in options.items() if v is not None]
        if code := run_command("run", *arguments, *flags):
            assert not list(tmp_path.glob("out/*.duckdb")) + list(tmp_path.glob("out/*.partial"))
        return code

    return invoke


def test_a_run_prints_its_placement_and_a_summary(run_cli, capsys):
    assert run_cli(name="[bold]$2 and $5") == 0
    output = capsys.readouterr()
    assert "in 8bit" in output.err and "on CPU" in output.err
    for text in ("[bold]$2 and $5, 24 questions", "options-only 25%", "Overlap", "Parts add up"):
        assert text in output.out
    assert "Caution" in output.out  # a random model guesses


def test_a_dry_run_prints_both_tagged_prompts_and_loads_nothing(
    run_cli, capsys, monkeypatch, tmp_path
):
    monkeypatch.setattr(ModelLoader, "load", lambda *_: pytest.fail("the model was loaded"))
    assert run_cli("--dry-run", labels="QZRX") == 0
    assert capsys.readouterr().out.count("newline:Q content:Q newline:correct") == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"questions": None}, "either --domain NAME, --questions"),
        ({"questions": None, "domain": "trivia"}, "no domain 'trivia'. Choose from: token-match"),
        ({"questions": "missing.csv"}, "missing.csv"),
        ({"limit": 0}, "--limit must be 1 or more"),
        ({"device": "tpu"}, "Unknown device"),
        ({"labels": "AAB"}, "different labels"),
        ({"option_line": "{option}"}, "needs {label} and then {option}"),
        ({"first_line": "word " * 600}, "the limit for this model is 512"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_an_invalid_option_is_explained(run_cli, changes, message):
    assert message in run_cli(**changes)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("lab/unknown", "neither a local directory nor a model"),
        ("./no/such/directory", "neither a local directory nor a model"),
        ("lab/gated", "is gated. Request access"),
        ("lab/mamba", "architecture 'mamba'"),
        ("lab/gptq", "quantized with gptq"),
        ("lab/reward", "predicts no next token"),
    ],
)
def test_a_model_is_refused_before_its_weights_download(
    run_cli, model, message, tmp_path, monkeypatch
):
    configs = {
        "mamba": {"model_type": "mamba"},
        "gptq": {"model_type": "llama", "quantization_config": {"quant_method": "gptq"}},
        "reward": {"model_type": "llama", "architectures": ["LlamaForSequenceClassification"]},
    }
    files = {
        f"/lab/{n}/resolve/main/config.json": json.dumps(c).encode() for n, c in configs.items()
    }
    refusals = {"/lab/unknown": (401, "RepoNotFound"), "/lab/gated": (401, "GatedRepo")}
    with serve(files, tmp_path / "cache", monkeypatch, refusals) as requests:
        assert message in run_cli(model=model)
    assert all(path.endswith("config.json") for path in requests if "/resolve/" in path)


def test_corrupt_or_missing_weights_are_refused(run_cli, llama, tmp_path):
    directory = shutil.copytree(llama, tmp_path / "corrupt")
    weights = directory / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    assert "cannot be read" in run_cli(model=directory)
    tiny.random_model(num_hidden_layers=2).save_pretrained(directory)
    shutil.copy(llama / "config.json", directory)
    assert "lacks weights" in run_cli(model=directory, precision="fp32")


def test_too_little_memory_is_refused(run_cli, monkeypatch):
    monkeypatch.setattr(devices.Hardware, "get_free_bytes", lambda _: {"cpu": 10**8})
    assert "needs 0.5 GB, and cpu has 0.1 GB" in run_cli()


def test_an_unusable_gpu_causes_no_silent_cpu_fallback(run_cli, monkeypatch, tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A40'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "cannot use an NVIDIA GPU here" in run_cli(device=None)


def test_without_the_extra_it_says_what_to_install(run_cli, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: name != "torch")
    assert 'pip install ".[precompute]"' in run_cli()


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_notes_on_the_questions_come_before_the_model(run_cli, flags, capsys, tmp_path):
    rows = [
        {**row, "answer": "A", "options": [*row["options"], row["id"]]}
        for row in tiny.crossed_rows(3)
    ]
    assert run_cli(*flags, questions=tiny.write_questions(tmp_path / "q.jsonl", rows)) == 0
    assert "shuffled" in capsys.readouterr().err.partition("Loading")[0]
