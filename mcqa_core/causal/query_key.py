"""Query or key: a decomposition of a head's attention score for the correct option's newline."""

import pandas as pd

from mcqa_core.causal.trials import estimate_head_means
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.causal_schema import QUERY_KEY
from mcqa_core.store.run_data import RunData


@memoize_per_run
def summarize_query_key(run: RunData) -> pd.DataFrame:
    """format, layer, head, part (feature, lookup or interaction), margin, low, high."""
    parts = ["feature", "lookup", "interaction"]
    return estimate_head_means(run.read_trials(QUERY_KEY), parts, "part", "margin")
