"""What an intervention does to accuracy, with intervals that are paired by prompt."""

from dataclasses import astuple

import pandas as pd

from mcqa_core.analysis.intervals import estimate_gap, estimate_mean

_COLUMNS = ["format", "questions", "accuracy_before", "accuracy_after", "change", "low", "high"]
_LOGIT_COLUMNS = ["logit_change", "logit_low", "logit_high"]


def summarize_intervention(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each format, from the `trials` of `Lens.evaluate_intervention`."""
    rows = []
    for format, group in trials.groupby("format", sort=False):
        before, after = (
            group[name] == group["answer"] for name in ("clean_predicted", "predicted")
        )
        change = astuple(estimate_gap(after, before, group["set_id"]))
        logit_change = astuple(estimate_mean(group["logit_change"], group["set_id"]))
        rows.append((format, len(group), before.mean(), after.mean(), *change, *logit_change))
    return pd.DataFrame(rows, columns=_COLUMNS + _LOGIT_COLUMNS)
