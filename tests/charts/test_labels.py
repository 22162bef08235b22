"""Distinct names stay distinct where a chart shortens them."""

import html
import random
import re

import pandas as pd
import pytest
from rich.cells import cell_len

from mcqa_core.analysis.lists import head_lists, side_by_side, type_shares
from mcqa_core.charts.accuracy import accuracy_table
from mcqa_core.charts.answers import options_chart
from mcqa_core.charts.checkpoints import checkpoint_accuracy_chart
from mcqa_core.charts.composition import type_chart
from mcqa_core.charts.diagnosis import group_cause_chart
from mcqa_core.charts.effects import effect_scatter
from mcqa_core.charts.files import to_image
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.labels import shorten_labels
from mcqa_core.charts.ordering import ordering_chart
from mcqa_core.charts.sizing import resized
from mcqa_core.charts.tokens import token_chart
from mcqa_core.charts.venn import venn_chart
from tests.synthetic import synthetic_run

FORMAT = "question-first"
PREFIX = (
    "The rate of the reaction depends on the temperature of the liquid in the flask, and so it "
)
NAMES = [f"{PREFIX}{verb} as the {PREFIX.lower()}" for verb in ("grows", "drops")]
FRAME = pd.DataFrame(
    dict.fromkeys(("option", "group", "run", "model", "domain"), NAMES)
    | dict.fromkeys(("value", "low", "high", "chance", "probability", "before", "logit"), 0.5)
    | dict.fromkeys(("x", "y", FORMAT, "options-first"), 0.5)
    | {"label": ["A", "B"], "format": FORMAT, "cause": "label bias", "n": 9}
    | {"name": "L0H0", "type": "other", "source": "Measured"}
)
CHARTS = {
    "options": lambda _: options_chart(FRAME, FORMAT, "A"),
    "intervals": lambda _: interval_chart(FRAME, "group", title="Accuracy"),
    "causes": lambda _: group_cause_chart(FRAME),
    "checkpoints": lambda _: checkpoint_accuracy_chart(FRAME),
    "models": lambda _: accuracy_table(FRAME.assign(domain="vocab")),
    "domains": lambda _: accuracy_table(FRAME.assign(model="model")),
    "scatter": lambda _: effect_scatter(FRAME, *NAMES),
    "panels": ordering_chart,
    "columns": lambda lists: ordering_chart(lists, panel="format", side="run"),
    "venn": lambda lists: venn_chart(lists, by="run"),
    "types": lambda lists: type_chart(type_shares(lists)),
}


def list_texts(chart):
    svg = to_image(chart, "svg").decode()
    return [html.unescape(text) for text in re.findall(r">([^<]+)</t(?:ext|span)>", svg)]


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    run = synthetic_run(tmp_path_factory.mktemp("run"), detailed=0)
    return side_by_side(dict.fromkeys(NAMES, head_lists(run)))


@pytest.mark.parametrize("width", [330, 920])
@pytest.mark.parametrize("kind", CHARTS)
def test_a_chart_shows_the_word_in_which_two_long_names_differ(lists, kind, width):
    text = " ".join(list_texts(resized(CHARTS[kind](lists), width)))
    assert "grows" in text and "drops" in text


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["short", "a long label that is cut at its end"], ["short", "a long label that…"]),
        (["a shared long prefix one", "a shared long prefix two"], ["a sha…one", "a sha…two"]),
        (["x = 1", "x  =\n1"], ["x = 1", "x = 1 (2)"]),
        (["北京是中华人民共和国的首都"], ["北京是中华人民共…"]),
    ],
)
def test_shortened_labels(labels, expected):
    assert list(shorten_labels(labels, 18 * 6).values()) == expected


def test_distinct_labels_stay_distinct_and_short():
    rng, words = random.Random(0), ["a", "b", " ", "…", " (2)", "猫", "a long common part "]
    for _ in range(300):
        labels = {"".join(rng.choices(words, k=rng.randrange(12))) for _ in range(10)}
        max_cells = rng.randrange(6, 40)
        texts = shorten_labels(sorted(labels), 6 * max_cells).values()
        assert len(set(texts)) == len(labels)
        assert max(map(cell_len, texts)) <= max_cells + len(" (10)")


def test_equal_options_keep_a_bar_each_and_quotes_stay_text():
    option = "\"]' \\ datum.value <b>"
    texts = list_texts(options_chart(FRAME.assign(option=option), FORMAT, "A"))
    assert texts == [f"A) {option}", f"B) {option}", "50.0%", "50.0%"]


def test_a_token_wider_than_a_line_wraps():
    detail = pd.DataFrame({"token": ["x" * 99 + "y"], "tags": [["question"]], "attention": 1.0})
    chart = token_chart(detail.assign(effect=0), FORMAT, "attention", 1, width=300)
    assert chart.data["token"].sum() == "x" * 99 + "y" and chart.data["end"].max() <= 300
