"""The rules that give a wrong answer its cause, and how often a random guess meets each."""

import numpy as np
from numpy.typing import NDArray

LABEL_BIAS, ORDER_SENSITIVITY, MISCONCEPTION, NO_KNOWLEDGE, FIXED_ORDER = CAUSES = (
    "label bias",
    "order sensitivity",
    "misconception",
    "no knowledge",
    "fixed order",
)
_CONSISTENT_SHARE = 0.75
_MAX_GUESSES = 50_000
"""Up to this many combinations of labels are enumerated, and otherwise sampled."""

Integers = NDArray[np.int64]


def classify_causes(
    orders: Integers,
    labels: Integers,
    answers: Integers | int,
    ignores_question: NDArray[np.bool_] | bool = False,
) -> NDArray[np.str_]:
    """[question]: the first cause that fits, for questions that have the same rotations.

    `orders` is [rotation, label], the option under each label. `labels` is [question, rotation].
    """
    options = orders[np.arange(len(orders)), labels]
    same_label, same_option = _is_consistent(labels), _is_consistent(options)
    is_often_right = (options == np.reshape(answers, (-1, 1))).mean(axis=1) >= 0.5
    rules = {
        LABEL_BIAS: same_label & ~same_option,
        ORDER_SENSITIVITY: is_often_right,
        # Both hold only if the picked option never moves, so label and text are confounded.
        FIXED_ORDER: same_label,
        MISCONCEPTION: same_option & ~np.asarray(ignores_question),
    }
    return np.select(list(rules.values()), list(rules), NO_KNOWLEDGE)


def compute_chance_shares(orders: Integers, answer: int) -> NDArray[np.float64]:
    """[cause]: its share of the wrong answers of a model that guesses anew in each rotation."""
    rotation_count, option_count = orders.shape
    if option_count**rotation_count <= _MAX_GUESSES:
        labels = np.indices([option_count] * rotation_count).reshape(rotation_count, -1).T
    else:
        labels = np.random.default_rng(0).integers(
            option_count, size=(_MAX_GUESSES, rotation_count)
        )
    causes = classify_causes(orders, labels[labels[:, 0] != answer], answer)
    return (causes[:, None] == np.array(CAUSES)).mean(axis=0)


def _is_consistent(picks: Integers) -> NDArray[np.bool_]:
    """[question]: whether one value fills `_CONSISTENT_SHARE` of its row, and so is its median."""
    medians = np.sort(picks, axis=1)[:, picks.shape[1] // 2, None]
    return (picks == medians).mean(axis=1) >= _CONSISTENT_SHARE
