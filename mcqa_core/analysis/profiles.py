"""Statistics of single heads: where they attend, and on which questions they matter."""

import numpy as np
import pandas as pd

from mcqa_core.analysis.attention import (
    POOLED_SUFFIXES,
    classify_heads,
    read_attention,
    select_attention_heads,
)
from mcqa_core.analysis.averages import compute_mean_effects, compute_weights, select_questions
from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.heads import (
    add_head_names,
    create_head_grid,
    drop_padding,
    format_head,
    parse_head,
)
from mcqa_core.analysis.intervals import Estimate, estimate_mean
from mcqa_core.analysis.lists import DEFAULT_SCOPE, Scope, head_lists
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.prompts.tags import OPTION_KINDS
from mcqa_core.store.run_data import RunData

_BIN_COUNT, _MAX_OPPOSING_HEADS = 30, 8


@memoize_per_run
def leading_attention(
    run: RunData, format: str, scope: Scope = DEFAULT_SCOPE, by_label: bool = False
) -> pd.DataFrame:
    """name, type, tag, mean, share: the tag attention of a format's top-p heads that attend.

    The options' tags are those of each label, or else of the correct and incorrect options.
    """
    attention = read_attention(run, format)
    heads = select_attention_heads(run, filter_format(head_lists(run, scope), format))
    tag_indices = _select_tags(attention.tags, by_label)
    cells = np.ix_(tag_indices, (heads["layer"] * run.shape[1] + heads["head"]).tolist())
    tags = pd.DataFrame({"tag": np.array(attention.tags, dtype=str)[tag_indices]})
    frame = heads[["name", "type"]].merge(tags, how="cross")
    means, shares = attention.compute_means(), attention.compute_shares()
    return frame.assign(mean=means[cells].T.ravel(), share=shares[cells].T.ravel())


@memoize_per_run
def sort_heads_by_effect(run: RunData, formats: tuple[str, ...] = COMPARED_FORMATS) -> list[str]:
    """The names of all heads, by descending balanced effect summed over `formats`."""
    effects = np.sum([compute_mean_effects(run, format) for format in formats], axis=0)
    order = np.argsort(-effects.ravel(), kind="stable")
    heads = drop_padding(create_head_grid(*run.shape).iloc[order], run.model.head_counts)
    return list(add_head_names(heads)["name"])


@memoize_per_run
def classify_detailed_heads(run: RunData) -> dict[str, str]:
    """The question-first type of each head that has token detail, by descending effect.

    Late heads come last, as they do not attend to the options.
    """
    all_types = classify_heads(run, COMPARED_FORMATS[0])
    types = {format_head(*head): str(all_types[head]) for head in run.detailed_heads()}
    names = [name for name in sort_heads_by_effect(run) if name in types]
    return {name: types[name] for name in sorted(names, key=lambda name: types[name] == "late")}


def head_attention(run: RunData, format: str, name: str) -> pd.DataFrame:
    """label, tag, n, mean, peak: one head's attention, with a row of tags for each correct label.

    The peaks determine the head's type. A label with too few prompts has none. A recurrent
    head has no rows.
    """
    attention, peaks = read_attention(run, format), find_head_peaks(run, format, name)
    index = np.ravel_multi_index(parse_head(name), run.shape)
    attends = run.model.attention_mask.flat[index]
    rows = [
        (run.labels[answer], attention.tags[tag], n, float(attention.means[row, tag, index]))
        # Tag-major, so that the tags keep their order if some label's prompts lack one.
        for tag in _select_tags(attention.tags, by_label=True)
        for row, answer in enumerate(attention.answers)
        if (n := attention.prompt_counts[row, tag]) and attends
    ]
    frame = pd.DataFrame(rows, columns=["label", "tag", "n", "mean"])
    return frame.assign(peak=[peaks.get(label) == tag for label, tag, *_ in rows])


