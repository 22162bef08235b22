import csv
import io
import math
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from mcqa_core.analysis.effects import effect_maps, map_limits
from mcqa_core.analysis.lists import Scope, head_lists, side_by_side
from mcqa_core.charts.circles import layout_circles
from mcqa_core.charts.composition import depth_chart
from mcqa_core.charts.effects import head_map
from mcqa_core.charts.files import save, to_csv, to_image, to_spec
from mcqa_core.charts.intervals import interval_chart
from mcqa_core.charts.ordering import ordering_chart
from mcqa_core.charts.palette import FORMAT_COLOURS, TYPE_COLOURS, TYPE_SHAPES
from mcqa_core.charts.patching import draw_token_patching
from mcqa_core.charts.tokens import probability_chart, token_chart
from mcqa_core.charts.venn import venn_chart
from mcqa_core.errors import UserError
from tests.synthetic import synthetic_run


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    return synthetic_run(directory, layers=80, heads=64, shared=29, questions=24, detailed=0)


def test_the_map_of_a_70b_saves_all_its_cells(large):
    maps = effect_maps(large)
    chart = head_map(maps["question-first"], "question-first", map_limits(maps))
    assert to_image(chart, "svg").count(b"<path") > 80 * 64 + 80
    assert pd.read_csv(io.BytesIO(to_csv(maps["difference"]))).filter(like="H").size == 5120


@pytest.mark.parametrize("draw", [ordering_chart, venn_chart])
def test_every_head_of_a_long_list_is_named(large, draw):
    lists = head_lists(large)
    drawing = to_image(draw(lists), "svg").decode()
    assert not [name for name in lists["name"] if f">{name}<" not in drawing]


