"""The documented commands and options, on a tiny random model."""

import io
import json
import os
from contextlib import redirect_stdout
from unittest.mock import Mock

import pandas as pd
import pytest
from peft import LoraConfig, get_peft_model

from mcqa_core import open_run
from mcqa_core.catalog import SHIPPED
from precompute.cli import main
from tests import tiny
from tests.hub import published, serve
from tests.jobs.test_study import fake_slurm  # noqa: F401
from tests.pages.visiting import visit
from tests.questions.test_hub import settings as dataset_hub  # noqa: F401
from tests.synthetic import write_synthetic


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Run `mcqa-lens` in a temporary directory, and return its standard output."""
    monkeypatch.chdir(tmp_path)

    def invoke_command(*arguments):
        output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
        with redirect_stdout(output), pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        assert not stop.value.code
        return output.buffer.getvalue().decode()

    return invoke_command


@pytest.fixture
def measure(invoke, llama, tmp_path):
    def measure_into(directory, *options, model=llama):
        defaults = ["--device", "cpu", "--precision", "fp32", "--out", directory]
        invoke("run", "--model", model, *defaults, *options)
        return open_run(next((tmp_path / directory).glob("*.duckdb")))

    return measure_into


@pytest.fixture
def word_list(tmp_path):
    rows = [
        {"word": word, "pos": "noun", "definition_en": f"No. {i}."}
        for i, word in enumerate(tiny.WORDS)
    ]
    (tmp_path / "words.json").write_text(json.dumps(rows))
    return tmp_path / "words.json"


def test_the_prompt_options(measure, crossed_file, tmp_path):
    example = {"question": "Example?", "options": ["ice", "tree"], "answer": "B"}
    examples = tiny.write_questions(tmp_path / "examples.jsonl", [example])
    run = measure(
        "plain",
        *("--questions", crossed_file, "--limit", 4, "--seed", 3, "--rotate", "--name", "Mine"),
        *("--no-chat", "--first-line", "Quiz.", "--question-line", "Q: {question}"),
        *("--labels", "WXYZ", "--option-line", "{label}. {option}", "--answer-cue", "Answer: ("),
        *("--shots", 1, "--shots-from", examples),
    )
    text = run.prompts()["text"][0]
    assert "Quiz.\nQ: Example?\nW. ice\nX. tree\n" in text and text.endswith("Answer: (")
    assert "<|start|>" not in text
    assert (run.record.name, run.record.settings.seed, len(run.questions())) == ("Mine", 3, 16)


def test_a_dry_run_with_a_system_message(invoke, llama, word_list, tmp_path):
    options = ("--domain", "vocab", "--source", word_list, "--chat", "--system", "Be exact.")
    output = invoke("run", "--model", llama, *options, "--dry-run")
    assert "system\nBe exact." in output and "Definition: No." in output
    assert not (tmp_path / "results").exists()


def test_the_result_options(measure, crossed_file):
    causal_options = ("--causal", "--causal-limit", 16)
    source = measure("source", "--domain", "sums", "--limit", 16, *causal_options, "--detail-mb", 0)
    assert source.record.causal.limit == 16 and not source.detailed_questions()
    run = measure(
        "target",
        *("--questions", crossed_file, "--no-text", "--circuit", "--circuit-limit", 4),
        *(*causal_options, "--direction-from", source.path, "--diagnose"),
    )
    assert len(run.get_diagnosis()) == len(run.questions())
    assert run.prompts()["text"].isna().all() and run.record.circuit.limit == 4
    assert set(run.transfer()["source"]) == {source.record.name}
    format, interval = "question-first", "low high"
    for frame, columns in (
        (run.get_circuit_checks(), f"format check counterfactual value {interval}"),
        (run.get_circuit_steps(format), f"step reader read nodes counterfactual loss {interval}"),
        (
            run.get_circuit_links(format),
            f"step target_step input counterfactual loss {interval} confirmed",
        ),
    ):
        assert len(frame) and list(frame) == columns.split()


def test_a_revision_and_an_adapter(measure, llama, crossed_file, tmp_path, monkeypatch):
    config = LoraConfig(target_modules=["o_proj"], init_lora_weights=False)
    get_peft_model(tiny.random_model(), config).save_pretrained(tmp_path / "lora")
    options = ("--revision", "main", "--adapter", tmp_path / "lora", "--questions", crossed_file)
    with serve(published(llama, "lab/tiny"), tmp_path / "hub", monkeypatch):
        record = measure("results", *options, model="lab/tiny").record
    assert (record.asked_revision, record.settings.model.adapter) == ("main", "lora")


def test_the_reading_options(invoke, tmp_path):
    table = pd.DataFrame([{"Frage": "Wie groß?", "A": "2", "B": "1", "answer": "1"}])
    table.to_csv(tmp_path / "quiz.csv", index=False, encoding="cp1252")
    with pd.ExcelWriter(tmp_path / "quiz.xlsx") as workbook:
        table.assign(Frage="Other?").to_excel(workbook, sheet_name="first", index=False)
        table.to_excel(workbook, sheet_name="second", index=False)
    for source in (("quiz.csv", "--encoding", "cp1252"), ("quiz.xlsx", "--sheet", "second")):
        output = invoke("questions", *source, "--column", "question=Frage", "--answer-is", "index1")
        assert (json.loads(output)["question"], json.loads(output)["answer"]) == ("Wie groß?", 0)


@pytest.mark.usefixtures("dataset_hub")
def test_a_data_set_on_the_hub(invoke):
    assert "fish dev?" in invoke("questions", "--dataset", "zoo/quiz:fish:dev")


@pytest.mark.usefixtures("fake_slurm")
def test_the_study_options(invoke, llama, word_list, tmp_path, monkeypatch):
    study = tmp_path / "study.toml"
    study.write_text('[[grid]]\nmodels = ["lab/tiny"]\ndomains = ["vocab"]\ndevice = "cpu"')
    command = ("study", study, "--source", f"vocab={word_list}", "--out", "cells")
    with serve(published(llama, "lab/tiny"), tmp_path / "hub", monkeypatch):
        assert "lab/tiny" in invoke(*command, "--dry-run")
        invoke(*command, "--download")
        assert list(tmp_path.glob("hub/**/model.safetensors"))
        invoke(*command, "--slurm")
        assert "#SBATCH --requeue" in (tmp_path / "script").read_text()
        invoke(*command)
    assert len(list(tmp_path.glob("cells/*vocab*.duckdb"))) == 1


def test_export_and_help(invoke, tmp_path):
    invoke("export", next(SHIPPED.glob("smollm2-135m-*")), "--out", "page.html")
    assert "SmolLM2-135M-Instruct" in (tmp_path / "page.html").read_text()
    assert "--limit" in invoke("check", "--help")


def test_the_app_options(invoke, llama, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr("streamlit.web.cli.main", serve_on_port := Mock())
    monkeypatch.setattr("uvicorn.run", serve_on_socket := Mock())
    monkeypatch.setattr("streamlit.App", Mock())
    assert "ssh -N -L 9000:" in invoke("app", "--socket", "--port", 9000)
    assert serve_on_socket.call_args.kwargs["uds"].endswith("app.sock")
    path = write_synthetic(tmp_path / "a:b", questions=8)
    invoke("app", path, "--no-socket", "--port", 9000, "--model", llama, "--precision", "fp32")
    assert "--server.port=9000" in serve_on_port.call_args.args[0]
    assert (os.environ["MCQA_LENS_MODEL"], os.environ["MCQA_LENS_PRECISION"]) == (
        str(llama),
        "fp32",
    )
    assert "tiny-llama answers" in visit("ask")
    assert path.name in visit("runs")
