"""All causal tests."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from mcqa_core.causal.necessity import summarize_necessity
from mcqa_core.store import causal_schema as schema
from mcqa_core.store.run_data import RunData
from mcqa_core.store.schema import Table

_UNCROSSED = "no list of options is asked once for each of its answers (a crossed set)"
_NO_HEADS = "no head has a positive effect on the training split"
_OLDER = "this run is older than the test"
_NO_SOURCE = "it needs --direction-from, with a run of the same model on another domain"


@dataclass(frozen=True)
class CausalTest:
    name: str
    """Its key in `CausalRecord.skipped`, and its value of the URL parameter `test`."""
    table: Table
    skip_reason: str = _OLDER
    """Why a run with --causal can have no trials of it."""
    summarize: Callable[[RunData], pd.DataFrame] | None = None
    """Its summary, if that can have rows without any in `table`."""

    def has_trials(self, run: RunData) -> bool:
        return not (self.summarize(run) if self.summarize else run.read_table(self.table)).empty


CAUSAL_TESTS = (
    CausalTest("option swap", schema.OPTION_SWAP, _UNCROSSED),
    CausalTest("blind options", schema.BLIND_OPTIONS),
    CausalTest("probe", schema.PROBE),
    CausalTest("steering", schema.STEERING),
    CausalTest("negation", schema.NEGATION),
    CausalTest(
        "negation patching",
        schema.NEGATION_PATCHING,
        f"{_OLDER}, or no head prefers the right option",
    ),
    CausalTest("necessity", schema.NECESSITY, summarize=summarize_necessity),
    CausalTest("transplant", schema.TRANSPLANT),
    CausalTest("conflict", schema.CONFLICT),
    CausalTest("transfer", schema.TRANSFER, _NO_SOURCE),
    CausalTest("query or key", schema.QUERY_KEY, _UNCROSSED),
    CausalTest("ablation", schema.ABLATION, _NO_HEADS),
    CausalTest("patching", schema.PATCHING, f"{_NO_HEADS}, or there is no prompt to patch from"),
)
"""In the order of the dashboard."""
CAUSAL_TABLES = (
    schema.CLEAN,
    schema.MARK,
    *(test.table for test in CAUSAL_TESTS if test.table != schema.TRANSFER),
)
"""The tables that --causal writes. --direction-from adds the transfer."""
