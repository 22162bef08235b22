"""For each claim of the verdict, the few rates that show its outcome at a glance."""

from collections.abc import Iterator

import pandas as pd

from mcqa_core.analysis.accuracy import accuracy
from mcqa_core.causal import negation, steering
from mcqa_core.causal.one_circuit import select_deciding_rows
from mcqa_core.causal.probe import summarize_probe
from mcqa_core.circuits.frames import has_learned_ranking
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.run_data import RunData

COLUMNS = ["claim", "measure", "condition", "value", "low", "high"]


@memoize_per_run
def tabulate_key_figures(run: RunData) -> pd.DataFrame:
    """claim, measure, condition, value, low, high. A test that did not run has no rows."""
    rows = [
        (claim, measure, *row)
        for claim, measure, table in _select_figures(run)
        for row in table.itertuples(index=False)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _select_figures(run: RunData) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The columns of each table are a condition, an estimate and its interval."""
    yield "not necessary", "Accuracy", accuracy(run)[["format", "value", "low", "high"]]
    if run.record.causal:
        yield from _select_causal_figures(run)
    if run.record.circuit and has_learned_ranking(run):
        rows = select_deciding_rows(run).sort_values("format", ascending=False, kind="stable")
        rows = rows.assign(condition=rows["format"] + ", " + rows["counterfactual"])
        measure = "Effect restored, relative to own heads"
        yield "one circuit", measure, rows[["condition", "value", "low", "high"]]


def _select_causal_figures(run: RunData) -> Iterator[tuple[str, str, pd.DataFrame]]:
    probe = summarize_probe(run).query("chosen")
    yield "exists", "Right option scores highest", probe[["format", "accuracy", "low", "high"]]
    names = {steering.MOVED: "answer direction", steering.RANDOM: "random direction"}
    steered = steering.summarize_steering(run).query("half == 'report' & direction in @names")
    steered = steered[["direction", "follows", "low", "high"]].replace({"direction": names})
    yield "carries", "Answer moves to that option", steered
    highest = negation.summarize_negation(run).query("measure == @negation.RIGHT_HIGHEST")
    highest = highest[["polarity", "value", "low", "high"]]
    yield "encodes correctness", "Right option scores highest", highest
