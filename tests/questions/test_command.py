import json
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from mcqa_core.errors import UserError
from mcqa_core.paths import APP_ROOT
from precompute.cli.options import parse_columns
from precompute.cli.questions import print_questions


def run(*arguments):
    app = typer.Typer()
    app.command()(print_questions)
    return CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )


def test_questions_go_to_standard_output_and_read_back_unchanged(tmp_path):
    source, copy = tmp_path / "quiz.csv", tmp_path / "copy.jsonl"
    source.write_text(
        "Frage,A,B,C,answer,subject,story\nWie groß?,2,3,1,2,size,Es war.\n", encoding="utf-8"
    )
    result = run(source, "--column", "question=Frage", "--answer-is", "index1")
    assert json.loads(result.stdout) == {
        "id": "q0001",
        "passage": "Es war.",
        "question": "Wie groß?",
        "options": ["2", "3", "1"],
        "answer": 1,
        "answer_is": "index0",
        "group": "size",
    }
    assert result.stderr.splitlines() == [
        "Questions: 1",
        "Option sets: 1 (0 crossed)",
        "Options: 3 in 1",
        "Answers: B 1",
        "Passages: 1",
        "Groups: 1",
    ]
    copy.write_bytes(result.stdout_bytes)
    assert run(copy).stdout == result.stdout


def test_option_columns_can_be_given_one_by_one():
    pairs = ["Question=a=b", "options=x", "options=y,z"]
    assert parse_columns(pairs) == {"question": "a=b", "options": "x,y,z"}


@pytest.mark.parametrize("pairs", [["prompt"], ["question=a", "question=b"]])
def test_a_malformed_column_argument_is_refused(pairs):
    with pytest.raises(UserError, match="--column"):
        parse_columns(pairs)


def test_help_needs_no_heavy_library():
    script = "import sys, precompute.cli.questions; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=APP_ROOT, text=True)
    assert not {"numpy", "pyarrow", "openpyxl", "chardet", "torch"} & set(loaded.split())
