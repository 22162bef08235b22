"""Head lists, types and overlap measures, against known answers and plain definitions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcqa_core.analysis.attention import TagAttention
from mcqa_core.analysis.heads import Rankings, rank_heads, select_top_p
from mcqa_core.analysis.lists import compare_lists
from mcqa_core.analysis.rankings import (
    PERSISTENCE,
    compute_cosine,
    compute_list_overlap,
    compute_rank_weighted_overlap,
)

TAGS = ["template", "preamble:0", "question", "answer:0", "answer:1", "answer:2", "newline:correct"]
TAGS += [f"{kind}:{label}" for kind in ("label", "newline") for label in "ABCD"]


@pytest.mark.parametrize(("p", "count"), [(0.5, 1), (0.51, 2), (0.8, 2), (0.81, 3), (1, 3)])
def test_top_p_takes_the_fewest_heads_that_reach_p_of_the_positive_total(p, count):
    top = select_top_p(rank_heads(np.array([[2.0, -9.0, 0.0], [3.0, 5.0, -1.0]])), p)
    expected = [(1, 1, 5, 0.5), (1, 0, 3, 0.8), (0, 0, 2, 1)]
    assert list(top.itertuples(index=False, name=None)) == expected[:count]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(-1, 3), min_size=1, max_size=20), st.floats(0.05, 1))
def test_one_list_and_many_break_ties_alike(effects, p):
    expected, total = [], sum(max(effect, 0) for effect in effects)
    for head in sorted(range(len(effects)), key=lambda head: -effects[head]):
        if sum(effects[index] for index in expected) >= p * total:
            break
        expected.append(head)
    grid = np.array([effects], dtype=float)
    assert list(select_top_p(rank_heads(grid), p)["head"]) == expected
    assert list(np.flatnonzero(Rankings(grid).mask_top_p(p))) == sorted(expected)


def type_of(peaks, prompts=(9, 9, 9, 9)):
    """The type of a head whose rows peak on these tags, and higher still on the ignored ones."""
    cells = [
        (answer, tag, prompts[answer], (tag == peak) + 2 * (tag in ("template", "newline:correct")))
        for answer, peak in enumerate(peaks.split())
        for tag in TAGS
    ]
    rows = pd.DataFrame(cells, columns=["answer", "tag", "prompts", "mean"])
    means = rows[["mean"]].to_numpy(np.float32)
    return TagAttention(rows, means, means, "ABCD").assign_types()[0]


@pytest.mark.parametrize(
    ("peaks", "expected"),
    [
        ("answer:2 answer:1 answer:2 question", "late"),
        ("answer:0 answer:0 answer:0 answer:0", "constant"),
        ("newline:A newline:B newline:C newline:A", "correct-newline"),
        ("newline:A newline:B newline:A newline:A", "other"),
        ("question label:B label:C label:D", "correct-label"),
        ("label:B label:B label:B label:B", "single-answer"),
        ("label:B label:B label:B question", "other"),
        ("label:A label:B", "correct-label"),
        ("label:A question", "other"),
    ],
)
def test_a_type_follows_the_first_rule_that_fits(peaks, expected):
    assert type_of(peaks) == expected


def test_rows_with_few_prompts_are_left_out():
    assert type_of("label:A label:B question question", (5, 5, 4, 4)) == "correct-label"
    assert type_of("label:A label:B question question", (5, 4, 4, 4)) == "untyped"


def test_a_head_without_a_type_neither_agrees_nor_disagrees():
    heads = pd.DataFrame({"name": list("abcd"), "rank": range(4)})
    actual = compare_lists(
        heads.assign(type=["late", "late", "untyped", "untyped"]),
        heads.assign(type=["late", "other", "late", "untyped"]),
    )
    assert (actual.shared, actual.typed, actual.same_type) == (4, 2, 1)


@pytest.mark.parametrize(("heads", "depth"), [(40, 40), (150, 100)])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.floats(0.05, 0.99))
def test_overlap_measures_match_their_plain_definitions(heads, depth, seed, p):
    effects = np.random.default_rng(seed).normal(0.3, 1, (2, 3, heads)).astype(np.float32)
    pair = [Rankings(grid) for grid in effects]
    first, second = (set(select_top_p(rank_heads(grid[-1:]), p)["head"]) for grid in effects)
    assert compute_list_overlap(*pair, p)[-1] == len(first & second) / len(first | second)
    a, b = effects[:, -1]
    assert compute_cosine(*pair)[-1] == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)), abs=1e-6)
    depths = range(1, depth + 1)
    common = [len(set(np.argsort(-a)[:k]) & set(np.argsort(-b)[:k])) / k for k in depths]
    expected = np.average(common, weights=PERSISTENCE ** np.arange(depth))
    assert compute_rank_weighted_overlap(*pair)[-1] == pytest.approx(expected)
