"""The statistics of whole runs whose answers were planted."""

import numpy as np
import pandas as pd
import pytest

from mcqa_core import open_run
from mcqa_core.analysis.accuracy import accuracy, accuracy_gap, group_accuracy, label_recall
from mcqa_core.analysis.attention import classify_heads, read_attention
from mcqa_core.analysis.averages import compute_mean_effects
from mcqa_core.analysis.heads import add_head_names, rank_heads, select_top_p
from mcqa_core.analysis.lists import (
    Scope,
    agreements,
    compare_formats,
    count_questions,
    head_lists,
    missing_heads,
)
from mcqa_core.analysis.outcomes import find_questions
from mcqa_core.analysis.overlap import (
    BETWEEN,
    CONTROL_TASK,
    ON_HALVES,
    RELIABILITY,
    head_stability,
    overlap_benchmarks,
    overlap_measures,
)
from mcqa_core.analysis.profiles import head_attention
from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.published import published_lists
from mcqa_core.reports.heads import build_headline
from mcqa_core.reports.overlap import describe_comparison, describe_overlap
from tests.synthetic import TYPES, Plan, synthetic_run, write_synthetic


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("planted")


@pytest.fixture(scope="module")
def run(directory):
    return synthetic_run(directory, groups=("even", "odd"), detailed=1)


@pytest.fixture(scope="module")
def control(directory):
    return synthetic_run(directory, domain="line-label", shift=3, detailed=1)


def test_accuracy_and_its_parts(run):
    assert list(accuracy(run)["value"]) == [1, 60 / 64, 0.25]
    assert accuracy_gap(run).value == 4 / 64
    assert list(label_recall(run).query("format == 'options-first'")["value"]) == [15 / 16] * 4
    assert list(group_accuracy(run)["value"]) == [1, 1, 1, 28 / 32]
    assert list(find_questions(run, show="flips")["question_id"]) == ["q60", "q61", "q62", "q63"]


@pytest.mark.parametrize(
    ("scope", "sizes"),
    [
        ({}, [64, 64]),
        ({"over": "correct"}, [64, 60]),
        ({"over": "both"}, [60, 60]),
        ({"over": "all", "group": "odd"}, [32, 32]),
    ],
)
def test_the_scope_chooses_the_questions(run, scope, sizes):
    assert count_questions(run, Scope(**scope)) == sizes


@pytest.mark.parametrize("format", COMPARED_FORMATS)
def test_the_planted_heads_lead_with_their_types(run, format):
    heads = head_lists(run).query("format == @format")
    assert list(heads["name"]) == Plan().names(format)
    assert tuple(heads["type"][:5]) == TYPES


def test_overlap_lies_between_its_floor_and_its_ceiling(run, control):
    actual = overlap_benchmarks(run, control).set_index("comparison")["value"].to_dict()
    # The control's lists hold 3 of the run's 6 question-first heads, and 3 of its options-first.
    expected = {RELIABILITY: 1, ON_HALVES: 5 / 7, BETWEEN: 5 / 7, CONTROL_TASK: 3 / 9}
    assert actual == pytest.approx(expected)
    assert "0.71, above the 0.33" in describe_overlap(run, control)


@pytest.mark.parametrize(
    ("heads_apart", "reach", "clear"),
    [(0.1, 0, False), (0.9, 0, False), (1, 0, True), (1, 0.2, False)],
)
def test_overlaps_differ_clearly_from_one_head_apart(run, monkeypatch, heads_apart, reach, clear):
    step = heads_apart / 7  # the run's two lists hold 7 heads
    values = {
        CONTROL_TASK: 5 / 7 - step,
        BETWEEN: 5 / 7,
        ON_HALVES: 5 / 7,
        RELIABILITY: 5 / 7 + step,
    }
    rows = [(name, value, value - reach, value + reach) for name, value in values.items()]
    benchmarks = pd.DataFrame(rows, columns=["comparison", "value", "low", "high"])
    monkeypatch.setattr("mcqa_core.analysis.overlap.overlap_benchmarks", lambda *_: benchmarks)
    sentence, hedge = describe_overlap(run), "" if clear else "not clearly "
    assert f"0.71, {hedge}above the" in sentence and f"0.71, {hedge}below the" in sentence


def test_late_heads_can_be_left_out(run):
    jaccards = overlap_measures(run).query("measure == 'Jaccard'")["value"]
    late = np.any([classify_heads(run, format) == "late" for format in COMPARED_FORMATS], axis=0)
    first, second = (
        set(
            add_head_names(
                select_top_p(rank_heads(compute_mean_effects(run, format) * ~late), 0.8)
            )["name"]
        )
        for format in COMPARED_FORMATS
    )
    assert list(jaccards) == pytest.approx([5 / 7, len(first & second) / len(first | second)])


def test_a_head_of_one_format_is_stable_there_and_differs_clearly(run):
    row = head_stability(run).set_index("name").loc[Plan().names("question-first")[-1]]
    assert (row["question-first"], row["options-first"]) == (1, 0)
    assert 0.8 < row["low"] < row["difference"] < row["high"] < 1.1


def test_two_runs_are_compared_head_by_head(run, control):
    actual = agreements(head_lists(run), head_lists(control))["question-first"]
    assert (actual.shared, actual.either, actual.rank) == (3, 9, pytest.approx(1))
    missing = missing_heads(run, head_lists(control))
    assert len(missing) == 6 and (missing["rank_here"].dropna() > 6).all()


def test_a_heads_tags_keep_the_prompts_order_where_a_label_lacks_one():
    run = open_run(next(SHIPPED.glob("*-1.7b-instruct-addition-*.duckdb")))
    cells = head_attention(run, "question-first", "L22H9")
    shown = list(cells["tag"].unique())
    assert cells["tag"].value_counts().nunique() > 1
    assert shown == [tag for tag in read_attention(run, "question-first").tags if tag in shown]


def test_a_tie_between_types_is_named(run):
    lists = head_lists(run).query("rank <= 2")
    assert "“correct-newline” and “late”, equally" in describe_comparison(lists, lists, False)


def test_the_published_lists_overlap_as_the_post_says():
    lists = [item.head_lists() for item in published_lists().values()]
    overlaps = [round(compare_formats(frame).jaccard, 2) for frame in lists]
    assert overlaps == [0.73, 0.64, 0.78]


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({"accuracy": (0, 0)}, "answers nothing right in both formats"),
        ({"accuracy": (0.3, 0.3)}, "is not clearly above chance in either format"),
        ({"always": 0}, "always answers A in both formats"),
        ({"accuracy": (1, 0.3)}, "above chance under options-first (balanced accuracy 29.7%)"),
    ],
)
def test_a_guessing_model_is_called_one(plan, words, tmp_path):
    assert words in build_headline(synthetic_run(tmp_path, detailed=0, **plan))


def test_the_default_run_is_the_one_that_shows_most_of_the_argument(tmp_path):
    plans = [{"domain": "line-label"}, {"accuracy": (0.8, 0.5)}, {"has_text": False}, {}]
    ids = [write_synthetic(tmp_path, questions=16, detailed=0, **plan).stem for plan in plans]
    assert list(read_catalog([tmp_path]).entries) == ids[::-1]
