"""Reports of the causal tests of the answer direction."""

from math import isnan

from mcqa_core.analysis.frames import filter_format
from mcqa_core.causal import necessity, option_swap, steering, transplant
from mcqa_core.causal.answer_direction import read_location
from mcqa_core.causal.blind_options import summarize_blind_options
from mcqa_core.causal.conflict import summarize_conflict
from mcqa_core.causal.probe import summarize_probe
from mcqa_core.causal.transfer import summarize_transfer
from mcqa_core.charts import causal as charts
from mcqa_core.formatting import format_percent
from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.reports.causal.report import Figure, Report, Results
from mcqa_core.store.run_data import RunData


def report_option_swap(run: RunData) -> Results:
    location = read_location(run)
    swaps = filter_format(option_swap.summarize_swaps(run), QUESTION_FIRST)
    total = swaps.set_index("tokens").loc[option_swap.ALL].to_dict()
    site_share = option_swap.get_swap_share(run, option_swap.SITE_TOKENS[location.site]).value
    finding = (
        f"With the question first, {total['share']:z.0%} of the logit difference travels in the "
        f"options’ tokens, and {site_share:z.0%} in their {location.site_label}."
    )
    if isnan(total["share"]):
        finding = "The questions of a set get no clearly different answers, so no share is given."
    note = (
        f"With all option tokens swapped, {total['follows_options']:.0%} of {total['pairs']:,.0f} "
        f"answers follow the options and {total['follows_question']:.0%} the question."
    )
    check = "[Options-first] is 0 by construction: a check of the code."
    if (agreement := option_swap.check_alignment(run)["same_answer"].min()) < 1:
        check += (
            f" Run again in other batches, {format_percent(agreement, 1)} of the clean answers "
            "stay. The rest change with this run’s rounding, as lining prompts up is exact."
        )
    title, by_layer = (
        "Option share, by the tokens swapped",
        option_swap.summarize_swaps_by_layer(run),
    )
    return finding, [
        Figure(title, charts.swap_chart, swaps, note, [QUESTION_FIRST]),
        Figure("Option share, by layer", charts.swap_layers_chart, by_layer, check),
    ]


def report_attention_knockout(run: RunData) -> Results:
    table = summarize_blind_options(run)
    rows = filter_format(table, QUESTION_FIRST).set_index("hidden")
    accuracy, tokens = rows["accuracy"].map(format_percent), rows["hidden_tokens"]
    finding = (
        f"Hiding the question from the options takes accuracy from {accuracy['nothing']} to "
        f"{accuracy['question']}."
    )
    note = (
        f"On average {tokens['question']:.1f} tokens of the question are hidden, and "
        f"{tokens['preamble']:.1f} of the preamble in the control."
    )
    return finding, [Figure("Accuracy under attention knockout", charts.blind_chart, table, note)]


def report_probe(run: RunData) -> Results:
    table, location = summarize_probe(run), read_location(run)
    accuracy = table.query("chosen").set_index("format")["accuracy"]
    first, second = (format_percent(accuracy[format]) for format in COMPARED_FORMATS)
    site = f"the options’ {location.site_label}"
    finding = (
        f"At layer {location.layer}, a direction in {site} finds the right one in {first} of the "
        f"questions, and in {second} when the options come first."
    )
    note = "Under [options-first] no option sees the question, so that line is the baseline."
    return finding, [Figure("The probe, by layer", charts.probe_chart, table, note, [site])]


