"""How far the two head lists overlap, and whether that is much."""

from functools import partial

import streamlit as st
from markupsafe import escape

from mcqa_core.analysis import overlap
from mcqa_core.analysis.effects import format_effects
from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.lists import side_by_side
from mcqa_core.charts.effects import effect_scatter
from mcqa_core.charts.overlap import benchmark_chart, curve_chart, measures_chart
from mcqa_core.charts.style import HALF_WIDTH
from mcqa_core.charts.venn import venn_chart
from mcqa_core.dashboard import blocks, commands, links
from mcqa_core.dashboard.figures import show_figure, show_head_figure
from mcqa_core.dashboard.view import FORMAT_CHOICES, open_view
from mcqa_core.prompts.formats import OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.published import P, published_lists
from mcqa_core.reports.captions import describe_control, describe_effects, describe_lists
from mcqa_core.reports.glossary import OVERLAP_CAVEAT
from mcqa_core.reports.overlap import (
    describe_overlap,
    describe_published_overlap,
    describe_shared_heads,
)
from mcqa_core.reports.provenance import build_control_command, explain_control

view = open_view("Overlap").require_heads(needs_both=True)
run, scope = view.run, view.scope
control, siblings = view.catalog.find_control(run.record), view.catalog.find_same_model(run.record)


def show_venn() -> None:
    sources = {run.record.id: "This run’s lists"}
    sources |= {id: item.name for id, item in published_lists().items()}
    source = links.read_choice("lists", list(sources))
    lists, is_measured = view.load_lists(source), source == run.record.id
    if is_measured:
        blocks.show_finding(describe_shared_heads(run, control, scope))
    else:
        blocks.show_finding(describe_published_overlap(lists, run, scope))
        blocks.show_notice(
            f"Only the circles show the published lists, which stay at top-p {P:g} and average "
            "over right answers. The controls and all other figures apply to this run.",
            "info",
        )
    view.show_caveats()
    view.show_scope_controls()
    (show_head_figure if is_measured else show_figure)(
        "The heads in each list" if is_measured else "The heads in each published list",
        venn_chart,
        lists,
        "The [leading heads] of the two [formats]: those with the largest [direct effect] on the "
        "answer. Areas are in proportion. A shared head has its question-first type.",
        caption=view.describe_lists(source),
    )
    blocks.show_type_legend(lists["type"])
    blocks.show_prose(OVERLAP_CAVEAT)
    links.show_select("The lists in the circles", "lists", sources, width=440)


def show_baselines() -> None:
    blocks.show_statement(
        describe_overlap(run, control, scope),
        "Overlap is the [Jaccard] index: shared heads over all listed heads. [Split-half "
        "reliability] is the most that noise allows, and the [control-task overlap] is what any "
        "task with a label as its answer would share.",
    )
    control_caption, (left, right) = describe_control(run, control), st.columns(2)
    with left:
        show_figure(
            "Overlap against its baselines",
            partial(benchmark_chart, width=HALF_WIDTH),
            overlap.overlap_benchmarks(run, control, scope),
            escape(
                "Compare the first two rows, which use the same halves. Bars hold 95% of the "
                f"random halves or resamples. {explain_control(run.record, control)}"
            ),
            caption=describe_lists(run, scope, control_caption),
        )
    with right:
        show_figure(
            "Overlap at every top-p",
            partial(curve_chart, p=scope.p),
            overlap.overlap_curves(run, control, scope),
            "Whether the finding depends on [top-p], at which the lists are cut.",
            caption=describe_effects(run, scope, control_caption),
        )
    if command := build_control_command(run.record, control):
        blocks.show_note("This command makes a control with the same weights and prompt:")
        commands.show_command(run, command, same_directory=True)


def show_other_measures() -> None:
    left, right = st.columns(2)
    with left:
        show_head_figure(
            "Effect in each format",
            partial(effect_scatter, x=QUESTION_FIRST, y=OPTIONS_FIRST),
            format_effects(run, scope),
            "The largest [direct effect] sizes, in logits. On the diagonal, the formats agree.",
            caption=describe_effects(run, scope),
        )
    with right:
        show_figure(
            "Other measures",
            measures_chart,
            overlap.overlap_measures(run, scope),
            "[Late] heads would pass on an answer however it was found, so look without them too. "
            "[Rank-weighted] overlap and [cosine] need no top-p cut.",
            caption=describe_lists(run, scope),
        )


def show_other_runs() -> None:
    blocks.show_prose(
        "Heads that lead in every task are more likely to handle labels than to judge options."
    )
    names = view.catalog.get_names()
    with blocks.create_row("bottom"):
        format = links.show_segments("Format", "format", FORMAT_CHOICES)
        selected_ids = [run.record.id]
        for key in ("second", "third"):
            # A domain that is not yet in the figure comes first.
            domains = {view.catalog.entries[id].domain for id in selected_ids}
            ids = [entry.record.id for entry in sorted(siblings, key=lambda e: e.domain in domains)]
            if options := {id: names[id] for id in ids if id not in selected_ids}:
                selected_ids.append(links.show_select(f"{key.capitalize()} run", key, options))
    lists = side_by_side({names[id]: view.load_lists(id) for id in selected_ids})
    show_head_figure(
        "The heads of several runs",
        partial(venn_chart, by="run"),
        filter_format(lists, format),
        "Circles, and their overlaps in pairs, are in proportion; what three share is approximate.",
        caption=f"Under {format}: {view.describe_lists(*selected_ids)}",
    )


show_venn()
links.show_expander("baselines", "Is that much overlap?", show_baselines)
links.show_expander("measures", "Do other measures agree?", show_other_measures)
if siblings:
    label = "Do the same heads lead in this model’s other runs?"
    links.show_expander("runs", label, show_other_runs, ["format", "second", "third"])
