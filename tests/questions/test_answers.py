"""What the answer column means, and when only the user can say."""

import pytest

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.answers import settle_answer

NUMBERS = "question,A,B,C,answer\nHow many?,2,3,1,1\n"


def answers(dataset):
    return [question.answer for question in dataset.questions]


@pytest.mark.parametrize(
    "written",
    [
        ("A", "C"),
        ("a", "(c)"),
        ("Option A", "C."),
        ("0", "2"),
        ("1", "3"),
        ("1.0", "3.0"),
        ("red", "BLUE"),
        ("A) red", "(c) blue"),
    ],
)
def test_an_answer_may_be_a_label_an_index_or_the_text(load, written):
    rows = "".join(f"Which {n}?,red,green,blue,{answer}\n" for n, answer in enumerate(written))
    assert answers(load("question,A,B,C,answer\n" + rows)) == [0, 2]


def test_a_number_that_fits_three_ways_is_refused_with_each_reading(load):
    with pytest.raises(UserError, match=r"ambiguous. At line 2, '1'") as error:
        load(NUMBERS)
    assert str(error.value).splitlines()[1:] == [
        "  --answer-is index0  an index from 0: '3'",
        "  --answer-is index1  an index from 1: '2'",
        "  --answer-is text    an option's text: '1'",
    ]


@pytest.mark.parametrize(("answer_is", "answer"), [("index0", 1), ("index1", 0), ("text", 2)])
def test_answer_is_settles_the_doubt(load, answer_is, answer):
    assert answers(load(NUMBERS, answer_is=answer_is)) == [answer]


def test_a_letter_that_is_both_a_label_and_an_option_is_a_doubt(load):
    with pytest.raises(UserError, match="--answer-is label"):
        load("question,A,B,answer\nWhich vitamin?,B,A,A\n")


def numbered(*written, **fields):
    return [
        {
            "id": f"n{n}",
            "question": "Which?",
            "options": ["x", "y", "z"],
            "answer": answer,
            **fields,
        }
        for n, answer in enumerate(written)
    ]


def test_a_bare_number_counts_from_zero_only_if_nothing_else_fits(load):
    assert answers(load(numbered(0, 2))) == answers(load(numbered(1, 3))) == [0, 2]
    with pytest.raises(UserError, match="ambiguous"):
        load(numbered(1, 2))


def test_a_file_can_say_how_it_counts(load):
    assert answers(load(numbered(1, 2, answer_is="index0"))) == [1, 2]
    assert answers(load(numbered(1, 2, answer_is="index0"), answer_is="index1")) == [0, 1]


def test_a_number_is_not_surely_a_label_that_is_written_as_text(load):
    options = {"label": ["1", "2", "3"], "text": ["x", "y", "z"]}
    assert answers(load(numbered("1", "2", options=options))) == [0, 1]
    with pytest.raises(UserError, match="ambiguous"):
        load(numbered(1, 2, options=options))


def test_a_second_column_settles_a_doubt_but_hides_no_mistake(load):
    assert answers(load(numbered(2, answer_letter="B"))) == [1]
    assert answers(load(numbered("x", options=["y", "x", "x"], answer_idx="C"))) == [2]
    with pytest.raises(UserError, match="ambiguous"):
        load(numbered(2, target="2"))
    with pytest.raises(UserError, match=r"'yy' is not(?s:.*)give --column answer=label\.$"):
        load(numbered("yy", label="B"))


def test_a_refusal_names_answer_is_only_where_it_would_work(load):
    with pytest.raises(UserError, match=r"Correct the answer\.$"):
        load(numbered(0, 7))
    with pytest.raises(UserError, match=r"Correct the answer, or give --answer-is index1\.$"):
        load(numbered(1, 3), answer_is="index0")


def test_a_label_with_another_options_text_is_refused(load):
    with pytest.raises(UserError, match=r"'A\) y' is not"):
        load(numbered("A) y"))


def test_an_interval_is_an_answer_and_not_a_list(load):
    assert answers(load(numbered("[0, 1]", options=["[1, 0]", "[0, 1]"]))) == [1]


@pytest.mark.parametrize(
    "content",
    [
        "question,1,2,3,4,answer\nHow many?,2,3,4,5,2\n",
        [{"id": "a", "question": "How many?", "options": {2: "3", 1: "2", 3: "4"}, "answer": 2}],
    ],
)
def test_key_2_is_the_second_option_where_the_labels_are_numbers(load, content):
    assert answers(load(content)) == [1]


def test_one_odd_answer_is_blamed_and_not_read_another_way(load):
    with pytest.raises(UserError, match=r"^quiz.csv: line 4: the answer '2' is not an option's"):
        load("question,A,B,answer\nOne?,x,y,A\nTwo?,x,y,B\nThree?,x,y,2\n")


def test_text_that_matches_two_options_is_refused(load):
    with pytest.raises(UserError, match="exactly one of its 3 options"):
        load("question,A,B,C,answer\nWhich?,red,red,blue,red\n")


def test_one_typed_answer_is_a_label_or_else_a_text():
    assert [settle_answer(typed, ["wood", "iron"]) for typed in ("b", "(A)", " Iron")] == [1, 0, 1]
    assert settle_answer("Q", ["wood", "iron"], labels="ZQRX") == 1
    with pytest.raises(UserError, match="'C' is not the label or the text"):
        settle_answer("C", ["wood", "iron"])