@memoize_per_run
def find_head_peaks(run: RunData, format: str, name: str) -> dict[str, str]:
    """The tag of one head's largest mean attention, by correct label."""
    index = np.ravel_multi_index(parse_head(name), run.shape)
    attends = run.model.attention_mask.flat[index]
    peaks = read_attention(run, format).find_peak_tags() if attends else {}
    return {label: str(tags[index]) for label, tags in peaks.items()}


def estimate_head_effect(run: RunData, format: str, name: str, scope: Scope) -> Estimate:
    effects = run.head_effects(format)[:, *parse_head(name)]
    weights = compute_weights(run, format, scope.over, scope.group)
    return estimate_mean(effects, run.questions()["set_id"], weights)


def summarize_head(run: RunData, name: str, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """format, type, rank, n, value, low, high: one head's mean effect. Rank 1 is the largest."""
    head, rows = parse_head(name), []
    for format in scope.formats:
        means = compute_mean_effects(run, format, scope.over, scope.group)
        rank = int((means[run.model.head_mask] > means[head]).sum()) + 1
        count = select_questions(run, format, scope.over, scope.group).sum()
        estimate = estimate_head_effect(run, format, name, scope)
        rows.append((format, classify_heads(run, format)[head], rank, count, *estimate))
    return pd.DataFrame(rows, columns=["format", "type", "rank", "n", "value", "low", "high"])


@memoize_per_run
def opposing_heads(run: RunData, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """format, type, rank, n, value, low, high, name: the heads of most negative effect.

    In some format, each one's magnitude reaches that of the format's weakest top-p head.
    """
    weakest = head_lists(run, scope).groupby("format")["effect"].min()
    ratios = [
        -compute_mean_effects(run, f, scope.over, scope.group) / weakest[f] for f in scope.formats
    ]
    heads = add_head_names(create_head_grid(*run.shape)).assign(ratio=np.max(ratios, 0).ravel())
    names = heads[heads["ratio"] >= 1].nlargest(_MAX_OPPOSING_HEADS, "ratio")["name"]
    summaries = [summarize_head(run, name, scope).assign(name=name) for name in names]
    return pd.concat(summaries, ignore_index=True) if summaries else pd.DataFrame()


def effect_histogram(run: RunData, name: str, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """format, start, end, questions: one head's effects across questions, in common bins."""
    masks = {f: select_questions(run, f, scope.over, scope.group) for f in scope.formats}
    effects = {f: run.head_effects(f)[mask, *parse_head(name)] for f, mask in masks.items()}
    edges = np.histogram_bin_edges(np.concatenate([*effects.values()]).astype(float), _BIN_COUNT)
    bins = pd.DataFrame({"start": edges[:-1], "end": edges[1:]})
    counts = [
        bins.assign(format=format, questions=np.histogram(values, edges)[0])
        for format, values in effects.items()
    ]
    return pd.concat(counts, ignore_index=True)


def rank_questions(run: RunData, name: str, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """question_id, question, answer, detailed, and a column of effects for each format.

    Sorted by the head's largest absolute effect in either format. `detailed` is whether this
    head's token detail was stored for the question.
    """
    head = parse_head(name)
    table = run.questions()[["question_id", "question", "answer"]]
    detailed_ids = run.detailed_questions() if head in run.detailed_heads() else []
    effects = {format: run.head_effects(format)[:, *head] for format in scope.formats}
    table = table.assign(detailed=table["question_id"].isin(detailed_ids), **effects)
    mask = np.any([select_questions(run, f, scope.over, scope.group) for f in effects], axis=0)
    order = np.argsort(-np.abs(list(effects.values())).max(axis=0), kind="stable")
    return table.iloc[order[mask[order]]].reset_index(drop=True)


def _select_tags(tags: list[str], by_label: bool) -> np.ndarray:
    return np.flatnonzero(
        [not t.startswith(OPTION_KINDS) or t.endswith(POOLED_SUFFIXES) != by_label for t in tags]
    )
