"""Read and analyse mcqa-lens results. Nothing in this package imports torch.

run = mcqa_core.open_run("results/my-run.duckdb")
run.top_heads("question-first", p=0.8)
"""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcqa_core.run import Run

__version__ = "0.3.1"


def open_run(path: str | PathLike[str]) -> Run:
    """Open a results file, read-only. A damaged or newer one raises `errors.UserError`."""
    from mcqa_core.run import Run  # pandas and DuckDB would slow every start of the CLI

    return Run.open(path)
