"""Per-run memoization. A run is immutable, so its cached results never expire."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from inspect import signature
from threading import Lock
from typing import Any, Concatenate

import numpy as np
import pandas as pd
from cachetools import LRUCache, cached
from cachetools.keys import methodkey


class Memoizable:
    """Owns the cache of `memoize_per_run`. Keys omit the instance, to avoid a reference cycle."""

    def __init__(self) -> None:
        self.call_cached = cached(LRUCache(1024), methodkey, Lock())(_call_and_freeze)


def memoize_per_run[R: Memoizable, **P, T](
    compute: Callable[Concatenate[R, P], T],
) -> Callable[Concatenate[R, P], T]:
    """Cache the results of `compute` on its first argument. Each caller gets a deep copy."""
    parameters = signature(compute)

    @wraps(compute)
    def call_memoized(run: R, /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = parameters.bind(run, *args, **kwargs)
        call.apply_defaults()  # equivalent calls share one key
        try:
            hash((*call.args, *call.kwargs.values()))
        except TypeError:
            return compute(run, *args, **kwargs)  # raises the UserError for the invalid argument
        return deepcopy(run.call_cached(run, compute, *call.args[1:], **call.kwargs))

    return call_memoized


def _call_and_freeze(run: object, compute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    value = compute(run, *args, **kwargs)
    if isinstance(value, pd.DataFrame):
        # A deep copy of a frame still shares the arrays in its cells.
        for cell in value.loc[:, value.dtypes == np.dtype(object)].to_numpy().flat:
            if isinstance(cell, np.ndarray):
                cell.flags.writeable = False
    return value
