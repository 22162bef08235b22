"""The stored trials that find, move and plant the mark, against ordinary hooks."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn.functional import normalize

from mcqa_core.causal.answer_direction import SITES, Location, read_location
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.store.causal_schema import CONFLICT, NECESSITY, PROBE, STEERING, TRANSPLANT
from precompute.passes.causal.answer_direction import AnswerDirection
from precompute.passes.causal.scan import select_direction
from precompute.passes.sampling import create_rng
from tests.causal.redo import LAYERS, SITE_TAGS, TOLERANCE


def random_like(mark, *purpose):
    random = create_rng(0, *purpose)
    noise = {
        kind: torch.tensor(random.standard_normal(len(v), np.float32)) for kind, v in mark.items()
    }
    return {kind: own * mark[kind].norm() / own.norm() for kind, own in noise.items()}


def test_the_stored_direction_is_the_mean_difference(study):
    stored = np.stack(study.run.mark()["direction"])
    assert_allclose(stored, torch.stack(list(study.mark().values())), **TOLERANCE)


def test_the_probe_picks_the_option_furthest_along_it(study):
    for row in (row for row in study.rows(PROBE) if row.layer):
        scores = sum(
            study.resids(row.question_id, row.format, row.layer, kind) @ direction
            for kind, direction in study.mark(layer=row.layer).items()
        )
        assert row.picked == scores.argmax()


def test_under_options_first_the_probe_scores_exactly_chance(study):
    curve = study.run.probe().query("format == 'options-first'")
    assert curve["accuracy"].tolist() == [0.25] * LAYERS


def test_steering_aims_at_every_wrong_option_in_four_ways(study):
    rows = study.rows(STEERING)
    assert len({(row.question_id, row.target, row.direction) for row in rows}) == 4 * 3 * 4
    for row in rows:
        assert row.target != row.answer
        mark, strengths = study.mark(), {row.target: 1, row.answer: -1}
        if row.direction == "random":
            mark = random_like(mark, "steering", row.question_id, str(row.target))
        strengths.pop({"add": row.answer, "remove": row.target}.get(row.direction), None)
        study.assert_logits(row, study.logits(row, [study.adding(row, row.layer, mark, strengths)]))


def test_the_scan_steers_at_every_site_on_the_fitting_half(study):
    rows = study.rows(STEERING, study.fit[:2])
    assert {(row.site, row.layer) for row in rows} == {(s, i) for s in SITE_TAGS for i in (1, 2, 3)}
    for row in rows:
        mark, strengths = study.mark(row.site, row.layer), {row.target: 1, row.answer: -1}
        study.assert_logits(row, study.logits(row, [study.adding(row, row.layer, mark, strengths)]))


@pytest.mark.parametrize("study", ["llama"], indirect=True)
def test_the_mark_is_where_the_scan_favoured_the_target_most(study):
    scan = study.run.read_trials(STEERING).query("half == 'fit'")
    scan["lead"] = [row.logits[row.target] - row.logits[row.answer] for row in scan.itertuples()]
    leads = scan.groupby(["site", "layer"])["lead"].mean()
    enough = leads.drop("both", level="site").loc[lambda own: own > 0]
    assert (study.site, study.layer) == (enough if len(enough) else leads).idxmax()
    assert read_location(study.run) == Location(study.site, study.layer)


@pytest.mark.parametrize(
    ("newline", "word", "both", "site"),
    [(-3, 1, 2, "word"), (2, 1, 4, "newline"), (-2, -1, 1, "both"), (-2, -1, -3, "word")],
)
def test_one_token_is_chosen_where_it_is_enough(newline, word, both, site):
    marks = [
        AnswerDirection(Location(name, 1), dict.fromkeys(tokens)) for name, tokens in SITES.items()
    ]
    assert select_direction(marks, [newline, word, both]).location.site == site


def test_a_transplant_and_its_controls_match_edits_of_the_residual_stream(study):
    rows = study.rows(TRANSPLANT)
    assert [row.condition for row in rows] == ["mark", "random", "other-question"] * 4
    for row in rows:
        is_unrelated = study.questions[row.donor_id].set_id != row.set_id
        assert (
            is_unrelated if row.condition == "other-question" else row.donor_id == row.question_id
        )
        control = random_like(study.mark(), "transplant", row.question_id)
        # Read outside the hook, which would otherwise run in the donor's forward pass too.
        donor = {k: study.resids(row.donor_id, QUESTION_FIRST, study.layer, k) for k in control}

        def transplant(resid, row=row, control=control, donor=donor):
            for kind, direction in study.mark().items():
                unit, indices = normalize(direction, dim=0), study.places(*row[1:3], kind)
                expected = donor[kind] @ unit
                written = normalize(control[kind], dim=0) if row.condition == "random" else unit
                resid[indices] += torch.outer(expected - resid[indices] @ unit, written)

        study.assert_logits(row, study.logits(row, [("resid", study.layer, transplant)]))


def test_erasure_and_its_control_match_edits_of_every_later_layer(study):
    def create_edit(row, layer):
        control = random_like(study.mark(), "necessity", row.question_id)
        directions = study.mark(layer=layer)
        cleans = {kind: study.resids(*row[1:3], layer, kind) for kind in directions}

        def erase(resid):
            for kind, clean in cleans.items():
                unit, indices = normalize(directions[kind], dim=0), study.places(*row[1:3], kind)
                expected = (clean @ unit).mean()
                if row.condition == "random":
                    distances = expected - clean @ unit
                    unit = normalize(control[kind], dim=0)
                    expected = clean @ unit + distances
                resid[indices] += torch.outer(expected - resid[indices] @ unit, unit)

        return "resid", layer, erase

    rows = study.rows(NECESSITY)
    assert [row.condition for row in rows] == ["erase", "random"] * 4
    for row in rows:
        edits = [create_edit(row, layer) for layer in range(study.layer, LAYERS)]
        study.assert_logits(row, study.logits(row, edits))


def test_conflict_marks_a_wrong_option_under_options_first(study):
    for row in study.rows(CONFLICT):
        assert row.format == "options-first" and row.target != row.answer
        edit = study.adding(row, study.layer, study.mark(), {row.target: row.strength})
        study.assert_logits(row, study.logits(row, [edit]))
