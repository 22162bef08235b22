"""The charts of the causal tests."""

import pandas as pd

from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.heads import add_head_names
from mcqa_core.causal import necessity, negation
from mcqa_core.causal.answer_direction import BOTH, NEWLINE, WORD
from mcqa_core.causal.option_swap import ALL, SITE_TOKENS
from mcqa_core.causal.steering import ADDED, MOVED, RANDOM, REMOVED
from mcqa_core.causal.transplant import MARK, NONE, OTHER_QUESTION
from mcqa_core.charts.bands import band_chart
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.palette import ACCENT, FORMAT_COLOURS, GREY, PINK
from mcqa_core.charts.scales import compute_domain
from mcqa_core.charts.style import HALF_WIDTH, AnyChart
from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.questions.negation import AFFIRMATIVE, NEGATED

_SWAP_LABELS = {
    ALL: "All option tokens",
    "labels": "Labels",
    "words": "Words",
    SITE_TOKENS[WORD]: "Last words",
    SITE_TOKENS[BOTH]: "Last words and newlines",
    SITE_TOKENS[NEWLINE]: "Newlines",
    "last-newline": "Final option’s newline",
}
_KNOCKOUT_LABELS = {
    (QUESTION_FIRST, "nothing"): "No knockout",
    (QUESTION_FIRST, "question"): "Attention knockout of the question",
    (QUESTION_FIRST, "preamble"): "Control: knockout of the preamble",
    (OPTIONS_FIRST, "nothing"): "Options-first",
}
_CONDITION_LABELS = {
    MOVED: "Answer direction moved",
    ADDED: "Only added to the target",
    REMOVED: "Only taken from the answer",
    NONE: "Options-first",
    MARK: "Answer direction transplanted",
    RANDOM: "Control: random direction",
    OTHER_QUESTION: "Control: another question’s projections",
    QUESTION_FIRST: "Question-first",
}
"""Of steering and of the transplant."""
_NECESSITY_LABELS = {
    necessity.NONE: "No intervention",
    necessity.ERASED: "Direction erased, at all later layers too",
    necessity.RANDOM: "Control: random direction",
    REMOVED: "Only taken from the right option",
    ADDED: "Only added to a wrong option",
}
_NEGATION_LABELS = {
    negation.ACCURACY: "The model answers correctly",
    negation.RIGHT_HIGHEST: "The right option lies highest",
    negation.RIGHT_LOWEST: "The right option lies lowest",
}
_PATCH_LABELS = {
    negation.QUERIES: "The reading heads’ queries",
    negation.KEYS: "The reading heads’ keys",
    negation.BOTH: "Their queries and keys",
    negation.OPTION_TOKENS: "All option tokens",
}
_ON_TARGET, _LOGIT_CHANGE = "Answers on the target", "Change in the right label’s logit"


def swap_chart(swaps: pd.DataFrame) -> AnyChart:
    """Draw `Run.option_swap`."""
    labels = pd.DataFrame(_SWAP_LABELS.items(), columns=["tokens", "swapped"])
    table = labels.merge(swaps).rename(columns={"share": "value"})
    return interval_chart(table, "swapped", title="Option share", domain=None, marks={"half": 0.5})


def swap_layers_chart(swaps: pd.DataFrame) -> AnyChart:
    """Draw `Run.option_swap_by_layer`."""
    spans = zip(swaps["first_layer"], swaps["last_layer"], strict=True)
    table = swaps.assign(layers=[f"layers {a}–{b}" for a, b in spans], value=swaps["share"])
    return interval_chart(table, "layers", title="Option share", domain=None)


def blind_chart(blind: pd.DataFrame, width: int = HALF_WIDTH) -> AnyChart:
    """Draw `Run.blind_options`."""
    table = blind.set_index(["format", "hidden"]).loc[list(_KNOCKOUT_LABELS)].reset_index()
    table = table.assign(condition=list(_KNOCKOUT_LABELS.values()), value=table["accuracy"])
    return interval_chart(table, "condition", title="Accuracy", number=".1%", width=width)


def probe_chart(probe: pd.DataFrame) -> AnyChart:
    """Draw `Run.probe`."""
    table, titles = (
        probe.rename(columns={"accuracy": "value"}),
        ("Layer", "Right option ranked first"),
    )
    marks = {"steered": probe.loc[probe["chosen"], "layer"].iloc[0]}
    return band_chart(table, "layer", "format", FORMAT_COLOURS, titles=titles, marks=marks)


def steering_chart(steering: pd.DataFrame, width: int = HALF_WIDTH) -> AnyChart:
    """Draw the held-out split of `Run.steering`."""
    table = steering.query("half == 'report'")
    return interval_chart(
        table.assign(steering=table["direction"].map(_CONDITION_LABELS), value=table["follows"]),
        "steering",
        title=_ON_TARGET,
        number=".1%",
        series="direction",
        colours={MOVED: ACCENT, ADDED: ACCENT, REMOVED: ACCENT, RANDOM: GREY},
        width=width,
    )


def steering_scan_chart(steering: pd.DataFrame) -> AnyChart:
    """Draw the training split of `Run.steering`. Its intervals would fill the chart."""
    table = steering.query("half == 'fit'").rename(columns={"follows": "value"})
    colours, titles = {NEWLINE: ACCENT, WORD: PINK, BOTH: GREY}, ("Layer", _ON_TARGET)
    marks = {"selected": steering.query("half == 'report'")["layer"].iloc[0]}
    return band_chart(table, "layer", "site", colours, titles=titles, marks=marks, bands=False)


