"""A series of checkpoints, from planted runs."""

import pytest

from mcqa_core import open_run
from mcqa_core.analysis.averages import compute_mean_effects
from mcqa_core.analysis.checkpoints import (
    accuracy_by_checkpoint,
    effects_by_checkpoint,
    find_checkpoint_series,
)
from mcqa_core.analysis.lists import Scope
from mcqa_core.reports.accuracy import describe_checkpoints
from tests.synthetic import Plan, write_checkpoints


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return [open_run(path) for path in write_checkpoints(tmp_path_factory.mktemp("series"))]


def changed(record, id, revision=None, settings=None, **model):
    base_settings = record.settings
    model = base_settings.model.model_copy(update={"revision": id, **model})
    base_settings = base_settings.model_copy(update={"model": model, **(settings or {})})
    return record.model_copy(
        update={"id": id, "asked_revision": revision, "settings": base_settings}
    )


def names(records):
    return list(find_checkpoint_series(records[0], records).values())


def test_steps_stand_in_numeric_order_between_the_base_and_the_end(runs):
    adapters = ["final", "checkpoint-100", None, "checkpoint-20"]
    records = [changed(runs[0].record, str(a), name="lab/toy-7B", adapter=a) for a in adapters]
    assert names(records) == ["toy-7B", "checkpoint-20", "checkpoint-100", "final"]
    revisions = ["step1000", None, "step64"]
    records = [changed(runs[0].record, str(r), r, name="lab/toy") for r in revisions]
    assert names(records) == ["step64", "step1000", "main"]


def test_only_the_same_task_on_other_weights_of_one_shape_counts(runs):
    first, second, third = (run.record for run in runs)
    assert len(names([first, second, third])) == 3
    other_questions = {"dataset": third.settings.dataset.model_copy(update={"digest": "other"})}
    for odd in (
        changed(third, "deeper", layers=9),
        changed(third, "plain", settings={"chat": True}),
        changed(third, "rougher", settings={"precision": "4bit"}),
        changed(third, "other", settings=other_questions),
        second.model_copy(update={"id": "again"}),
    ):
        assert names([first, second, odd]) == []


def test_one_folder_that_was_overwritten_gives_distinct_names(runs):
    assert len(set(names([changed(runs[0].record, id) for id in "abc"]))) == 3


def test_accuracy_and_effects_are_each_runs_own(runs):
    named = dict(zip("abc", runs, strict=True))
    accuracies = accuracy_by_checkpoint(named)
    assert describe_checkpoints(accuracies) == (
        "Between a and c, accuracy goes from 25% to 100% under question-first and from 25% to 75% "
        "under options-first."
    )
    effects = effects_by_checkpoint(runs[2], named, "question-first", Scope())
    assert list(effects["name"].unique()) == Plan().names("question-first")
    layer, head = divmod(Plan().planted("question-first")[0], Plan.heads)
    leader = effects[effects["name"] == f"L{layer}H{head}"]
    expected = [compute_mean_effects(run, "question-first")[layer, head] for run in runs]
    assert list(leader["value"]) == pytest.approx(expected, abs=1e-5)
    assert leader["high"].iloc[0] < leader["low"].iloc[-1]
