"""The stored trials of swaps, masks and heads, against ordinary hooks."""

from itertools import permutations

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from mcqa_core.analysis.intervals import Estimate
from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.store.causal_schema import (
    ABLATION,
    BLIND_OPTIONS,
    CLEAN,
    OPTION_SWAP,
    PATCHING,
    QUERY_KEY,
)
from tests.causal.redo import DIM, LAYERS, TOLERANCE


def test_the_halves_share_no_option_set(study):
    reported = set(study.run.read_trials(CLEAN)["question_id"])
    assert len(reported) == len(study.fit) == 12
    assert not reported & set(study.fit)


def test_aligned_prompts_keep_their_logits(study):
    assert len({study.prompt(own).option_indices.start for own in study.first_set}) > 1
    for row in study.rows(CLEAN):
        study.assert_logits(row, study.clean(row.question_id, row.format)["logits"])
    alignment = study.run.alignment()
    assert (alignment["same_answer"] == 1).all()
    assert (alignment["largest_change"] < 1e-4).all()


def swapped_places(study, question_id, format, tokens):
    def places(kind):
        return study.places(question_id, format, kind)

    return {
        "all": sorted(places("label") + places("content")),
        "newlines": places("newline"),
        "labels": places("label"),
        "words": sorted(set(places("content")) - set(places("newline"))),
        "last-words": places("before1"),
        "last-words-and-newlines": sorted(places("before1") + places("newline")),
        "last-newline": places("newline:D"),
    }[tokens]


def test_option_swap_matches_overwritten_keys_and_values(study):
    rows = [row for row in study.rows(OPTION_SWAP) if row.format == QUESTION_FIRST]
    assert len(rows) == 4 * (8 + (study.site != "newline")) + 2
    donors = {row.question_id: row.donor_id for row in rows}
    assert all(donors[donors[own]] == own != donors[own] for own in study.first_set)
    for row in rows:
        own, donor = study.clean(row.question_id), study.clean(row.donor_id)
        to, source = (
            swapped_places(study, question_id, row.format, row.tokens)
            for question_id in (row.question_id, row.donor_id)
        )
        end = study.places(row.question_id, row.format, "newline")[-1] + 1
        after = {}
        for layer in range(LAYERS):
            for name in (f"model.layers.{layer}.self_attn.{x}_proj" for x in "kv"):
                # Keys are copied before their rotation, so they take their new place's position.
                mixed = own[name][:end].clone()
                if row.first_layer <= layer <= row.last_layer:
                    mixed[to] = donor[name][source]
                after[name] = lambda output, mixed=mixed: output[: len(mixed)].copy_(mixed)
        study.assert_logits(row, study.trace(row.question_id, after=after)["logits"])


def test_the_share_follows_its_definition(study):
    swaps = study.run.read_trials(OPTION_SWAP).query(
        "format == 'question-first' and tokens == 'words'"
    )
    logits = {(row.question_id, row.donor_id): row.logits for row in swaps.itertuples()}
    for row in study.run.read_trials(CLEAN).query("format == 'question-first'").itertuples():
        logits[row.question_id, row.question_id] = row.logits
    moved, whole = [], []
    for own in study.held_out_sets:
        for q, r in ((q, r) for q, r in permutations(own, 2) if (q.id, r.id) in logits):
            m = {
                (x, y): logits[x.id, y.id][r.answer] - logits[x.id, y.id][q.answer]
                for x in (q, r)
                for y in (q, r)
            }
            moved.append((m[q, r] - m[q, q] + m[r, r] - m[r, q]) / 2)
            whole.append(m[r, r] - m[q, q])

    def plain_ratio(above, below, _):
        return Estimate(above.sum() / below.sum(), 0, 1)

    with pytest.MonkeyPatch.context() as patch:  # a random model's share is rightly withheld
        patch.setattr(
            "mcqa_core.causal.option_swap.estimate_share",
            lambda a, b, _: Estimate(a.sum() / b.sum(), 0, 1),
        )
        shares = study.run.option_swap().set_index(["format", "tokens"])["share"]
    assert shares[QUESTION_FIRST, "words"] == pytest.approx(
        np.mean(moved) / np.mean(whole), abs=1e-4
    )
    assert (shares[OPTIONS_FIRST] == 0).all()