def negation_chart(measures: pd.DataFrame) -> AnyChart:
    """Draw `Run.get_negation_test`."""
    table = measures.assign(measure=measures["measure"].map(_NEGATION_LABELS))
    colours = {AFFIRMATIVE: ACCENT, NEGATED: PINK}
    return interval_chart(
        table,
        "measure",
        title="Share of the questions",
        number=".1%",
        series="polarity",
        colours=colours,
    )


def negation_layers_chart(ranks: pd.DataFrame) -> AnyChart:
    """Draw one group of `Run.get_negation_by_layer`: the first, if it holds both."""
    table = ranks[ranks["group"] == ranks["group"].iloc[0]]
    table = table.assign(
        rank=table["polarity"] + ", " + table["measure"].str.removeprefix("right_")
    )
    colours = {
        f"{AFFIRMATIVE}, highest": ACCENT,
        f"{NEGATED}, highest": GREY,
        f"{NEGATED}, lowest": PINK,
    }
    marks = {"steered": table.loc[table["chosen"], "layer"].iloc[0]}
    table, titles = table[table["rank"].isin(colours)], ("Layer", "Right option at that rank")
    return band_chart(table, "layer", "rank", colours, titles=titles, marks=marks)


def negation_patching_chart(shares: pd.DataFrame) -> AnyChart:
    """Draw `Run.get_negation_patching`."""
    table = shares.assign(patched=shares["patched"].map(_PATCH_LABELS), value=shares["share"])
    title = "Share of the effect of “NOT”"
    return interval_chart(table, "patched", title=title, domain=None, marks={"half": 0.5})


def necessity_chart(accuracy: pd.DataFrame) -> AnyChart:
    """Draw `Run.get_necessity_test`."""
    labels = accuracy["condition"].map(_NECESSITY_LABELS)
    table = accuracy.assign(edit=labels, value=accuracy["accuracy"])
    colours = dict.fromkeys(_NECESSITY_LABELS, ACCENT)
    colours |= {necessity.NONE: FORMAT_COLOURS[QUESTION_FIRST], necessity.RANDOM: GREY}
    return interval_chart(
        table, "edit", title="Accuracy", number=".1%", series="condition", colours=colours
    )


def transplant_chart(transplant: pd.DataFrame) -> AnyChart:
    """Draw `Run.transplant`."""
    labels = transplant["condition"].map(_CONDITION_LABELS)
    table = transplant.assign(prompt=labels, value=transplant["accuracy"])
    colours = {
        NONE: FORMAT_COLOURS[OPTIONS_FIRST],
        MARK: ACCENT,
        RANDOM: GREY,
        OTHER_QUESTION: GREY,
    }
    colours[QUESTION_FIRST] = FORMAT_COLOURS[QUESTION_FIRST]
    return interval_chart(
        table, "prompt", title="Accuracy", number=".1%", series="condition", colours=colours
    )


def conflict_chart(conflict: pd.DataFrame) -> AnyChart:
    """Draw `Run.conflict`."""
    table = conflict.rename(columns={"share": "value"})
    table = table.replace({"follows": {"mark": "answer direction"}})
    colours = {"question": FORMAT_COLOURS[OPTIONS_FIRST], "answer direction": ACCENT}
    titles = ("Steering strength (1 = as in question-first)", "Answers that follow")
    return band_chart(table, "strength", "follows", colours, titles=titles)


def transfer_chart(transfer: pd.DataFrame) -> AnyChart:
    """Draw `Run.transfer`."""
    labels = transfer["test"].map(
        {"probe": "Probe finds the right option", "steering": "Steering followed"}
    )
    directions = {"borrowed": "other domain’s", "own": "this domain’s"}
    table = transfer.assign(test=labels).replace({"direction": directions})
    colours = dict(zip(directions.values(), (ACCENT, FORMAT_COLOURS[QUESTION_FIRST]), strict=True))
    colours[RANDOM] = GREY
    return interval_chart(
        table,
        "test",
        title="Share of the questions",
        number=".1%",
        series="direction",
        colours=colours,
    )


def query_key_chart(parts: pd.DataFrame, format: str) -> AnyChart:
    """Draw one format of `Run.query_key`, on a scale that suits both."""
    table = add_head_names(filter_format(parts, format)).rename(columns={"margin": "value"})
    colours = {"feature": ACCENT, "lookup": PINK, "interaction": GREY}
    title, domain = (
        "Attention score margin of the right newline",
        compute_domain(parts[["low", "high"]]),
    )
    return interval_chart(table, "name", title=title, series="part", colours=colours, domain=domain)


def ablation_chart(ablation: pd.DataFrame, format: str) -> AnyChart:
    """Draw the rows of `Run.ablation` that were tested in one format."""
    table = filter_format(ablation, format).rename(columns={"logit_change": "value"})
    table["ablated"] = table["heads"] + " for " + table["chosen_in"]
    colours = {f"top for {name}": FORMAT_COLOURS[name] for name in COMPARED_FORMATS}
    colours |= {f"random for {QUESTION_FIRST}": GREY, f"random for {OPTIONS_FIRST}": "#c3c7cf"}
    titles, domain = ("Heads ablated", _LOGIT_CHANGE), compute_domain(ablation[["low", "high"]])
    return band_chart(table, "k", "ablated", colours, titles=titles, number=".1f", domain=domain)


def patching_chart(patching: pd.DataFrame, format: str) -> AnyChart:
    """Draw one format of `Run.patching`, on a scale that suits both."""
    table = add_head_names(filter_format(patching, format)).rename(columns={"change": "value"})
    colours, domain = {"total": ACCENT, "direct": GREY}, compute_domain(patching[["low", "high"]])
    return interval_chart(
        table, "name", title=_LOGIT_CHANGE, series="effect", colours=colours, domain=domain
    )
