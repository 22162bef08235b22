"""The answer direction (stored as `mark`): the correct option's residual minus the others' mean."""

from dataclasses import dataclass

import pandas as pd

from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.causal_schema import MARK, STEERING
from mcqa_core.store.run_data import RunData

NEWLINE, WORD, BOTH = "newline", "word", "both"
SITES = {NEWLINE: (NEWLINE,), WORD: (WORD,), BOTH: (WORD, NEWLINE)}
"""The tokens of an option that each site includes. Its word is the last token of its text."""
_SITE_LABELS = {NEWLINE: "newlines", WORD: "last words", BOTH: "last words and newlines"}


@dataclass(frozen=True)
class Location:
    site: str
    layer: int

    @property
    def site_label(self) -> str:
        return _SITE_LABELS[self.site]


def read_directions(run: RunData) -> pd.DataFrame:
    """site, layer, token, direction: a vector in the residual stream for each token of the site."""
    return run.read_table(MARK)


@memoize_per_run
def read_location(run: RunData) -> Location:
    """Where steering was best on the training split. The run must have the causal tests."""
    trial = run.read_table(STEERING).query("half == 'report'").iloc[0]
    return Location(trial["site"], int(trial["layer"]))
