"""The causal tests, which distinguish an answer direction from a lookup."""

from collections.abc import Sequence
from functools import partial
from itertools import batched

import streamlit as st

from mcqa_core.causal.registry import CAUSAL_TESTS, CausalTest
from mcqa_core.causal.verdict import evaluate_claims
from mcqa_core.dashboard import blocks, commands, diagrams, links
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.dashboard.view import open_view
from mcqa_core.formatting import format_count
from mcqa_core.reports.captions import describe_questions
from mcqa_core.reports.causal.registry import REPORTS
from mcqa_core.reports.causal.report import Figure, Report
from mcqa_core.reports.verdict import describe_verdict
from mcqa_core.store.causal_schema import CLEAN

DEFAULT_TEST = "steering"
TESTS = {test.name: test for test in CAUSAL_TESTS}

view = open_view("Causal tests", uses_group=False)
run = view.run


def format_label(report: Report) -> str:
    return f"{report.title.capitalize()}: {report.question[0].lower()}{report.question[1:]}"


def show_test_figure(figure: Figure) -> None:
    caption = describe_questions(run, None, figure.split, *figure.conditions)
    show_figure(figure.title, figure.draw, figure.data, figure.note, caption=caption)


def show_figures(figures: Sequence[Figure]) -> None:
    for row in batched(figures, 2, strict=False):
        for column, figure in zip(st.columns(2), row, strict=False):
            with column:
                show_test_figure(figure)


def show_method(report: Report, statement: str, figure: Figure) -> None:
    """A test's purpose and diagram, beside its first figure."""
    left, right = st.columns(2)
    with left:
        blocks.show_statement(statement, report.purpose)
        diagrams.show_intervention(report.diagram)
    with right:
        show_test_figure(figure)


def show_test(report: Report) -> None:
    finding, figures = report.build_results(run)
    if report.has_figure_per_format:
        blocks.show_statement(finding, report.purpose)
        diagrams.show_intervention(report.diagram)
        show_figures(figures)
    else:
        show_method(report, finding, figures[0])
        show_figures(figures[1:])


def show_leading_test(test: CausalTest) -> None:
    report = REPORTS[test.name]
    if not test.has_trials(run):
        blocks.show_finding(f"This run has no {report.title} test: {test.skip_reason}.")
        return
    finding, (first, *others) = report.build_results(run)
    blocks.show_finding(
        finding,
        "The [answer direction] (★) is the mean difference between the activations of right and "
        "wrong options. Only the negation test can tell whether it means “correct”.",
    )
    if not evaluate_claims(run):
        blocks.show_notice(describe_verdict(run))
    view.show_caveats()
    show_method(report, format_label(report), first)
    if others:
        label = f"{report.title.capitalize()}: more figures"
        links.show_expander(test.name, label, partial(show_figures, others))


def show_other_tests(tests: Sequence[CausalTest]) -> None:
    questions, sets = run.read_trials(CLEAN)[["question_id", "set_id"]].nunique()
    blocks.show_section(
        "The other tests",
        f"Results are on the [held-out split] of {format_count(questions, 'question')} in "
        f"{format_count(sets, 'option set')}, with 95% intervals.",
    )
    skipped = []
    for test in tests:
        report = REPORTS[test.name]
        if test.has_trials(run):
            links.show_expander(test.name, format_label(report), partial(show_test, report))
        else:
            skipped.append(f"Left out: {report.title}, as {test.skip_reason}.")
    blocks.show_note(" ".join(skipped))


selected_test = TESTS.get(links.read_choice("test", ["all", *TESTS]), TESTS[DEFAULT_TEST])
if run.record.causal:
    show_leading_test(selected_test)
    show_other_tests([test for test in CAUSAL_TESTS if test is not selected_test])
else:
    blocks.show_finding(
        "The causal tests have not been run here.",
        "They edit the model’s activations, as [steering] and [attention knockout] do, to see "
        "whether it scores each option and uses that score. This command runs them. Where it finds "
        "the run in its --out, it keeps the rest.",
    )
    commands.suggest_option(view, "causal", "See a run that has them")
