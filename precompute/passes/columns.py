"""Build the columns of result tables from arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from precompute.tokenizing import Prompt

Row = dict[str, Any]


def build_key_columns(prompts: Sequence[Prompt]) -> dict[str, pa.Array]:
    return {
        "question_id": pa.array([prompt.question.id for prompt in prompts], pa.string()),
        "format": pa.array([prompt.format for prompt in prompts], pa.string()),
    }


def build_list_column(values: np.ndarray, lengths: ArrayLike | None = None) -> pa.ListArray:
    """One list for each of `lengths`, or by default for each row of `values`."""
    if lengths is None:
        lengths = np.full(len(values), np.prod(values.shape[1:]))
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), values.ravel())


def build_option_column(values: np.ndarray, prompts: Sequence[Prompt]) -> pa.ListArray:
    """From `values` [prompt, ..., label], without the labels that a prompt does not use."""
    is_option = get_option_mask(prompts, values.shape[-1])
    mask = np.broadcast_to(np.expand_dims(is_option, (*range(1, values.ndim - 1),)), values.shape)
    return build_list_column(values[mask], mask.reshape(len(values), -1).sum(axis=1))


def get_option_mask(prompts: Sequence[Prompt], label_count: int) -> np.ndarray:
    """[prompt, label]: whether the prompt has an option with that label."""
    option_counts = np.array([len(prompt.question.options) for prompt in prompts])
    return np.arange(label_count) < option_counts[:, None]


def get_list_values(column: pa.ChunkedArray) -> np.ndarray:
    """All elements of a list column, concatenated."""
    return column.combine_chunks().flatten().to_numpy()


def round_for_storage(values: np.ndarray, decimals: int) -> np.ndarray:
    """DuckDB stores floats at half the size if they are exactly an integer times a power of ten."""
    integers = np.rint(values * np.float32(10**decimals), dtype=np.float32)
    return (integers + 0) * np.float32(10**-decimals)  # adding 0 turns -0.0 into 0.0
