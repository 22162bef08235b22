"""From a planted circuit to the picture, the sentences and the verdict."""

from io import BytesIO
from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest

from mcqa_core import open_run
from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.lists import DEFAULT_SCOPE
from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.causal.verdict import evaluate_claims
from mcqa_core.charts.circuit import circuit_chart
from mcqa_core.charts.files import to_csv, to_image, to_spec
from mcqa_core.circuits.crossing import crossed
from mcqa_core.circuits.diagram import diagram, list_measured_sizes, select_head_edges
from mcqa_core.circuits.nodes import OPTION_SWAP, OTHER_QUESTION, READ_ROLES
from mcqa_core.circuits.roles import ROLE_LABELS
from mcqa_core.circuits.steps import find_stages
from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.reports import circuits as circuit_reports
from mcqa_core.reports.circuits import (
    describe_head_roles,
    describe_indirect_effect,
    describe_pairs,
    describe_stability,
    tabulate_checks,
)
from mcqa_core.reports.route import (
    describe_carried,
    describe_links,
    describe_route,
    describe_route_limits,
)
from mcqa_core.store import circuit_schema as tables
from precompute.jobs.summary import print_summary
from tests.circuits.planted import (
    ASKED,
    BRAKE,
    FETCHER,
    FOLLOWS,
    MARKER,
    READER,
    STEP_LOSSES,
    WRITER,
    Circuit,
)
from tests.synthetic import synthetic_run


def planted(folder, plan=None, **fields):
    return synthetic_run(folder, detailed=0, circuit=Circuit(**fields), **plan or {})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return planted(tmp_path_factory.mktemp("planted"), sizes=(200, 40))


def marks(chart, field):
    """The rows of the layer that has a field."""
    return next(pd.DataFrame(r) for r in to_spec(chart)["datasets"].values() if field in r[0])


def test_every_role_has_words():
    assert set(ROLE_LABELS) >= set(READ_ROLES)


def test_the_sentences_tell_the_planted_route(run):
    assert describe_route(run) == (
        "With the question first, the options read the question (layer 2). With the options first, "
        "the last tokens read the question (3). Then in both, the last tokens read the options (5) "
        "and the labels (6)."
    )
    assert describe_route(run, [QUESTION_FIRST]) == (
        "With the question first, the options read the question (layer 2) and the last tokens read "
        "the options (5) and the labels (6)."
    )
    assert describe_carried(run, [OPTIONS_FIRST]) == (
        "With the options first, the last tokens carry what is asked for from layer 4, a position "
        "from layer 6 and a label from layer 7. The label can come from L6H0, which runs earlier "
        "in step 5 (the last tokens read the labels)."
    )
    assert describe_route_limits(run, COMPARED_FORMATS) == ""


def test_each_step_has_its_cost_and_its_links(run):
    steps = run.get_circuit_steps(QUESTION_FIRST).groupby("step")
    assert steps["loss"].mean().to_dict() == pytest.approx(STEP_LOSSES)
    assert steps["nodes"].first().map(len).sum() == 200
    assert describe_links(run, QUESTION_FIRST, 3) == "the key of step 4 (60%)"
    assert describe_links(run, OPTIONS_FIRST, 3) == "the query of step 4 (60%)"


@pytest.mark.parametrize(
    ("link_losses", "expected"),
    [
        ((0, 0.5), "from step 3 (the options read the question) to step 4 (the last tokens read"),
        ((0.6, 0), "from step 4 (the last tokens read the options) to step 5 (the last tokens"),
    ],
)
def test_a_link_that_patching_does_not_confirm_is_named(link_losses, expected, tmp_path):
    assert expected in describe_route_limits(
        planted(tmp_path, link_losses=link_losses), [QUESTION_FIRST]
    )


def test_the_checks_have_the_planted_values(run):
    table = tabulate_checks(run, OPTIONS_FIRST)
    values = [cell.partition("%")[0] for cell in table["Other question"]]
    assert values == ["95", "75", "5", "60", "10", "90"]
    assert "finds 50% of the same nodes" in describe_stability(run, OPTIONS_FIRST)


def test_a_label_that_arrives_before_any_head_reads_it_is_explained(tmp_path, monkeypatch):
    monkeypatch.setitem(FOLLOWS, QUESTION_FIRST, ["own"] * 6 + ["label"] * 2)
    description = describe_carried(planted(tmp_path), [QUESTION_FIRST])
    assert description.endswith("at the latest step 4 (the last tokens read the options).")


@pytest.mark.parametrize(
    ("node", "direct_effects", "expected"),
    [
        (
            MARKER,
            (0, 0),
            "L2H1 acts through later heads. Under question-first it is in step 3 (the options read "
            "the question).",
        ),
        (READER, (2, 2), ""),
        (
            READER,
            (0.1, 2),
            "L5H3 acts through later heads. Under question-first it is in step 4 (the last tokens "
            "read the options). Under options-first, it moves the right label by +2.00 logits.",
        ),
    ],
)
def test_a_head_without_a_direct_effect_says_how_it_acts(
    node, direct_effects, expected, tmp_path, monkeypatch
):
    effects = pd.DataFrame({"format": COMPARED_FORMATS, "value": direct_effects})
    monkeypatch.setattr(circuit_reports, "summarize_head", lambda *_: effects)
    run = planted(tmp_path, sizes=(5, 5))
    assert describe_indirect_effect(run, node.component, DEFAULT_SCOPE) == expected


