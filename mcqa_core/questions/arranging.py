"""Prepare a file's questions for analysis: option sets, answer positions and caveats."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from mcqa_core.questions.generation import set_name, shuffled
from mcqa_core.questions.model import Dataset, Question
from mcqa_core.questions.references import find_movable_runs, parse_references, reordered
from mcqa_core.questions.sampling import sample_sets, shortfall_notes

BEYOND_CHANCE = 10
"""So many answers in one place are no accident, wherever the place is."""


def set_ids(keys: Sequence[tuple[str | None, tuple[str, ...], int]]) -> list[str]:
    """A set id for each (passage, options, answer). Those that differ only in answer share one.

    The nth question with some options and answer joins the nth set of those options, so a
    long True/False file makes many pairs rather than one set that no bootstrap could resample.
    """
    counters: dict[tuple, Iterator[int]] = defaultdict(count)
    numbers: dict[tuple, int] = {}
    set_keys = ((*key[:2], next(counters[key])) for key in keys)
    return [set_name(numbers.setdefault(key, len(numbers))) for key in set_keys]


def arrange(dataset: Dataset, limit: int | None, seed: int) -> Dataset:
    """A sample of `limit` questions, with shuffled options if the answer's index never varies."""
    questions, notes = dataset.questions, dataset.notes
    index = questions[0].answer
    min_count = 2 if index == 0 else BEYOND_CHANCE
    is_constant = len(questions) >= min_count and all(q.answer == index for q in questions)
    if is_constant and questions[0].reasoning:
        is_constant = False
        notes += (
            f"The file's answer is always option {index + 1}, so a label bias can pass as "
            "accuracy. The options were not shuffled, as the reasoning may name their labels.",
        )
    if is_constant:
        rng = random.Random(seed)
        turns = shuffled(range(len(questions)), rng)  # spreads the answers evenly over the labels
        moved = [_shuffle(q, turn, rng) for q, turn in zip(questions, turns, strict=True)]
        ids = set_ids([(q.passage, q.options, q.answer) for q in moved])
        questions = tuple(replace(q, set_id=id_) for q, id_ in zip(moved, ids, strict=True))
        notes += (
            f"The file's answer is always option {index + 1}, so the options were shuffled "
            f"(seed {seed}): a liking for one label would otherwise pass as a head's effect.",
        )
    questions = sample_sets(questions, limit, seed)
    notes += describe_fixed_order(questions) if is_constant else ()
    return replace(
        dataset, questions=questions, notes=notes + shortfall_notes(len(questions), limit)
    )


def _shuffle(question: Question, turn: int, rng: random.Random) -> Question:
    indices = range(len(question.options))
    known, unknown = parse_references(question)
    # A file that lists the right option first does so even for "All of the above".
    if question.answer == 0 and known and not unknown:
        question = reordered(question, sorted(indices, key=known.__contains__))
    order = list(indices)
    for run in find_movable_runs(question):
        moved = [index for index in run if index != question.answer]
        rng.shuffle(moved)
        if question.answer in run:
            moved.insert(turn % len(run), question.answer)
        order[run[0] : run[-1] + 1] = moved
    return reordered(question, order)


def describe_fixed_order(questions: Sequence[Question]) -> tuple[str, ...]:
    """A note that counts the questions which a shuffle or a rotation leaves in their order."""
    ids = [question.id for question in questions if parse_references(question).unknown]
    predicate = "keep their order, as an option may refer to others"
    return describe_subset(predicate, ids, len(questions))


def caveats(questions: Sequence[Question]) -> tuple[str, ...]:
    """Notes on questions that are kept as they are, but may not be what their author meant."""
    first = {(q.passage, q.text, q.options): q for q in reversed(questions)}
    repeats = [q.id for q in questions if len(set(q.options)) < len(q.options)]
    copies = [q.id for q in questions if first[q.passage, q.text, q.options] is not q]
    return (
        *describe_subset("repeat an option", repeats, len(questions)),
        *describe_subset("repeat an earlier question and its options", copies, len(questions)),
    )


def describe_subset(predicate: str, ids: Sequence[str], total: int) -> tuple[str, ...]:
    """A note that counts the questions with these ids, unless there are none."""
    note = f"Questions that {predicate}: {len(ids):,} of {total:,}"
    return (f"{note} (first: {ids[0]}).",) if ids else ()
