"""Option sets, samples and shuffles of a user's questions."""

from collections import Counter

import pytest

from mcqa_core.questions.model import is_crossed, option_sets

HEADER = "question,A,B,C,D,answer\n"
TRUE_FALSE = "question,A,B,answer\n" + "".join(
    f"Is {n} even?,True,False,{'AB'[n % 2]}\n" for n in range(10_000)
)


def always(label):
    return HEADER + "".join(f"Item {n}?,a{n},b{n},c{n},d{n},{label}\n" for n in range(40))


def test_a_set_is_the_same_options_in_the_same_order_with_different_answers(load):
    rows = ["w,x,y,z,A", "x,w,y,z,B", "w,x,y,z,B", "w,x,y,z,A", "w,x,y,z,C"]
    dataset = load(HEADER + "".join(f"Item {n}?,{row}\n" for n, row in enumerate(rows)))
    assert [[q.text for q in found] for found in option_sets(dataset.questions)] == [
        ["Item 0?", "Item 2?", "Item 4?"],
        ["Item 1?"],
        ["Item 3?"],
    ]


def test_a_long_true_false_file_makes_many_pairs(load):
    sets = option_sets(load(TRUE_FALSE).questions)
    assert len(sets) == 5_000
    assert all(map(is_crossed, sets))


def test_a_limit_takes_a_seeded_sample_of_whole_sets_in_the_files_order(load):
    sample = load(TRUE_FALSE, limit=21)
    assert [len(found) for found in option_sets(sample.questions)] == [2] * 10
    numbers = [int(question.text.split()[1]) for question in sample.questions]
    assert numbers == sorted(numbers)
    assert "give 20" in sample.notes[-1]
    assert sample == load(TRUE_FALSE, limit=21) != load(TRUE_FALSE, limit=21, seed=1)


@pytest.mark.parametrize("label", "AD")
def test_an_answer_that_never_moves_is_shuffled_evenly_and_noted(load, label):
    dataset = load(always(label))
    assert Counter(q.answer for q in dataset.questions) == {0: 10, 1: 10, 2: 10, 3: 10}
    for n, question in enumerate(dataset.questions):
        assert question.options[question.answer] == f"{label.lower()}{n}"
        assert sorted(question.options) == [f"{letter}{n}" for letter in "abcd"]
    assert "shuffled (seed 0)" in dataset.notes[-1]


def test_the_shuffle_follows_the_seed(load):
    first, again, other = (load(always("A"), seed=seed).questions for seed in (0, 0, 1))
    assert first == again != other


def test_questions_on_different_passages_share_no_set(load):
    rows = ["Rain.,x,y,A", "Sun.,x,y,B", "Rain.,x,y,B"]
    dataset = load("question,passage,A,B,answer\n" + "".join(f"So?,{row}\n" for row in rows))
    assert [q.set_id for q in dataset.questions] == ["s0000", "s0001", "s0000"]


@pytest.mark.parametrize("form", ["Both {} and {}", "{} and {} only", "Neither ({}) nor ({})"])
def test_letters_follow_their_options_through_a_shuffle(load, form):
    rows = "".join(f"Item {n}?,w,x,y,{form.format('B', 'C')},A\n" for n in range(12))
    questions = load(HEADER + rows).questions
    for question in questions:
        letters = sorted("ABC"[question.options.index(text)] for text in "xy")
        assert question.options[3] == form.format(*letters)
    assert Counter(q.answer for q in questions) == {0: 4, 1: 4, 2: 4}


@pytest.mark.parametrize("above", ["All of the above", "None of above", "All given above"])
def test_all_of_the_above_keeps_the_same_options_above_it(load, above):
    rows = "".join(f"Item {n}?,w,x,{above},z,C\n" for n in range(12))
    orders = {q.options for q in load(HEADER + rows).questions}
    assert orders == {(*pair, above, "z") for pair in ("wx", "xw")}


def test_all_of_the_above_goes_last_where_the_right_answer_was_put_first(load):
    rows = [
        {"question": f"Item {n}?", "answer": "All of the above", "wrong": [*"xy"]} for n in "12"
    ]
    assert [(q.options[2], q.answer) for q in load(rows).questions] == [("All of the above", 2)] * 2


def test_a_shuffle_counts_the_questions_that_keep_their_order(load):
    dataset = load(always("A") + "Which?,w,x,Both A and B are metals,z,A\n")
    assert dataset.questions[-1].options == ("w", "x", "Both A and B are metals", "z")
    assert "keep their order, as an option may refer to others: 1 of 41" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Which antigens?", "A,B,O,Both A and B"),
        ("Which of the towns A and B is near?", "one,two,three,A and B"),
        ("Which vitamins?", "B12,folate,A and D,iron"),
    ],
)
def test_letters_that_name_things_are_left_alone(load, text, options):
    for question in load(HEADER + f"{text},{options},A\n" * 12).questions:
        assert sorted(question.options) == sorted(options.split(","))
