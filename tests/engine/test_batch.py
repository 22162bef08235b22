import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from precompute.engine import attention
from precompute.engine.batch import Batch
from precompute.engine.decoder import Decoder
from precompute.engine.forward import forward
from precompute.engine.interventions import AddVector, AttentionKnockout, SetActivation
from precompute.engine.readout import Readout
from precompute.engine.schedule import Schedule
from precompute.engine.sequences import TokenSequence
from tests import hooks, tiny
from tests.running import create_job, set_tuning

# Few distinct tokens, so that shared prefixes and repeats are common.
prompt_lists = st.lists(
    st.lists(st.integers(3, 5), min_size=1, max_size=30), min_size=1, max_size=8
)


def create_sequence(*ids, first_position=0):
    return TokenSequence(np.array(ids), first_position)


@pytest.fixture(scope="module", params=["mistral", "qwen3_5_text", "gemma4_text"])
def models(request):
    """With a window, with recurrent layers, and with shared keys and values."""
    model = tiny.random_model(request.param)
    return Decoder(model), hooks.stock_copy(model)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(prompts=prompt_lists)
def test_a_batch_holds_each_distinct_prefix_once(prompts):
    batch = Batch()
    for prompt in prompts:
        batch.add(create_sequence(*prompt))
    assert len(batch) == len({tuple(p[: n + 1]) for p in prompts for n in range(len(p))})


@settings(derandomize=True, max_examples=12, deadline=None)
@given(prompts=prompt_lists, span_length=st.integers(1, 40), stack_keys=st.integers(0, 200))
def test_packed_prompts_end_in_the_same_state_as_alone(models, prompts, span_length, stack_keys):
    decoder, stock = models
    batch = Batch()
    last_tokens = [batch.add(create_sequence(*prompt))[-1] for prompt in prompts]
    with pytest.MonkeyPatch.context() as patch:
        set_tuning(patch, span_length=span_length, stack_keys=stack_keys, batch_tokens=stack_keys)
        actual = forward(decoder, batch, last_tokens).normed
    expected = [stock.model(torch.tensor([prompt])).last_hidden_state[0, -1] for prompt in prompts]
    torch.testing.assert_close(actual, torch.stack(expected), atol=1e-4, rtol=0)


def draw_intervention(rng, length, decoder):
    """An intervention on unsorted tokens with a value for each, and the same as a plain hook."""
    layer, indices = int(rng.integers(4)), rng.permutation(length)[: rng.integers(1, 4)].tolist()
    if rng.random() < 0.5:
        vectors = rng.standard_normal((len(indices), 48), dtype=np.float32)

        def add_vectors(resid):
            resid[indices] += torch.tensor(vectors)

        return AddVector(layer, indices, vectors), ("resid", layer, add_vectors)
    shape = (len(indices), decoder.blocks[layer].heads.value_size)
    head, values = int(rng.integers(2)), rng.standard_normal(shape, dtype=np.float32)
    hook = hooks.put("z", layer, (indices, head), torch.tensor(values))
    return SetActivation("z", layer, indices, values, head), hook


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_interventions_apply_in_order_as_plain_hooks_do(models, seed):
    decoder, stock = models
    rng, batch = np.random.default_rng(seed), Batch()
    pool = [draw_intervention(rng, 5, decoder) for _ in range(12)]
    last_tokens, expected = [], []
    for _ in range(20):
        sequence = TokenSequence(rng.integers(3, 5, rng.integers(5, 8)))
        selected = [pool[index] for index in rng.integers(len(pool), size=rng.integers(6))]
        last_tokens.append(batch.add(sequence.intervene(*(item for item, _ in selected)))[-1])
        expected.append(hooks.run(stock, sequence.ids, [hook for _, hook in selected])[0])
    actual = Readout(decoder, range(448)).compute_logits(
        forward(decoder, batch, last_tokens).normed
    )
    torch.testing.assert_close(actual, torch.stack(expected), atol=1e-4, rtol=0)


def test_an_intervention_splits_off_its_token_and_all_later_ones():
    batch, clean = Batch(), create_sequence(7, 8, 9, 10)
    steered = clean.intervene(AddVector(0, [2], np.ones((1, 4))))
    assert batch.add(steered).tolist() == batch.add(steered).tolist() == [0, 1, 4, 5]
    assert batch.add(clean.intervene(AttentionKnockout(range(1), [], [0]))).tolist() == [0, 1, 2, 3]


def test_a_token_is_computed_from_its_first_intervention_to_its_last_use():
    batch = Batch()
    steered = batch.add(create_sequence(7, 8, 9, 10).intervene(AddVector(2, [2], np.ones((1, 4)))))
    schedule = Schedule(batch, steered[-1:], layer_count=4)
    live = [item.tokens.tolist() for item in schedule.live]
    assert live == [[0, 1, 2, 3]] * 2 + [[0, 1, 4, 5]] * 2
    assert schedule.find_mlp_inputs(3).tolist() == [3]


def test_tokens_at_other_positions_are_not_shared():
    batch = Batch()
    first, second = (batch.add(create_sequence(7, 8, first_position=n)) for n in (0, 1))
    assert not set(first) & set(second)


def test_options_first_questions_of_one_set_share_their_options(llama, crossed_file, tmp_path):
    job, batch = create_job(llama, crossed_file, tmp_path), Batch()
    prompts = [job.encoder.encode(q, "options-first") for q in job.main_input.questions[:4]]
    prefixes = {tuple(batch.add(TokenSequence(p.ids))[: p.option_indices.stop]) for p in prompts}
    assert len(prefixes) == 1


def test_attention_never_goes_to_cudnn(monkeypatch):
    """On Hopper it would plan anew for each number of keys."""
    is_enabled, attend = [], attention.scaled_dot_product_attention

    def record_attention(*arguments, **options):
        is_enabled.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", record_attention)
    batch = Batch()
    forward(Decoder(tiny.random_model()), batch, batch.add(create_sequence(3, 4, 5))[-1:])
    assert is_enabled == [False] * 4 and torch.backends.cuda.cudnn_sdp_enabled()
