"""Cut a source of questions down to a limit without splitting an option set."""

import random
from collections.abc import Iterable, Sequence

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Question, option_sets


def take_sets(sets: Iterable[Sequence[Question]], limit: int) -> tuple[Question, ...]:
    """Take option sets in order, passing over any that would go beyond `limit` questions."""
    taken: list[Question] = []
    for option_set in sets:
        if len(taken) + len(option_set) <= limit:
            taken.extend(option_set)
        if len(taken) >= limit:
            break
    if not taken:
        raise UserError(
            f"--limit {limit} is too small for one whole option set (the questions that share "
            "a list of options, one for each answer). Raise the limit."
        )
    return tuple(taken)


def sample_sets(
    questions: Sequence[Question], limit: int | None, seed: int
) -> tuple[Question, ...]:
    """A seeded sample of whole option sets, with the questions in their given order."""
    if limit is None:
        return tuple(questions)
    chosen = {question.set_id for question in take_sets(seeded_sets(questions, seed), limit)}
    return tuple(question for question in questions if question.set_id in chosen)


def seeded_sets(questions: Sequence[Question], seed: int) -> list[list[Question]]:
    """The option sets in the order in which a sample takes them."""
    sets = option_sets(questions)
    random.Random(seed).shuffle(sets)
    return sets


def shortfall_notes(taken: int, limit: int | None) -> tuple[str, ...]:
    """A note for when there are fewer questions than were asked for."""
    if limit is None or taken == limit:
        return ()
    return (f"The limit was {limit:,} questions; the whole option sets available give {taken:,}.",)
