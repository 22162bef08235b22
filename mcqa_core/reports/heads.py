"""Findings about direct effects, as plain-text sentences. None infers a shared mechanism."""

from collections import Counter

import numpy as np

from mcqa_core.analysis.accuracy import accuracy
from mcqa_core.analysis.attention import MIN_PROMPTS_PER_LABEL
from mcqa_core.analysis.effects import DIFFERENCE, MLP, add_up_check, effect_maps
from mcqa_core.analysis.lists import DEFAULT_SCOPE, Scope, compare_formats, head_lists
from mcqa_core.analysis.logit_lens import deciding_layers, lens_by_layer
from mcqa_core.analysis.profiles import find_head_peaks, summarize_head
from mcqa_core.formatting import (
    format_count,
    format_list,
    format_percent,
    format_setting,
    format_upper_bound,
)
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.prompts.tags import OPTION_KINDS
from mcqa_core.reports.accuracy import describe_guessing
from mcqa_core.reports.glossary import ATTENTION_TARGETS, name_order
from mcqa_core.store.run_data import RunData


def build_headline(run: RunData, scope: Scope = DEFAULT_SCOPE) -> str:
    if problem := describe_guessing(run, scope.group):
        return problem
    first, second, _ = map(format_percent, accuracy(run, scope.group)["value"])
    agreement = compare_formats(head_lists(run, scope))
    return (
        f"{run.model.name.rpartition('/')[2]} scores {first} with the question first and {second} "
        f"with the options first, and the two formats share {agreement.shared} of their "
        f"{format_count(agreement.either, 'leading head')}."
    )


def describe_ordering(run: RunData, scope: Scope = DEFAULT_SCOPE) -> str:
    lists = head_lists(run, scope)
    first, *others = ((lists["format"] == format).sum() for format in scope.formats)
    sentence = (
        f"Of {sum(run.model.head_counts):,} attention heads, {first} "
        f"{'carries' if first == 1 else 'carry'} {format_setting(scope.p)} of the positive effect "
        f"on the answer {name_order(scope.formats[0])}"
    )
    if not others:
        return f"{sentence}."
    length = compare_formats(lists).same_start
    prefix = {0: "A different head leads each list", 1: "The same head leads both lists"}.get(
        length, f"The first {length} are the same, in the same order"
    )
    return f"{sentence}, and {others[0]} {name_order(scope.formats[1])}. {prefix}."


def describe_head_map(run: RunData, scope: Scope = DEFAULT_SCOPE) -> str:
    maps = effect_maps(run, scope)
    heads = {name: frame.drop(columns=["layer", MLP]).to_numpy() for name, frame in maps.items()}
    by_layer = np.nansum(np.hstack([heads[format] for format in scope.formats]).clip(0), axis=1)
    cumulative = np.cumsum(by_layer[::-1])
    layers = int(np.searchsorted(cumulative, scope.p * cumulative[-1])) + 1
    depth = (
        f"The last {layers} of {run.shape[0]} layers {'holds' if layers == 1 else 'hold'} "
        f"{cumulative[layers - 1] / cumulative[-1]:.0%} of the attention heads’ positive effect "
        "on the answer"
    )
    if DIFFERENCE not in heads:
        return f"{depth} {name_order(scope.formats[0])}."
    layer, head = np.unravel_index(np.nanargmax(np.abs(heads[DIFFERENCE])), run.shape)
    first, second = (heads[format][layer, head] for format in COMPARED_FORMATS)
    return (
        f"{depth}. L{layer}H{head} (layer {layer}, head {head}) differs most between the formats: "
        f"{first:+z.2f} against {second:+z.2f} logits."
    )


def describe_logit_lens(run: RunData, group: str | None = None) -> str:
    if lens_by_layer(run, group).empty:
        return "This run has no logit lens. Measure it again to see where each format decides."
    if not (layers := deciding_layers(run, group)):
        return "The model guesses in both formats, so no layer decides."
    clause = " and ".join(f"at layer {layer} under {format}" for format, layer in layers.items())
    if len(layers) > 1 and len(set(layers.values())) == 1:
        clause = f"at layer {max(layers.values())} in both formats"
    guessed = "".join(f" Under {f} it guesses." for f in COMPARED_FORMATS if f not in layers)
    return f"Of layers 0 to {run.model.layers - 1}, the model decides {clause}.{guessed}"


def describe_head(run: RunData, name: str, scope: Scope = DEFAULT_SCOPE) -> str:
    rows = summarize_head(run, name, scope).to_dict("records")
    effects = [f"{row['value']:+z.2f} logits {name_order(row['format'])}" for row in rows]
    effect = f"moves the right label by {format_list(effects)}."
    targets = {row["format"]: ATTENTION_TARGETS.get(row["type"]) for row in rows}
    clauses = [f"to {target} {name_order(format)}" for format, target in targets.items() if target]
    if not clauses:
        return f"{name} {effect}"
    if len(set(targets.values())) == 1:
        return f"{name} attends to {targets[rows[0]['format']]}, and {effect}"
    return f"{name} attends {', and '.join(clauses)}. It {effect}"


def describe_peaks(run: RunData, format: str, name: str) -> str:
    """The attention peaks that determine a head's type."""
    if len(peaks := find_head_peaks(run, format, name)) < 2:
        minimum = MIN_PROMPTS_PER_LABEL
        return f"Fewer than two labels have {minimum} right answers, so there is no type."
    counts: Counter[str] = Counter()
    for label, tag in peaks.items():
        kind, _, suffix = tag.partition(":")
        follows_answer = kind in OPTION_KINDS and suffix == label and len(set(peaks.values())) > 1
        counts[f"the right option’s {kind}" if follows_answer else tag] += 1
    clauses = [f"{tag} ({count} of {len(peaks)} rows)" for tag, count in counts.most_common()]
    return f"Its attention peaks on {' and on '.join(clauses)}."


def describe_add_up(run: RunData) -> str:
    check = add_up_check(run)
    return (
        "This run’s parts add up to the model’s own logits within "
        f"{format_upper_bound(check['largest'].max())} on every prompt, and within "
        f"{format_upper_bound(100 * check['share'].max())}% of their size on average."
    )
