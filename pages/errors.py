"""Why answers are wrong, and whether the model can do the task in both formats."""

from functools import partial

import streamlit as st
from markupsafe import escape

from mcqa_core import published
from mcqa_core.analysis.accuracy import (
    accuracy,
    accuracy_gap,
    compute_baselines,
    compute_shared_baselines,
    group_accuracy,
    label_probability,
    label_recall,
)
from mcqa_core.analysis.label_bias import accuracy_without_bias, label_shares
from mcqa_core.analysis.rotations import is_rotated, right_in_all_rotations
from mcqa_core.charts.accuracy import accuracy_table, label_share_chart
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.style import FULL_WIDTH
from mcqa_core.dashboard import blocks, commands, diagnosis, links
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.dashboard.view import THRESHOLD_BOUNDS, open_view
from mcqa_core.formatting import format_points
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.reports.accuracy import (
    describe_accuracy,
    describe_chance,
    describe_guessing,
    describe_label_bias,
    describe_rotations,
)
from mcqa_core.reports.captions import ACCURACY_TABLE_CAPTION, describe_questions
from mcqa_core.reports.diagnosis import describe_errors

view = open_view("Errors")
run, group = view.run, view.scope.group
caption, baselines = describe_questions(run, group), compute_baselines(run, group, view.threshold)
accuracy_finding = describe_guessing(run, group) or describe_accuracy(run, group)
accuracy_chart = partial(interval_chart, title="Accuracy", number=".1%")


def show_accuracy() -> None:
    gap, low, high = format_points(accuracy_gap(run, group), 0, decimals=1)
    show_figure(
        "Accuracy by format",
        partial(accuracy_chart, row="format", marks=baselines, width=FULL_WIDTH),
        accuracy(run, group),
        escape(describe_chance(run, group))
        + blocks.annotate_terms(
            " [Options-only] leaves the question out: if it beats those, the options give the "
            "answer away. Bars are 95% intervals over [option sets]. [Question-first] minus "
            f"[options-first] is {gap} points (paired 95% CI {low} to {high})."
        ),
        caption=caption,
    )


def show_both_formats() -> None:
    blocks.show_statement(accuracy_finding)
    show_accuracy()


def show_groups() -> None:
    marks = compute_shared_baselines(run, None, view.threshold, "group")
    draw = partial(accuracy_chart, row="group", width=FULL_WIDTH, marks=marks)
    show_figure(
        "Accuracy by group", draw, group_accuracy(run), caption=describe_questions(run, None)
    )
    if run.record.diagnosis and not group:
        diagnosis.show_group_causes(run)


def show_rotations() -> None:
    blocks.show_statement(describe_rotations(run, group))
    show_figure(
        "Right in all rotations",
        partial(accuracy_chart, row="format", title="Of the items", width=FULL_WIDTH),
        right_in_all_rotations(run, group),
        "An item counts only if it is right in each cyclic order of its options. The other "
        "figures count each order as a question.",
        caption=caption,
    )


def show_label_bias() -> None:
    biases = (describe_label_bias(run, format, group) for format in COMPARED_FORMATS)
    blocks.show_prose(escape(" ".join(biases)))
    left, right = st.columns(2)
    with left:
        shares = label_shares(run, group)
        show_figure("Labels given, against the key", label_share_chart, shares, caption=caption)
        show_figure(
            "Probability on the labels",
            partial(interval_chart, row="format", title="Of the next token", number=".1%"),
            label_probability(run, group),
            "If it is low, the model would rather say something else.",
            caption=caption,
        )
    with right:
        marks = compute_shared_baselines(run, group, view.threshold, "answer")
        show_figure(
            "Recall for each label",
            partial(accuracy_chart, row="label", title="Accuracy when it is right", marks=marks),
            label_recall(run, group),
            "Uneven rows mean that the model favours some labels.",
            caption=caption,
        )
        show_figure(
            "Accuracy without the bias",
            partial(accuracy_chart, row="measure"),
            accuracy_without_bias(run, group),
            "Guessing is judged on [balanced accuracy]. The last row takes each answer again once "
            "the [label prior] is subtracted.",
            caption=caption,
        )


def suggest_diagnosis() -> None:
    blocks.show_prose(
        "This command gives each wrong answer a cause: [label bias], [order sensitivity], a "
        "[misconception] or [no knowledge]. If it finds the run in its --out, it keeps the rest."
    )
    commands.suggest_option(view, "diagnose", "See a run that has causes")


def show_accuracy_tables() -> None:
    blocks.show_section("Accuracy of all runs")
    links.show_slider(
        "Accuracy threshold",
        "threshold",
        view.threshold,
        THRESHOLD_BOUNDS,
        format="percent",
        width=300,
        help="Heads are worth comparing where both formats reach it.",
    )
    show_figure(
        "Measured runs",
        partial(accuracy_table, threshold=view.threshold, selected=run.record.id),
        view.catalog.accuracy(),
        "Click a cell to choose its run." + (" The cells cover all groups." if group else ""),
        caption=ACCURACY_TABLE_CAPTION,
        link_fields={"run": "run_id"},
    )
    if links.show_toggle("Show the published table", "published"):
        show_figure(
            published.SOURCE,
            partial(accuracy_table, threshold=view.threshold),
            published.published_accuracy(),
            "Not measured here. About 500 questions a cell. For Llama-3.2-1B on token-match, the "
            "author’s repository has 35% under question-first.",
            caption="Not measured here; about 500 questions a cell",
        )


if run.record.diagnosis:
    blocks.show_finding(describe_errors(run, group))
    view.show_notes()
    view.show_group_control()
    diagnosis.show_diagnosis(view)
    links.show_expander("formats", "Can it answer in both formats?", show_both_formats)
else:
    blocks.show_finding(accuracy_finding)
    view.show_caveats()
    view.show_group_control()
    show_accuracy()
    links.show_expander("causes", "Why are its answers wrong?", suggest_diagnosis)
if run.list_groups():
    links.show_expander("groups", "How do the groups of questions differ?", show_groups)
if is_rotated(run):
    links.show_expander("rotations", "Is it right in every order of the options?", show_rotations)
links.show_expander("labels", "Does it favour a label?", show_label_bias)
show_accuracy_tables()
