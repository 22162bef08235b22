"""Print the tables of docs/findings.md: `python examples/findings.py [RESULTS ...]`."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from mcqa_core.analysis.accuracy import accuracy, find_guessed_formats
from mcqa_core.analysis.floor import is_control
from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.heads import format_head
from mcqa_core.analysis.intervals import Estimate
from mcqa_core.analysis.overlap import BETWEEN, CONTROL_TASK, overlap_benchmarks
from mcqa_core.catalog import SHIPPED, Catalog, read_catalog
from mcqa_core.causal import negation, transplant
from mcqa_core.causal.answer_direction import read_location
from mcqa_core.causal.one_circuit import select_deciding_rows
from mcqa_core.causal.verdict import verdict
from mcqa_core.circuits import frames, steps
from mcqa_core.diagnosis.causes import CAUSES
from mcqa_core.diagnosis.summaries import summarize_causes, summarize_readings, summarize_recovery
from mcqa_core.prompts.formats import OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.run import Run

type Row = dict[str, str]
FORMATS = {"QF": QUESTION_FIRST, "OF": OPTIONS_FIRST}
MISSING = "–"


def format_interval(
    estimate: Estimate | Mapping[Any, Any], column: str = "value", digits: int = 2
) -> str:
    row = asdict(estimate) if isinstance(estimate, Estimate) else estimate
    if row["low"] != row["low"]:
        return MISSING
    value, low, high = (f"{row[key]:z.{digits}f}" for key in (column, "low", "high"))
    return f"{value} ({low}{' to ' if low.startswith('-') else '–'}{high})".replace("-", "−")


def format_points(row: Mapping[Any, Any], column: str = "value") -> str:
    return format_interval(
        {key: 100 * row[key] for key in (column, "low", "high")}, column, digits=0
    )


def get_outcome(run: Run, claim: str) -> str:
    return (verdict(run) or {}).get(claim, MISSING)


def describe_heads(run: Run, control: Run | None) -> Row:
    scores = accuracy(run).set_index("format").to_dict("index")
    row = {"n": str(len(run.questions()))}
    row |= {f"{short}, %": format_points(scores[format]) for short, format in FORMATS.items()}
    if find_guessed_formats(run):
        return row
    overlaps = overlap_benchmarks(run, control).set_index("comparison").to_dict("index")
    return row | {
        "Overlap": format_interval(overlaps[BETWEEN]),
        "Control-task overlap": format_interval(overlaps[CONTROL_TASK])
        if CONTROL_TASK in overlaps
        else MISSING,
    }


def describe_direction(run: Run) -> Row:
    location = read_location(run)
    knockout = run.blind_options().query("hidden == 'question'").to_dict("records")
    steered = run.steering().query("half == 'report'").set_index("direction").to_dict("index")
    erased = run.get_necessity_test().query("condition == 'erase'").to_dict("records")
    return {
        "Site, layer": f"{location.site}, {location.layer}",
        "Steered, %": format_points(steered["probe"], "follows"),
        "At random, %": format_points(steered["random"], "follows"),
        "Knockout, %": format_points(knockout[0], "accuracy"),
        "Erased, %": format_points(erased[0], "accuracy") if erased else MISSING,
    }


def describe_negation(run: Run) -> Row:
    rates = run.get_negation_test().set_index(["polarity", "measure"]).to_dict("index")
    patched = run.get_negation_patching().set_index("patched").to_dict("index")
    return {
        "Accuracy, %": format_points(rates["negated", negation.ACCURACY]),
        "Right option lowest, %": format_points(rates["negated", negation.RIGHT_LOWEST]),
        "Through queries": format_interval(patched[negation.QUERIES], "share"),
        "Through options": format_interval(patched[negation.OPTION_TOKENS], "share"),
        "Encodes correctness": get_outcome(run, "encodes correctness"),
    }


def describe_circuit(run: Run, format: str) -> Row:
    """Each check under its least favourable counterfactual."""
    (circuit,) = filter_format(frames.standing(run), format).to_dict("records")
    checks = filter_format(run.get_circuit_checks(), format).sort_values("value")
    complement, stability = (
        checks[checks["check"] == name].to_dict("records")[-1]
        for name in ("complement", "stability")
    )
    exchanged = filter_format(select_deciding_rows(run), format).nsmallest(1, "value")
    return {
        "Nodes": f"{circuit['size']}, {circuit['status']}",
        "Alone": format_interval(circuit),
        "Without it": format_interval(complement),
        "Stability": f"{stability['value']:.2f}",
        "Other format's heads": "".join(map(format_interval, exchanged.to_dict("records"))),
    }


def describe_route(run: Run, format: str) -> Row:
    route = "; ".join(
        f"{step['read']} → {step['reader']} ({format_head(step['layer'], step['head'])})"
        for step in steps.find_steps(run, format).to_dict("records")
        if step["step"] in steps.find_route(run, format).steps
    )
    return {"Steps, with their strongest heads": route.replace("the ", "")}


def describe_transplant(run: Run) -> Row:
    scores = run.transplant().set_index("condition").to_dict("index")
    conditions = {"OF": "none", "OF with the direction": "mark", "QF": QUESTION_FIRST}
    return {
        f"{title}, %": format_points(scores[condition], "accuracy")
        for title, condition in conditions.items()
    } | {"Share of the gap": format_interval(transplant.estimate_gap_recovery(run))}


def describe_readings(run: Run) -> Row:
    label, *others = summarize_readings(run).to_dict("records")
    return {f"{label['reading']}, %": f"{100 * label['accuracy']:.0f}"} | {
        row["reading"]: format_points(row) for row in others
    }


def describe_causes(run: Run) -> Row:
    causes = summarize_causes(run).set_index("cause")
    error_count = causes["n"].sum()
    recovery = summarize_recovery(run).set_index("measure").to_dict("index")
    counts = {
        cause.capitalize(): f"{row['n']} [{row['chance'] * error_count:.0f}]"
        for cause, row in causes.reindex(CAUSES, fill_value=0).to_dict("index").items()
    }
    excess = format_points(recovery["excess"])
    return {"Wrong": str(error_count), **counts, "Recoverable above chance, points": excess}


def format_table(rows: Sequence[Row]) -> str:
    columns = list(max(rows, key=len))
    body = [[row.get(column) or MISSING for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in (columns, ["---"] * len(columns), *body))


def get_run_cell(run: Run) -> Row:
    return {"Run": run.record.name.replace(" · 8bit", "")}


def tabulate_runs(runs: Iterable[Run], describe: Callable[[Run], Row]) -> str:
    return format_table([get_run_cell(run) | describe(run) for run in runs])


def tabulate_formats(runs: Iterable[Run], describe: Callable[[Run, str], Row]) -> str:
    return format_table(
        [
            get_run_cell(run) | {"Format": short} | describe(run, format)
            for run in runs
            for short, format in FORMATS.items()
        ]
    )


def build_tables(catalog: Catalog) -> Iterator[str]:
    entries = sorted(catalog.entries.values(), key=lambda entry: (entry.domain, entry.record.name))
    runs = [entry.open() for entry in entries if not is_control(entry.record)]
    causal_runs = [run for run in runs if run.record.causal]
    circuit_runs = [run for run in runs if run.record.circuit and frames.has_learned_ranking(run)]
    diagnosed_runs = [run for run in runs if run.record.diagnosis]
    yield tabulate_runs(runs, lambda run: describe_heads(run, catalog.find_control(run.record)))
    yield tabulate_runs(causal_runs, describe_direction)
    yield tabulate_runs((r for r in causal_runs if len(r.get_negation_test())), describe_negation)
    yield tabulate_formats(circuit_runs, describe_circuit)
    yield tabulate_formats(circuit_runs, describe_route)
    yield tabulate_runs(filter(transplant.has_format_gap, causal_runs), describe_transplant)
    yield tabulate_runs(diagnosed_runs, describe_readings)
    yield tabulate_runs(diagnosed_runs, describe_causes)


if __name__ == "__main__":
    print(*build_tables(read_catalog(sys.argv[1:] or [SHIPPED])), sep="\n\n")