def report_steering(run: RunData) -> Results:
    table, location = steering.summarize_steering(run).query("half == 'report'"), read_location(run)
    follows = table.set_index("direction")["follows"].map(format_percent)
    finding = (
        f"When the answer direction is moved to a wrong option, {follows[steering.MOVED]} of the "
        f"answers go there, against {follows[steering.RANDOM]} with a random direction."
    )
    site = f"{location.site_label} at layer {location.layer}"
    target_rate = format_percent(steering.estimate_target_rate(run)[0].value)
    note = f"Steering the {site}. {steering.build_target_rate_template(run).format(target_rate)}"
    scan = Figure(
        "Steering, by site and layer",
        charts.steering_scan_chart,
        steering.summarize_steering(run, all_sites=True),
        "A rough scan of the training split. One token is chosen over both wherever it is enough.",
        [QUESTION_FIRST],
        split="training split",
    )
    title = "Steering against its control"
    return finding, [
        Figure(title, charts.steering_chart, table, note, [QUESTION_FIRST, site]),
        scan,
    ]


def report_necessity(run: RunData) -> Results:
    table, layer = necessity.summarize_necessity(run), read_location(run).layer
    accuracy = table.set_index("condition")["accuracy"].map(format_percent)
    single_edits = (
        f"only taking it from the right option leaves {accuracy[steering.REMOVED]}, and only "
        f"adding it to a wrong one {accuracy[steering.ADDED]}."
    )
    if necessity.ERASED in accuracy:
        finding = (
            f"Erasing the direction from layer {layer} on takes accuracy from "
            f"{accuracy[necessity.NONE]} to {accuracy[necessity.ERASED]}. At that layer, "
            f"{single_edits}"
        )
        note = f"The last two rows edit layer {layer} alone, as steering does."
    else:
        finding = (
            f"Accuracy is {accuracy[necessity.NONE]} with the direction. At layer {layer}, "
            f"{single_edits}"
        )
        note = "This run is older than the erasure at all later layers. Repeat it with --causal."
    title = "Accuracy without the direction"
    return finding, [Figure(title, charts.necessity_chart, table, note, [QUESTION_FIRST])]


def report_transplant(run: RunData) -> Results:
    table = transplant.summarize_transplant(run)
    accuracy = table.set_index("condition")["accuracy"].map(format_percent)
    before, after, reference = accuracy[[transplant.NONE, transplant.MARK, QUESTION_FIRST]]
    recovery = transplant.estimate_gap_recovery(run).value
    finding = (
        f"With the transplant, options-first goes from {before} to {after}: {recovery:z.0%} of the "
        f"way to question-first’s {reference}."
    )
    if not transplant.has_format_gap(run) or isnan(recovery):
        finding = (
            f"There is no clear gap to recover: options-first scores {before} without the "
            f"transplant and {after} with it, and question-first {reference}."
        )
    if transplant.has_sized_controls(run):
        random, other = accuracy[list(transplant.CONTROLS)]
        finding += f" A random direction gives {random}, and another question’s values {other}."
        note = "Both controls change the residual stream about as much as the transplant does."
    else:
        note = (
            "In this older run, the control’s edit is far smaller than the transplant’s, so it "
            "rules nothing out. Repeat the run with --causal."
        )
    return finding, [Figure("Accuracy with the transplant", charts.transplant_chart, table, note)]


def report_conflict(run: RunData) -> Results:
    table = summarize_conflict(run)
    shares = table.query("strength == 1").set_index("follows")["share"].map(format_percent)
    finding = (
        f"Against a later question, {shares['mark']} of the answers follow the direction at its "
        f"usual strength, and {shares['question']} the question."
    )
    title = "The direction against the question"
    return finding, [Figure(title, charts.conflict_chart, table, conditions=[OPTIONS_FIRST])]


def report_transfer(run: RunData) -> Results:
    table = summarize_transfer(run)
    source = table["source"].iloc[0]
    rates = table.set_index(["test", "direction"])["value"].map(format_percent)
    finding = (
        f"The direction of “{source}” finds {rates['probe', 'borrowed']} of the right options here "
        f"and steers {rates['steering', 'borrowed']} of the answers, where this run’s own steers "
        f"{rates['steering', 'own']}."
    )
    note = "Each direction at the site and layer that its own run chose."
    conditions = [QUESTION_FIRST, f"direction borrowed from {source}"]
    return finding, [
        Figure("Another domain’s direction", charts.transfer_chart, table, note, conditions)
    ]


