"""An answer never combines activations of the earlier weights with the current weights."""

import pytest
import torch

from mcqa_core.errors import UserError
from precompute import Lens
from precompute.lens import snapshot
from precompute.models.fingerprint import compute_checksums
from precompute.models.quantizing import import_bitsandbytes
from tests import tiny
from tests.running import set_tuning

import_bitsandbytes()
import bitsandbytes as bnb  # noqa: E402
from peft import LoraConfig, get_peft_model  # noqa: E402
from peft.utils.hotswap import hotswap_adapter  # noqa: E402

QUESTION = ("Which is a metal?", ["wood", "iron"])


def train_one_step(model, optimizer):
    input_ids = torch.tensor([[0, 5, 9, 11]])
    model(input_ids=input_ids, labels=input_ids).loss.backward()
    optimizer.step()


def swap_rows(weight):
    weight.data[[1, 2]] = weight.data[[2, 1]]


def assert_stale(answer):
    for compute in (
        lambda: answer.ablate("L3H0").logits,
        lambda: answer.patch_each_head(answer),
        lambda: answer.token_detail("L1H1"),
        answer.effects,
    ):
        with pytest.raises(UserError, match="has changed since"):
            compute()


@pytest.mark.parametrize(
    "modify",
    [
        lambda model: train_one_step(model, torch.optim.AdamW(model.parameters(), fused=True)),
        lambda model: train_one_step(model, bnb.optim.AdamW8bit(model.parameters())),
        lambda model: model.model.layers[0].mlp.up_proj.weight.data[7, 7].add_(1e-6),
        lambda model: swap_rows(model.lm_head.weight),
        lambda model: model.model.rotary_emb.inv_freq.data.mul_(2),
        lambda model: model.model.layers.insert(0, model.model.layers.pop(1)),
    ],
    ids=["fused-adamw", "adamw-8bit", "one-value", "row-swap", "buffer", "layer-swap"],
)
def test_modified_weights_are_detected(modify):
    lens = Lens(tiny.random_model(), tiny.tokenizer())
    answer = lens.ask(*QUESTION)
    modify(lens.model)
    assert_stale(answer)
    assert lens.ask(*QUESTION).ablate("L3H0").predicted in "AB"


def test_hotswapped_adapter_is_detected(tmp_path):
    config = LoraConfig(target_modules=["o_proj"], init_lora_weights=False)
    get_peft_model(tiny.random_model(seed=1), config).save_pretrained(tmp_path)
    model = get_peft_model(tiny.random_model(), config)
    answer = Lens(model, tiny.tokenizer()).ask(*QUESTION)
    hotswap_adapter(model, str(tmp_path), adapter_name="default", torch_device="cpu")
    assert_stale(answer)


@pytest.mark.parametrize("precision", ["8bit", "4bit"])
def test_modified_quantization_scales_are_detected(precision, wide_llama):
    lens = Lens.load(wide_llama, precision, device="cpu")
    answer, weight = lens.ask(*QUESTION), lens.model.model.layers[0].mlp.up_proj.weight
    (weight.SCB if precision == "8bit" else weight.quant_state.absmax).data[0] *= 2
    assert_stale(answer)


def test_restored_weights_are_accepted():
    lens = Lens(tiny.random_model(), tiny.tokenizer())
    answer = lens.ask(*QUESTION)
    expected = answer.ablate("L1H1").logits
    with torch.no_grad():
        lens.model.lm_head.weight.neg_().neg_()
    assert answer.ablate("L1H1").logits.equals(expected)


def test_adapter_that_reorders_parameters_in_a_pass_is_accepted():
    config = LoraConfig(target_modules=[], target_parameters=["self_attn.o_proj.weight"])
    answer = Lens(get_peft_model(tiny.random_model(), config), tiny.tokenizer()).ask(*QUESTION)
    assert len(answer.ablate("L1H1").effects()) == 24


def test_each_call_reads_the_weights_once(monkeypatch):
    calls = []
    monkeypatch.setattr(
        snapshot, "compute_fingerprint", lambda model: calls.append(model) or "same"
    )
    set_tuning(monkeypatch, batch_tokens=1)
    answer = Lens(tiny.random_model(), tiny.tokenizer()).ask(*QUESTION)
    answer.ablate("L1H1").effects()
    answer.patch_each_head(answer)
    assert len(calls) == 3


def test_device_checksums_detect_edits_and_permutations():
    """This is the path of weights on a GPU."""
    flat_buffer = torch.randn(512 * 256 + 1, generator=torch.manual_seed(0))
    weight = flat_buffer[1:].view(512, 256)  # not aligned for int64

    def get_checksums(tensor):
        return torch.cat(compute_checksums(tensor.reshape(-1).view(torch.uint8))).numpy().tobytes()

    variants = [weight, -weight, weight.roll(1, 0), weight.roll(64, 1), weight.T]
    for row, column in ((0, 0), (200, 3), (511, 255)):
        variants.append(weight.clone())
        variants[-1].view(torch.int32)[row, column] ^= 1
    variants.append(weight.clone())
    swap_rows(variants[-1])
    assert len(set(map(get_checksums, variants))) == len(variants)
    assert get_checksums(weight.clone()) == get_checksums(weight)
