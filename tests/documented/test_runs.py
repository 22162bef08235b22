"""The documented API of `mcqa_core`, on a shipped run."""

import duckdb
import numpy as np
import pytest

import mcqa_core
from mcqa_core.analysis import accuracy, floor, label_bias, lists, logit_lens, overlap
from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.causal.verdict import evidence, verdict
from mcqa_core.charts import latex, sizing
from mcqa_core.charts.accuracy import accuracy_table
from mcqa_core.charts.files import save
from mcqa_core.charts.ordering import ordering_chart
from mcqa_core.errors import UserError
from mcqa_core.published import published_accuracy, published_lists
from tests.diagnosis.planted import add_diagnosis
from tests.documented.calls import CHARTS, FORMAT, FRAMES, draw_circuit

PROMPT, NODE = "question_id format", "format layer head role"
STORED_COLUMNS = {
    "run": "format_version record",
    "questions": "question_id set_id group_name n_options answer question options passage item_id",
    "prompts": f"{PROMPT} text logits predicted label_probability",
    "effects": f"{PROMPT} heads mlps embedding biases remainder centred_logit",
    "logit_lens": f"{PROMPT} logits",
    "tag_attention": "format answer tag prompts mean total",
    "tokens": f"{PROMPT} pieces tags",
    "token_detail": f"{PROMPT} layer head attention effect",
    "clean": f"{PROMPT} logits",
    "option_swap": f"{PROMPT} donor_id tokens first_layer last_layer logits",
    "blind_options": f"{PROMPT} hidden hidden_tokens logits",
    "mark": "site layer token direction",
    "probe": f"{PROMPT} half layer picked",
    "steering": f"{PROMPT} half site layer direction target logits",
    "negation": f"{PROMPT} set_id answer group_name polarity question options projections logits",
    "negation_patching": f"{PROMPT} set_id answer donor_id patched layers heads logits",
    "necessity": f"{PROMPT} condition logits",
    "transplant": f"{PROMPT} condition donor_id logits",
    "conflict": f"{PROMPT} strength target logits",
    "transfer": f"{PROMPT} source picked direction target logits",
    "query_key": "set_id format layer head feature lookup interaction",
    "ablation": f"{PROMPT} chosen_in heads k logits",
    "patching": f"{PROMPT} donor_id exchanged layer head total direct listed",
    "circuit_pairs": f"{PROMPT} counterfactual half other donor_id available",
    "circuit_nodes": f"{NODE} score in_circuit of_nodes learned_score second_rank step step_reads",
    "circuit_trials": f"{PROMPT} counterfactual circuit unit size half metric prompt_metric "
    "counterfactual_metric agrees",
    "circuit_steps": f"{PROMPT} counterfactual step target_step input metric prompt_metric "
    "counterfactual_metric",
    "circuit_edges": "format edge input score source_layer source_head source_role target_layer "
    "target_head target_role",
    "circuit_paths": f"{PROMPT} counterfactual edge effect",
    "circuit_reads": f"{NODE} reads score",
    "circuit_carried": f"{PROMPT} layer donor_id outcome",
    "diagnosis_rotations": "question_id rotation option_order logits",
    "diagnosis_cloze": "question_id log_likelihoods per_character",
    "diagnosis_probe": "question_id layer scores",
}