@pytest.mark.parametrize(
    ("ending", "start"), [("svg", b"<svg"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF")]
)
def test_a_chart_saves_by_its_ending(large, ending, start, tmp_path):
    save(ordering_chart(head_lists(large).query("rank < 4")), tmp_path / f"figure.{ending}")
    assert (tmp_path / f"figure.{ending}").read_bytes().startswith(start)


def test_an_unknown_ending_is_refused(large, tmp_path):
    with pytest.raises(UserError, match=r"not \.jpg"):
        save(ordering_chart(head_lists(large)), tmp_path / "figure.jpg")


@pytest.mark.parametrize("sets", ["abcde cdefgh", "ab ab", "abc xyz", "abcd b", "abcd cdef adfg"])
def test_venn_areas_are_the_sizes_of_the_sets(sets):
    sets = [set(letters) for letters in sets.split()]
    circles = layout_circles(sets)
    points = np.random.default_rng(0).uniform(-4, 4, (400_000, 1, 2))
    inside = np.linalg.norm(points - circles.centres, axis=2) < circles.radii
    assert list(math.pi * circles.radii**2) == pytest.approx(list(map(len, sets)))
    for a, b in combinations(range(len(sets)), 2):
        shared = 64 * (inside[:, a] & inside[:, b]).mean()
        assert shared == pytest.approx(len(sets[a] & sets[b]), abs=0.1)


def words_in(chart):
    return re.findall(r">([^<]+)</text>", to_image(chart, "svg").decode())


def test_a_venn_counts_each_region_and_shows_circles_that_coincide(tmp_path):
    lists = head_lists(synthetic_run(tmp_path, detailed=0))
    counts = re.findall(r"^(\d+) heads?$|\((\d+)\)$", "\n".join(words_in(venn_chart(lists))), re.M)
    assert sorted(map("".join, counts)) == ["1", "1", "5"]
    twins = venn_chart(side_by_side({"one": lists, "another": lists}), by="run")
    assert re.findall(rb'stroke-dasharray="9,(\d+)"', to_image(twins, "svg")) == [b"0", b"9"]


def test_the_mlp_axis_is_labelled_with_its_own_limit():
    grid = pd.DataFrame({"layer": [0], "H0": [0.5], "MLP": [1.57]})
    assert "1.6" in words_in(head_map(grid, "question-first", (0.5, 1.57), width=920))


@pytest.mark.parametrize("right", "ABC")
def test_label_probabilities_keep_the_labels_in_order(right):
    table = pd.DataFrame({"format": "options-first", "label": [*"ABC"], "probability": [0, 1, 0]})
    words = words_in(probability_chart(table.assign(correct=table["label"] == right)))
    assert [word[0] for word in words[:3]] == [*"ABC"]


def test_a_long_group_name_is_drawn_whole():
    name = "high_school_government_and_politics_of_the_united_states"
    table = pd.DataFrame({"group": [name], "value": 0.5, "low": 0.4, "high": 0.6})
    assert name in words_in(interval_chart(table, "group", title="Accuracy", width=920))


def test_a_prompt_without_text_keeps_its_lines():
    tags = ["preamble:0", "preamble:1", "question", "question", "label:A", "newline:A", "answer:0"]
    detail = pd.DataFrame({"token": None, "tags": [[tag] for tag in tags], "attention": 1.0})
    tokens = token_chart(detail.assign(effect=0), "question-first", "attention", 1).data
    assert list(tokens.groupby("y")["token"].sum()) == ["·↵", "?↵", "A↵", "»"]


def drawn_tokens(pieces):
    detail = pd.DataFrame({"token": pieces, "attention": 1.0, "effect": 0.5})
    return token_chart(
        detail.assign(tags=[["question"]] * len(pieces)), "options-first", "effect", 1
    )


def test_the_tokens_of_one_character_are_drawn_and_summed_as_one():
    scientist = ["👩", "", "\u200d", "🔬", ""]
    drawn = drawn_tokens(["北", "", "", "京", "", *scientist, " cafe", "\u0301", "?"]).data
    assert list(drawn["token"]) == ["北", "京", "👩\u200d🔬", "cafe\u0301", "?"]
    assert list(drawn["attention"]) == [3, 2, 5, 2, 1]


def test_code_keeps_its_lines_and_indentation():
    drawn = drawn_tokens(["if", " x", ":\n   ", " go", "\n\n", "\tend"]).data
    assert list(drawn.groupby("y")["token"].sum()) == ["ifx:↵", "···go↵", "↵", "→end"]


def test_a_chart_may_have_more_rows_than_altair_allows(large):
    assert to_spec(drawn_tokens([" word"] * 5001))["datasets"]
    lists = head_lists(large, Scope(p=1))
    both = side_by_side({"one": lists, "another": lists})
    assert len(both) > 5000 and to_spec(depth_chart(both))["datasets"]


def test_the_patching_heat_map_has_each_cell_from_the_first_changed_position():
    layers, positions = np.indices((80, 70)).reshape(2, -1)
    changes = pd.DataFrame({"layer": layers, "position": positions, "token": " x\n"})
    chart = draw_token_patching(changes.assign(change=(positions == 3) * (layers - 2.0)))
    assert [word for word in words_in(chart) if "x" in word] == [f"·x↵ {i}" for i in range(3, 70)]
    assert chart.data.loc[0, ["0", "79"]].to_list() == [-2, 77] and "−77" in words_in(chart)
    assert to_image(chart, "svg").count(b"<path") > 80 * 67
    assert "·x↵ 0" in words_in(draw_token_patching(changes.assign(change=0.0)))


def test_a_spreadsheet_takes_no_text_for_a_formula():
    frame = pd.DataFrame({"text": ["=1+1", " @x", "-2+3", "\tx", "a=b", "猫"], "number": -1.5})
    rows = list(csv.reader(io.StringIO(to_csv(frame).decode("utf-8-sig"))))[1:]
    assert rows == [[text, "-1.5"] for text in ["'=1+1", "' @x", "'-2+3", "'\tx", "a=b", "猫"]]


def test_no_two_types_or_formats_look_alike():
    colours = [*TYPE_COLOURS.values(), *FORMAT_COLOURS.values()]
    assert len(set(colours)) == len(colours)
    assert len(set(TYPE_SHAPES.values())) == len(TYPE_COLOURS)
