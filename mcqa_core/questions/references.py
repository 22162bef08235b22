"""Reorder and relabel options without changing what "All of the above" or "Both B and C" means.

An option that fully matches such a known form keeps its index, and the others move only between
such options. Its letters are rewritten to follow the options that they name. Any other option that
may be a reference fixes the order of its whole question.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from mcqa_core.errors import UserError
from mcqa_core.questions import mentions
from mcqa_core.questions.model import Question


class References(NamedTuple):
    known: dict[int, list[int]]
    """For each option in a known form, the indices that it names by letter."""
    unknown: dict[int, set[str]]
    """For each other possible reference, its letters that may be labels."""


@lru_cache(maxsize=8)
def parse_references(question: Question) -> References:
    options, stem = question.options, f"{question.passage or ''}\n{question.text}"
    labels = ascii_uppercase[: len(options)]
    letters = [{x for x in mentions.find_letters(text) if x.upper() in labels} for text in options]
    # Letters name things, such as blood groups, if the stem has them or an option has its own.
    entities = mentions.find_letters(stem) if any(letters) else set()
    for option, label, used in zip(options, labels, letters, strict=False):
        if len(option) == 1 or label in used or label.lower() in used:
            entities |= used
    directions = [mentions.DIRECTION_FORM.fullmatch(option) for option in options]
    has_article = mentions.ARTICLE.search("\n".join(options))
    worded_indices = mentions.find_worded_references(options, stem)
    references = References({}, {})
    for index, (option, used, form) in enumerate(zip(options, letters, directions, strict=True)):
        if form and (not form["pair"] or directions.count(None) == 2):
            references.known[index] = []
        elif not used & entities and (named := mentions.parse_letters(option, index, labels)):
            references.known[index] = named
        # `A` is the article in "A wren", and a label in "A holds".
        elif index and not has_article and "A" in option.split():
            references.unknown[index] = {*used, "A"} - entities
        elif used or index in worded_indices:
            references.unknown[index] = used - entities
    return references


def has_references(question: Question) -> bool:
    """Whether moving an option could change the meaning of another."""
    return any(parse_references(question))


def find_movable_runs(question: Question) -> list[list[int]]:
    """The ranges of indices within which options may move."""
    known, unknown = parse_references(question)
    runs = groupby(range(len(question.options)), known.__contains__)
    return [] if unknown else [list(run) for is_anchor, run in runs if not is_anchor]


def reordered(question: Question, order: Sequence[int]) -> Question:
    """The question with option `order[i]` at index `i`."""
    options = list(question.options)
    for index, named in parse_references(question).known.items():
        if (moved := [order.index(old) for old in named]) != named:
            series = ascii_uppercase if re.search(r"\b[A-Z]\b", options[index]) else ascii_lowercase
            options[index] = mentions.replace_letters(
                options[index], [series[i] for i in sorted(moved)]
            )
    logged_answers = tuple(
        item if item.option is None else item._replace(option=order.index(item.option))
        for item in question.logged_answers
    )
    return replace(
        question,
        options=tuple(options[old] for old in order),
        answer=order.index(question.answer),
        logged_answers=logged_answers,
    )


def list_rotation_orders(question: Question) -> list[list[int]]:
    """Each cyclic order of the options, as `reordered` takes it, the given one first."""
    runs = find_movable_runs(question)
    orders = []
    for shift in range(max(map(len, runs), default=1)):
        order = list(range(len(question.options)))
        for run in runs:
            order[run[0] : run[-1] + 1] = run[shift % len(run) :] + run[: shift % len(run)]
        orders.append(order)
    return orders


def rotations(question: Question) -> list[Question]:
    return [reordered(question, order) for order in list_rotation_orders(question)]


def has_default_labels(labels: Sequence[str]) -> bool:
    """Whether `labels` are A, B, ..., in either case."""
    return ascii_uppercase.startswith("".join(labels).upper())


def can_relabel(question: Question, labels: Sequence[str]) -> bool:
    """False if `labels` are not A, B, ... and an option's letter may or may not be a label."""
    is_default = has_default_labels(labels[: len(question.options)])
    return is_default or not any(parse_references(question).unknown.values())


def options_under(question: Question, labels: Sequence[str]) -> Sequence[str]:
    """The options as they read in a prompt with these labels."""
    options = list(question.options)
    if "".join(labels[: len(options)]) == ascii_uppercase[: len(options)]:
        return options
    if not can_relabel(question, labels):
        cause = f"One of the options {options} may name others by letter"
        raise UserError(f"{cause}, and would lose its meaning. Use the default labels, A, B, ...")
    for index, named in parse_references(question).known.items():
        options[index] = mentions.replace_letters(options[index], [labels[i] for i in named])
    return options
