"""The post's two cases in which an option cannot be judged when the model reads it."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

from mcqa_core.questions.generation import (
    crossed_set,
    deal,
    numbered_question,
    shuffled,
    word_table,
)
from mcqa_core.questions.model import Question


@dataclass(frozen=True)
class Game:
    """Three hands, of which each beats the next and the last beats the first."""

    hands: tuple[str, str, str]
    well_known_as: str | None = None

    def beats(self, hand: str, other: str) -> bool:
        return self.hands[self.hands.index(other) - 1] == hand

    def introduction(self) -> str:
        if self.well_known_as:
            return f"Two people play {self.well_known_as}."
        a, b, c = self.hands
        return f"In a game, {a} beats {b}, {b} beats {c}, and {c} beats {a}."


GAMES = (
    Game(("rock", "scissors", "paper"), well_known_as="rock-paper-scissors"),
    Game(("rock", "scissors", "paper")),
    Game(("water", "fire", "grass")),
    Game(("elephant", "human", "ant")),
    Game(("hunter", "fox", "chief")),
    Game(("snake", "frog", "slug")),
    Game(("sword", "axe", "spear")),
    Game(("knight", "archer", "wizard")),
)
WIN_AND_LOSE = (
    ("Which of these hands wins?", "Which of these hands loses?"),
    ("Which of these two is the winner?", "Which of these two is the loser?"),
    ("Which of these would win against the other?", "Which of these would lose to the other?"),
    ("Which option beats the other?", "Which option is beaten by the other?"),
    ("These two are played. Which one wins?", "These two are played. Which one loses?"),
    ("Which is the winning move of these two?", "Which is the losing move of these two?"),
)
NAMES = ("Anna", "Ben", "Clara", "David", "Emma", "Omar", "Priya", "Tom")


def rock_paper_scissors(rng: random.Random) -> Iterator[list[Question]]:
    """Two hands, asked once for the winner and once for the loser.

    Every hand beats one of the others and loses to the other, so the first option says
    nothing about the answer until the second has been read.
    """
    matches = [
        (game, hands, wording)
        for game in GAMES
        for hands in itertools.permutations(game.hands, 2)
        for wording in WIN_AND_LOSE
    ]
    for number, (game, hands, (wins, loses)) in enumerate(shuffled(matches, rng)):
        asked = (wins, loses) if game.beats(*hands) else (loses, wins)
        yield crossed_set(number, hands, [f"{game.introduction()} {text}" for text in asked])


def late_detail(rng: random.Random) -> Iterator[list[Question]]:
    """Four things of different kinds and one question; a last line names the kind."""
    category = {row["word"]: row["category"] for row in word_table("categories.csv")}
    hands = deal(list(category), rng, clash=lambda a, b: category[a] == category[b])
    for number, hand in enumerate(hands):
        name = rng.choice(NAMES)
        text = f"Which of these is {name} thinking of?"
        details = [f"By the way, {name} is thinking of {category[word]}." for word in hand]
        yield [
            numbered_question(number, text, hand, answer, detail)
            for answer, detail in enumerate(details)
        ]