def test_a_few_donors_place_no_stage(tmp_path):
    few = planted(tmp_path, pairs=3)
    assert find_stages(few).empty
    assert "do not show" in describe_carried(few)
    assert "only a rough guide" in describe_pairs(few)


@pytest.mark.parametrize(
    ("size", "drawn"), [(1, [12, 12]), (24, [24, 24]), (47, [24, 40]), (200, [200, 40])]
)
def test_what_is_drawn_is_what_was_checked(run, size, drawn):
    assert list_measured_sizes(run) == [12, 24, 40, 48, 200]
    found = diagram(run, size)
    assert list(found.nodes.groupby("format", sort=False).size()) == drawn
    restored = found.restored.groupby("format", sort=False)["value"].first()
    assert list(restored) == pytest.approx([0.95 * drawn[0] / 200, 0.95 * drawn[1] / 40])


def test_steps_shared_nodes_and_confirmed_edges_are_drawn_apart(run):
    chart = circuit_chart(*diagram(run, 12))
    nodes = marks(chart, "rank").groupby("name")[["fill", "outline"]].first()
    planted_nodes = nodes.loc[[node.name for node in (ASKED, READER, WRITER, MARKER, FETCHER)]]
    assert planted_nodes["fill"].is_unique
    assert list(planted_nodes["outline"] == "currentColor") == [True] * 3 + [False] * 2
    lines = marks(chart, "about").dropna(subset="about").drop_duplicates("curve")
    status = lines["about"].str.extract(r": ([a-z ]+);", expand=False)
    assert lines.groupby(status)["dash"].agg(list).to_dict() == {
        "confirmed": ["1,0"] * 6,
        "estimated": ["1,3.5"] * 2,
        "not confirmed": ["5,4"] * 2,
    }
    svg = to_image(chart, "svg").decode()
    assert ">not patched<" in svg and svg.count('stroke-dasharray="5,4"') == 2 + 1  # and the legend
    assert list(diagram(run).steps["on_route"]) == [False, False, True, True, True, False] * 2


def test_confirmed_is_missing_exactly_where_no_patching_trial_is_stored(run):
    shipped = next(iter(read_catalog([SHIPPED]).entries.values())).open()
    for source in (run, shipped):
        stored, trials = (
            filter_format(source.read_table(table), QUESTION_FIRST)
            for table in (tables.EDGES, tables.PATHS)
        )
        edges, was_patched = source.edges(QUESTION_FIRST), stored["edge"].isin(trials["edge"])
        assert list(edges["confirmed"].notna()) == list(was_patched) and not was_patched.all()
        assert edges["confirmed"].dtype == "boolean"
        assert len(edges[edges["confirmed"]]) == edges["confirmed"].sum() > 0
        assert pd.read_csv(BytesIO(to_csv(edges)))["confirmed"].count() == was_patched.sum()


@pytest.mark.parametrize("width", [280, 440, 700, 920])
@pytest.mark.parametrize(("size", "box"), [(24, (20, 15)), (48, (20, 15)), (200, (6, 6))])
def test_no_node_covers_another_or_leaves_the_picture(run, width, size, box):
    nodes = marks(circuit_chart(*diagram(run, size), width=width), "rank")
    assert nodes["x"].between(box[0] / 2, width - box[0] / 2).all()
    nodes["height"] = nodes["head_name"].notna().map({True: box[1], False: 2})
    for (x, y, height), other in combinations(nodes[["x", "y", "height"]].to_numpy(), 2):
        assert abs(x - other[0]) >= box[0] or abs(y - other[1]) >= (height + other[2]) / 2


def test_the_prompt_runs_across_and_the_layers_up(run):
    nodes = marks(circuit_chart(*diagram(run, 12)), "rank").set_index(["format", "name"])
    asked, marker, reader = (nodes.loc[QUESTION_FIRST, n.name] for n in (ASKED, MARKER, READER))
    assert asked["x"] < marker["x"] < reader["x"] and asked["y"] > marker["y"] > reader["y"]
    second = nodes.loc[OPTIONS_FIRST]
    assert (
        second["x"][second.index.str.contains("@(?:label|words|newline)")].max()
        < second["x"][ASKED.name]
    )


def test_the_picture_saves_with_what_it_restores(run):
    chart = circuit_chart(*diagram(run, 24))
    svg = to_image(chart, "svg").decode()
    assert "The 24 drawn restore 57 ± 1% (option swap)" in svg and "All 40 restore 95 ± 1%" in svg
    assert f"3. the options read the question ({MARKER.component})" in svg
    assert ">the options read themselves<" in svg and ">90%<" in svg
    assert to_image(chart, "pdf", 5.5).startswith(b"%PDF")


