"""Weights under which each correct label counts equally, so that a label bias cancels."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

_RARE_COUNT = 5
_RARE_FRACTION = 0.25


def compute_balanced_weights(
    answers: ArrayLike, n_options: ArrayLike, counts: ArrayLike | None = None
) -> NDArray[np.float64]:
    """[question]: weights that sum to 1, from each question's correct label and option count.

    A bias cancels only among questions with the same labels, so each option count is a stratum that
    is balanced separately and keeps its total weight. A label is down-weighted if its count is
    below both `_RARE_COUNT` and `_RARE_FRACTION` of its uniform share.

    `counts` is each question's multiplicity: [question], or [sample, question] for many samples.
    """
    keys = np.column_stack([n_options, pd.factorize(np.asarray(answers))[0]])
    cells, cell_indices = np.unique(keys, axis=0, return_inverse=True)
    option_counts = cells[:, 0]
    counts = np.ones(len(keys)) if counts is None else np.asarray(counts, dtype=float)
    cell_sizes = counts @ np.eye(len(cells))[cell_indices]
    same_stratum = option_counts[:, None] == option_counts
    stratum_sizes = cell_sizes @ same_stratum
    min_sizes = np.minimum(_RARE_COUNT, _RARE_FRACTION * stratum_sizes / option_counts)
    weights = _divide_safely(1, np.maximum(cell_sizes, min_sizes))
    weights *= _divide_safely(stratum_sizes, (cell_sizes * weights) @ same_stratum)
    total = cell_sizes.sum(axis=-1, keepdims=True)
    return counts * _divide_safely(weights, total)[..., cell_indices]


def _divide_safely(numerator: ArrayLike, denominator: NDArray[np.float64]) -> NDArray[np.float64]:
    """A denominator of 0 means no questions, so any finite result serves."""
    return np.divide(numerator, np.where(denominator > 0, denominator, 1))