def test_under_options_first_a_swap_leaves_the_stock_logits(study):
    for row in study.rows(OPTION_SWAP):
        if row.format == OPTIONS_FIRST:
            study.assert_logits(row, study.clean(row.question_id, row.format)["logits"])


def test_blind_options_match_a_custom_mask(study):
    for row in study.rows(BLIND_OPTIONS):
        question = study.places(row.question_id, row.format, "question")
        preamble = study.places(row.question_id, row.format, "preamble")
        hidden = question if row.hidden == "question" else preamble[-len(question) :]
        options = swapped_places(study, row.question_id, row.format, "all")
        assert row.hidden_tokens == len(hidden)
        study.assert_logits(row, study.logits(row, hidden=[(range(LAYERS), options, hidden)]))


def rotated(study, question_id, format, layer, head):
    """The last token's query and the newlines' keys, with the first option at position 100."""
    seen, name = study.clean(question_id, format), f"model.layers.{layer}.self_attn"
    q, k = (seen[f"{name}.{x}_proj"].unflatten(1, (-1, DIM)).transpose(0, 1)[None] for x in "qk")
    positions = torch.arange(q.shape[2]) + 100 - study.places(question_id, format, "label")[0]
    q, k = apply_rotary_pos_emb(q, k, *study.model.model.rotary_emb(q, positions[None]))
    return q[0, head, -1], k[0, head // 3, study.places(question_id, format, "newline")]


def test_query_and_key_parts_match_means_and_remainders(study):
    rows = study.run.read_trials(QUERY_KEY)
    rows = rows[rows["set_id"] == study.questions[study.first_set[0]].set_id]
    assert set(rows["format"]) == set(COMPARED_FORMATS)
    answers = [study.questions[own].answer for own in study.first_set]

    def margin(queries, keys):
        scores = (queries[:, None] * keys).sum(-1) * study.model.model.layers[0].self_attn.scaling
        return np.mean([s[a] - (s.sum() - s[a]) / 3 for s, a in zip(scores, answers, strict=True)])

    for row in rows.itertuples():
        pairs = [rotated(study, own, row.format, row.layer, row.head) for own in study.first_set]
        q, k = (torch.stack(side) for side in zip(*pairs, strict=True))
        mean_q, mean_k = q.mean(0).expand_as(q), k.mean(0).expand_as(k)
        expected = [
            margin(mean_q, k - mean_k),
            margin(q - mean_q, mean_k),
            margin(q - mean_q, k - mean_k),
        ]
        assert_allclose([row.feature, row.lookup, row.interaction], expected, **TOLERANCE)
        assert_allclose(row.feature + row.lookup + row.interaction, margin(q, k), **TOLERANCE)
        if row.format == OPTIONS_FIRST:
            assert_allclose([row.feature, row.interaction], 0, atol=1e-6)


def test_ablation_matches_heads_set_to_their_means(study):
    rankings = {format: study.ranking(format) for format in COMPARED_FORMATS}
    for row in (row for row in study.rows(ABLATION) if row.heads == "top"):
        traces = [study.clean(own, row.format) for own in study.fit]
        means = {
            head: torch.stack([study.z(seen, *head) for seen in traces]).mean(0)
            for head in rankings[row.chosen_in][: row.k]
        }
        study.assert_logits(row, study.with_heads_set(row.question_id, row.format, means)["logits"])


def test_patching_matches_a_head_copied_from_the_donor(study):
    for row in study.rows(PATCHING):
        assert row.donor_id in set(study.first_set) - {row.question_id}
        study.assert_patch(row, study.clean(row.donor_id, row.format))
