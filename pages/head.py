"""One head: its type, where it attends, and the questions on which it matters."""

from functools import partial

import streamlit as st
from markupsafe import escape

from mcqa_core.analysis import profiles
from mcqa_core.analysis.attention import RECURRENT
from mcqa_core.analysis.lists import DEFAULT_SCOPE
from mcqa_core.charts.attention import labels_by_tags
from mcqa_core.charts.effects import histogram_chart
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.downloads import show_csv_button
from mcqa_core.dashboard.edges import show_head_edges
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.dashboard.view import open_view
from mcqa_core.reports.captions import describe_attention, describe_effects
from mcqa_core.reports.circuits import describe_indirect_effect
from mcqa_core.reports.heads import describe_head, describe_peaks

MAX_ROWS, MAX_DETAILED_ROWS = 8, 3

view = open_view("Head").require_heads()
run, scope = view.run, view.scope
heads = profiles.sort_heads_by_effect(run, scope.formats)
name = links.read_choice("head", heads)
summary = profiles.summarize_head(run, name, scope)


def show_effects() -> None:
    with blocks.create_row():
        links.show_select("Head", "head", dict(zip(heads, heads, strict=True)), width=160)
        blocks.show_stats(
            (
                f"[Direct effect], {row['format']}",
                f"{row['value']:+z.2f}",
                f"95% CI {row['low']:+z.2f} to {row['high']:+z.2f} · rank {row['rank']:,} of "
                f"{len(heads):,} · n = {row['n']:,}",
                row["format"],
            )
            for row in summary.to_dict("records")
        )
    if scope.group or scope.over != DEFAULT_SCOPE.over:
        blocks.show_note(f"The direct effects are of {describe_effects(run, scope)}.")


def show_attention() -> None:
    blocks.show_prose(
        "Each row is the last token’s [attention] through this head, by token role ([tags]), over "
        f"the right answers with one label{', in all groups' if scope.group else ''}. The rings "
        "are the peaks, which decide its type."
    )
    is_recurrent = (summary["type"] == RECURRENT).all()
    if is_recurrent:
        blocks.show_notice(
            f"{name} is in a recurrent layer, so it has no attention pattern.", "info"
        )
    for format, kind in () if is_recurrent else zip(scope.formats, summary["type"], strict=True):
        attention = profiles.head_attention(run, format, name)
        evidence = describe_peaks(run, format, name)
        if attention.empty:
            blocks.show_notice(
                f"No answer was right under {format}, so there is no attention to show."
            )
        else:
            title, draw = f"{format.capitalize()}: {kind}", partial(labels_by_tags, format=format)
            caption = describe_attention(run, format, name)
            show_figure(title, draw, attention, escape(evidence), caption=caption)
    blocks.show_type_legend(summary["type"])


def show_strongest_questions() -> None:
    view.show_scope_controls(has_p=False)
    caption = describe_effects(run, scope, name)
    histogram = profiles.effect_histogram(run, name, scope)
    show_figure("Effect across questions", histogram_chart, histogram, caption=caption)

    questions = profiles.rank_questions(run, name, scope)
    with st.container(border=True, gap="xsmall"):
        with blocks.create_row():
            blocks.show_html('<h3 class="figure">The questions where it matters most</h3>')
            show_csv_button("CSV", questions, "strongest-questions", caption)
        ranked = questions.assign(rank=questions.index + 1)
        detailed = ranked[ranked["detailed"]].head(MAX_DETAILED_ROWS)
        listed = ranked[(ranked["rank"] <= MAX_ROWS) | ranked.index.isin(detailed.index)]
        rows = [
            (
                links.build_url("questions", question=question["question_id"], head=name),
                question["rank"],
                question["question"] if run.record.settings.has_text else question["question_id"],
                "Tokens" if question["detailed"] else "Open",
                blocks.format_rows(
                    '<span style="color: var(--{})">{:+z.2f}</span>',
                    ((format, question[format]) for format in scope.formats),
                ),
            )
            for question in listed.to_dict("records")
        ]
        blocks.show_html(
            '<div class="row"><span></span>{}</div>{}',
            blocks.format_rows('<span style="color: var(--{0})">{0}</span>', zip(scope.formats)),
            blocks.format_rows(
                '<a class="row inner" href="{}"><span>{}. {}</span><small>{}</small>{}</a>', rows
            ),
        )


indirect_finding = describe_indirect_effect(run, name, scope)
blocks.show_finding(indirect_finding or describe_head(run, name, scope))
view.show_caveats()
show_effects()
show_edges = partial(show_head_edges, run, name, scope.formats)
if indirect_finding:
    show_edges()
    links.show_expander("attention", "What does the last token read through it?", show_attention)
else:
    show_attention()
    if run.record.circuit:
        links.show_expander("edges", "What is its part in the circuits?", show_edges)
links.show_expander("questions", "On which questions does it matter?", show_strongest_questions)
