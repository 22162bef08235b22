"""The causal tests on questions that are not four crossed options, and across domains."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcqa_core import open_run
from mcqa_core.causal.registry import CAUSAL_TABLES, CAUSAL_TESTS
from mcqa_core.errors import UserError
from mcqa_core.reports.causal.answer_direction import report_transfer
from mcqa_core.reports.causal.heads import report_patching
from mcqa_core.reports.causal.registry import REPORTS
from mcqa_core.store.causal_schema import CLEAN, NEGATION, OPTION_SWAP, PATCHING, TRANSFER
from mcqa_core.store.writer import rewrite_run
from precompute.jobs.runner import execute_job
from precompute.passes.causal.ablation import draw_matched_heads
from tests import reference, tiny
from tests.causal.redo import TOLERANCE, Study
from tests.running import create_job, measure_run


@pytest.fixture(scope="module")
def quiz(tmp_path_factory):
    """Uncrossed questions, with A right more often than the rest."""
    rows = [
        {"id": n, "question": f"Is it {n}?", "options": [*tiny.WORDS[n % 7 :][:3], f"{n}x"]}
        | {"answer": (0, 0, 1, 2, 3)[n % 5]}
        for n in range(60)
    ]
    return tiny.write_questions(tmp_path_factory.mktemp("quiz") / "quiz.jsonl", rows)


@pytest.fixture(scope="module")
def uncrossed(llama, quiz, tmp_path_factory):
    return Study(llama, quiz, tmp_path_factory.mktemp("results"))


def test_uncrossed_questions_get_the_tests_that_need_no_sets(llama, tmp_path):
    rows = [
        {"id": n, "question": f"Is it {n}?", "options": [*tiny.WORDS[: 1 + n % 4], f"{n}x"]}
        | {"answer": n % 2}
        for n in range(24)
    ]
    _, run = measure_run(
        llama, tiny.write_questions(tmp_path / "q.jsonl", rows), tmp_path, causal=True
    )
    assert run.record.causal.skipped.keys() == {"option swap", "query or key"}
    assert run.option_swap().empty and run.query_key().empty and run.transfer().empty
    ran = [test for test in CAUSAL_TESTS if test.has_trials(run)]
    assert len(ran) == 10
    for test in ran:
        finding, figures = REPORTS[test.name].build_results(run)
        assert "nan" not in finding
        assert all(figure.draw(figure.data).to_dict() for figure in figures)


def test_a_lopsided_key_weighs_each_label_equally(uncrossed):
    answers = np.bincount([uncrossed.questions[own].answer for own in uncrossed.fit])
    assert answers.max() >= 2 * answers.min()
    stored = np.stack(uncrossed.run.mark()["direction"])
    assert_allclose(stored, np.stack(list(uncrossed.mark().values())), **TOLERANCE)
    for format, rows in uncrossed.run.patching().query("effect == 'total'").groupby("format"):
        heads = list(zip(rows["layer"], rows["head"], strict=True))
        assert heads == uncrossed.ranking(format)[: len(heads)]


def test_a_lone_question_is_patched_from_itself_with_two_options_exchanged(uncrossed):
    for row in uncrossed.rows(PATCHING):
        question = uncrossed.questions[row.question_id]
        order = np.arange(4)
        order[[row.answer, row.exchanged]] = row.exchanged, row.answer
        donor = replace(question, options=tuple(np.array(question.options)[order].tolist()))
        assert donor.options != question.options
        ids = uncrossed.job.encoder.encode(donor, row.format).ids
        uncrossed.assert_patch(row, reference.trace(uncrossed.model, ids))


def test_patching_says_when_it_stops_short(uncrossed, llama, crossed_file, tmp_path, monkeypatch):
    assert report_patching(uncrossed.run)[1][0].note.startswith("All")
    monkeypatch.setattr("precompute.passes.causal.patching.MAX_PATCHED_HEADS", 2)
    _, run = measure_run(llama, crossed_file, tmp_path, causal=True)
    listed = run.read_trials(PATCHING)["listed"].iloc[0]
    assert f"The first 2 of the {listed} " in report_patching(run)[1][0].note


def test_another_domains_direction_is_added_to_a_finished_run(
    uncrossed, llama, crossed_file, tmp_path
):
    _, plain = measure_run(llama, crossed_file, tmp_path, causal=True)
    borrowing = {"direction_from": uncrossed.run.path}
    study = Study(llama, crossed_file, tmp_path, **borrowing)
    assert study.run.record.causal == plain.record.causal
    assert f"--direction-from {uncrossed.run.path.name}" in study.run.record.command
    mark, layer = uncrossed.mark(), uncrossed.layer
    for row in (row for row in study.rows(TRANSFER) if row.direction == "probe"):
        edit = study.adding(row, layer, mark, {row.target: 1, row.answer: -1})
        study.assert_logits(row, study.logits(row, [edit]))
        scores = sum(study.resids(*row[1:3], layer, kind) @ own for kind, own in mark.items())
        assert row.picked == scores.argmax()
    assert uncrossed.run.record.name in report_transfer(study.run)[0]
    execute_job(
        create_job(llama, crossed_file, tmp_path, **borrowing), pytest.fail
    )  # nothing is left


def test_a_runs_own_direction_transfers_as_it_steers(uncrossed, llama, quiz, tmp_path):
    _, run = measure_run(llama, quiz, tmp_path, direction_from=uncrossed.run.path)
    values = run.transfer().set_index(["direction", "test"])["value"]
    assert values["borrowed"].to_dict() == pytest.approx(values["own"].to_dict())


def test_a_direction_needs_a_causal_run_of_the_same_weights(
    uncrossed, llama, wide_llama, crossed_file, tmp_path
):
    with pytest.raises(UserError, match="measured other weights"):
        create_job(wide_llama, crossed_file, tmp_path, direction_from=uncrossed.run.path)
    _, plain = measure_run(llama, crossed_file, tmp_path)
    with pytest.raises(UserError, match="holds no direction"):
        create_job(llama, crossed_file, tmp_path, direction_from=plain.path)


@pytest.mark.parametrize(("domain", "chance"), [("rock-paper-scissors", 0.5), ("sums", 0.25)])
def test_the_nulls_hold_on_other_crossed_domains(domain, chance, llama, tmp_path):
    _, run = measure_run(llama, None, tmp_path, domain=domain, limit=16, causal=True)
    assert not run.record.causal.skipped
    assert set(run.probe().query("format == 'options-first'")["accuracy"]) == {chance}
    assert run.alignment()["largest_change"].max() < 1e-4


def test_with_three_options_every_question_has_a_partner_in_both_orders(llama, tmp_path):
    rows = [
        {"question": f"Which is {word}?", "options": tiny.WORDS[n : n + 3], "answer": "ABC"[i]}
        for n in range(4)
        for i, word in enumerate(tiny.WORDS[n : n + 3])
    ]
    _, run = measure_run(
        llama, tiny.write_questions(tmp_path / "q.jsonl", rows), tmp_path, causal=True
    )
    pairs = {(row.question_id, row.donor_id) for row in run.read_table(OPTION_SWAP).itertuples()}
    assert pairs == {pair[::-1] for pair in pairs} and len(pairs) == 2 * 4
    assert {own for own, _ in pairs} == set(run.read_table(CLEAN)["question_id"])


def test_a_late_detail_leaves_nothing_to_probe_in_either_format(llama, tmp_path):
    _, run = measure_run(llama, None, tmp_path, domain="late-detail", limit=16, causal=True)
    assert set(run.probe()["accuracy"]) == {0.25}


def test_with_absolute_positions_only_questions_of_one_length_swap(crossed_file, tmp_path):
    model = tiny.save(tiny.random_model("gpt2"), tmp_path / "model")
    job, run = measure_run(model, crossed_file, tmp_path, causal=True)
    assert run.alignment()["largest_change"].max() < 1e-4
    lengths = {
        q.id: len(job.encoder.encode(q, "question-first").ids) for q in job.dataset.questions
    }
    swaps = run.read_trials(OPTION_SWAP).query("format == 'question-first'")
    assert len(swaps) > 0
    assert swaps["question_id"].map(lengths).equals(swaps["donor_id"].map(lengths))


@pytest.mark.parametrize("questions", ["quiz", "crossed_file"])
def test_a_long_start_that_is_kept_between_batches_changes_no_trial(
    questions, llama, tmp_path, monkeypatch, request
):
    options = {"causal": True, "limit": 16, "system": "Answer with care. " * 15}
    runs = []
    for worth_keeping in (8, 1000):
        monkeypatch.setattr("precompute.engine.prefix_cache.MIN_CACHED_TOKENS", worth_keeping)
        file, out = request.getfixturevalue(questions), tmp_path / str(worth_keeping)
        runs.append(measure_run(llama, file, out, **options)[1])
    for table in (table for table in CAUSAL_TABLES if "logits" in table.columns):
        kept, recomputed = ([*chain(*run.read_table(table)["logits"])] for run in runs)
        assert_allclose(kept, recomputed, **TOLERANCE)


def test_a_run_with_an_older_version_of_the_tests_gets_the_current_ones(
    llama, crossed_file, tmp_path
):
    job, run = measure_run(llama, crossed_file, tmp_path, causal=True)
    older = run.record.causal.model_copy(update={"inputs": {}})
    rewrite_run(job.path, run.record.model_copy(update={"causal": older}), {NEGATION: []})
    assert open_run(job.path).get_negation_test().empty
    _, repeated = measure_run(llama, crossed_file, tmp_path, causal=True)
    assert repeated.get_negation_test().equals(run.get_negation_test())


def test_too_few_sets_are_refused_before_anything_runs(llama, crossed_file, tmp_path):
    with pytest.raises(UserError, match="at least 4 option sets, and have 2"):
        measure_run(llama, crossed_file, tmp_path, limit=8, causal=True)


def test_control_heads_match_the_layers_and_are_never_top_heads():
    top = [(1, 0), (3, 2), (3, 5)]
    for seed in range(20):
        drawn = draw_matched_heads(top, [6] * 4, np.random.default_rng(seed))
        assert [layer for layer, _ in drawn] == [1, 3, 3]
        assert len({*drawn, *top}) == 6


def test_an_option_that_refers_to_the_others_is_never_exchanged(llama, tmp_path):
    rows = [
        {"id": n, "question": f"Is it {n}?", "answer": n % 3}
        | {"options": ["cat", f"{n}x", "None of the above" if n % 2 else "dog"]}
        for n in range(24)
    ]
    _, run = measure_run(
        llama, tiny.write_questions(tmp_path / "q.jsonl", rows), tmp_path, causal=True
    )
    assert {int(id) % 2 for id in run.read_table(CLEAN)["question_id"]} == {0, 1}
    assert {int(id) % 2 for id in run.read_table(PATCHING)["question_id"]} == {0}
