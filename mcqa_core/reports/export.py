"""One offline HTML page of the dashboard's findings and charts, without question text or paths.

The page computes nothing. It embeds each run's findings and charts for every step of its p slider,
and the Vega libraries that draw them.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment

from mcqa_core import published
from mcqa_core.analysis.accuracy import (
    THRESHOLD,
    accuracy,
    compute_baselines,
    list_answered_formats,
)
from mcqa_core.analysis.heads import DEFAULT_P
from mcqa_core.analysis.lists import DEFAULT_SCOPE, Scope, head_lists
from mcqa_core.analysis.overlap import overlap_benchmarks
from mcqa_core.analysis.profiles import leading_attention
from mcqa_core.catalog import read_catalog
from mcqa_core.causal.verdict import evaluate_claims
from mcqa_core.charts.accuracy import accuracy_table
from mcqa_core.charts.attention import heads_by_tags
from mcqa_core.charts.circuit import circuit_chart
from mcqa_core.charts.diagnosis import cause_chart
from mcqa_core.charts.files import add_title, bundle_vega, to_spec
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.ordering import ordering_chart
from mcqa_core.charts.overlap import benchmark_chart
from mcqa_core.charts.palette import ACCENT
from mcqa_core.charts.sizing import resized
from mcqa_core.charts.style import FULL_WIDTH, AnyChart
from mcqa_core.charts.venn import venn_chart
from mcqa_core.circuits.diagram import diagram
from mcqa_core.diagnosis.summaries import summarize_causes
from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import COMPARED_FORMATS, QUESTION_FIRST
from mcqa_core.reports import captions, glossary
from mcqa_core.reports.accuracy import describe_accuracy, describe_chance, describe_low_accuracy
from mcqa_core.reports.circuits import build_chart_guide, describe_circuit, describe_pairs
from mcqa_core.reports.diagnosis import describe_errors, describe_readings, describe_recovery
from mcqa_core.reports.heads import build_headline, describe_add_up, describe_ordering
from mcqa_core.reports.overlap import describe_overlap
from mcqa_core.reports.provenance import explain_control
from mcqa_core.reports.route import describe_route, describe_route_limits
from mcqa_core.reports.verdict import describe_verdict
from mcqa_core.store.run_data import RunData

_P_STEPS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
_PHONE_WIDTH = 320


def export_html(paths: Sequence[Path]) -> str:
    """The page for some results files, or directories of them."""
    catalog = read_catalog(paths)
    if catalog.skipped:
        raise UserError(" ".join(catalog.skipped))
    if not catalog.entries:
        raise UserError("There are no results files there. Name one or more .duckdb files.")
    table = accuracy_table(catalog.accuracy().drop(columns="run_id"))
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    template, entries = Environment(autoescape=True).from_string(source), catalog.entries.values()
    return template.render(
        accuracy=_build_specs(table, "Measured runs", captions.ACCURACY_TABLE_CAPTION),
        runs=[
            _build_section(entry.open(), catalog.find_control(entry.record)) for entry in entries
        ],
        steps=_P_STEPS,
        first_step=_P_STEPS.index(DEFAULT_P),
        terms=glossary.TERMS,
        accent=ACCENT,
        caveat=glossary.OVERLAP_CAVEAT,
        published=published,
        vega=bundle_vega().replace("</script", r"<\/script"),
    )


def _build_specs(chart: AnyChart, title: str, caption: str) -> dict[str, Any]:
    """`title` and `caption` are part of the chart, so that an image saved from it has them."""
    return {
        "wide": add_title(to_spec(chart), FULL_WIDTH, title, caption),
        "narrow": add_title(to_spec(resized(chart, _PHONE_WIDTH)), _PHONE_WIDTH, title, caption),
    }


def _build_section(run: RunData, control: RunData | None) -> dict[str, Any]:
    formats, caption = list_answered_formats(run), captions.describe_questions(run, None)
    baselines = compute_baselines(run, None, THRESHOLD)
    chart = interval_chart(
        accuracy(run), "format", title="Accuracy", number=".1%", marks=baselines, width=FULL_WIDTH
    )
    section = {
        "record": run.record,
        "headline": build_headline(run),
        "caveats": [*filter(None, [describe_low_accuracy(run)]), *run.record.notes],
        "accuracy_finding": describe_accuracy(run),
        "chance_finding": describe_chance(run),
        "accuracy": _build_specs(chart, "Accuracy by format", caption),
        "verdict_finding": describe_verdict(run),
        "claims": [(c.title, d.outcome, d.explanation) for c, d in evaluate_claims(run)],
        "add_up": describe_add_up(run),
    }
    if run.record.diagnosis and len(causes := summarize_causes(run)):
        scope = captions.describe_questions(run, None, QUESTION_FIRST)
        section["diagnosis"] = {
            "finding": describe_errors(run),
            "chart": _build_specs(cause_chart(causes), "Wrong answers by cause", scope),
            "readings": f"{describe_readings(run)} {describe_recovery(run)}",
        }
    if formats and set(head_lists(run)["format"]) >= set(formats):
        section["steps"] = [_build_step(run, control, Scope(p, formats=formats)) for p in _P_STEPS]
        section["attention"] = {
            format: _build_specs(
                heads_by_tags(leading_attention(run, format), format),
                "Attention by tag",
                captions.describe_attention(run, format, DEFAULT_SCOPE),
            )
            for format in formats
        }
        if formats == COMPARED_FORMATS:
            section["control"] = explain_control(run.record, control)
    if run.record.circuit and formats:
        chart = circuit_chart(*diagram(run, formats=formats))
        section["circuit"] = {
            "finding": describe_route(run, formats),
            "limits": describe_route_limits(run, formats),
            "how_to_read": re.sub(r"[][]", "", build_chart_guide(run)),
            "chart": _build_specs(chart, "How the answer is found", caption),
            "standing": {format: describe_circuit(run, format) for format in formats},
            "pairs": describe_pairs(run),
        }
    return section


def _build_step(run: RunData, control: RunData | None, scope: Scope) -> dict[str, Any]:
    lists, caption = head_lists(run, scope), captions.describe_lists(run, scope)
    step = {
        "ordering_finding": describe_ordering(run, scope),
        "ordering": _build_specs(ordering_chart(lists), "Leading heads", caption),
    }
    if scope.formats != COMPARED_FORMATS:
        return step
    return step | {
        "overlap_finding": describe_overlap(run, control, scope),
        "venn": _build_specs(venn_chart(lists), "The heads in each list", caption),
        "benchmarks": _build_specs(
            benchmark_chart(overlap_benchmarks(run, control, scope)),
            "Overlap against its baselines",
            captions.describe_lists(run, scope, captions.describe_control(run, control)),
        ),
    }
