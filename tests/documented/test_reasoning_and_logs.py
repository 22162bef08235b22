"""The documented API of a run with reasoning, which here reads an evaluation log."""

import pytest

from mcqa_core import open_run
from mcqa_core.analysis.reasoning import tabulate_forced_probabilities
from mcqa_core.charts import reasoning
from mcqa_core.charts.files import save
from tests.logs.test_reading import FIXTURES
from tests.running import read_stored_rows, run_command

PROMPT = "question_id format"


@pytest.fixture(scope="module")
def run(llama, tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    assert not run_command(
        *("run", "--model", llama, "--questions", FIXTURES / "inspect_epochs.eval"),
        *("--column", "reasoning=", "--reasoning-tokens", 6, "--out", directory),
    )
    return open_run(*directory.glob("*.duckdb"))


def test_frames_have_their_columns(run):
    frames = {
        f"{PROMPT} text is_truncated tokens first_predicted predicted settled_tokens "
        "without_reasoning without_options without_both": run.get_reasoning(),
        f"{PROMPT} characters tokens logits predicted": run.get_forced_answers(),
        "format percent value low high": run.summarize_settling(group=None),
        "format hidden value low high n": run.summarize_reasoning_knockout(group="animals"),
        "question_id source logged answer predicted agrees": run.get_logged_answers(),
        "source agreement low high chance n unanswered logged_accuracy "
        "accuracy": run.summarize_log_agreement(group=None),
    }
    for columns, frame in frames.items():
        assert len(frame) and set(columns.split()) <= set(frame)


def test_tables_have_their_columns(run):
    expected = {
        "reasoning": f"{PROMPT} text is_truncated",
        "forced_answers": f"{PROMPT} characters tokens logits",
        "reasoning_knockout": f"{PROMPT} hidden logits",
        "logged_answers": "question_id source logged",
    }
    rows = read_stored_rows(run.path)
    assert {name: " ".join(rows[name][0]) for name in expected} == expected


def test_charts_are_drawn(run, tmp_path):
    probabilities = tabulate_forced_probabilities(run, "1", "question-first")
    charts = {
        "Answers settled": reasoning.draw_settling(run.summarize_settling()),
        "Answers unchanged": reasoning.draw_knockout(run.summarize_reasoning_knockout()),
        "B (right)": reasoning.draw_forced_answers(probabilities, answer="B"),
    }
    for text, chart in charts.items():
        save(chart, tmp_path / "chart.svg")
        assert text in (tmp_path / "chart.svg").read_text()
