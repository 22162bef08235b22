"""The leading heads of both formats, in order, and what they attend to."""

from functools import partial

import streamlit as st

from mcqa_core import published
from mcqa_core.analysis.averages import Over
from mcqa_core.analysis.lists import side_by_side
from mcqa_core.analysis.overlap import head_stability
from mcqa_core.analysis.profiles import leading_attention, opposing_heads
from mcqa_core.charts.attention import heads_by_tags
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.ordering import ordering_chart
from mcqa_core.charts.overlap import stability_chart
from mcqa_core.charts.style import FULL_WIDTH
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.figures import show_figure, show_head_figure
from mcqa_core.dashboard.view import FORMAT_CHOICES, open_view
from mcqa_core.reports import captions
from mcqa_core.reports.heads import describe_ordering

MAX_OTHER_RUNS = 5

published_ids = published.published_lists().keys()
selected_published_ids = published_ids & st.query_params.get_all("with")


def match_published_average(ids: list[str]) -> dict[str, str]:
    """Adding a published list selects its average, so that the lists are comparable."""
    return {"over": published.OVER} if published_ids & ids > selected_published_ids else {}


average: Over = published.OVER if selected_published_ids else "balanced"
view = open_view("Head ordering", default_over=average).require_heads()
run, scope = view.run, view.scope


def show_ordering() -> None:
    other_sources = view.list_other_sources()
    other_ids = links.read_choices("with", list(other_sources), MAX_OTHER_RUNS)
    names = view.catalog.get_names() | other_sources
    ids_by_name = {names[id]: id for id in (run.record.id, *other_ids)}
    measured_ids = {name: id for name, id in ids_by_name.items() if id in view.catalog.entries}
    if len(measured_ids) < len(ids_by_name):
        blocks.show_note(
            f"The published lists stay at top-p {published.P:g} and average over right answers, "
            "whatever the controls select. They have no effect sizes."
        )
        if scope.over != published.OVER:
            blocks.show_notice(
                "The measured lists use another average than the published ones. Choose "
                f"“{captions.AVERAGE_NAMES[published.OVER]}” to compare them."
            )
    lists = side_by_side({name: view.load_lists(id) for name, id in ids_by_name.items()})
    show_figure(
        "Leading heads",
        ordering_chart,
        lists.assign(run_id=lists["run"].map(measured_ids)),
        "L22H9 is head 9 of layer 22. A line joins a head to itself, and a dashed head is in one "
        "list only. Click a head to open it.",
        caption=view.describe_lists(*ids_by_name.values()),
        link_fields={"head": "name", "run": "run_id"},
    )
    blocks.show_type_legend(lists["type"])
    links.show_multiselect(
        "Beside it",
        "with",
        other_sources,
        MAX_OTHER_RUNS,
        get_other_changes=match_published_average,
        label_visibility="collapsed",
        placeholder="Put other runs, or the published lists, beside this one",
    )


def show_attention() -> None:
    blocks.show_prose(
        "A head’s type follows from the [tags] of the tokens that get its [attention]."
    )
    with blocks.create_row(gap="medium"):
        no_label = {"label_visibility": "collapsed"}
        formats = {name: FORMAT_CHOICES[name] for name in scope.formats}
        format = links.show_segments("Format", "format", formats, **no_label)
        measures = {"mean": "Mean for a token", "share": "Share"}
        measure = links.show_segments("Measure", "measure", measures, **no_label)
        by_label = links.show_toggle("Options by label", "by_label")
    attention = leading_attention(run, format, scope, by_label)
    if run.model.recurrent_layers:
        blocks.show_note("Recurrent heads have no attention pattern, so they are left out here.")
    if attention.empty:
        cause = " or no leading head attends," * bool(run.model.recurrent_layers)
        blocks.show_notice(
            f"No answer was right under {format},{cause} so there is no attention to show."
        )
        return
    note = f"Over all the questions answered correctly under {format}."
    if scope.group:
        note += " The group selects the heads, but attention is stored over all groups."
    show_head_figure(
        "Attention by tag",
        partial(heads_by_tags, format=format, measure=measure),
        attention,
        note,
        caption=captions.describe_attention(run, format, scope),
    )


def show_opposing_heads() -> None:
    if (heads := opposing_heads(run, scope)).empty:
        blocks.show_prose("None lowers it as much as the last of the [leading heads] raises it.")
        return
    show_head_figure(
        "Heads against the right label",
        partial(
            interval_chart, row="name", title="Direct effect, logits", domain=None, width=FULL_WIDTH
        ),
        heads,
        "The lists above hold positive effects only. In some format, each of these lowers the "
        "right label as much as the last of the [leading heads] raises it. Bars are 95% intervals.",
        caption=captions.describe_lists(run, scope),
    )


def show_stability() -> None:
    paired = ", on the questions answered correctly in both formats" * (scope.over == "correct")
    show_head_figure(
        "Difference and stability",
        stability_chart,
        head_stability(run, scope),
        f"The paired difference in effect, with its 95% interval{paired}. The bars show how often "
        "a resample of the [option sets] keeps the head in each list.",
        caption=captions.describe_lists(run, scope, f"{captions.PAIRED_DIFFERENCE}{paired}"),
    )


blocks.show_finding(
    describe_ordering(run, scope),
    "These [leading heads] are ranked by [direct effect]: how far each raises the right label’s "
    "[logit].",
)
view.show_caveats()
view.show_scope_controls()
show_ordering()
links.show_expander(
    "attention", "What do they attend to?", show_attention, ["format", "measure", "by_label"]
)
links.show_expander("opposing", "Which heads lower the right label?", show_opposing_heads)
if len(scope.formats) > 1:
    links.show_expander("stability", "How stable is each head’s rank?", show_stability)
