"""Each format's circuit, and its faithfulness."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd
import streamlit as st

from mcqa_core.analysis.accuracy import list_answered_formats
from mcqa_core.analysis.lists import Scope
from mcqa_core.causal.one_circuit import ONE_CIRCUIT
from mcqa_core.charts.circuit import circuit_chart
from mcqa_core.charts.faithfulness import carried_chart, faithfulness_chart
from mcqa_core.charts.style import AnyChart
from mcqa_core.circuits.diagram import diagram, get_default_size, list_measured_sizes
from mcqa_core.circuits.frames import has_learned_ranking
from mcqa_core.dashboard import blocks, commands, links, verdicts
from mcqa_core.dashboard.downloads import show_csv_button
from mcqa_core.dashboard.figures import show_figure
from mcqa_core.dashboard.steps import show_steps
from mcqa_core.dashboard.view import View, open_view
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.reports import circuits, route
from mcqa_core.reports.captions import describe_questions
from mcqa_core.run import Run


def show_diagram(run: Run, formats: Sequence[str]) -> None:
    sizes = list_measured_sizes(run, formats)
    size = int(links.read_choice("nodes", [*map(str, (get_default_size(run, formats), *sizes))]))
    frames = diagram(run, size, formats)._asdict()
    nodes = frames.pop("nodes")

    def show_size_slider() -> None:
        with blocks.create_row(width=330, key="nodes-drawn"):
            blocks.show_html('<p class="note">Nodes</p>')
            links.show_step_slider("Nodes", "nodes", size, sizes, label_visibility="collapsed")

    show_figure(
        "How the answer is found",
        partial(circuit_chart, **frames),
        nodes,
        caption=describe_questions(run, None),
        link_fields={"head": "head_name"},
        control=show_size_slider if len(sizes) > 1 else None,
    )
    hint = "Point at a head to see only its edges, and click to open it."
    blocks.show_prose(f"{circuits.build_chart_guide(run)} {hint}")
    edges = pd.concat(run.edges(format).assign(format=format) for format in formats)
    show_csv_button("All edges, as CSV", edges, "edges", describe_questions(run, None))


def show_by_format(
    run: Run, title: str, draw: Callable[..., AnyChart], data: pd.DataFrame, formats: Sequence[str]
) -> None:
    caption = describe_questions(run, None)
    for column, format in zip(st.columns(2), formats, strict=False):
        with column:
            show_figure(
                f"{title}, under {format}", partial(draw, format=format), data, caption=caption
            )


def show_faithfulness(run: Run, formats: Sequence[str]) -> None:
    blocks.show_prose(
        "Every node outside it is given what it would compute on a [counterfactual], a similar "
        "prompt without this answer. [Faithfulness] is how much of the [logit difference] the rest "
        "restores, on prompts that played no part in ranking the nodes."
    )
    blocks.show_facts(
        {format.capitalize(): circuits.describe_circuit(run, format) for format in formats}
    )
    curves = run.faithfulness().query("unit == 'node'")
    show_by_format(run, "Faithfulness", faithfulness_chart, curves, formats)
    for column, format in zip(st.columns(2), formats, strict=False):
        with column:
            blocks.show_table(circuits.tabulate_checks(run, format))
            blocks.show_note(circuits.describe_stability(run, format))
    blocks.show_note(circuits.describe_pairs(run))


def show_cross_format_test(run: Run) -> None:
    blocks.show_prose(
        "If they do, one format’s heads can replace the other’s. Heads are kept whole here, at "
        "every token, as the formats put their tokens in different orders."
    )
    verdicts.show_decision(run, ONE_CIRCUIT)
    if not (curves := run.faithfulness().query("unit == 'head'")).empty:
        draw = partial(faithfulness_chart, unit="head")
        show_by_format(run, "The other format’s heads", draw, curves, COMPARED_FORMATS)


def show_carried(run: Run, formats: Sequence[str]) -> None:
    blocks.show_statement(
        route.describe_carried(run, formats),
        "At one layer, the last tokens get their state from a [donor] whose right word, position "
        "and label each point to another answer. The answer then shows which of them they carried.",
    )
    show_by_format(run, "What is carried", carried_chart, run.carried(), formats)


def show_circuits(view: View) -> None:
    run, formats, answered = view.run, view.scope.formats, list_answered_formats(view.run)
    if answered:
        mlps = "every MLP" if has_learned_ranking(run) else "some MLPs"
        blocks.show_finding(
            circuits.describe_circuit_sizes(run, answered),
            f"That share of the [logit difference] remains when only these attention heads, each "
            f"at some tokens, and {mlps} see the prompt.",
        )
        blocks.show_html("<p>{}</p>", route.describe_route(run, answered))
        if limits := route.describe_route_limits(run, answered):
            blocks.show_notice(limits)
    show_diagram(run, formats)
    view.show_caveats()
    for sentence in circuits.list_skipped_checks(run, formats):
        blocks.show_notice(sentence, "info")
    if answered and has_learned_ranking(run) and not run.model.recurrent_layers:
        links.show_expander("steps", "What does each step do?", partial(show_steps, run, answered))
    label = "Does the circuit suffice for the answer?"
    links.show_expander("faithfulness", label, partial(show_faithfulness, run, formats))
    if formats == COMPARED_FORMATS:
        label = "Do both formats use the same circuit?"
        links.show_expander("formats", label, partial(show_cross_format_test, run))
    if traced := [format for format in answered if format in set(run.carried()["format"])]:
        label = "What do the last tokens carry?"
        links.show_expander("carried", label, partial(show_carried, run, traced))


view = open_view("Circuit", uses_group=False)
if view.run.record.circuit:
    # A circuit does not depend on the selected p or average.
    show_circuits(replace(view, scope=Scope()).require_heads())
else:
    blocks.show_finding(
        "This run has no circuit yet.",
        "A [circuit] is a small set of attention heads that suffices for the answer. This command "
        "finds one for each format, and checks it. Where it finds the run in its --out, it keeps "
        "the rest.",
    )
    commands.suggest_option(view, "circuit", "See a run that has one")
    view.show_caveats()
