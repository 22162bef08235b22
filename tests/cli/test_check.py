import pytest

from precompute.cli.checking import cases, random_models
from precompute.engine.readout import Readout
from precompute.models.devices import Hardware
from tests.running import run_command


@pytest.fixture(autouse=True)
def limit_edge_targets(monkeypatch):
    monkeypatch.setattr("precompute.passes.circuits.edges._TARGET_COUNT", 2)


def run_check(capsys, *names):
    """The exit code, and each case's outcome."""
    code = run_command("check", *names, "--device=cpu", "--limit=4")
    return code, dict(x.split(": ", 1) for x in capsys.readouterr().out.splitlines()[2:])


@pytest.mark.slow
def test_it_continues_after_a_case_that_does_not_fit(capsys, monkeypatch):
    monkeypatch.setattr(Hardware, "get_free_bytes", lambda _: {"cpu": 10**10})
    monkeypatch.setitem(random_models.SHAPES, "3B", (2048, 64, 64, 2, 8))
    code, outcomes = run_check(capsys, "70B:4bit", "tiny:8bit:split", "tiny:8bit", "3B:4bit")
    assert code == 0
    assert outcomes["70B:4bit"].startswith("skipped, as it needs ")
    assert outcomes["tiny:8bit:split"] == "skipped, as it needs two cards"
    assert outcomes["tiny:8bit"].startswith("ok, ") and outcomes["3B:4bit"].startswith("ok, ")


@pytest.mark.slow
def test_wrong_logits_and_crashes_fail(capsys, monkeypatch):
    logits, build = Readout.compute_logits, cases.create_random_model
    monkeypatch.setattr(Readout, "compute_logits", lambda *arguments: logits(*arguments) + 0.01)
    # The self-check would refuse the model before the command's own comparison.
    monkeypatch.setattr("precompute.engine.self_check._compare_passes", lambda *_: None)
    monkeypatch.setattr(
        cases, "create_random_model", lambda *a: 1 / 0 if a[1] == "4bit" else build(*a)
    )
    code, outcomes = run_check(capsys, "tiny:4bit", "tiny:fp32")
    assert code == 1
    assert outcomes["tiny:4bit"].startswith("FAILED with ZeroDivisionError")
    assert outcomes["tiny:fp32"].startswith("FAILED, float32 on cpu, parity 0.01")


def test_a_crash_in_the_circuits_fails(capsys, monkeypatch):
    monkeypatch.setattr("precompute.passes.circuits.scores.ScoreStep.launch", lambda _: 1 / 0)
    _, outcomes = run_check(capsys, "tiny:fp32")
    assert outcomes["tiny:fp32"].startswith("FAILED with ZeroDivisionError")


def test_an_unknown_case_is_named(capsys):
    assert "no case '9B:4bit'" in run_check(capsys, "9B:4bit")[0]