DIRECTION_REPORTS = {
    "option swap": Report(
        "option swap",
        "Is the answer stored in the options’ tokens?",
        report_option_swap,
        "Give the last tokens one prompt’s question and another’s options. The option share is how "
        "much of the [logit difference] follows the options. A share near 0 refutes an [answer "
        "direction]. One near 1 only permits it, as the options could hold a copy of the question.",
        {
            "One prompt": ["one|A fruit?", "one|A) pear  B) saw", "(A"],
            "Another": ["two|A tool?", "two|A) pear  B) saw", "(B"],
            "Swapped": ["one|A fruit?", "two|A) pear  B) saw", "(?"],
        },
    ),
    "blind options": Report(
        "attention knockout",
        "Do the options need to see the question?",
        report_attention_knockout,
        "[Attention knockout] hides the question from the option tokens alone. If the model judges "
        "options as it reads them, accuracy falls, although the last token still sees everything.",
        {
            "Test": ["Preamble", "hidden|A fruit?", "one|A) pear  B) saw", "(?"],
            "Control": ["hidden|Preamble", "A fruit?", "one|A) pear  B) saw", "(?"],
        },
    ),
    "probe": Report(
        "probe",
        "Can the right option be read from its own activations?",
        report_probe,
        "Find the direction that sets the right option apart on this run’s questions: the [answer "
        "direction], drawn as ★. It is judged where steering works, as an earlier layer may only "
        "see a repeated word.",
        {"Probe": ["A fruit?", "marked|A) pear ★", "B) saw", "(A"]},
    ),
    "steering": Report(
        "steering",
        "Does the model use the answer direction?",
        report_steering,
        "[Steering] takes the direction from the right option, and gives it to a wrong one: the "
        "target. If the model reads the direction, its answer follows.",
        {
            "Before": ["A fruit?", "marked|A) pear ★", "B) saw", "(A"],
            "Steered": ["A fruit?", "A) pear", "marked|B) saw ★", "(?"],
        },
    ),
    "necessity": Report(
        "erasure",
        "Can the model answer without the direction?",
        report_necessity,
        "Give all options the same [projection] on the direction, at its layer and all later ones. "
        "Any accuracy that remains comes from other directions or tokens: a direction can steer "
        "the answer without being necessary.",
        {
            "Before": ["A fruit?", "marked|A) pear 0.9", "one|B) saw 0.1", "(A"],
            "Erased": ["A fruit?", "one|A) pear 0.5", "one|B) saw 0.5", "(?"],
        },
    ),
    "transplant": Report(
        "transplant",
        "Does the direction repair options-first accuracy?",
        report_transplant,
        "Read each option’s [projection] on the direction under [question-first], and give it that "
        "one number under [options-first]. No answer key is used.",
        {
            "Read": ["A fruit?", "marked|A) pear 0.9", "one|B) saw 0.1", "(A"],
            "Write": ["marked|A) pear 0.9", "one|B) saw 0.1", "A fruit?", "(?"],
        },
    ),
    "conflict": Report(
        "conflict",
        "Does the direction override a later question?",
        report_conflict,
        "Under [options-first], add the direction to a wrong option while the question asks for "
        "the right one. If the answer follows, the model reads the direction in this format too.",
        {"Conflict": ["A) pear", "marked|B) saw ★", "one|A fruit?", "(?"]},
    ),
    "transfer": Report(
        "transfer",
        "Does another domain’s direction work here?",
        report_transfer,
        "Probe and steer with the direction that the same model has on another domain. One that "
        "means more than “this word was just said” works on both.",
        {
            "Fitted on": ["2 + 2?", "marked|A) 4 ★", "B) 5", "(A"],
            "Used on": ["A fruit?", "A) pear", "marked|B) saw ★", "(?"],
        },
    ),
}
"""By `CausalTest.name`."""
