"""The rules, the chance levels and the comparison of two runs, on known answers."""

import numpy as np
import pytest

from mcqa_core import open_run
from mcqa_core.diagnosis.causes import classify_causes, compute_chance_shares
from mcqa_core.diagnosis.changes import compare_answers
from mcqa_core.diagnosis.summaries import (
    summarize_causes,
    summarize_group_causes,
    summarize_readings,
    summarize_recovery,
)
from mcqa_core.reports.diagnosis import describe_changes, describe_recovery
from tests.diagnosis.planted import add_diagnosis
from tests.synthetic import synthetic_run, write_synthetic

CYCLIC, ANCHORED = "wxyz xyzw yzwx zwxy", "wxyz xywz ywxz"


def parse_orders(text):
    orders = text.split()
    return np.array([[orders[0].index(option) for option in order] for order in orders])


@pytest.mark.parametrize(
    ("orders", "key", "labels", "expected"),
    [
        (CYCLIC, "w", "CCCC", "label bias"),
        (CYCLIC, "w", "CDCC", "label bias"),
        (CYCLIC, "w", "BDCA", "order sensitivity"),
        (CYCLIC, "w", "CBAA", "misconception"),
        (CYCLIC, "w", "CCAA", "no knowledge"),
        ("wx xw", "w", "BB", "label bias"),
        ("wx xw", "w", "BA", "misconception"),
        ("wxyz", "w", "B", "fixed order"),
        (ANCHORED, "w", "DDD", "fixed order"),
        (ANCHORED, "z", "AAA", "label bias"),
        (ANCHORED, "w", "BAC", "misconception"),
        ("vwxyz wxyvz xyvwz yvwxz", "z", "AEEE", "order sensitivity"),
    ],
)
def test_the_first_cause_that_fits(orders, key, labels, expected):
    picks = np.array([["ABCDE".index(label) for label in labels]])
    assert classify_causes(parse_orders(orders), picks, orders.index(key)).tolist() == [expected]


@pytest.mark.parametrize(("max_guesses", "tolerance"), [(256, 1e-12), (255, 0.08)])
def test_the_chance_of_each_cause_among_four_options(monkeypatch, max_guesses, tolerance):
    monkeypatch.setattr("mcqa_core.diagnosis.causes._MAX_GUESSES", max_guesses)
    label_bias, *_, fixed_order = compute_chance_shares(parse_orders(CYCLIC), 1)
    # A label in all four rotations or in exactly three: 4 + 4 × 4 × 3 of 256 guesses.
    assert (label_bias, fixed_order) == pytest.approx((52 / 256, 0), abs=tolerance)


@pytest.mark.parametrize("options", [(4,), (3, 6)])
def test_noise_is_at_the_chance_level(tmp_path, options, monkeypatch):
    # A synthetic answer of A has exactly the logits of the options-only control.
    monkeypatch.setattr("mcqa_core.diagnosis.questions._MAX_IGNORED_CHANGE", 0)
    plan = {"questions": 600, "layers": 2, "options": options, "crossed": False, "detailed": 0}
    run = open_run(add_diagnosis(write_synthetic(tmp_path, accuracy=(0, 0), **plan)))
    causes = summarize_causes(run)
    assert causes["n"].sum() == 600
    assert causes["value"].tolist() == pytest.approx(causes["chance"].tolist(), abs=0.05)
    recoverable, chance, _ = summarize_recovery(run)["value"]
    assert chance > 0.1 and recoverable == pytest.approx(chance, abs=0.05)


@pytest.mark.parametrize("options", [(2,), (4,)])
def test_knowledge_in_two_readings_is_recoverable(tmp_path, options):
    path = write_synthetic(tmp_path, accuracy=(0.25, 1), options=options, groups=("a", "b"))
    run = open_run(add_diagnosis(path, knowledge=20))
    assert summarize_recovery(run)["value"].tolist() == [1, 0, 1]
    assert "is knowledge that the label misses" in describe_recovery(run)
    gains = summarize_readings(run).set_index("reading")["value"]
    assert gains[["Label", "Cloze", "Probe"]].tolist() == [0, 0.75, 0.75]
    by_group = summarize_group_causes(run).query("group == 'b'").drop(columns="group")
    assert by_group.reset_index(drop=True).equals(summarize_causes(run, "b"))


def test_a_run_without_the_pass_has_the_columns_and_no_rows(tmp_path):
    frame = synthetic_run(tmp_path).get_diagnosis()
    assert frame.empty and list(frame)[-2:] == ["cause", "recoverable"]


def test_changed_answers_carry_their_causes_in_one_run_s_labels(tmp_path):
    run = open_run(add_diagnosis(write_synthetic(tmp_path, accuracy=(0.75, 1))))
    other = synthetic_run(tmp_path, questions=56, labels="1234")
    answers = compare_answers(run, other)
    changed = answers.query("change != 'same answer'")
    assert changed["question_id"].tolist() == [f"q{index}" for index in range(48, 56)]
    assert changed["cause"].notna().all() and changed["other_pick"].equals(changed["answer"])
    assert "differ on 8 of 56 questions: 8 right only in the other, 0" in describe_changes(answers)


@pytest.mark.parametrize(
    ("plan", "other_plan", "expected_count"),
    [
        ({}, {"word": "other"}, 0),
        ({"has_text": False}, {}, 0),
        ({"has_text": False}, {"has_text": False, "seed": 1}, 0),
        ({"has_text": False, "digest": "same"}, {"digest": "same"}, 64),
    ],
)
def test_an_equal_id_is_not_an_equal_question(tmp_path, plan, other_plan, expected_count):
    runs = synthetic_run(tmp_path, **plan), synthetic_run(tmp_path, **other_plan)
    assert len(compare_answers(*runs)) == len(compare_answers(*runs[::-1])) == expected_count
