"""Worked examples, rotations and the wording of evaluations."""

from dataclasses import replace

import pytest

from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import OPTIONS_FIRST, OPTIONS_ONLY, QUESTION_FIRST
from mcqa_core.prompts.layout import Frame, lay_out
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.asking import (
    rotated,
    with_drawn_examples,
    with_given_examples,
    with_groups,
)
from mcqa_core.questions.model import Dataset, Question, measuring_order

SUN = Question("a", "Is the sun hot?", ("no", "yes"), 1, "s0", "solar_physics")
ICE = Question("b", "Is ice hot?", ("no", "yes"), 0, "s1", "solar_physics", examples=(SUN,))


def text(question, format=QUESTION_FIRST, **style):
    (parts,) = lay_out(question, [format], PromptStyle(**{"first_line": "", **style}), Frame())
    return "".join(part.text for part in parts)


def quiz(count, groups="x"):
    rows = (f"Item {n}?,a{n},b{n},{'AB'[n % 2]},{groups[n % len(groups)]}\n" for n in range(count))
    return "question,A,B,answer,group\n" + "".join(rows)


def test_the_wording_can_be_mmlus():
    style = {"first_line": "About {group}.\n", "option_line": "{label}. {option}"}
    assert text(ICE, answer_cue="Answer:", **style) == (
        "About solar physics.\n\n"
        "Is the sun hot?\nA. no\nB. yes\nAnswer: B\n\n"
        "Is ice hot?\nA. no\nB. yes\nAnswer:"
    )


def test_examples_are_in_the_prompts_own_format_and_the_passage_stands_first():
    asked = replace(ICE, passage="It is winter.")
    assert text(asked, OPTIONS_FIRST, question_line="Q: {question}", labels="XY") == (
        "X) no\nY) yes\nQ: Is the sun hot?\nAnswer: (Y)\n\n"
        "It is winter.\nX) no\nY) yes\nQ: Is ice hot?\nAnswer: ("
    )
    assert text(asked, OPTIONS_ONLY) == (
        "A) no\nB) yes\nAnswer: (B)\n\nIt is winter.\nA) no\nB) yes\nAnswer: ("
    )


def test_braces_are_fields_only_in_the_pattern():
    asked = replace(SUN, text="{group}?")
    assert text(asked, first_line='{{x}} {"a": 1}').startswith('{x} {"a": 1}\n{group}?\n')


@pytest.mark.parametrize(
    "style",
    [
        {"first_line": "About {subject}."},
        {"question_line": "{subject}: {question}"},
        {"option_line": "{label} {option} {subject}"},
    ],
)
def test_an_unknown_field_is_refused(style):
    with pytest.raises(UserError, match=r"has no field \{subject\}"):
        PromptStyle(**style).check_fields()


def test_a_question_with_no_group_takes_its_files_name(load):
    dataset = with_groups(load("Is it?,no,yes,B\n", "solar_physics_test.csv"))
    assert text(dataset.questions[0], first_line="{group}").startswith("solar physics\n")


def test_letters_in_an_option_follow_the_labels():
    asked = replace(SUN, options=("red", "round", "Both A and B"))
    assert "3) Both 1 and 2\n" in text(asked, labels="123")
    assert "C) Both (a) and (b)\n" in text(replace(asked, options=("x", "y", "Both (a) and (b)")))


def test_drawn_examples_are_never_asked(load):
    whole = load(quiz(10))
    dataset = with_drawn_examples(whole, whole.questions, 3, seed=0, by_group=False)
    (examples,) = {question.examples for question in dataset.questions}
    ids = [question.id for question in (*examples, *dataset.questions)]
    assert (len(examples), sorted(ids)) == (3, [question.id for question in whole.questions])
    assert dataset != with_drawn_examples(whole, whole.questions, 3, seed=1, by_group=False)
    with pytest.raises(UserError, match="would leave no question"):
        with_drawn_examples(whole, whole.questions, 10, seed=0, by_group=False)


def test_a_sample_is_the_same_with_examples_from_its_own_groups(load):
    sample, whole = load(quiz(40, "xy"), limit=6), load(quiz(40, "xy"))
    dataset = with_drawn_examples(sample, whole.questions, 2, seed=0, by_group=True)
    assert tuple(replace(q, examples=()) for q in dataset.questions) == sample.questions
    assert all([e.group for e in q.examples] == [q.group] * 2 for q in dataset.questions)


def test_given_examples_are_the_first_of_the_group_and_are_not_asked(load):
    dataset = with_given_examples(load(quiz(9, "xyz")), load(quiz(4, "xy")), 2)
    assert {q.text: [e.text[5] for e in q.examples] for q in dataset.questions} == {
        "Item 4?": ["1", "3"],
        "Item 5?": ["0", "1"],
        "Item 6?": ["0", "2"],
        "Item 7?": ["1", "3"],
        "Item 8?": ["0", "1"],
    }
    with pytest.raises(UserError, match="needs more than the 4 questions"):
        with_given_examples(dataset, load(quiz(4)), 5)


def turned(*options):
    dataset = rotated(Dataset("quiz", (Question("q", "Which?", options, 0, "s"),)))
    assert {(q.item, q.set_id, q.options[q.answer]) for q in dataset.questions} == {("q", "s", "x")}
    assert [q.id for q in dataset.unrotated] == ["q"]
    return [" ".join(question.options) for question in dataset.questions]


def test_rotations_put_the_answer_on_each_label():
    assert turned("x", "y", "z") == ["x y z", "y z x", "z x y"]


def test_rotations_keep_the_meaning_of_options_that_refer_to_others():
    assert turned("x", "y", "z", "Both B and C", "None of the above") == [
        "x y z Both B and C None of the above",
        "y z x Both A and B None of the above",
        "z x y Both A and C None of the above",
    ]


def test_questions_on_one_passage_are_measured_together():
    asked = [replace(SUN, set_id=f"s{n}", passage=passage) for n, passage in enumerate("xyxzy")]
    assert [own[0].set_id for own in measuring_order(asked)] == ["s0", "s2", "s1", "s4", "s3"]
