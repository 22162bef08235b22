"""The causal tests' trials on layers that differ in their heads, against ordinary hooks."""

import numpy as np
import pytest
import torch

from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.store.causal_schema import ABLATION, BLIND_OPTIONS, CLEAN
from precompute.passes.causal.ablation import draw_matched_heads
from tests import frozen, hooks, tiny
from tests.causal.redo import LAYERS, Study


@pytest.fixture(scope="module", params=["qwen3_5_text", "gemma4_text", "llama4_text"])
def study(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    questions = tiny.write_questions(directory / "q.jsonl", tiny.crossed_rows(2))
    return Study(tiny.save(tiny.random_model(request.param), directory / "m"), questions, directory)


def test_aligned_prompts_keep_their_logits(study):
    for row in study.rows(CLEAN):
        study.assert_logits(row, study.logits(row))


def test_the_knockout_covers_every_layer(study):
    row = next(row for row in study.rows(BLIND_OPTIONS) if row.hidden == "question")
    prompt = study.prompt(row.question_id)
    hidden = [(range(LAYERS), prompt.option_indices, prompt.find_role("question"))]
    study.assert_logits(row, study.logits(row, hidden=hidden))


def test_the_leading_heads_are_set_to_their_means(study):
    def compute_effects(question_id):
        ids, answer = study.prompt(question_id).ids, study.questions[question_id].answer
        return frozen.decompose(study.model, ids, study.labels, answer).heads

    heads = np.argwhere(study.run.model.head_mask)[
        np.argsort(-study.balanced_mean(compute_effects))
    ]
    with torch.no_grad():
        sites = {id: hooks.run(study.model, study.prompt(id).ids)[1] for id in study.fit}
    edits = [
        hooks.put("z", layer, (-1, head), mean_z[head])
        for layer, head in heads[:8].tolist()
        for mean_z in [study.balanced_mean(lambda id, i=layer: sites[id]["z", i][-1])]
    ]
    key = (QUESTION_FIRST, QUESTION_FIRST, "top", 8)
    row = next(r for r in study.rows(ABLATION) if (r.format, r.chosen_in, r.heads, r.k) == key)
    study.assert_logits(row, study.logits(row, edits))


def test_a_control_never_draws_a_head_that_its_layer_lacks():
    draws = (draw_matched_heads([(1, 0)], [8, 2], np.random.default_rng(seed)) for seed in range(9))
    assert all(heads == [(1, 1)] for heads in draws)
