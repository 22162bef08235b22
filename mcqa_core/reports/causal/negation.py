"""Reports of the negation test."""

from math import isnan

from mcqa_core.analysis.heads import format_head
from mcqa_core.causal import negation
from mcqa_core.causal.answer_direction import read_location
from mcqa_core.causal.correctness import (
    ENCODES_CORRECTNESS,
    build_accuracy_criterion,
    evaluate_correctness,
)
from mcqa_core.charts import causal as charts
from mcqa_core.formatting import format_count, format_list, format_percent
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.questions.negation import FOUR_OPTIONS, NEGATED, TWO_OPTIONS
from mcqa_core.reports.causal.report import Figure, Report, Results
from mcqa_core.store.causal_schema import NEGATION_PATCHING
from mcqa_core.store.run_data import RunData

_SPLIT = "the negation test’s questions"
_HALF = 0.5


def report_negation(run: RunData) -> Results:
    estimates, location = negation.get_negation_estimates(run), read_location(run)
    accuracy, highest, lowest = (
        format_percent(estimates[NEGATED, measure].value)
        for measure in (negation.ACCURACY, negation.RIGHT_HIGHEST, negation.RIGHT_LOWEST)
    )
    decision = evaluate_correctness(run)
    conclusion = ENCODES_CORRECTNESS.conclusions.get(decision.outcome)
    heading = conclusion or f"What the direction encodes is {decision.outcome}."
    finding = (
        f"{heading} The model correctly answers {accuracy} of the negated questions. The right "
        f"option lies lowest along the direction in {lowest} of them, and highest in {highest}."
    )
    site = f"{location.site_label} at layer {location.layer}"
    lists = format_count(negation.count_negation_lists(run), "list")
    note = f"This run’s direction, in the {site}, on {lists} of two options."
    if not conclusion:
        note += f" {decision.explanation}"
    table, conditions = negation.summarize_negation(run), [QUESTION_FIRST, TWO_OPTIONS, site]
    title = "The direction under negation"
    figure = Figure(title, charts.negation_chart, table, note, conditions, _SPLIT)
    return finding, [figure, *_build_layer_figures(run)]


def _build_layer_figures(run: RunData) -> list[Figure]:
    notes = {
        TWO_OPTIONS: "Each layer has its own direction. Correctness would raise “negated, "
        "highest”, and a match “negated, lowest”. Chance is 50%."
    }
    if len(odd_one_out := negation.summarize_negation(run, FOUR_OPTIONS)):
        accuracy = odd_one_out.query("measure == @negation.ACCURACY")["value"]
        affirmative, negated = map(format_percent, accuracy)
        control = format_percent(negation.estimate_options_only_accuracy(run).value)
        lists = format_count(negation.count_negation_lists(run, FOUR_OPTIONS), "list")
        notes[FOUR_OPTIONS] = (
            f"The right option is also the odd one out in these {lists}, so they decide nothing. "
            f"Accuracy is {affirmative} on the affirmative questions, {negated} on the negated "
            f"ones, and {control} under [options-only]."
        )
    table = negation.summarize_negation_by_layer(run)
    conditions = [QUESTION_FIRST, read_location(run).site_label]
    return [
        Figure(
            f"Negation by layer, with {group}",
            charts.negation_layers_chart,
            table[table["group"] == group],
            note,
            conditions,
            _SPLIT,
        )
        for group, note in notes.items()
    ]


def report_negation_patching(run: RunData) -> Results:
    table = negation.summarize_negation_patching(run)
    layers, heads = run.read_table(NEGATION_PATCHING)[["layers", "heads"]].iloc[0]
    names = [format_head(*head) for head in sorted(zip(layers, heads, strict=True))]
    note = (
        f"The [reading heads]: {format_list(names)}. The last row swaps the options’ keys and "
        "values for all heads."
    )
    title, conditions = "What carries the negation", [QUESTION_FIRST, TWO_OPTIONS]
    figure = Figure(title, charts.negation_patching_chart, table, note, conditions, _SPLIT)
    return _describe_negation_site(run), [figure]


def _describe_negation_site(run: RunData) -> str:
    rows = negation.summarize_negation_patching(run).set_index("patched")
    if not build_accuracy_criterion(run).passes or isnan(rows["share"][negation.QUERIES]):
        return "The model does not clearly answer the negated questions, so no site is named."
    shares, is_majority = rows["share"].map("{:z.0%}".format), rows["low"] > _HALF
    # The options come first: a late query can hold an answer that an earlier head read there.
    if is_majority[negation.KEYS]:
        conclusion = "The negation is applied in the options, before the heads read them."
    elif is_majority[negation.OPTION_TOKENS]:
        conclusion = "The negation passes through the options, but not clearly through those keys."
    elif is_majority[negation.QUERIES]:
        conclusion = "The negation is applied after the options, in what the heads look for."
    elif rows["high"][negation.OPTION_TOKENS] < _HALF:
        conclusion = "The negation is mostly applied after the options."
    else:
        conclusion = "Where the negation is applied is undecided."
    return (
        f"{conclusion} The reading heads’ queries carry {shares[negation.QUERIES]} of the effect "
        f"of “NOT”, their keys {shares[negation.KEYS]}, and all option tokens "
        f"{shares[negation.OPTION_TOKENS]}."
    )


NEGATION_REPORTS = {
    "negation": Report(
        "negation",
        "Does the direction mean “correct”?",
        report_negation,
        "The right option is usually also the one that matches the question’s subject. “NOT” "
        "separates the two: a [correct-answer feature] would move to the right option, and a match "
        "would stay on the fruit.",
        {
            "Affirmative": ["A fruit?", "marked|A) pear ★", "B) saw", "(A"],
            "If correctness": ["one|NOT a fruit?", "A) pear", "marked|B) saw ★", "(B"],
            "If a match": ["one|NOT a fruit?", "marked|A) pear ★", "B) saw", "(B"],
        },
    ),
    "negation patching": Report(
        "negation patching",
        "Where is “NOT” applied?",
        report_negation_patching,
        "Give the [reading heads] their queries (what the last tokens look for) or their keys "
        "(what the options offer) from the opposite question, and see how far the answer turns.",
        {
            "Affirmative": ["one|A fruit?", "one|keys", "one|queries", "(A"],
            "Negated": ["two|NOT a fruit?", "two|keys", "two|queries", "(B"],
            "Patched": ["one|A fruit?", "one|keys", "two|queries", "(?"],
        },
    ),
}
"""By `CausalTest.name`."""
