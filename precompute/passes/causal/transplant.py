"""Transplant: give each options-first option the projection that it has under question-first.

One control makes the same edit along a random direction. The other takes the projections from an
unrelated question.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from mcqa_core.causal.transplant import MARK, OTHER_QUESTION, RANDOM
from mcqa_core.questions.model import Question
from mcqa_core.store.causal_schema import TRANSPLANT
from precompute.passes.causal.answer_direction import Directions, select_site
from precompute.passes.causal.projections import SetProjection, draw_unit_vectors
from precompute.passes.sampling import create_rng
from precompute.passes.trials import Trial, TrialRow


def draw_unrelated_questions(sets: Sequence[Sequence[Question]], seed: int) -> dict[str, Question]:
    """By question id: a random question of the preceding set, which is often in the same batch.

    `sets` are in random order, so the two answers agree only by chance.
    """
    return {
        question.id: previous[
            int(create_rng(seed, "unrelated", question.id).integers(len(previous)))
        ]
        for previous, option_set in zip([sets[-1], *sets[:-1]], sets, strict=True)
        for question in option_set
    }


def create_trials(
    options_first: Trial,
    question_first: Trial,
    unrelated: Trial,
    unit_vectors: Directions,
    layer: int,
    seed: int,
) -> Iterator[TrialRow]:
    """`unrelated` is another question under question-first. Its options repeat if it has fewer."""
    question = options_first.question
    controls = draw_unit_vectors(unit_vectors, create_rng(seed, "transplant", question.id))
    donors = {MARK: question_first, RANDOM: question_first, OTHER_QUESTION: unrelated}
    for condition, donor in donors.items():
        donor_count = len(donor.question.options)
        weights = np.eye(donor_count)[np.arange(len(question.options)) % donor_count]
        interventions = [
            SetProjection(
                range(layer, layer + 1),
                vectors,
                select_site(token, options_first),
                select_site(token, donor),
                weights,
                controls[token] if condition == RANDOM else None,
            )
            for token, vectors in unit_vectors.items()
        ]
        columns = {"condition": condition, "donor_id": donor.question.id}
        yield TRANSPLANT.name, options_first.intervene(*interventions), columns
