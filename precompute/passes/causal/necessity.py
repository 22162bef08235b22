"""Necessity: erase the options' differences along the answer direction, from its layer on.

Each layer's own direction is erased, so that no later layer can restore the differences. The
control makes the same edits along a random direction.
"""

from collections.abc import Iterator

import numpy as np

from mcqa_core.causal.necessity import ERASED, RANDOM
from mcqa_core.store.causal_schema import NECESSITY
from precompute.passes.causal.answer_direction import Directions, select_site
from precompute.passes.causal.projections import SetProjection, draw_unit_vectors
from precompute.passes.sampling import create_rng
from precompute.passes.trials import Trial, TrialRow


def create_trials(
    question_first: Trial, unit_vectors: Directions, layers: range, seed: int
) -> Iterator[TrialRow]:
    question = question_first.question
    weights = np.full((len(question.options),) * 2, 1 / len(question.options))
    random_vectors = draw_unit_vectors(unit_vectors, create_rng(seed, "necessity", question.id))
    sites = {token: select_site(token, question_first) for token in unit_vectors}
    for condition, controls in ((ERASED, {}), (RANDOM, random_vectors)):
        interventions = [
            SetProjection(layers, unit_vectors[token], site, site, weights, controls.get(token))
            for token, site in sites.items()
        ]
        yield NECESSITY.name, question_first.intervene(*interventions), {"condition": condition}
