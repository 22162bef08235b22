"""Questions in both polarities, which separate the correct option from the one that matches.

In `Which is NOT a fruit?`, the subject is `a fruit`, and an option that matches it is wrong.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, permutations

from mcqa_core.questions.generation import OPTION_COUNT, set_name, shuffled, word_table
from mcqa_core.questions.model import Question, group_by

AFFIRMATIVE, NEGATED = "affirmative", "negated"
TWO_OPTIONS, FOUR_OPTIONS = "two options", "four options"
"""The groups."""
_PREFIXES = {AFFIRMATIVE: "Which is ", NEGATED: "Which is NOT "}


def generate_negation_sets(rng: random.Random) -> Iterator[list[Question]]:
    """Both groups interleaved, with equal numbers of questions.

    A set's questions alternate between affirmative and negated. With two options, each such pair
    has one subject and different answers; with four, different subjects and one answer.
    """
    categories = {row["word"]: row["category"] for row in word_table("categories.csv")}
    pairs = [(a, b) for a, b in permutations(categories, 2) if categories[a] != categories[b]]
    odd_one_out_lists, set_numbers = _draw_odd_one_out_lists(categories, rng), count()
    for pair in shuffled(pairs, rng):
        specs = [
            (polarity, categories[word], index if polarity == AFFIRMATIVE else 1 - index)
            for index, word in enumerate(pair)
            for polarity in (AFFIRMATIVE, NEGATED)
        ]
        yield _create_set(next(set_numbers), TWO_OPTIONS, pair, specs)
        for _ in range(2):
            options, answer = next(odd_one_out_lists)
            odd, majority = categories[options[answer]], categories[options[answer - 1]]
            specs = [(AFFIRMATIVE, odd, answer), (NEGATED, majority, answer)]
            yield _create_set(next(set_numbers), FOUR_OPTIONS, options, specs)


def get_polarity(question: Question) -> str:
    """Of a question from `generate_negation_sets`."""
    return NEGATED if question.text.startswith(_PREFIXES[NEGATED]) else AFFIRMATIVE


def _draw_odd_one_out_lists(
    categories: Mapping[str, str], rng: random.Random
) -> Iterator[tuple[tuple[str, ...], int]]:
    """Distinct lists of three words of one category and one of another, with that one's index.

    The index cycles through the options.
    """
    word_lists = list(group_by(categories, categories.__getitem__).values())
    seen: set[tuple[str, ...]] = set()
    while True:
        majority, minority = rng.sample(word_lists, 2)
        words, index = rng.sample(majority, OPTION_COUNT - 1), len(seen) % OPTION_COUNT
        if (options := (*words[:index], rng.choice(minority), *words[index:])) not in seen:
            seen.add(options)
            yield options, index


def _create_set(
    set_number: int, group: str, options: tuple[str, ...], specs: Sequence[tuple[str, str, int]]
) -> list[Question]:
    """`specs` holds each question's polarity, subject and answer."""
    set_id = set_name(set_number)
    return [
        Question(
            f"{set_id}-q{i}", f"{_PREFIXES[polarity]}{subject}?", options, answer, set_id, group
        )
        for i, (polarity, subject, answer) in enumerate(specs)
    ]
