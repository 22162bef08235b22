"""The one model that a dashboard serves."""

import os
import threading

from cachetools import cached

import precompute
from mcqa_core.dashboard.question_form import MODEL_VARIABLE, PRECISION_VARIABLE


def get_served_lens() -> precompute.Lens:
    """The model that the server's environment names, loaded once. No request can change it."""
    return _load_lens(os.environ[MODEL_VARIABLE], os.environ.get(PRECISION_VARIABLE) or None)


@cached({}, condition=threading.Condition())  # concurrent calls wait for the first
def _load_lens(model: str, precision: str | None) -> precompute.Lens:
    return precompute.Lens.load(model, precision)  # type: ignore[arg-type]  # it checks the name