def test_the_picture_opens_on_each_whole_circuit(run):
    assert list(diagram(run).nodes.groupby("format", sort=False).size()) == [200, 40]


def test_a_circuit_that_was_ranked_by_gradients_still_shows():
    run = open_run(Path(__file__).with_name("release-0.2.0.duckdb"))  # of `built.model`
    assert describe_route(run) == (
        "In both formats, the last tokens read the question (layer 0) and the options (1)."
    )
    frames = diagram(run)
    assert frames.nodes["head"].isna().any() and frames.steps["loss"].isna().all()
    assert "drawn restore" in to_image(circuit_chart(*frames), "svg").decode()
    assert "their steps were not patched" in describe_route_limits(run, COMPARED_FORMATS)
    assert len(tabulate_checks(run, QUESTION_FIRST)) == 3
    assert run.get_circuit_links(QUESTION_FIRST).empty


def test_a_format_in_which_the_model_guesses_has_nodes_but_no_route(tmp_path):
    found = diagram(planted(tmp_path, {"accuracy": (1, 0.25)}))
    assert set(found.steps["format"]) == set(found.stages["format"]) == {QUESTION_FIRST}
    assert OPTIONS_FIRST in set(found.nodes["format"])


def test_a_head_knows_who_feeds_it_and_whom_it_feeds(run):
    edges = select_head_edges(run, QUESTION_FIRST, READER.component)
    assert edges[["feeds_it", "other", "input", "status"]].to_numpy().tolist() == [
        [True, MARKER.name, "key", "confirmed"],
        [False, WRITER.name, "query", "confirmed"],
        [False, BRAKE.name, "value", "estimated"],
    ]
    assert describe_head_roles(run, OPTIONS_FIRST, FETCHER.component).startswith(
        "At the last token it is node 2 of 40. There it reads the question. It is in step 3"
    )
    assert "against the answer" in describe_head_roles(run, OPTIONS_FIRST, BRAKE.component)


def test_the_crossed_figure_is_a_part_of_what_the_own_heads_restore(tmp_path):
    found = crossed(planted(tmp_path, other_heads=(0.1, 0.45, 1))).set_index(
        ["format", "counterfactual"]
    )
    assert list(found.loc[[(QUESTION_FIRST, OTHER_QUESTION)], "value"]) == pytest.approx(
        [0.2, 0.5, 1]
    )
    assert list(found.loc[OPTIONS_FIRST, "value"]) == pytest.approx([1] * 6)


@pytest.mark.parametrize(
    ("plan", "fields", "outcome", "words"),
    [
        ({}, {}, "supported", "12 heads found under options-first restore 100%"),
        ({}, {"other_heads": (0, 0.45, 1)}, "contradicted", "(counterfactual: other question)"),
        # Only the smallest faithful number of heads counts.
        ({}, {"other_heads": (0, 0.9, 0.1)}, "supported", "as its own best 6 "),
        ({}, {"own_heads": (0.1, 0.7, 1), "other_heads": (0, 0, 1)}, "supported", "36 heads found"),
        ({}, {"other_heads": (0, 0.72, 1)}, "undecided", "Raise --circuit-limit"),
        ({}, {"own_heads": (0.1, 0.2, 0.7)}, "undecided", "up to 18 heads of its own"),
        ({}, {"pairs": 6}, "undecided", "Fewer than 8"),
        ({}, {"counterfactuals": (OPTION_SWAP,)}, "supported", "blind to what encodes the"),
        ({"accuracy": (1, 0.25)}, {}, "not tested", "guesses under options-first"),
    ],
)
def test_is_it_one_circuit(plan, fields, outcome, words, tmp_path):
    ruling = {c.name: r for c, r in evaluate_claims(planted(tmp_path, plan, **fields))}[
        "one circuit"
    ]
    assert ruling.outcome == outcome and words in ruling.explanation


def test_the_terminal_says_what_fell_short(tmp_path, capsys):
    plan = {"accuracy": (1, 0.25)}
    print_summary(planted(tmp_path, plan, restores=0.5, carried=False))
    said = " ".join(capsys.readouterr().out.split())
    assert "incomplete: 60 nodes, 7.1% of all, restore 50% (95% CI 49 to 51, option swap)" in said
    assert "Of 64 questions, 64 had the option swap" in said
    assert "Left out: what is carried" in said
    assert "With the question first" in said and "With the options first" not in said


def test_a_run_with_a_circuit_comes_first_and_one_without_says_what_it_lacks(tmp_path):
    plain = synthetic_run(tmp_path, detailed=0, questions=128)
    found = planted(tmp_path)
    assert list(read_catalog([tmp_path]).entries) == [found.record.id, plain.record.id]
    with pytest.raises(UserError, match="--circuit"):
        diagram(plain)
