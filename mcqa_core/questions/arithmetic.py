"""Single-digit addition: the post's version, and one that the options do not give away."""

import itertools
import random
from collections.abc import Iterator

from mcqa_core.questions.generation import OPTION_COUNT, crossed_set, numbered_question, shuffled
from mcqa_core.questions.model import Question

PAIRS = tuple((x, y) for x in range(1, 10) for y in range(1, 10))
DISTRACTOR_OFFSETS = (-1, 1, 2)


def addition(rng: random.Random) -> Iterator[list[Question]]:
    """Each pair of digits, with its sum on each label in turn. The pair is the option set."""
    for number, (x, y) in enumerate(shuffled(PAIRS, rng)):
        questions = []
        for answer in range(OPTION_COUNT):
            options = [str(x + y + offset) for offset in shuffled(DISTRACTOR_OFFSETS, rng)]
            options.insert(answer, str(x + y))
            questions.append(numbered_question(number, _ask(x, y), options, answer))
        yield questions


def sums(rng: random.Random) -> Iterator[list[Question]]:
    """Four different sums as the options, and a question for each."""
    pairs_by_sum: dict[int, list[tuple[int, int]]] = {}
    for pair in PAIRS:
        pairs_by_sum.setdefault(sum(pair), []).append(pair)
    option_lists = list(itertools.permutations(pairs_by_sum, OPTION_COUNT))
    for number, totals in enumerate(shuffled(option_lists, rng)):
        texts = [_ask(*rng.choice(pairs_by_sum[total])) for total in totals]
        yield crossed_set(number, [str(total) for total in totals], texts)


def _ask(x: int, y: int) -> str:
    return f"What is {x} + {y}?"
