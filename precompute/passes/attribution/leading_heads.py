"""Which heads have the largest mean effects."""

from collections.abc import Mapping, Sequence

import numpy as np

from mcqa_core.analysis.balance import compute_balanced_weights
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.questions.model import Question
from precompute.tokenizing import Prompt


def compute_question_weights(questions: Sequence[Question]) -> dict[str, float]:
    """By id: weights that sum to 1, under which each right label counts equally."""
    weights = compute_balanced_weights(
        [q.answer for q in questions], [len(q.options) for q in questions]
    )
    return dict(zip((question.id for question in questions), weights.tolist(), strict=True))


def build_format_weights(prompts: Sequence[Prompt], weights: Mapping[str, float]) -> np.ndarray:
    """[format, prompt]: its question's weight in the prompt's own format, and 0 in the other."""
    formats = np.array([COMPARED_FORMATS.index(prompt.format) for prompt in prompts])
    has_format = np.arange(len(COMPARED_FORMATS))[:, None] == formats
    return has_format * np.array([weights[prompt.question.id] for prompt in prompts], np.float32)


def find_leading_heads(effects: np.ndarray, count: int, candidates: np.ndarray) -> list[int]:
    """The `candidates` that do most for or against the answer in either format, strongest first.

    `effects` is [format, layer × head], and `candidates` and the result index its second axis.
    """
    effects = effects[:, candidates]
    rankings = candidates[
        np.argsort(-np.vstack([effects, abs(effects).max(axis=0)]), kind="stable")
    ]
    return list(dict.fromkeys(rankings.T.ravel().tolist()))[:count]
