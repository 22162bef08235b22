"""A printed number compares with its threshold as the unrounded one does."""

import re
from decimal import Decimal
from random import Random

import pandas as pd
import pytest

from mcqa_core.analysis.intervals import Estimate
from mcqa_core.analysis.lists import Scope
from mcqa_core.analysis.overlap import BETWEEN, CONTROL_TASK, ON_HALVES, RELIABILITY
from mcqa_core.causal.rules import Criterion
from mcqa_core.charts.accuracy import accuracy_table
from mcqa_core.charts.circuit import circuit_chart
from mcqa_core.charts.files import to_image
from mcqa_core.circuits.diagram import diagram
from mcqa_core.formatting import format_percent, format_setting, format_upper_bound
from mcqa_core.reports.accuracy import describe_low_accuracy
from mcqa_core.reports.circuits import format_faithfulness
from mcqa_core.reports.heads import describe_ordering
from mcqa_core.reports.overlap import describe_overlap
from tests.circuits.planted import Circuit
from tests.synthetic import synthetic_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Options-first accuracy is 190/192 = 98.958%."""
    plan = {"questions": 192, "accuracy": (1, 190 / 192), "circuit": Circuit()}
    return synthetic_run(tmp_path_factory.mktemp("wording"), detailed=0, **plan)


def test_a_printed_accuracy_compares_with_the_printed_threshold_as_integers_do():
    rng = Random(0)
    for _ in range(5000):
        total, per_mille = rng.randint(1, 100_000), rng.randint(250, 1000)
        correct = min(total, max(0, total * per_mille // 1000 + rng.randint(-1, 1)))
        score = Decimal(format_percent(correct / total, per_mille / 1000)[:-1])
        threshold = Decimal(format_setting(per_mille / 1000)[:-1])
        assert threshold == Decimal(per_mille) / 10
        assert score.compare(threshold) == Decimal(1000 * correct).compare(per_mille * total)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0.5625,), "56.3%"),
        ((1,), "100%"),
        ((-1e-5,), "0%"),
        ((0.98958, 0.9), "99%"),
        ((0.99996, 1), "99.996%"),
        ((0.5833, 7 / 12), "58.33%"),
        ((7 / 12, 0.5833), "58.333%"),
        ((0.1 + 0.2, 0.3), "30%"),
    ],
)
def test_a_percentage_has_more_decimals_only_where_needed(arguments, expected):
    assert format_percent(*arguments) == expected


def test_the_threshold_warning_and_table_show_a_score_below_the_threshold(run):
    assert "99% threshold: options-first scores 98.96%" in describe_low_accuracy(run, None, 0.99)
    assert "Below the 99.5% threshold" in describe_low_accuracy(run, None, 0.995)
    assert describe_low_accuracy(run, None, 190 / 192) is None
    table = pd.DataFrame(
        [{"model": "m", "domain": "d", "source": "Measured", **run.read_accuracies()}]
    )
    assert b">98.96<" in to_image(accuracy_table(table, 0.99), "svg")
    assert b"above 99.5%" in to_image(accuracy_table(table, 0.995), "svg")


def test_the_heading_names_p_unrounded(run):
    assert "87.5% of the positive effect" in describe_ordering(run, Scope(0.875))


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (Estimate(0.6, 0.503, 0.7), "60.0% (95% CI 50.3 to 70.0)"),
        (Estimate(0.4, 0.3, 0.4996), "40.00% (95% CI 30.00 to 49.96)"),
        (Estimate(0.6, 0.52, 0.7), "60% (95% CI 52 to 70)"),
    ],
)
def test_a_verdicts_interval_does_not_round_onto_its_bar(estimate, expected):
    assert str(Criterion("{}", estimate, 0.5)) == expected


def test_faithfulness_does_not_round_onto_its_threshold(run):
    row = {"value": 0.852, "low": 0.803, "high": 0.901, "counterfactual": "option swap"}
    assert format_faithfulness(row) == "85.2% (95% CI 80.3 to 90.1, option swap)"
    frames = diagram(run)
    chart = circuit_chart(*frames._replace(restored=frames.restored.assign(**row)))
    assert "restore 85.2 ± 4.9%" in to_image(chart, "svg").decode()


def test_overlaps_that_differ_clearly_are_not_printed_alike(run, monkeypatch):
    overlaps = {BETWEEN: 0.784, CONTROL_TASK: 0.779, ON_HALVES: 0.776, RELIABILITY: 0.783}
    rows = [(name, value, value, value) for name, value in overlaps.items()]
    table = pd.DataFrame(rows, columns=["comparison", "value", "low", "high"])
    monkeypatch.setattr("mcqa_core.analysis.overlap.overlap_benchmarks", lambda *_: table)
    monkeypatch.setattr(
        "mcqa_core.reports.overlap.head_lists", lambda *_: pd.DataFrame({"name": range(500)})
    )
    comparisons = re.findall(r"[\d.]+, \w+ the [\d.]+", describe_overlap(run))
    assert comparisons == ["0.784, above the 0.779", "0.776, below the 0.783"]


@pytest.mark.parametrize(("value", "expected"), [(0.0124, "0.013"), (0.1, "0.1"), (0, "0")])
def test_an_upper_bound_rounds_up(value, expected):
    assert format_upper_bound(value) == expected
