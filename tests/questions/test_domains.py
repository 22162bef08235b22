import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from mcqa_core.errors import UserError
from mcqa_core.questions.domains import DOMAINS, Generated, load_domain
from mcqa_core.questions.generation import common_words, word_table
from mcqa_core.questions.model import group_by, is_crossed, option_sets

GENERATED = [name for name, domain in DOMAINS.items() if isinstance(domain.origin, Generated)]


def generate(name, limit=None, seed=0, select_single_tokens=list, **more):
    return load_domain(
        name, limit=limit, seed=seed, select_single_tokens=select_single_tokens, **more
    )


def right(question):
    return question.options[question.answer]


@pytest.mark.parametrize("name", GENERATED)
def test_a_generator_gives_256_questions_with_the_answer_on_each_label_equally(name):
    groups = group_by(generate(name).questions, lambda question: question.group).values()
    for questions in groups:
        count = len(questions[0].options)
        expected = dict.fromkeys(range(count), 256 // len(groups) // count)
        assert Counter(q.answer for q in questions) == expected


@pytest.mark.parametrize("name", GENERATED)
def test_prompts_and_ids_are_distinct_and_ids_hold_no_text(name):
    questions = generate(name, limit=2560).questions
    assert len({(q.text, q.options, q.detail) for q in questions}) == len(questions)
    assert len({q.id for q in questions}) == len(questions)
    assert all(len(set(q.options)) == len(q.options) for q in questions)
    assert all(re.fullmatch(r"s\d+-q\d", q.id) and q.id.startswith(q.set_id) for q in questions)


@pytest.mark.parametrize("name", GENERATED)
def test_the_seed_decides_the_questions_and_a_higher_limit_extends_them(name):
    assert generate(name, 16).questions == generate(name, 64).questions[:16]
    assert generate(name, 16).questions != generate(name, 16, seed=1).questions


@pytest.mark.parametrize("name", sorted(set(GENERATED) - {"addition", "negation"}))
def test_every_option_set_is_crossed(name):
    assert all(map(is_crossed, option_sets(generate(name).questions)))


@pytest.mark.parametrize("name", ["token-match", "sums", "definitions"])
def test_large_domains_reach_2560_questions(name):
    assert len(generate(name, 2560).questions) == 2560


def test_a_limit_is_rounded_down_to_whole_sets_with_a_note():
    dataset = generate("token-match", 10)
    assert len(dataset.questions) == 8
    assert "give 8" in dataset.notes[-1]


@pytest.mark.parametrize("name", ["addition", "sums"])
def test_the_answer_is_the_sum(name):
    for question in generate(name).questions:
        x, y = re.fullmatch(r"What is ([1-9]) \+ ([1-9])\?", question.text).groups()
        assert int(right(question)) == int(x) + int(y)


def test_addition_has_81_pairs_with_the_posts_distractors_and_admits_their_shortcut():
    dataset = generate("addition", 1000)
    sets = option_sets(dataset.questions)
    assert len(sets) == len({q.text for q in dataset.questions}) == 81
    assert all([q.answer for q in pair] == [0, 1, 2, 3] for pair in sets)
    for question in dataset.questions:
        assert sorted(int(o) - int(right(question)) for o in question.options) == [-1, 0, 1, 2]
    assert "second smallest" in dataset.notes[0]
    assert "give 324" in dataset.notes[1]


def test_token_match_quotes_the_answer_and_offers_only_single_tokens():
    for question in generate(
        "token-match", select_single_tokens=lambda words: [w for w in words if len(w) == 3]
    ).questions:
        assert question.text == f"Which option is the word '{right(question)}'?"
        assert {len(option) for option in question.options} == {3}


def test_definitions_offer_one_part_of_speech_and_never_contain_an_option():
    entries = {row["word"]: row for row in word_table("definitions.csv")}
    dataset = generate("definitions", 2560)
    assert dataset.first_line == "Select the word that most closely matches the definition."
    for question in dataset.questions:
        assert question.text == f"Definition: {entries[right(question)]['definition']}"
        assert len({entries[option]["pos"] for option in question.options}) == 1
        assert not set(question.options) & set(re.findall(r"\w+", question.text.lower()))


def test_the_shipped_lists_are_long_and_no_definition_gives_its_word_away():
    rows = word_table("definitions.csv")
    assert len({r["word"] for r in rows}) == len({r["definition"] for r in rows}) == len(rows)
    assert len(rows) >= 400
    assert not [r for r in rows if re.search(rf"\b{r['word']}", r["definition"].lower())]
    assert len(set(common_words())) >= 300


def test_rock_paper_scissors_follows_the_rules_that_it_states():
    for question in generate("rock-paper-scissors", 1000).questions:
        rules = re.findall(r"(\w+) beats (\w+)", question.text.partition(".")[0])
        rules = rules or [("rock", "scissors"), ("scissors", "paper"), ("paper", "rock")]
        winner = 0 if question.options in rules else 1
        asks_for_loser = bool(re.search("los|beaten", question.text))
        assert question.answer == winner ^ asks_for_loser


def test_the_first_hand_alone_does_not_tell_the_answer():
    answers = defaultdict(list)
    for question in generate("rock-paper-scissors", 1000).questions:
        answers[question.text, question.options[0]].append(question.answer)
    assert all(sorted(found) == [0, 1] for found in answers.values())


def test_only_the_late_detail_tells_a_sets_questions_apart():
    category = {row["word"]: row["category"] for row in word_table("categories.csv")}
    for option_set in option_sets(generate("late-detail").questions):
        assert len({question.text for question in option_set}) == 1
        for question in option_set:
            fits = [o for o in question.options if question.detail.endswith(f" {category[o]}.")]
            assert fits == [right(question)]


def test_a_negated_question_asks_for_the_one_option_outside_its_category():
    category = {row["word"]: row["category"] for row in word_table("categories.csv")}
    for question in generate("negation", 2560).questions:
        negation, subject = re.fullmatch(r"Which is (NOT )?(.*)\?", question.text).groups()
        fits = [o for o in question.options if (category[o] == subject) != bool(negation)]
        assert fits == [right(question)]
        assert question.group == {2: "two options", 4: "four options"}[len(question.options)]


def test_with_two_options_neither_subject_nor_polarity_alone_tells_the_answer():
    for option_set in option_sets(generate("negation").questions):
        design = sorted(("NOT" in question.text, question.answer) for question in option_set)
        if option_set[0].group == "two options":
            assert design == [(False, 0), (False, 1), (True, 0), (True, 1)]
        else:
            assert design == [(False, option_set[0].answer), (True, option_set[0].answer)]


def test_line_label_asks_by_place_so_that_any_labels_work():
    assert [(q.text, q.answer) for q in generate("line-label", 4).questions] == [
        (f"What is the label of the {place} option?", answer)
        for answer, place in enumerate(["first", "second", "third", "fourth"])
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("trivia", {}, "Choose from: token-match"),
        ("sums", {"limit": 3}, "--limit 3 is too small"),
        ("sums", {"source": Path("quiz.csv")}, "--questions FILE"),
        ("token-match", {"select_single_tokens": lambda words: []}, "tokenizer has 0"),
    ],
)
def test_an_impossible_request_names_its_fix(name, arguments, message):
    with pytest.raises(UserError, match=message):
        generate(name, **arguments)
