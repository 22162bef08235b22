"""Choose the answer direction's site and layer, by steering a few training questions at many."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from mcqa_core.causal.answer_direction import SITES, Location
from mcqa_core.causal.steering import MOVED
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.questions.model import Question
from mcqa_core.store.causal_schema import STEERING
from precompute.passes.causal.aligned_set import list_wrong_options
from precompute.passes.causal.answer_direction import AnswerDirection
from precompute.passes.causal.steering import describe_trial
from precompute.passes.sampling import create_rng
from precompute.passes.step import PassContext
from precompute.passes.trials import Trial, TrialRow

SCANNED_LAYER_COUNT = 12


def list_locations(layer_count: int) -> list[Location]:
    """Layer 0 is left out, as no option has attended to the question there."""
    evenly_spaced = np.linspace(0, layer_count, SCANNED_LAYER_COUNT + 2)[1:-1].astype(int)
    layers = np.unique(evenly_spaced.clip(min=min(1, layer_count - 1))).tolist()
    return [Location(site, layer) for site in SITES for layer in layers]


def create_trials(
    context: PassContext, candidates: Sequence[AnswerDirection], question: Question
) -> Iterator[TrialRow]:
    clean = Trial.from_prompt(context.encoder.encode(question, QUESTION_FIRST))
    target = int(create_rng(context.seed, "scan", question.id).choice(list_wrong_options(question)))
    for direction in candidates:
        additions = direction.create_additions(clean.prompt, {target: 1, question.answer: -1})
        yield (
            STEERING.name,
            clean.intervene(*additions),
            describe_trial(direction, "fit", MOVED, target),
        )


def sum_margins(
    chunks: Iterable[pa.Table], answers: Mapping[str, int], candidate_count: int
) -> list[float]:
    """For each candidate: the target's logit minus the right answer's, summed over questions."""
    margins = [
        row["logits"][row["target"]] - row["logits"][answers[row["question_id"]]]
        for chunk in chunks
        for row in chunk.select(["question_id", "target", "logits"]).to_pylist()
    ]
    return np.reshape(margins, (-1, candidate_count)).sum(axis=0).tolist()


def select_direction(
    candidates: Sequence[AnswerDirection], margins: Sequence[float]
) -> AnswerDirection:
    """The candidate with the largest margin, preferring one token wherever its margin is positive.

    Two tokens nearly always steer better than one, and say less about where the direction is.
    """
    scores = [
        (len(direction.vectors) == 1 and margin > 0, margin)
        for direction, margin in zip(candidates, margins, strict=True)
    ]
    return candidates[scores.index(max(scores))]
