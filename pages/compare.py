"""Two runs' heads or answers, or a run and a published list; and a series of checkpoints."""

from dataclasses import replace
from functools import partial

import pandas as pd
import streamlit as st

from mcqa_core.analysis.effects import run_effects
from mcqa_core.analysis.lists import (
    Scope,
    agreements,
    count_questions,
    head_lists,
    missing_heads,
    type_shares,
)
from mcqa_core.analysis.overlap import run_overlap
from mcqa_core.charts.composition import depth_chart, type_chart
from mcqa_core.charts.effects import effect_scatter
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.ordering import ordering_chart
from mcqa_core.charts.style import FULL_WIDTH
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.checkpoints import show_checkpoints
from mcqa_core.dashboard.diagnosis import show_answer_changes
from mcqa_core.dashboard.figures import show_figure, show_head_figure
from mcqa_core.dashboard.view import View, open_view
from mcqa_core.formatting import format_list
from mcqa_core.published import CREDIT, OVER, P, published_lists
from mcqa_core.reports.captions import build_distinct_names, describe_effects
from mcqa_core.reports.overlap import describe_comparison
from mcqa_core.run import Run


def show_agreement(view: View, lists: pd.DataFrame, other_lists: pd.DataFrame) -> None:
    rows = []
    for format, agreement in agreements(lists, other_lists).items():
        rank = "too few heads" if pd.isna(agreement.rank) else f"{agreement.rank:z.2f}"
        types = f"{agreement.same_type} of {agreement.typed}" if agreement.typed else ""
        shared = f"{agreement.shared} of {agreement.either}"
        rows.append((format, shared, f"{agreement.jaccard:.2f}", rank, types or "no typed heads"))
    columns = ["Format", "Heads in both", "Jaccard", "Rank agreement (Spearman)", "Same type"]
    blocks.show_table(pd.DataFrame(rows, columns=columns))
    missing = missing_heads(view.run, other_lists, view.scope)
    if not missing.empty:
        blocks.show_prose(
            "These heads are in the other run’s lists only. One that ranks just past the end of "
            "the list here is a near miss."
        )
        missing["rank_here"] = missing["rank_here"].astype(object).fillna("no positive effect")
        missing["effect_here"] = missing["effect_here"].map("{:+z.3f}".format)
        columns = ["Format", "Head", "Type there", "Rank there", "Rank here", "Effect here"]
        blocks.show_table(missing.set_axis(columns, axis=1))


def show_effects(view: View, other: Run) -> None:
    show_figure(
        "Overlap between the runs",
        partial(interval_chart, row="comparison", title="Jaccard overlap", width=FULL_WIDTH),
        run_overlap(view.run, other, view.scope),
        "The [Jaccard] index of the lists. Its value between halves of this run is their "
        "[split-half reliability]. Bars hold 95% of the resamples or halves.",
        caption=view.describe_lists(view.run.record.id, other.record.id),
    )
    x, y = build_distinct_names(view.run.record, other.record)
    for column, format in zip(st.columns(2), view.scope.formats, strict=False):
        with column:
            show_head_figure(
                f"Effects under {format}",
                partial(effect_scatter, x=x, y=y),
                run_effects(view.run, other, format, view.scope),
                caption=" | ".join(describe_effects(run, view.scope) for run in (view.run, other)),
            )


def show_answers(view: View) -> None:
    header = st.container()
    catalog, dataset = view.catalog, view.run.record.settings.dataset
    ids = catalog.sort_by_similarity(view.run.record)
    ids.sort(key=lambda id: catalog.entries[id].record.settings.dataset.digest != dataset.digest)
    names = catalog.get_names()
    runs = {id: names[id] for id in ids}
    if runs:
        other_id = links.show_select("Compare with", "other", runs, width=520)
        show_answer_changes(view, catalog.entries[other_id].open(), header)
    else:
        blocks.show_finding("There is no other run to compare the answers with.")


view = open_view("Compare")
subjects = {"heads": "Heads", "answers": "Answers"}
if links.show_segments("Compare", "subject", subjects, label_visibility="collapsed") == "answers":
    show_answers(view)
    st.stop()
view = view.require_heads()
choices = view.list_other_sources()
other_id = links.read_choice("other", list(choices))
other = view.catalog.entries[other_id].open() if other_id in view.catalog.entries else None
# Both sides need the same scope, so a group counts only if both runs have it.
published_scope = Scope(P, OVER, formats=view.scope.formats)
group = view.scope.group
view = replace(view, scope=view.get_scope(other) if other else published_scope)
same_shape = view.run.shape == (other or published_lists()[other_id]).shape
header = st.container()  # the finding goes above any notice about the other run
names = (view.run.record.name, choices[other_id])
if other:
    names = build_distinct_names(view.run.record, other.record)
lists = head_lists(view.run, view.scope).assign(run=names[0])
other_lists = view.load_lists(other_id).assign(run=names[1])

with header:
    blocks.show_finding(describe_comparison(lists, other_lists, same_shape))
view.show_caveats()
links.show_select("Compare with", "other", choices, width=520)
if other:
    view.show_scope_controls()
    sizes = format_list([f"{size:,}" for size in count_questions(other, view.scope)])
    no_group = f" It has no group “{group}”, so both sides cover all their questions."
    blocks.show_note(f"The other run has n = {sizes}.{no_group * (group != view.scope.group)}")
else:
    blocks.show_notice(
        f"The other lists were published by {CREDIT}, and not measured here. Both sides are cut "
        f"at top-p {P:g}, over right answers, whatever the controls elsewhere select."
        + (f" This run’s lists cover all groups, not “{group}” alone." if group else ""),
        "info",
    )
if other_lists.empty:
    show_checkpoints(view)
    st.stop()

both = pd.concat([lists, other_lists], ignore_index=True)
caption = view.describe_lists(view.run.record.id, other_id)
if same_shape:
    if other and other.model.name != view.run.model.name:
        blocks.show_note(
            "A head’s number means the same in two models only if one was trained from the other."
        )
    show_head_figure(
        "Both runs’ leading heads",
        partial(ordering_chart, panel="format", side="run"),
        both,
        "The [leading heads], ranked by [direct effect]. A dashed head is in one list only.",
        caption=caption,
    )
    blocks.show_type_legend(both["type"])
    label = "Do ranks and types agree?"
    links.show_expander("ranks", label, partial(show_agreement, view, lists, other_lists))
    if other:
        label = "Is the difference more than noise?"
        links.show_expander("noise", label, partial(show_effects, view, other))
else:
    show_figure(
        "Types of the leading heads",
        type_chart,
        type_shares(both),
        "The models differ in shape, so their [leading heads] cannot be matched one by one.",
        caption=caption,
    )
    blocks.show_type_legend(both["type"])
    title, note = "Depth of the leading heads", "100% is the last layer."
    show_depths = partial(show_figure, title, depth_chart, both, note, caption=caption)
    links.show_expander("depth", "How deep do they lie?", show_depths)
show_checkpoints(view)
