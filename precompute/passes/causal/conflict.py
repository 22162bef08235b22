"""Conflict: under options-first, add the answer direction to a wrong option."""

from collections.abc import Iterator

from mcqa_core.store.causal_schema import CONFLICT
from precompute.passes.causal.answer_direction import AnswerDirection
from precompute.passes.sampling import create_rng
from precompute.passes.trials import Trial, TrialRow

STRENGTHS = (0.5, 1.0, 2.0, 4.0)


def create_trials(
    options_first: Trial, direction: AnswerDirection, seed: int
) -> Iterator[TrialRow]:
    question = options_first.question
    # One order for the whole set, so that most of its questions share their steered options.
    order = create_rng(seed, "conflict", question.set_id).permutation(len(question.options))
    target = next(option for option in order.tolist() if option != question.answer)
    for strength in STRENGTHS:
        additions = direction.create_additions(options_first.prompt, {target: strength})
        columns = {"strength": strength, "target": target}
        yield CONFLICT.name, options_first.intervene(*additions), columns
