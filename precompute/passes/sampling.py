"""Seeded random numbers, and the split of a run's option sets into training and held-out ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Question, option_sets

_MIN_SET_COUNT = 4
SCANNED_QUESTION_COUNT = 16


def create_rng(seed: int, *names: str) -> np.random.Generator:
    """A generator that depends on `names`, and not on batches or on earlier draws."""
    # numpy would split `seed` into the same words, but converts a list five times as slowly.
    words = [seed >> shift & 0xFFFFFFFF for shift in range(0, seed.bit_length() or 1, 32)]
    return np.random.default_rng(np.array([*words, *"/".join(names).encode()], np.uint32))


@dataclass(frozen=True)
class DataSplit:
    """Each split holds whole option sets, with a set's questions adjacent."""

    training: list[Question]
    held_out: list[Question]

    @classmethod
    def draw(cls, questions: Sequence[Question], limit: int, seed: int) -> DataSplit:
        """A seeded sample of at most `limit` questions, half of its sets in each split."""
        sets = option_sets(questions)
        order = create_rng(seed, "halves").permutation(len(sets))
        sample = _take_sets([sets[index] for index in order], limit)
        if len(sample) < _MIN_SET_COUNT:
            raise UserError(
                f"The causal tests need at least {_MIN_SET_COUNT} option sets, and have "
                f"{len(sample)}. Raise --limit or --causal-limit."
            )
        middle = len(sample) // 2
        return cls([*chain(*sample[:middle])], [*chain(*sample[middle:])])

    @property
    def scanned(self) -> list[Question]:
        """The few training questions on which steering is tried at every site and many layers."""
        whole_sets = _take_sets(option_sets(self.training), SCANNED_QUESTION_COUNT)
        return [*chain(*whole_sets)] or self.training[:SCANNED_QUESTION_COUNT]


def _take_sets(sets: list[list[Question]], max_questions: int) -> list[list[Question]]:
    return sets[: sum(total <= max_questions for total in accumulate(map(len, sets)))]
