import pandas as pd
import pyarrow as pa
import pytest

from mcqa_core.analysis.logit_lens import (
    ACCURACY,
    CENTRED_LOGIT,
    deciding_layers,
    lens_by_layer,
    question_lens,
)
from mcqa_core.charts.files import to_image
from mcqa_core.charts.logit_lens import lens_chart, prompt_lens_chart
from mcqa_core.reports.heads import describe_logit_lens
from mcqa_core.run import Run
from mcqa_core.store.reader import RunReader
from mcqa_core.store.schema import LOGIT_LENS
from tests.synthetic import synthetic_run


def curve(run, measure, group=None):
    rows = lens_by_layer(run, group).query("format == 'options-first' and measure == @measure")
    return rows["value"].tolist()


def test_the_planted_layers_are_found(tmp_path):
    run = synthetic_run(tmp_path, decides=(3, 6), accuracy=(1, 0.75))
    assert curve(run, ACCURACY) == pytest.approx([0.25] * 6 + [0.75] * 2)
    assert curve(run, CENTRED_LOGIT) == pytest.approx([0] * 6 + [0.75 * 3 - 3 / 4] * 2)
    assert describe_logit_lens(run) == (
        "Of layers 0 to 7, the model decides at layer 3 under question-first and at layer 6 under "
        "options-first."
    )


def test_a_group_has_its_own_curve_and_its_own_chance(tmp_path):
    run = synthetic_run(tmp_path, options=(2, 5), groups=("two", "five"), questions=70)
    assert curve(run, ACCURACY, "two")[0] == pytest.approx(1 / 2)
    assert curve(run, ACCURACY, "five")[0] == pytest.approx(1 / 5)
    assert deciding_layers(run, "two") == {"question-first": 2, "options-first": 4}


def test_an_early_favourite_that_is_rarely_right_scores_chance(tmp_path):
    run = synthetic_run(tmp_path, questions=7, options=(4,))  # D is right once, the others twice
    assert curve(run, ACCURACY)[0] == pytest.approx(0.25)
    assert curve(run, CENTRED_LOGIT)[0] == pytest.approx(0)


def test_a_lead_that_is_lost_again_is_no_decision(tmp_path):
    stored = RunReader.open(synthetic_run(tmp_path, decides=(1, 1)).path)
    rows = stored.query("FROM results.logit_lens").to_pylist()
    for row in rows:
        row["logits"][4 * 5 : 4 * 6] = row["logits"][:4]
    tables = {t: p for t, p in stored.read_stored_tables().items() if t.name != LOGIT_LENS.name}
    run = Run.from_tables(stored.record, tables | {LOGIT_LENS: [pa.Table.from_pylist(rows)]})
    assert "at layer 6 in both formats" in describe_logit_lens(run)


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({"decides": None}, "no logit lens"),
        ({"always": 0}, "no layer decides"),
        ({"accuracy": (1, 0.25)}, "layer 2 under question-first. Under options-first it guesses."),
    ],
)
def test_no_layer_is_named_without_grounds(tmp_path, plan, words):
    assert words in describe_logit_lens(synthetic_run(tmp_path, **plan))


def test_the_charts_draw(tmp_path):
    run = synthetic_run(tmp_path, labels="QZRX")
    lens = question_lens(run, "q1", "question-first")
    top = lens.loc[lens.groupby("layer")["logit"].idxmax(), "label"]
    assert "".join(top) == "XXZZZZZZ"
    drawing = to_image(prompt_lens_chart(lens), "svg").decode()
    assert all(f">{label}<" in drawing for label in "QZRX")
    assert b"centred logit<" in to_image(lens_chart(lens_by_layer(run), CENTRED_LOGIT), "svg")


def test_labels_that_end_alike_are_named_apart_and_in_order():
    logits = [0, 0, 0, 0, 11, 0.1, 0, 0.2]
    lens = pd.DataFrame({"layer": [0] * 4 + [1] * 4, "label": list("ABCD") * 2, "logit": logits})
    named = prompt_lens_chart(lens).data.dropna().set_index("label")["named_at"]
    assert (named - named["D"]).to_dict() == pytest.approx({"A": 10.8, "D": 0, "B": -1, "C": -2})
