"""The four averages over a run's questions, and the mean effects under them."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from mcqa_core.analysis.balance import compute_balanced_weights
from mcqa_core.analysis.frames import filter_format
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.run_data import RunData, validate_choice, validate_format

Over = Literal["balanced", "correct", "both", "all"]
"""All questions with each correct label weighted equally, or a plain mean over the questions that
are correct in this format, correct in both formats, or all."""


@memoize_per_run
def select_questions(
    run: RunData, format: str, over: Over, group: str | None = None
) -> NDArray[np.bool_]:
    """[question]: the mask of the questions that an average includes."""
    validate_choice("over", over, get_args(Over))
    mask = run.get_group_mask(group)
    for name in {"correct": [validate_format(format)], "both": COMPARED_FORMATS}.get(over, []):
        mask &= filter_format(run.prompts(), name)["correct"].to_numpy()
    return mask


def compute_weights(
    run: RunData, format: str, over: Over, group: str | None, counts: NDArray[np.generic] | int = 1
) -> NDArray[np.float64]:
    """[question]: weights that sum to 1, or all 0. `counts` [sample, question] adds an axis."""
    included = select_questions(run, format, over, group) * np.asarray(counts, dtype=np.float64)
    if over == "balanced":
        questions = run.questions()
        return compute_balanced_weights(questions["answer"], questions["n_options"], included)
    return included / included.sum(axis=-1, keepdims=True).clip(1)


@memoize_per_run
def compute_mean_effects(
    run: RunData, format: str, over: Over = "balanced", group: str | None = None
) -> NDArray[np.float64]:
    """[layer, head]: the mean direct effect, or 0 if no question is selected."""
    weights = compute_weights(run, format, over, group)
    return np.einsum("q,qlh->lh", weights, run.head_effects(format))
