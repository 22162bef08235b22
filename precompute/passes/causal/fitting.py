"""Choose heads and directions on the training split.

Every mean weighs each right label equally, so that a bias for one label selects nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mcqa_core.analysis.heads import DEFAULT_P, rank_heads, select_top_p
from mcqa_core.causal.answer_direction import NEWLINE, SITES
from mcqa_core.prompts.formats import COMPARED_FORMATS, QUESTION_FIRST
from mcqa_core.questions.model import Question
from precompute.engine.activations import ActivationHook, Indices, Layer, TokenReader
from precompute.engine.direct_effects import DirectEffects
from precompute.engine.last_token_attention import LastTokenAttention
from precompute.engine.sequences import TokenSequence
from precompute.engine.transfer import Arrays, DeviceConstant, cache_per_device
from precompute.passes.attribution.leading_heads import build_format_weights
from precompute.passes.causal.aligned_set import Head, build_contrast
from precompute.passes.causal.answer_direction import (
    TOKEN_OFFSETS,
    Directions,
    find_site_indices,
    find_site_tokens,
)
from precompute.passes.step import BatchResult, PassContext, Step, Totals
from precompute.tokenizing import Prompt

READING_HEAD_COUNT = 8


@dataclass(frozen=True)
class Fit:
    directions: Directions
    mean_z: dict[str, np.ndarray]
    """By format, [layer, head, dim] at the last token."""
    rankings: dict[str, list[Head]]
    """By format, all heads with a positive effect, largest first."""
    top_heads: dict[str, list[Head]]
    """By format, the top-p heads."""
    newline_heads: list[Head]
    """The heads that most prefer the right option's newline, in either format."""
    reading_heads: list[Head]
    """The heads that most prefer the right option's word and newline, under question-first."""

    @classmethod
    def from_totals(cls, totals: Totals) -> Fit:
        def split_by_format(name: str) -> dict[str, np.ndarray]:
            return dict(zip(COMPARED_FORMATS, totals[name].swapaxes(0, 1), strict=True))

        ranked = {f: rank_heads(effects) for f, effects in split_by_format("effects").items()}
        by_token = dict(zip(TOKEN_OFFSETS, np.moveaxis(totals["preference"], -1, 0), strict=True))
        newline_preference = by_token[NEWLINE].max(axis=1)
        site_preference = split_by_format("preference")[QUESTION_FIRST].sum(axis=-1)
        return cls(
            directions=dict(zip(TOKEN_OFFSETS, totals["directions"].swapaxes(0, 1), strict=True)),
            mean_z=split_by_format("z"),
            rankings={format: _list_heads(frame) for format, frame in ranked.items()},
            top_heads={
                f: _list_heads(select_top_p(frame, DEFAULT_P)) for f, frame in ranked.items()
            },
            newline_heads=_list_heads(rank_heads(newline_preference))[:READING_HEAD_COUNT],
            reading_heads=_list_heads(rank_heads(site_preference))[:READING_HEAD_COUNT],
        )

    def select_directions(self, site: str) -> Directions:
        return {token: self.directions[token] for token in SITES[site]}


def _list_heads(ranked: pd.DataFrame) -> list[Head]:
    return list(zip(ranked["layer"].tolist(), ranked["head"].tolist(), strict=True))


class FitStep(Step):
    def __init__(self, context: PassContext, question_weights: Mapping[str, float]) -> None:
        """`question_weights` are by id, and sum to 1 over all steps."""
        super().__init__(context)
        self._question_weights = question_weights
        self._prompts: list[tuple[Prompt, Indices]] = []

    def _add_question(self, question: Question) -> None:
        for prompt in self.context.encoder.encode_formats(question, COMPARED_FORMATS):
            self._prompts.append((prompt, self._add_output(TokenSequence(prompt.ids))[1]))

    def launch(self) -> dict[str, Tensor]:
        prompts = [prompt for prompt, _ in self._prompts]
        weights = cache_per_device(build_format_weights(prompts, self._question_weights))
        questions = [prompt.question for prompt in prompts]
        effects = DirectEffects(self.context.readout, self._output_tokens, questions)
        hooks = (effects, self._create_head_hook(weights), self._create_direction_hook())
        readings = self._forward(hooks).readings
        heads = effects.normalize(readings)["heads"]
        sums = {name: readings[name] for name in ("z", "preference", "directions")}
        return sums | {"effects": torch.einsum("fp,plh->lfh", weights(heads.device), heads)}

    def collect(self, outputs: Arrays) -> BatchResult:
        self.context.readout.check_finite(outputs["effects"], "effects")
        return BatchResult(totals=outputs)

    def _create_head_hook(self, weights: DeviceConstant) -> ActivationHook:
        """Sums, by format, each head's output and its preference for the right word and newline."""
        attention = LastTokenAttention([tokens for _, tokens in self._prompts])
        select_last = TokenReader(np.array(self._output_tokens))
        length = max(len(tokens) for _, tokens in self._prompts)
        contrasts = np.zeros((len(self._prompts), length, len(TOKEN_OFFSETS)), dtype=np.float32)
        for row, (prompt, _) in zip(contrasts, self._prompts, strict=True):
            for column, token in enumerate(TOKEN_OFFSETS):
                row[find_site_indices(token, prompt), column] = build_contrast(prompt.question)
        device_contrasts = cache_per_device(contrasts)

        def sum_heads(layer: Layer) -> dict[str, Tensor]:
            preference = attention.compute_weights(layer) @ device_contrasts(layer.device)
            z = select_last(layer.z).float()
            return {
                "preference": torch.tensordot(weights(layer.device), preference, dims=1),
                "z": torch.tensordot(weights(layer.device), z, dims=1),
            }

        return sum_heads

    def _create_direction_hook(self) -> ActivationHook:
        """Sums the right option's residual minus the wrong options' mean, under question-first."""
        prompts = [entry for entry in self._prompts if entry[0].format == QUESTION_FIRST]
        select_sites = TokenReader(np.stack([find_site_tokens(t, prompts) for t in TOKEN_OFFSETS]))
        contrasts = [
            build_contrast(prompt.question) * self._question_weights[prompt.question.id]
            for prompt, _ in prompts
        ]
        weights = cache_per_device(np.concatenate(contrasts, dtype=np.float32))
        return lambda layer: {
            "directions": weights(layer.device) @ select_sites(layer.resid).float()
        }