def find_shipped_file(domain):
    return next(SHIPPED.glob(f"smollm2-1.7b-instruct-{domain}-8bit-*.duckdb"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A shipped run, plus two groups, a diagnosis, and its own steering trials as a transfer."""
    shipped = mcqa_core.open_run(find_shipped_file("token-match"))
    path = shipped.save(tmp_path_factory.mktemp("results"))
    with duckdb.connect(path) as connection:
        connection.execute(
            """UPDATE questions SET group_name = if(rowid % 2, 'odd', 'even');
               CREATE TABLE transfer AS SELECT * EXCLUDE (half, site, layer), 'other' AS source,
               0 AS picked FROM steering WHERE half = 'report'"""
        )
    return mcqa_core.open_run(add_diagnosis(path))


def render_svg(chart, directory, **options):
    save(chart, directory / "chart.svg", **options)
    return (directory / "chart.svg").read_text()


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_has_rows_and_its_columns(run, name):
    compute, columns = FRAMES[name]
    frame = compute(run)
    assert len(frame) and set(columns.split()) <= set(frame)
    if "low" in frame:
        estimate = frame.iloc[:, list(frame).index("low") - 1]
        assert not (frame["low"] > frame["high"]).any() and np.isfinite(estimate).any()


@pytest.mark.parametrize(("name", "draw", "expected"), CHARTS, ids=[row[0] for row in CHARTS])
def test_a_chart_draws_its_frame(run, name, draw, expected, tmp_path):
    assert expected in render_svg(draw(FRAMES[name][0](run)), tmp_path)


def test_the_circuit_chart_draws_the_diagram(run, tmp_path):
    assert "The 24 drawn restore" in render_svg(draw_circuit(run), tmp_path)


def test_the_effects_add_up_to_the_logit(run):
    parts = run.add_up().query("format == @FORMAT")
    total = run.head_effects(format=FORMAT).sum((1, 2)) + run.mlp_effects(format=FORMAT).sum(1)
    total += parts[["embedding", "biases", "remainder"]].sum(axis=1)
    assert list(total) == pytest.approx(list(parts["centred_logit"]), abs=0.01)


def test_a_saved_run_has_the_documented_tables(run, tmp_path):
    path = run.save(path=tmp_path)
    assert mcqa_core.open_run(path).path == path != run.path
    assert mcqa_core.open_run(path).record == run.record
    with duckdb.connect(path, read_only=True) as connection:
        for table, columns in STORED_COLUMNS.items():
            assert set(connection.table(table).columns) == set(columns.split()), table


def test_the_statistics_without_a_chart(run):
    first, second, _ = accuracy.accuracy(run)["value"]
    assert accuracy.accuracy_gap(run).value == pytest.approx(first - second)
    cost = label_bias.prior_cost(run, FORMAT)
    scores = label_bias.accuracy_without_bias(run).query("format == @FORMAT")["value"]
    assert cost.value == pytest.approx(scores.iloc[-1] - scores.iloc[0])
    head_lists = lists.head_lists(run)
    names = [set(rows["name"]) for _, rows in head_lists.groupby("format")]
    expected = len(set.intersection(*names)) / len(set.union(*names))
    assert overlap.format_overlap(run).value == pytest.approx(expected)
    assert lists.agreements(head_lists, head_lists)[FORMAT].jaccard == 1
    assert 0 < logit_lens.deciding_layers(run)[FORMAT] < 24
    assert floor.objection(run.record, mcqa_core.open_run(find_shipped_file("line-label"))) is None


def test_the_verdict_and_its_evidence(run):
    claims = ["not necessary", "exists", "carries", "encodes correctness", "one circuit"]
    assert list(verdict(run)) == claims
    assert verdict(run)["not necessary"] == "supported" and evidence(run).lead_kept.low > 0.5


def test_a_figure_and_a_table_for_a_paper(run, tmp_path):
    chart = ordering_chart(lists.head_lists(run))
    svg = render_svg(chart, tmp_path, width=3.3, title="Heads", subtitle=run.record.name)
    assert 'width="237.6pt"' in svg and ">Heads<" in svg
    pixels = 500
    assert sizing.resized(chart, pixels).width <= pixels < chart.width
    assert r"\caption{Scores." in latex.to_latex(accuracy.accuracy(run), caption="Scores.")


def test_the_catalog_and_the_published_figures(run, tmp_path):
    catalog = read_catalog([run.path])
    assert catalog.verdicts()["carries"].item() == verdict(run)["carries"]
    figures = catalog.get_key_figures().set_index(["claim", "condition"])["value"]
    assert figures["not necessary"].tolist() == accuracy.accuracy(run)["value"].tolist()
    steered = run.steering().query("half == 'report'").set_index("direction")["follows"]
    assert figures["carries", "answer direction"] == steered["probe"]
    assert "token-match" in render_svg(accuracy_table(catalog.accuracy()), tmp_path)
    assert "Llama-3.2-3B" in render_svg(accuracy_table(published_accuracy()), tmp_path)
    published = published_lists()["published-llama-3.2-3b-token-match"].head_lists()
    assert set(published) == set(lists.head_lists(run))


def test_bad_input_raises_a_user_error(tmp_path):
    with pytest.raises(UserError, match="absent"):
        mcqa_core.open_run(tmp_path / "absent.duckdb")
    assert mcqa_core.errors.UserError is UserError
