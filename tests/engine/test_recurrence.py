"""Recurrent layers: knockouts of their state, cached prefixes, and heads without a pattern."""

import re
from itertools import chain

import numpy as np
import pytest
import torch

from mcqa_core import catalog
from mcqa_core.analysis import effects, profiles
from mcqa_core.analysis.attention import RECURRENT, classify_heads
from mcqa_core.dashboard.shell import PAGES
from mcqa_core.errors import UserError
from precompute import Lens
from precompute.engine.batch import Batch
from precompute.engine.decoder import Decoder
from precompute.engine.forward import forward
from precompute.engine.interventions import AttentionKnockout
from precompute.engine.model_patching import patch_model
from precompute.engine.prefix_cache import PrefixCache, create_batch
from precompute.engine.sequences import Source, TokenSequence
from tests import hooks, tiny
from tests.pages.visiting import visit
from tests.running import measure_run

FAMILY, FORMAT = "qwen3_5_text", "question-first"
HEAD_COUNTS = (8, 8, 6, 8)


@pytest.fixture(scope="module")
def model():
    return tiny.random_model(FAMILY)


@pytest.fixture(scope="module")
def run(model, crossed_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("hybrid")
    return measure_run(tiny.save(model, directory / "model"), crossed_file, directory, causal=True)[
        1
    ]


def compute_logits(model, batch, tokens, **options):
    return model.lm_head(forward(Decoder(model), batch, tokens, **options).normed).detach()


def test_a_swap_gives_its_queries_the_state_of_the_donors_tokens(model):
    rng, stock = np.random.default_rng(0), hooks.stock_copy(model)
    ids, donor_ids = rng.integers(3, 448, (2, 16))
    swapped, queries, norm = [4, 5, 8], range(10, 16), stock.model.layers[1].input_layernorm
    inputs, donor_inputs = (norm(hooks.run(stock, x)[1]["resid", 1]) for x in (ids, donor_ids))
    inputs[swapped] = donor_inputs[swapped]
    z = hooks.create_recurrence(stock, 1)(inputs).unflatten(1, (8, -1))
    expected, _ = hooks.run(stock, ids, [hooks.put("z", 1, slice(10, None), z[10:])])
    knockout = AttentionKnockout(
        range(1, 2), queries, swapped, Source(TokenSequence(donor_ids), swapped)
    )
    batch = Batch()
    tokens = [batch.add(TokenSequence(ids, 0, items))[-1] for items in ((knockout,), ())]
    actual, clean = compute_logits(model, batch, tokens)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert (actual - clean).abs().max() > 0.01


def test_nothing_of_a_hidden_token_reaches_the_logits(model):
    """Neither through attention, nor through the state or the convolution."""
    ids, batch = np.tile(np.arange(3, 19), (2, 1)), Batch()
    ids[1, 12] = 99
    knockout = AttentionKnockout(range(4), range(13, 16), [12])
    tokens = [batch.add(TokenSequence(x, 0, items))[-1] for items in ((knockout,), ()) for x in ids]
    hidden, visible = compute_logits(model, batch, tokens).view(2, 2, -1).diff(dim=1).abs()
    assert hidden.max() < 1e-5 and visible.max() > 0.01


@pytest.mark.parametrize("family", [FAMILY, "gemma4_text"])
def test_a_cached_prefix_gives_the_stock_logits(family):
    model, prefix = tiny.random_model(family, final_logit_softcapping=None), np.arange(3, 80)
    prompts, batch = [np.append(prefix, tail) for tail in ([5, 6], [7])], create_batch([prefix])
    tokens = [batch.add(TokenSequence(ids))[-1] for ids in prompts]
    cached_layers = PrefixCache(Decoder(model)).get_layers([prefix])
    expected = torch.stack([hooks.run(hooks.stock_copy(model), ids)[0] for ids in prompts])
    actual = compute_logits(model, batch, tokens, cached_layers=cached_layers)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_gradients_pass_through_the_state(model):
    ids, layers, batch = np.arange(3, 15), [], Batch()
    tokens = batch.add(TokenSequence(ids))
    output = forward(
        Decoder(model), batch, tokens[-1:], [lambda x: layers.append(x) or {}], gradients=True
    )
    with patch_model(Decoder(model)):
        (actual,) = torch.autograd.grad(output.normed[0, 0], layers[0].resid.values)
    embeddings = model.model.embed_tokens(torch.tensor(ids))
    normed = model.model(inputs_embeds=embeddings[None]).last_hidden_state
    torch.testing.assert_close(
        actual, torch.autograd.grad(normed[0, -1, 0], embeddings)[0], atol=1e-4, rtol=1e-4
    )


def test_a_recurrent_head_has_no_pattern_query_or_key(model):
    answer = Lens(model, tiny.tokenizer()).ask("Which is the cat?", ["cat", "dog"])
    assert tuple(answer.effects().groupby("layer").size()) == HEAD_COUNTS
    with pytest.raises(UserError, match="L1H7 is recurrent, so it has no attention pattern"):
        answer.token_detail("L1H7")
    with pytest.raises(UserError, match="layer 1 is recurrent"):
        answer.activation("L1H0k")
    with pytest.raises(UserError, match="heads from 0 to 5 in that layer"):
        answer.ablate("L2H6")


def test_a_run_never_shows_an_absent_head_or_pattern_as_zero(run):
    assert (run.model.head_counts, run.model.recurrent_layers) == (HEAD_COUNTS, (0, 1, 3))
    attending = {(2, head) for head in range(6)}
    attention = run.tag_attention(FORMAT)
    assert set(zip(attention["layer"], attention["head"], strict=True)) == attending
    assert set(run.detailed_heads()) == attending
    _, stored_means, _ = run.read_attention_rows(FORMAT)
    assert (np.isnan(stored_means) != run.model.attention_mask.ravel()).all()
    assert (classify_heads(run, FORMAT)[[0, 1, 3]] == RECURRENT).all()
    assert profiles.head_attention(run, FORMAT, "L1H7").empty
    question_id = run.questions()["question_id"][0]
    for heads in (
        profiles.sort_heads_by_effect(run),
        effects.format_effects(run),
        run.prompt_effects(question_id, FORMAT),
    ):
        assert len(heads) == sum(HEAD_COUNTS)
    grid = effects.effect_maps(run)[FORMAT]
    assert grid.isna().sum().sum() == grid.loc[2, ["H6", "H7"]].isna().sum() == 2


def test_every_page_opens_on_a_hybrid(run, monkeypatch):
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(run.path.parent))
    monkeypatch.setattr(catalog, "SHIPPED", run.path.parent / "none")
    query = {"run": run.record.id, "anyway": "True"}
    for page in chain(*PAGES.values()):
        assert not re.search(r"\bnan\b", visit(page, **query)), page
    assert "so it has no attention pattern" in visit("head", head="L1H7", **query)
