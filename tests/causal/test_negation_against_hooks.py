"""The stored trials of the negation test, against ordinary hooks."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from mcqa_core.prompts.formats import OPTIONS_ONLY, QUESTION_FIRST
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.domains import load_domain
from mcqa_core.questions.model import Question, option_sets
from mcqa_core.store.causal_schema import NEGATION, NEGATION_PATCHING
from precompute.passes.causal.negation import draw_questions
from precompute.passes.sampling import DataSplit
from precompute.tokenizing import PromptEncoder
from tests import hooks, reference, tiny
from tests.causal.redo import DIM, HEADS, LAYERS, TOLERANCE
from tests.running import measure_run

HEADS_PER_GROUP = 3


@pytest.fixture
def negation_study(study):
    """`study`, which can also look up the negation test's questions."""
    for row in study.run.read_trials(NEGATION).itertuples():
        fields = (row.question, tuple(row.options), row.answer, row.set_id)
        study.questions[row.question_id] = Question(row.question_id, *fields)
    return study


def test_logits_and_projections_match_a_stock_forward_pass(negation_study):
    study = negation_study
    rows = study.run.read_trials(NEGATION).groupby(["group_name", "format"]).head(4)
    assert set(rows["format"]) == {QUESTION_FIRST, OPTIONS_ONLY} and len(rows) == 12
    for row in rows.itertuples():
        study.assert_logits(row, study.clean(row.question_id, row.format)["logits"])
        expected = [
            sum(
                study.resids(row.question_id, row.format, layer, kind) @ direction
                for kind, direction in study.mark(layer=layer).items()
            )
            for layer in range(1, LAYERS)
        ]
        actual = row.projections.reshape(LAYERS, -1)[1:]
        assert_allclose(actual, torch.stack(expected), atol=1e-3, rtol=1e-4)


def test_the_summary_counts_the_ranks_at_the_runs_layer(study):
    rows = study.run.read_trials(NEGATION).query("group_name == 'two options'")
    projections = np.stack(rows["projections"]).reshape(len(rows), LAYERS, 2)[:, study.layer]
    outcomes = {
        "accuracy": np.stack(rows["logits"]).argmax(axis=1) == rows["answer"],
        "right_highest": projections.argmax(axis=1) == rows["answer"],
        "right_lowest": projections.argmin(axis=1) == rows["answer"],
    }
    is_negated = rows["question"].str.contains("NOT")
    for row in study.run.get_negation_test().itertuples():
        expected = outcomes[row.measure][is_negated == (row.polarity == "negated")]
        assert (row.value, row.questions) == (pytest.approx(expected.mean()), 32)


def test_the_reading_heads_most_prefer_the_right_options_end(study):
    def compute_preference(question_id):
        ids = torch.tensor(study.prompt(question_id).ids)[None]
        with torch.no_grad():
            patterns = study.model(ids, output_attentions=True).attentions
        weights = torch.cat(patterns)[:, :, -1]
        by_option = sum(
            weights[..., study.places(question_id, QUESTION_FIRST, kind)]
            for kind in ("before1", "newline")
        )
        right = by_option[..., study.questions[question_id].answer]
        return right - (by_option.sum(-1) - right) / 3

    preference = study.balanced_mean(compute_preference).flatten()
    expected = [divmod(int(i), HEADS) for i in preference.argsort(descending=True)[:8]]
    layers, heads = study.run.read_table(NEGATION_PATCHING)[["layers", "heads"]].iloc[0]
    assert list(zip(layers, heads, strict=True)) == expected[: int((preference > 1e-9).sum())]


def copy_heads(source, source_indices, indices, heads):
    """An edit of a projection's output. It precedes the rotation, which the target supplies."""

    def edit(output):
        for head in heads:
            columns = slice(head * DIM, (head + 1) * DIM)
            output[indices, columns] = source[source_indices, columns]

    return edit


def test_patches_match_overwritten_queries_keys_and_values(negation_study):
    study = negation_study
    rows = study.run.read_trials(NEGATION_PATCHING).head(16)
    assert set(rows["patched"]) == {"queries", "keys", "queries-and-keys", "option-tokens"}
    for row in rows.itertuples():
        prompts = [study.prompt(row.donor_id), study.prompt(row.question_id)]
        assert len({p.question.text.replace("NOT ", "") for p in prompts}) == 1
        assert sorted(p.question.answer for p in prompts) == [0, 1]
        options = [list(p.option_indices) for p in prompts]
        tails = [list(range(p.option_indices.stop, len(p.ids))) for p in prompts]
        donor, after = study.clean(row.donor_id), {}
        for layer in range(LAYERS):
            q, k, v = (f"model.layers.{layer}.self_attn.{x}_proj" for x in "qkv")
            heads = row.heads[row.layers == layer]
            if "queries" in row.patched:
                after[q] = copy_heads(donor[q], *tails, heads)
            if "keys" in row.patched:
                after[k] = copy_heads(donor[k], *options, heads // HEADS_PER_GROUP)
            if row.patched == "option-tokens":
                after |= {name: copy_heads(donor[name], *options, [0, 1]) for name in (k, v)}
        study.assert_logits(row, study.trace(row.question_id, after=after)["logits"])


@pytest.mark.parametrize(("labels", "groups"), [("ABCD", 2), ("YN", 1)])
def test_it_keeps_the_runs_labels_and_cue_but_not_its_task(labels, groups, llama, tmp_path):
    style = {"labels": labels, "answer_cue": "Choice: ["}
    task = {"first_line": "Pick a hand.", "question_line": "Game: {question}"}
    options = {"domain": "rock-paper-scissors", "limit": 8, "causal": True, "chat": False}
    _, run = measure_run(llama, None, tmp_path, **options, **style, **task)
    rows = run.read_trials(NEGATION)
    assert rows["group_name"].nunique() == groups
    row = rows.iloc[-1]
    encoder = PromptEncoder(tiny.tokenizer(), PromptStyle(**style).with_first_line(None), False)
    prompt = encoder.encode(Question("", row.question, tuple(row.options), 0, ""), row.format)
    with torch.no_grad():
        logits, _ = hooks.run(reference.load(llama), prompt.ids)
    assert_allclose(row.logits, logits[encoder.label_tokens[: 2 * groups]], **TOLERANCE)


def test_its_lists_grow_with_the_sample_and_avoid_the_training_split():
    questions = load_domain("negation", limit=192, seed=0, select_single_tokens=list).questions
    split = DataSplit(list(questions[:96]), list(questions[96:]))
    drawn = draw_questions(split, label_count=4, seed=0)
    assert [len(option_set) for option_set in option_sets(drawn)] == [4] * 24 + [2] * 12
    redrawn = draw_questions(DataSplit(drawn, []), label_count=4, seed=0)
    assert len(option_sets(redrawn)) == 16 + 8
    assert not {frozenset(q.options) for q in drawn} & {frozenset(q.options) for q in redrawn}
