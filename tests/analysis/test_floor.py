"""A floor counts only if its control is one."""

import shlex

import pytest

from mcqa_core.analysis.floor import objection, select_control
from mcqa_core.analysis.overlap import CONTROL_TASK, overlap_benchmarks
from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.domains import DOMAINS
from mcqa_core.reports.captions import build_distinct_names
from mcqa_core.reports.overlap import describe_overlap
from mcqa_core.reports.provenance import build_control_command, explain_control
from mcqa_core.store.record import LLM_INT8
from tests.synthetic import synthetic_run


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    directory = tmp_path_factory.mktemp("floor")
    return lambda **plan: synthetic_run(directory, detailed=0, **plan)


@pytest.fixture(scope="module")
def run(make):
    return make()


@pytest.fixture(scope="module")
def control(make):
    return make(domain="line-label", shift=3)


def changed(record, model=(), prompt=(), **settings):
    original = record.settings
    settings["model"] = original.model.model_copy(update=dict(model))
    settings["prompt"] = PromptStyle(**dict(original.prompt) | dict(prompt))
    return record.model_copy(update={"settings": original.model_copy(update=settings)})


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": {"revision": "1"}}, "weights"),
        ({"model": {"adapter": "lab/lora"}}, "adapter"),
        ({"precision": "4bit"}, "precision"),
        ({"chat": True}, "chat template"),
        ({"prompt": {"labels": "QZRX"}}, "labels"),
        ({"prompt": {"system": "Be brief.", "answer_cue": "("}}, "answer cue and system"),
        ({"prompt": {"first_line": "Quiz."}}, "first line"),
    ],
)
def test_a_control_with_other_weights_or_another_prompt_gives_no_floor(run, control, change, named):
    record = changed(run.record, **change)
    assert objection(record, control) == f"differs from this run in its {named}"
    assert build_control_command(record, control)


def test_llm_int8_is_a_get_precision_its_own(make):
    old, control = make(quantization=LLM_INT8), make(quantization=LLM_INT8, domain="line-label")
    new = changed(old.record, quantization="int8 weights, activations unrounded")
    assert objection(old.record, control) is None
    assert "in its precision, as it used LLM.int8" in objection(new, control)
    assert "--precision 8bit" in build_control_command(new, control)
    assert build_control_command(old.record) is None  # it would make a control that does not match
    assert "repeat this run" in explain_control(old.record, None)
    assert (
        build_distinct_names(new, old.record)
        == ("8bit", "LLM.int8")
        == build_distinct_names(old.record, new)[::-1]
    )


def test_a_run_with_worked_examples_needs_a_control_with_as_many(run, control):
    dataset = run.record.settings.dataset.model_copy(update={"shots": 5})
    record = changed(run.record, dataset=dataset)
    assert "few-shot examples" in objection(record, control)
    assert "--shots 5" in build_control_command(record, control)


def test_what_the_control_never_sees_does_not_count(make, control):
    own_line = {"first_line": DOMAINS["vocab"].first_line, "labels": "ABCD"}
    record = changed(make(domain="vocab").record, prompt=own_line, seed=5)
    assert objection(record, control) is None
    assert build_control_command(record, control) is None


@pytest.mark.parametrize("accuracy", [(0.6, 1), (1, 0.6)])
def test_a_control_that_the_model_fails_in_either_format_gives_no_floor(make, run, accuracy):
    weak = make(domain="line-label", shift=3, accuracy=accuracy)
    assert CONTROL_TASK not in set(overlap_benchmarks(run, weak)["comparison"])
    assert "control task" not in describe_overlap(run, weak)
    assert "it scores 59.4%, short of 62.5%" in explain_control(run.record, weak)
    assert build_control_command(run.record, weak) is None  # it would make the same run again


def test_the_control_that_gives_a_floor_is_chosen(make, run, control):
    unfit = [{"labels": "1234"}, {"accuracy": (0.4, 1)}]
    others = [make(domain="line-label", **plan) for plan in unfit]
    assert select_control(run.record, [*others, control]) is control
    assert select_control(control.record, others) is None


def test_the_shipped_control_gives_a_floor():
    catalog = read_catalog([SHIPPED])
    pairs = [(entry, catalog.find_control(entry.record)) for entry in catalog.entries.values()]
    floors = {
        control.record.name
        for entry, control in pairs
        if control and not objection(entry.record, control)
    }
    assert floors == {"SmolLM2-1.7B-Instruct · line-label · 8bit"}


def test_the_command_asks_for_the_runs_own_weights_and_prompt(run):
    record = changed(
        run.record,
        {"revision": "c0ffee", "adapter": "lab/lora", "adapter_revision": "beef"},
        {"labels": "I,II,III,IV,V", "system": "It's $5", "first_line": ""},
    )
    assert shlex.split(build_control_command(record)) == [
        *("mcqa-lens", "run", "--model", "lab/toy", "--revision", "c0ffee"),
        *("--adapter", "lab/lora@beef", "--domain", "line-label", "--precision", "8bit"),
        *("--first-line", "", "--labels", "I,II,III,IV", "--system", "It's $5", "--no-chat"),
    ]
    assert "--revision" not in build_control_command(changed(run.record, {"revision": "sha256:ab"}))


def test_two_labels_are_too_few_for_a_control(run):
    record = changed(run.record, prompt={"labels": "YN"})
    assert build_control_command(record) is None and "needs 4 labels" in explain_control(
        record, None
    )


def test_two_runs_are_told_apart_by_their_settings_and_not_by_cutting_their_names(make, run):
    assert build_distinct_names(run.record, make(precision="bf16").record) == ("8bit", "bf16")
    named = [make(name=name).record for name in ("before · tuning", "after · tuning")]
    assert build_distinct_names(*named) == ("before · tuning", "after · tuning")
    assert len(set(build_distinct_names(run.record, make(seed=1).record))) == 2
