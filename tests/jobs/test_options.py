"""The command, a study file and `Lens.measure` read every option alike."""

import json
import shlex
from pathlib import Path

import pytest

from mcqa_core.store.record import RunRecord
from precompute import Lens
from precompute.jobs.added_passes import ADDED_PASSES
from precompute.jobs.request import MEASURE_OPTIONS, OPTIONS, Request
from precompute.jobs.studies.study import read_study
from tests import tiny
from tests.running import run_command

PATHS = {"shots_from": Path("dev.csv"), "direction_from": Path("other.duckdb")}
VALUES = {
    **{"answer_is": "index1", "sheet": "Quiz", "encoding": "cp1252", "name": "it's"},
    **{"limit": 8, "seed": 3, "shots": 2, "causal_limit": 5, "circuit_limit": 6, "detail_mb": 0.5},
    **{"rotate": True, "causal": True, "circuit": True, "chat": False, "text": False},
    "diagnose": True,
    **{"first_line": "", "question_line": "Q: {question}", "option_line": "{label}. {option}"},
    **{"labels": "I,II", "answer_cue": "A:", "system": "Be brief."},
}
COLUMNS = {"question": "Frage", "options": "a,b"}


class Intercepted(Exception):
    """Carries the arguments of the function that would start the job."""

    @classmethod
    def throw(cls, *arguments):
        raise cls(*arguments)


@pytest.fixture
def expected(tmp_path):
    paths = {"questions": "quiz.csv", "out": "out", **PATHS}
    paths = {name: tmp_path / path for name, path in paths.items()}
    return Request("LlamaForCausalLM", column=COLUMNS, **paths, **VALUES)


def test_the_command_parses_a_formatted_request(expected, monkeypatch):
    monkeypatch.setattr("precompute.jobs.job.prepare_job", Intercepted.throw)
    with pytest.raises(Intercepted) as call:
        run_command(*shlex.split(expected.format_command(full_paths=True))[1:])
    assert call.value.args == (expected,)


def test_a_study_file_gives_the_same_request(expected, tmp_path):
    keys = {"models": [expected.model], "questions": ["quiz.csv"], **PATHS, **VALUES}
    keys |= {f"column.{role}": name for role, name in COLUMNS.items()}
    lines = [f"{key} = {json.dumps(value, default=str)}" for key, value in keys.items()]
    (tmp_path / "study.toml").write_text("\n".join(["[[grid]]", *lines]))
    assert read_study(tmp_path / "study.toml", expected.out, {})[0] == [expected]


def test_measure_gives_the_same_request(expected, monkeypatch):
    monkeypatch.setattr("precompute.jobs.job.read_questions", Intercepted.throw)
    options = {name: getattr(expected, name) for name in MEASURE_OPTIONS}
    with pytest.raises(Intercepted) as call:
        Lens(tiny.random_model(), tiny.tokenizer()).measure(expected.questions, **options)
    assert call.value.args[0] == expected


def test_each_added_pass_has_its_options_and_record_field():
    for added_pass in ADDED_PASSES:
        assert added_pass.name in RunRecord.model_fields
        assert {*added_pass.options, added_pass.limit_option} - {None} <= OPTIONS.keys()
