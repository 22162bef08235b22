"""Domains whose options are words: match one by its spelling, its meaning or its place."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from mcqa_core.errors import UserError
from mcqa_core.questions.generation import (
    OPTION_COUNT,
    ROUNDS,
    common_words,
    crossed_set,
    deal,
    word_table,
)
from mcqa_core.questions.model import Question

WordFilter = Callable[[Sequence[str]], list[str]]
ORDINALS = ("first", "second", "third", "fourth")


@dataclass(frozen=True)
class Entry:
    """A word of a vocabulary list."""

    word: str
    pos: str
    """Part of speech."""
    definition: str

    def mentions(self, other: Entry) -> bool:
        """Whether this definition contains the other entry's word, as a whole word."""
        return _normalize_words(other.word) in _normalize_words(self.definition)


def token_match(rng: random.Random, select_single_tokens: WordFilter) -> Iterator[list[Question]]:
    """Find a quoted word among four that are each one token."""
    words = select_single_tokens(common_words())
    if len(words) < OPTION_COUNT:
        raise UserError(
            f"token-match needs {OPTION_COUNT} common English words that are one token each, "
            f"and this model's tokenizer has {len(words)}. Try --domain definitions."
        )
    for number, hand in enumerate(deal(words, rng)):
        yield crossed_set(number, hand, [f"Which option is the word '{word}'?" for word in hand])


def line_label(rng: random.Random) -> Iterator[list[Question]]:
    """Name an option by its place. Nothing is judged, and no label is spelled out."""
    texts = [f"What is the label of the {ordinal} option?" for ordinal in ORDINALS]
    for number, hand in enumerate(deal(common_words(), rng)):
        yield crossed_set(number, hand, texts)


def definitions(rng: random.Random) -> Iterator[list[Question]]:
    """Match definitions from the shipped word list."""
    return definition_sets([Entry(**row) for row in word_table("definitions.csv")], rng)


def definition_sets(
    entries: Sequence[Entry], rng: random.Random, rounds: int = ROUNDS
) -> Iterator[list[Question]]:
    """Sets of four words of one part of speech, none of which is in any of their definitions."""
    usable = [entry for entry in entries if not entry.mentions(entry)]
    for number, hand in enumerate(deal(usable, rng, clash=_clash, rounds=rounds)):
        texts = [f"Definition: {entry.definition}" for entry in hand]
        yield crossed_set(number, [entry.word for entry in hand], texts)


def _clash(first: Entry, second: Entry) -> bool:
    return (
        first.pos != second.pos
        or first.word == second.word
        or first.definition == second.definition
        or first.mentions(second)
        or second.mentions(first)
    )


@cache
def _normalize_words(text: str) -> str:
    """Lower-case words with a space on each side, so that `in` finds whole words only."""
    return " {} ".format(" ".join(re.findall(r"\w+", text.casefold())))
