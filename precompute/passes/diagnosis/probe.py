"""A cross-fitted probe: no question's key enters its own direction, or the choice of its layer.

Each fold's answer direction is fitted apart, and every option is projected on all of them. A
projection is linear in the direction, so any union of folds is then a sum of stored numbers.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.questions.model import Question, group_by, option_sets
from precompute.engine.activations import ActivationHook, Indices, Layer, TokenReader
from precompute.engine.sequences import TokenSequence
from precompute.engine.transfer import Arrays, cache_per_device
from precompute.passes.attribution.leading_heads import compute_question_weights
from precompute.passes.causal.aligned_set import build_contrast
from precompute.passes.causal.answer_direction import (
    TOKEN_OFFSETS,
    BatchedPrompts,
    find_site_tokens,
)
from precompute.passes.columns import build_list_column, get_list_values
from precompute.passes.sampling import create_rng
from precompute.passes.step import BatchResult, PassContext, Step
from precompute.tokenizing import Prompt

FOLD_COUNT = 4
DIRECTIONS = "directions"
"""A total of the shape [layer, fold, site token × model]."""
PROJECTIONS = "projections"
"""A reading of the shape [layer, option, fold], and the journal's table of its means."""
_MAX_TRAINING_SETS = 512


@dataclass(frozen=True)
class Folds:
    by_set: Mapping[str, int]
    training: list[Question]
    """The questions that fit a direction: all, or a sample of whole option sets."""
    weights: Mapping[str, float]
    """By id. They sum to 1 in each fold, and count each right label equally."""

    @classmethod
    def draw(cls, questions: Sequence[Question], seed: int) -> Folds:
        set_ids = [option_set[0].set_id for option_set in option_sets(questions)]
        permutation = create_rng(seed, "folds").permutation(len(set_ids)).tolist()
        ranks = dict(zip(set_ids, permutation, strict=True))
        by_set = {set_id: rank % FOLD_COUNT for set_id, rank in ranks.items()}
        training = [q for q in questions if ranks[q.set_id] < _MAX_TRAINING_SETS]
        weights: dict[str, float] = {}
        for fold in group_by(training, lambda question: by_set[question.set_id]).values():
            weights |= compute_question_weights(fold)
        return cls(by_set, training, weights)

    @property
    def is_complete(self) -> bool:
        return len(self.by_set) >= FOLD_COUNT


class FoldFitStep(Step):
    """Sums, by fold, the right option's residual minus the wrong options' mean."""

    formats = (QUESTION_FIRST,)

    def __init__(self, context: PassContext, folds: Folds) -> None:
        super().__init__(context)
        self._folds = folds
        self._prompts: list[tuple[Prompt, Indices]] = []

    def _add_question(self, question: Question) -> None:
        prompt = self.context.encoder.encode(question, QUESTION_FIRST)
        _, tokens = self._add_output(TokenSequence(prompt.ids[: prompt.option_indices.stop]))
        self._prompts.append((prompt, tokens))

    def launch(self) -> dict[str, Tensor]:
        folds, one_hot = self._folds, np.eye(FOLD_COUNT, dtype=np.float32)
        contrasts = [
            np.outer(one_hot[folds.by_set[q.set_id]], build_contrast(q) * folds.weights[q.id])
            for q in (prompt.question for prompt, _ in self._prompts)
        ]
        weights, reader = cache_per_device(np.hstack(contrasts)), _create_site_reader(self._prompts)

        def sum_contrasts(layer: Layer) -> dict[str, Tensor]:
            return {DIRECTIONS: weights(layer.device) @ _read_sites(layer, reader)}

        return self._forward([sum_contrasts]).readings

    def collect(self, outputs: Arrays) -> BatchResult:
        self.context.readout.check_finite(outputs[DIRECTIONS], "activations")
        return BatchResult(totals=outputs)


def create_projection_hook(prompts: BatchedPrompts, directions: np.ndarray) -> ActivationHook:
    reader, device_directions = _create_site_reader(prompts), cache_per_device(directions)

    def project_options(layer: Layer) -> dict[str, Tensor]:
        fold_directions = device_directions(layer.device)[layer.index]
        return {PROJECTIONS: torch.inner(_read_sites(layer, reader), fold_directions)}

    return project_options


def build_probe_table(
    questions: Sequence[Question], folds: Folds, projections: Iterable[pa.Table]
) -> pa.Table:
    """Each option's projection on the other folds' direction, at the layer that they select."""
    option_counts = [len(question.options) for question in questions]
    values = np.concatenate([get_list_values(chunk["values"]) for chunk in projections])
    values = values.reshape(sum(option_counts), -1, FOLD_COUNT)  # [option, layer, fold]
    question_folds = np.array([folds.by_set[question.set_id] for question in questions])
    option_folds = np.repeat(question_folds, option_counts)
    is_other_fold = option_folds[:, None] != np.arange(FOLD_COUNT)
    values = values * is_other_fold[:, None]
    layers = np.array(
        [_select_layer(questions, values, question_folds, f) for f in range(FOLD_COUNT)]
    )
    scores = values[np.arange(len(values)), layers[option_folds]].sum(axis=1)
    return pa.table(
        {
            "question_id": [question.id for question in questions],
            "layer": layers[question_folds],
            "scores": build_list_column(scores, option_counts),
        }
    )


def _select_layer(
    questions: Sequence[Question], values: np.ndarray, question_folds: Indices, held_out_fold: int
) -> int:
    """The layer at which the right option outscores most wrong ones, without `held_out_fold`.

    `values` is [option, layer, fold], and 0 at each option's own fold.
    """
    option_counts = [len(question.options) for question in questions]
    right_options = np.cumsum(option_counts) - option_counts + [q.answer for q in questions]
    scores = np.delete(values, held_out_fold, axis=2).sum(axis=2)
    wins = np.sign(scores[np.repeat(right_options, option_counts)] - scores)
    return int(wins[np.repeat(question_folds != held_out_fold, option_counts)].sum(axis=0).argmax())


def _create_site_reader(prompts: BatchedPrompts) -> TokenReader:
    """[option, site token]: each option's last word and newline, as tokens of the batch."""
    return TokenReader(np.stack([find_site_tokens(t, prompts) for t in TOKEN_OFFSETS], axis=1))


def _read_sites(layer: Layer, reader: TokenReader) -> Tensor:
    """[option, site token × model]"""
    return reader(layer.resid).flatten(1).float()
