"""Reports of the causal tests of single heads."""

from functools import partial

from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.heads import add_head_names
from mcqa_core.causal.ablation import summarize_ablation
from mcqa_core.causal.patching import summarize_patching
from mcqa_core.causal.query_key import summarize_query_key
from mcqa_core.charts.causal import ablation_chart, patching_chart, query_key_chart
from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.reports.causal.report import Figure, Report, Results
from mcqa_core.store.causal_schema import PATCHING
from mcqa_core.store.run_data import RunData


def report_query_key(run: RunData) -> Results:
    table = summarize_query_key(run)
    means = table.groupby(["format", "part"])["margin"].mean()
    first, second = means[QUESTION_FIRST], means[OPTIONS_FIRST]
    finding = (
        f"With the question first, these heads get a margin of {first['feature']:z.2f} from a "
        f"feature and {first['lookup']:z.2f} from a lookup; with the options first, "
        f"{second['lookup']:z.2f} from a lookup."
    )
    return finding, [
        Figure(f"Query or key, under {f}", partial(query_key_chart, format=f), table)
        for f in COMPARED_FORMATS
    ]


def report_ablation(run: RunData) -> Results:
    table = summarize_ablation(run)
    k, source = table.nlargest(1, "k").iloc[0][["k", "chosen_in"]]
    rows = table[(table["k"] == k) & (table["chosen_in"] == source) & (table["heads"] == "top")]
    first, second = rows.set_index("format")["logit_change"][list(COMPARED_FORMATS)]
    finding = (
        f"Without the top {k} of {source}’s heads, the right label moves by {first:+z.2f} logits "
        f"under question-first and {second:+z.2f} under options-first."
    )
    note = "Each format’s leading heads, beside random heads of the same layers."
    return finding, [
        Figure(f"Ablation, under {f}", partial(ablation_chart, format=f), table, note)
        for f in COMPARED_FORMATS
    ]


def report_patching(run: RunData) -> Results:
    table = summarize_patching(run)
    heads = add_head_names(table).set_index(["format", "name", "effect"])["change"].unstack()
    head = heads.reset_index().nsmallest(1, "total").iloc[0]
    finding = (
        f"{head['name']} has the largest total effect: patched under {head['format']}, it moves "
        f"the right label by {head['total']:+z.2f} logits, {head['direct']:+z.2f} of it directly."
    )
    notes = {format: _describe_patched_heads(run, format) for format in table["format"].unique()}
    return finding, [
        Figure(f"Patching, under {f}", partial(patching_chart, format=f), table, note)
        for f, note in notes.items()
    ]


def _describe_patched_heads(run: RunData, format: str) -> str:
    if limit := run.migration.max_patched_heads:
        return f"The first [leading heads] of the training split, {limit} at most."
    heads = filter_format(run.read_table(PATCHING), format).drop_duplicates(["layer", "head"])
    if (total := heads["listed"].max()) > len(heads):
        return f"The first {len(heads)} of the {total:,.0f} [leading heads] of the training split."
    return "All [leading heads] of the training split."


HEAD_REPORTS = {
    "query or key": Report(
        "query or key",
        "How do heads find the right option?",
        report_query_key,
        "For the heads that prefer the right newline: does its key stand out whoever asks (a "
        "feature), or does the query seek it out (a lookup)? Under [options-first] no key can "
        "depend on the question, so only a lookup is possible.",
        {
            "Feature": ["marked|key: pear ★", "key: saw", "query: “the one with ★”"],
            "Lookup": ["key: pear", "key: saw", "marked|query: “the fruit”"],
        },
        has_figure_per_format=True,
    ),
    "ablation": Report(
        "mean ablation",
        "What is lost without the leading heads?",
        report_ablation,
        "A [direct effect] leaves out later layers. Replace the leading heads’ outputs by their "
        "means, and see what is lost once the rest of the model can respond.",
        {
            "Test": ["hidden|leading head", "other head", "later layers", "(?"],
            "Control": ["leading head", "hidden|other head", "later layers", "(?"],
        },
        has_figure_per_format=True,
    ),
    "patching": Report(
        "activation patching",
        "Do later layers pass a head’s output on?",
        report_patching,
        "Give one head its output from a prompt with another answer. Where the total change "
        "exceeds the direct one, later layers pass the head’s work on.",
        {
            "Donor": ["two|leading head", "other heads", "later layers", "(B"],
            "Patched": ["two|leading head", "one|other heads", "one|later layers", "(?"],
        },
        has_figure_per_format=True,
    ),
}
"""By `CausalTest.name`."""
