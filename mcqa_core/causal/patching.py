"""Activation patching of single heads: the total effect beside the direct one."""

import pandas as pd

from mcqa_core.causal.trials import estimate_head_means
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.causal_schema import PATCHING
from mcqa_core.store.run_data import RunData


@memoize_per_run
def summarize_patching(run: RunData) -> pd.DataFrame:
    """format, layer, head, effect (total or direct), change, low, high."""
    return estimate_head_means(run.read_trials(PATCHING), ["total", "direct"], "effect", "change")
