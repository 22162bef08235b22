"""Steering: move the answer direction from the right option to each wrong one in turn."""

from collections.abc import Iterator

from mcqa_core.causal.steering import ADDED, MOVED, RANDOM, REMOVED
from mcqa_core.store.causal_schema import STEERING
from precompute.passes.causal.aligned_set import list_wrong_options
from precompute.passes.causal.answer_direction import AnswerDirection
from precompute.passes.columns import Row
from precompute.passes.sampling import create_rng
from precompute.passes.trials import Trial, TrialRow


def create_trials(
    question_first: Trial, direction: AnswerDirection, seed: int
) -> Iterator[TrialRow]:
    for target in list_wrong_options(question_first.question):
        for mode, trial in steer_in_each_mode(question_first, direction, target, seed).items():
            yield STEERING.name, trial, describe_trial(direction, "report", mode, target)


def steer_in_each_mode(
    clean: Trial, direction: AnswerDirection, target: int, seed: int
) -> dict[str, Trial]:
    """By the value of the `direction` column."""
    add, remove = {target: 1.0}, {clean.question.answer: -1.0}
    control = direction.randomize(create_rng(seed, "steering", clean.question.id, str(target)))
    return {
        MOVED: clean.intervene(*direction.create_additions(clean.prompt, add | remove)),
        ADDED: clean.intervene(*direction.create_additions(clean.prompt, add)),
        REMOVED: clean.intervene(*direction.create_additions(clean.prompt, remove)),
        RANDOM: clean.intervene(*control.create_additions(clean.prompt, add | remove)),
    }


def describe_trial(direction: AnswerDirection, half: str, mode: str, target: int) -> Row:
    site, layer = direction.location.site, direction.location.layer
    return {"half": half, "site": site, "layer": layer, "direction": mode, "target": target}
