"""A figure that is saved for a paper fits the page, and states what it omits."""

import importlib
import inspect
import pkgutil
import re

import altair as alt
import numpy as np
import pandas as pd
import pytest

from mcqa_core import charts
from mcqa_core.analysis.lists import Scope, head_lists, side_by_side, type_shares
from mcqa_core.charts import accuracy, answers, attention, composition, diagnosis, effects, tokens
from mcqa_core.charts.circuit import circuit_chart
from mcqa_core.charts.files import to_image
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.ordering import ordering_chart
from mcqa_core.charts.overlap import stability_chart
from mcqa_core.charts.patching import draw_token_patching
from mcqa_core.charts.style import apply_style
from mcqa_core.charts.venn import venn_chart
from mcqa_core.circuits.diagram import diagram
from mcqa_core.errors import UserError
from tests.circuits.planted import Circuit
from tests.synthetic import synthetic_run

FORMAT, ROW_COUNT = "question-first", 70
NAMES = [f"row{index}" for index in range(ROW_COUNT)]
NUMERIC_COLUMNS = (
    "value low high chance effect before probability logit difference mean share attention change "
    "question-first options-first"
)
FRAME = pd.DataFrame(
    dict.fromkeys(("name", "label", "option", "group", "model", "tag"), NAMES)
    | dict.fromkeys(NUMERIC_COLUMNS.split(), np.linspace(0.9, 0.1, ROW_COUNT))
    | {"type": "other", "cause": "label bias", "n": 9, "off": False, "peak": False, "layer": 0}
    | {"domain": "vocab", "source": "Measured", "position": range(ROW_COUNT)}
    | {"token": [f"{name}\n" for name in NAMES], "tags": [["question"]] * ROW_COUNT}
)
"""Has the columns of every chart that draws a row for each record."""
ROW_CHARTS = {
    interval_chart: lambda draw: draw(FRAME, "name", title="Value"),
    accuracy.accuracy_table: lambda draw: draw(FRAME),
    answers.options_chart: lambda draw: draw(FRAME, FORMAT, "row0"),
    answers.heads_chart: lambda draw: draw(FRAME, FORMAT, (0, 1)),
    attention.heads_by_tags: lambda draw: draw(FRAME.assign(tag="question"), FORMAT),
    attention.labels_by_tags: lambda draw: draw(FRAME.assign(label="A"), FORMAT),
    diagnosis.group_cause_chart: lambda draw: draw(FRAME),
    stability_chart: lambda draw: draw(FRAME),
    draw_token_patching: lambda draw: draw(FRAME),
    tokens.token_chart: lambda draw: draw(FRAME, FORMAT, "attention", 1),
}
LIST_CHARTS = (ordering_chart, venn_chart)
RUN_CHARTS = (ordering_chart, composition.depth_chart, composition.type_chart)
BOUNDED_HEIGHT_CHARTS = (
    "band_chart cause_chart curve_chart effect_scatter faithfulness_chart head_map "
    "probability_chart"
)


def render_for_page(chart, inches):
    """The SVG's texts, after checking its printed height and font size."""
    svg = to_image(chart, "svg", inches, "A title", "A subtitle of three lines. " * 5).decode()
    assert float(re.search(r'height="([\d.]+)pt"', svg)[1]) <= 8.5 * 72
    points_per_pixel = 72 * inches / float(re.search(r'viewBox="0 0 (\S+)', svg)[1])
    assert points_per_pixel * min(map(float, re.findall(r'font-size="(\S+)px', svg))) >= 7
    return "\n".join(re.findall(r">([^<]+)</t(?:ext|span)>", svg))


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lists")
    run = synthetic_run(directory, layers=24, heads=32, shared=9, questions=24, detailed=0)
    return head_lists(run, Scope(p=1))


def test_every_resizable_chart_is_tested_or_has_a_bounded_height():
    names = (module.name for module in pkgutil.iter_modules(charts.__path__, "mcqa_core.charts."))
    resizable = {
        name
        for module in map(importlib.import_module, names)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__code__.co_name == "draw_resizable"
    }
    tested = {draw.__name__ for draw in (*ROW_CHARTS, *LIST_CHARTS, *RUN_CHARTS, circuit_chart)}
    assert resizable - tested == set(BOUNDED_HEIGHT_CHARTS.split())


@pytest.mark.parametrize("draw", ROW_CHARTS)
def test_a_long_chart_fills_the_page_and_counts_its_rows(draw):
    text = render_for_page(ROW_CHARTS[draw](draw), 3.3)
    stated_count = int(re.search(rf"(\d+) of {ROW_COUNT} ", text)[1])
    assert stated_count == len(set(re.findall(r"row\d+", text))) >= 14


@pytest.mark.parametrize("draw", ROW_CHARTS)
def test_a_chart_that_fits_has_no_note(draw):
    chart = ROW_CHARTS[draw](lambda frame, *args, **kwargs: draw(frame[:5], *args, **kwargs))
    text = render_for_page(chart, 5.5)
    assert set(re.findall(r"row\d+", text)) == set(NAMES[:5]) and " of 5 " not in text


@pytest.mark.parametrize("inches", [3.3, 7])
@pytest.mark.parametrize("draw", LIST_CHARTS)
def test_each_head_of_a_list_is_named_or_counted(lists, draw, inches):
    text = render_for_page(draw(lists), inches)
    count = len(re.findall(r"L\d+H\d+", text)) + sum(map(int, re.findall(r"and (\d+) more", text)))
    assert count == (len(lists) if draw is ordering_chart else lists["name"].nunique())


@pytest.mark.parametrize("draw", RUN_CHARTS)
def test_many_runs_are_counted(lists, draw):
    runs = side_by_side(dict.fromkeys(NAMES[:12], lists[lists["rank"] <= 8]))
    text = render_for_page(draw(type_shares(runs) if draw is composition.type_chart else runs), 3.3)
    assert int(re.search(r"first (\d+) of 12 ", text)[1]) == len(set(re.findall(r"row\d+", text)))


def test_a_circuit_keeps_every_node(tmp_path):
    frames = diagram(synthetic_run(tmp_path, detailed=0, circuit=Circuit(sizes=(200, 96))))
    chart = circuit_chart(*frames)
    assert "are omitted" in render_for_page(chart, 3.3).replace("\n", " ")
    shortest = to_image(chart.redraw(max_rows=1), "svg").decode()
    assert len(re.findall(r'<path aria-label="[^"]*node: ', shortest)) == 200 + 96


@pytest.mark.parametrize("inches", [3.3, 7])
def test_the_map_of_a_deep_model_fits(inches):
    grid = pd.DataFrame({"layer": range(126), "H0": 0.5, "MLP": 1.0})
    assert "MLP" in render_for_page(effects.head_map(grid, FORMAT, (1, 1)), inches)


def test_a_chart_that_cannot_shrink_is_refused():
    chart = apply_style(alt.Chart(FRAME[["value"]]).mark_point(), (300, 2000), fit=True)
    with pytest.raises(UserError, match=r"does not fit 3\.3 x 8\.5 inches"):
        to_image(chart, "svg", 3.3)
