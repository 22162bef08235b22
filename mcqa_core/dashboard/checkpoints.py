"""The Compare page's series over checkpoints."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

from mcqa_core.analysis.checkpoints import (
    MAX_HEADS,
    accuracy_by_checkpoint,
    effects_by_checkpoint,
    find_checkpoint_series,
)
from mcqa_core.charts.checkpoints import checkpoint_accuracy_chart, checkpoint_effects_chart
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.dashboard.verdicts import show_verdict_table
from mcqa_core.dashboard.view import View
from mcqa_core.reports.accuracy import describe_checkpoints
from mcqa_core.reports.captions import describe_lists, describe_questions


def show_checkpoints(view: View) -> None:
    """Shows nothing unless the selected run belongs to a series."""
    entries = view.catalog.entries
    names = find_checkpoint_series(view.run.record, [entry.record for entry in entries.values()])
    if names:
        label = "What changes over checkpoints?"
        links.show_expander("checkpoints", label, partial(_show_series, view, names))


def _show_series(view: View, names: Mapping[str, str]) -> None:
    """`names` maps the series' run ids to names."""
    entries = view.catalog.entries
    runs = {name: entries[id].open() for id, name in names.items()}
    accuracies = accuracy_by_checkpoint(runs, view.scope.group)
    blocks.show_statement(
        describe_checkpoints(accuracies),
        f"{len(runs)} runs differ in their weights alone, and stand here in the order of "
        "their names. They form a series only if they come from one training run.",
    )
    others = f"and {len(runs) - 1} other checkpoints on the same questions"
    show_figure(
        "Accuracy over checkpoints",
        checkpoint_accuracy_chart,
        accuracies,
        caption=describe_questions(view.run, view.scope.group, others),
    )
    for format in view.scope.formats:
        show_figure(
            f"Leading heads over checkpoints, {format}",
            checkpoint_effects_chart,
            effects_by_checkpoint(view.run, runs, format, view.scope),
            f"The [direct effect] of this run’s [leading heads], {MAX_HEADS} at most.",
            caption=describe_lists(view.run, view.scope, f"its heads, measured in it {others}"),
        )
    verdicts = replace(view.catalog, entries={id: entries[id] for id in names}).verdicts()
    if not verdicts.empty:
        table = pd.DataFrame({"run_id": list(names)}).merge(verdicts)
        show_verdict_table(table.assign(name=table["run_id"].map(names)), "Verdicts by checkpoint")
