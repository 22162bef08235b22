"""Helpers that build and filter the frames of all statistics."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from mcqa_core.analysis.intervals import Estimate, estimate_rate
from mcqa_core.prompts.formats import COMPARED_FORMATS

Estimator = Callable[[pd.DataFrame], Estimate]


def filter_format(frame: pd.DataFrame, format: str) -> pd.DataFrame:
    return frame[frame["format"] == format]


def map_formats[T](
    compute: Callable[[str], T], formats: Sequence[str] = COMPARED_FORMATS
) -> list[T]:
    """One thread per format, as DuckDB and NumPy release the GIL."""
    with ThreadPoolExecutor() as executor:
        return list(executor.map(compute, formats))


def tabulate_estimates(estimates: Mapping[Any, Estimate], *key_columns: str) -> pd.DataFrame:
    """A row per estimate: its key, which is a tuple, then value, low and high."""
    rows = [(*key, *estimate) for key, estimate in estimates.items()]
    return pd.DataFrame(rows, columns=[*key_columns, "value", "low", "high"])


def estimate_by_group(
    rows: pd.DataFrame,
    by: list[str],
    name: str,
    estimate: Estimator,
    **statistics: Callable[[pd.DataFrame], float],
) -> pd.DataFrame:
    """A row per group, in order of appearance: `by`, `name`, low, high, then each statistic."""
    summaries = [
        (*key, *estimate(group), *(compute(group) for compute in statistics.values()))
        for key, group in rows.groupby(by, sort=False)
    ]
    return pd.DataFrame(summaries, columns=[*by, name, "low", "high", *statistics])


def estimate_accuracy(
    rows: pd.DataFrame, actual: str = "predicted", expected: str = "answer"
) -> Estimate:
    """The rate at which the columns `actual` and `expected` agree."""
    return estimate_rate(rows[actual] == rows[expected], rows["set_id"])
