"""Learn a ranking of nodes whose top k reproduce the model's label logits, for every k.

It follows Matryoshka Attribution (Arora et al. 2026): each update trains soft masks that sum to
random values of k.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, product, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.questions.model import Question
from precompute.engine.model_patching import patch_model
from precompute.engine.transfer import Arrays, move_to_device
from precompute.passes.circuits.masked_loss import MaskedLoss, MaskedPair
from precompute.passes.circuits.optimizer import AdamState
from precompute.passes.circuits.ranking import Mask, Ranking
from precompute.passes.circuits.sample import PairSample
from precompute.passes.circuits.steps import PairStep
from precompute.passes.sampling import create_rng
from precompute.passes.step import BatchResult, PassContext, Totals

_TEMPERATURE = 0.5
_RANK_SLOPE, _MAX_INITIAL_RANK = 1.5, 1500
_MASKS_PER_UPDATE = 2
_BISECTION_COUNT = 24


class FitTask(NamedTuple):
    name: str
    questions: Sequence[Question]
    """One for each update. No question id occurs in another task."""
    initial: Sequence[Ranking]
    """By format."""


@dataclass(frozen=True)
class Fits:
    """The state that all steps of one stage share."""

    size_range: tuple[int, int]
    task_names: Mapping[str, str]
    """By question id."""
    states: dict[str, AdamState]
    """By task name, after the launched batches. The shape is [format, layer, head, role]."""


def fit_rankings(
    context: PassContext, sample: PairSample, tasks: Sequence[FitTask], sizes: Sequence[int]
) -> list[list[Ranking]]:
    """By task and format. Independent tasks share their passes, which are too small for a GPU."""
    device = context.readout.decoder.device
    fits = Fits(
        (sizes[0], sizes[-1]),
        {question.id: task.name for task in tasks for question in task.questions},
        {
            name: AdamState.from_scores(move_to_device(_compute_initial_scores(initial), device))
            for name, _, initial in tasks
        },
    )
    updates = [*filter(None, chain(*zip_longest(*(task.questions for task in tasks))))]
    stage = context.run_stage("fit", "Fitting", updates, partial(FitStep, context, sample, fits))
    return [
        [*map(Ranking, stage.totals[f"{name}/scores"], _build_existence_mask(initial), strict=True)]
        for name, _, initial in tasks
    ]


def _build_existence_mask(rankings: Sequence[Ranking]) -> Mask:
    return np.stack([ranking.ranks < len(ranking) for ranking in rankings])


def _compute_initial_scores(rankings: Sequence[Ranking]) -> np.ndarray:
    ranks = np.stack([ranking.ranks for ranking in rankings])
    scores = -_RANK_SLOPE * np.log(np.minimum(ranks + 1, _MAX_INITIAL_RANK))
    return np.where(_build_existence_mask(rankings), scores, -1e4).astype(np.float32)


def draw_sizes(rng: np.random.Generator, size_range: tuple[int, int]) -> np.ndarray:
    """One update's values of k: log-uniform, one from each of equal parts of the range."""
    fractions = (np.arange(_MASKS_PER_UPDATE) + rng.random()) / _MASKS_PER_UPDATE
    smallest, largest = size_range
    return (smallest * (largest / smallest) ** fractions).astype(np.float32)


def compute_soft_masks(scores: Tensor, sizes: Tensor) -> Tensor:
    """[row, size, node] from `scores` [row, node] and `sizes` [row, size], which they sum to."""
    logits, sizes = scores[:, None] / _TEMPERATURE, sizes[..., None]
    with torch.no_grad():
        span = 2 * (_RANK_SLOPE * math.log(_MAX_INITIAL_RANK) / _TEMPERATURE + 16)
        threshold = logits.amax(dim=2, keepdim=True).expand_as(sizes) - span / 2
        for power in range(_BISECTION_COUNT):
            excess = (logits - threshold).sigmoid().sum(dim=2, keepdim=True) - sizes
            threshold = threshold.add(excess.sign(), alpha=span / 2 ** (power + 1))
        masks = (logits - threshold).sigmoid()
        slopes = masks * (1 - masks)
    # By the implicit function theorem, the threshold follows this weighted mean of the logits.
    mean = (slopes * logits).sum(dim=2, keepdim=True) / slopes.sum(dim=2, keepdim=True).clip(1e-12)
    return (logits - threshold - (mean - mean.detach())).sigmoid()


class FitStep(PairStep):
    """One update for each question, so that the result does not depend on the batch size."""

    def __init__(self, context: PassContext, sample: PairSample, fits: Fits) -> None:
        super().__init__(context, sample)
        self._fits = fits
        self._questions: dict[str, list[Question]] = {name: [] for name in fits.states}

    def restore(self, totals: Totals) -> None:
        for name, state in self._fits.states.items():
            if totals and not state.update_count:
                self._fits.states[name] = AdamState.from_arrays(totals, name, state.scores.device)

    def _add_question(self, question: Question) -> None:
        if question not in (questions := self._questions[self._fits.task_names[question.id]]):
            super()._add_question(question)
        questions.append(question)

    def launch(self) -> dict[str, Tensor]:
        readout, states = self.context.readout, dict(self._fits.states)
        with patch_model(readout.decoder):
            loss = MaskedLoss(readout, self._pairs, self._forward)
            for questions in zip_longest(*self._questions.values()):
                by_task = {name: q for name, q in zip(states, questions, strict=True) if q}
                states |= self._update_states(states, by_task, loss)
        # Only now, as the batch is run again in smaller parts if memory runs out.
        self._fits.states.update(states)
        return {k: x for name, state in states.items() for k, x in state.to_tensors(name).items()}

    def collect(self, outputs: Arrays) -> BatchResult:
        for name in self._questions:
            self.context.readout.check_finite(outputs[f"{name}/scores"], "gradients")
        return BatchResult(state=outputs)

    def _update_states(
        self, states: Mapping[str, AdamState], questions: Mapping[str, Question], loss: MaskedLoss
    ) -> dict[str, AdamState]:
        """One update of each task in `questions`, which are by task name."""
        pairs = {name: self._sample.pairs[question.id] for name, question in questions.items()}
        mask_keys = [*product(pairs, COMPARED_FORMATS, range(_MASKS_PER_UPDATE))]
        trials = [
            MaskedPair(pair, mask_keys.index((name, pair.format, size_index)))
            for name in pairs
            for pair, size_index in product(pairs[name], range(_MASKS_PER_UPDATE))
        ]
        rngs = (create_rng(self.context.seed, n, str(states[n].update_count)) for n in pairs)
        sizes = np.stack([draw_sizes(rng, self._fits.size_range) for rng in rngs])
        scores = torch.cat([states[name].scores for name in pairs]).requires_grad_()
        with torch.enable_grad():
            row_sizes = move_to_device(sizes.repeat(len(COMPARED_FORMATS), axis=0), scores.device)
            masks = compute_soft_masks(scores.flatten(1), row_sizes).view(-1, *scores.shape[1:])
            masks = masks.permute(0, 3, 1, 2).flatten(0, 1)
            (gradient,) = torch.autograd.grad(masks, scores, loss.compute_gradient(trials, masks))
        return {
            name: states[name].apply_gradient(
                task_gradient * (len(COMPARED_FORMATS) / (len(pairs[name]) * _MASKS_PER_UPDATE))
            )
            for name, task_gradient in zip(
                pairs, gradient.split(len(COMPARED_FORMATS)), strict=True
            )
        }
