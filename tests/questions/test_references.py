"""Options that refer to others keep their meaning under rotations and other labels."""

import pytest

from mcqa_core.errors import UserError
from mcqa_core.questions.asking import filter_relabelable, rotated
from mcqa_core.questions.model import Dataset, Question
from mcqa_core.questions.references import has_references, options_under, rotations

NAME_LETTERS = [
    "Both A and B are metals",
    "A/B",
    "A et B",
    "A + B",
    "AB",
    "A和B都对",
    "Sowohl A als auch B",
    "(a) and (b) to the same degree",
    "A is true and B is false",
    "A and B or C",
    "A is right",
    "Same as A but slower",
    "all except b",
    "A stimmt",
    "A holds as well",
]
NAME_POSITIONS = [
    "Either of above",
    "Both",
    "None of the below",
    "All of the above except iron",
    "Either of the first two",
    "The first and third",
    "The two above",
    "Only the second option is correct.",
    "Both 1 and 2",
    "ii and iii",
    "Answer 2",
    "Same as previous",
    "Todas las anteriores",
    "以上两种金属",
    "Both are metals",
    "Both first and second",
    "They are both correct",
    "It could be either.",
    "Every metal listed above conducts",
    "The metals above",
    "No other choice fits",
]


def make_question(option, text="Which?", others=("tin", "iron", "wool")):
    return Question(option, text, (*others, option), len(others), "s")


@pytest.mark.parametrize("option", NAME_LETTERS + NAME_POSITIONS)
def test_a_possible_reference_fixes_the_order(option):
    question = make_question(option)
    assert has_references(question)
    assert rotations(question) == [question]


@pytest.mark.parametrize(
    "option",
    [
        *("a wren", "It is a metal", "50 C", "20°C", "vitamin K", "I'd go", "former", "None"),
        *("ore below the hill", "above ground", "It is a matter of choice", "with both hands"),
        *("They both rust.", "Both ants and bees sting.", "neither hot nor cold"),
    ],
)
def test_other_options_rotate(option):
    question = make_question(option)
    assert not has_references(question)
    assert [rotation.answer for rotation in rotations(question)] == [3, 2, 1, 0]


@pytest.mark.parametrize("first", ["A wren", "The sun"])
def test_a_capital_a_beside_articles_is_an_article(first):
    assert not has_references(make_question("A mole", others=(first, "tin")))
    assert has_references(make_question("A but not the rest", others=(first, "tin")))


def test_a_phrase_that_every_option_has_refers_to_the_stem():
    others = ("Both rust.", "Both melt.")
    assert not has_references(make_question("Both float.", others=others))
    assert has_references(make_question("Both of the first two", others=others))


def test_the_first_option_does_not_name_itself():
    assert not has_references(make_question("tin", others=("A wren", "iron")))


def test_numerals_of_the_stem_are_not_references():
    assert not has_references(
        make_question("I and II only", "Which?\nI. It is red.\nII. It is big.")
    )


@pytest.mark.parametrize("option", ["None of these", "None of the above choices .", "以上都不对"])
def test_a_known_form_keeps_its_index_and_the_others_rotate(option):
    options = [rotation.options for rotation in rotations(make_question(option))]
    assert [(first, last) for first, *_, last in options] == [
        (first, option) for first in ("tin", "iron", "wool")
    ]


def test_both_of_the_above_is_known_beside_two_options():
    question = make_question("Both of the above", others=("tin", "iron"))
    assert rotations(question)[1].options == ("iron", "tin", "Both of the above")


def test_rotating_counts_the_questions_that_keep_their_order():
    dataset = rotated(Dataset("quiz", (make_question("clay"), make_question("A/B"))))
    assert len(dataset.questions) == 5
    assert dataset.notes[-1].endswith("may refer to others: 1 of 2 (first: A/B).")


@pytest.mark.parametrize("option", NAME_LETTERS)
def test_letters_that_may_be_labels_are_refused_under_other_labels(option):
    question = make_question(option)
    assert options_under(question, "abcd")[-1] == option
    with pytest.raises(UserError, match="would lose its meaning"):
        options_under(question, "QZRX")


@pytest.mark.parametrize(
    "question",
    [
        make_question("Both A and B", others=("A", "B", "O")),
        make_question("A and B", "Which of the towns A and B is near?"),
        make_question("Either of the first two"),
    ],
)
def test_options_that_name_no_label_are_unchanged_under_other_labels(question):
    assert tuple(options_under(question, "QZRX")) == question.options


def test_a_run_omits_and_counts_the_questions_that_other_labels_would_change():
    dataset = Dataset("quiz", (make_question("Both A and B"), make_question("A/B")))
    assert filter_relabelable(dataset, "ABCD") == dataset
    filtered = filter_relabelable(dataset, "1234")
    assert filtered.questions == dataset.questions[:1]
    assert filtered.notes[0].endswith("by letter: 1 of 2 (first: A/B).")
