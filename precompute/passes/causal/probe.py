"""The probe: which option lies furthest along the answer direction, in each layer."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from precompute.engine.activations import Layer, TokenReader
from precompute.engine.transfer import cache_per_device
from precompute.passes.causal.answer_direction import BatchedPrompts, Directions, find_site_tokens
from precompute.passes.columns import build_key_columns
from precompute.tokenizing import Prompt

SCORES = "probe scores"
"""A reading of the shape [layer, option], over the options of all prompts."""


class Probe:
    """A hook for each option's score: its tokens' dot products with their `directions`, summed."""

    def __init__(self, prompts: BatchedPrompts, directions: Directions) -> None:
        self._directions = cache_per_device(np.stack(list(directions.values()), axis=1))
        tokens = [find_site_tokens(token, prompts) for token in directions]
        self._select = TokenReader(np.stack(tokens, axis=1))

    def __call__(self, layer: Layer) -> dict[str, Tensor]:
        resid = self._select(layer.resid)
        # Not a matrix product, whose rounding could break the exact ties of shared tokens.
        return {SCORES: torch.sum(resid * self._directions(layer.device)[layer.index], dim=(1, 2))}


def split_scores(prompts: Sequence[Prompt], scores: np.ndarray) -> list[np.ndarray]:
    """For each prompt, [layer, option]."""
    bounds = np.cumsum([len(prompt.question.options) for prompt in prompts])
    return np.split(scores, bounds[:-1], axis=1)


def find_picks(prompts: Sequence[Prompt], scores: np.ndarray) -> np.ndarray:
    """[prompt, layer]: the option with the highest score. A tie goes to the first."""
    return np.stack([part.argmax(axis=1) for part in split_scores(prompts, scores)])


def build_probe_table(prompts: Sequence[Prompt], scores: np.ndarray) -> pa.Table:
    picks = find_picks(prompts, scores)
    rows, layers = np.indices(picks.shape).reshape(2, -1)
    keys = {name: column.take(rows) for name, column in build_key_columns(prompts).items()}
    half = pa.repeat("report", picks.size)
    return pa.table(keys | {"half": half, "layer": layers, "picked": picks.ravel()})
