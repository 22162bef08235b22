"""Quantized layers, against plain layers that hold the same rounded weights."""

from copy import deepcopy

import pytest
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from peft import LoraConfig, get_peft_model
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from precompute.engine.decoder import Decoder
from precompute.engine.model_patching import patch_model
from precompute.lens import Lens
from precompute.models.quantized_linear import get_precision, replace_quantized_forwards
from precompute.models.quantizing import find_sparse_int8_matrices, has_outliers
from tests import tiny

IDS = torch.randint(448, (3, 24), generator=torch.Generator().manual_seed(0))
STOCK_CONFIGS = {
    "8bit": {"load_in_8bit": True},
    "4bit": {"load_in_4bit": True},
    "4bit-nested": {
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
        "bnb_4bit_use_double_quant": True,
    },
}


def load_stock_model(directory, kind, dtype=torch.float32):
    config = BitsAndBytesConfig(**STOCK_CONFIGS[kind]) if kind else None
    return AutoModelForCausalLM.from_pretrained(directory, quantization_config=config, dtype=dtype)


def add_lora(model):
    config = LoraConfig(target_modules=["o_proj", "up_proj"], init_lora_weights=False)
    torch.manual_seed(0)
    return get_peft_model(model, config).eval()


def compute_outputs(model, ids=IDS):
    inputs = model.get_input_embeddings()(ids).detach().requires_grad_()
    logits = model(inputs_embeds=inputs).logits
    return logits.float(), torch.autograd.grad(logits[..., 7].sum(), inputs)[0].float()


def compute_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("wrap", [lambda model: model, add_lora], ids=["plain", "lora"])
@pytest.mark.parametrize("used", [False, True], ids=["fresh", "used"])
@pytest.mark.parametrize("kind", STOCK_CONFIGS)
def test_a_users_model_is_unrounded_while_patched_and_restored_afterwards(
    kind, used, wrap, wide_llama
):
    expected = compute_outputs(wrap(load_stock_model(wide_llama, kind).dequantize()))
    model, copy = (wrap(load_stock_model(wide_llama, kind)) for _ in range(2))
    with torch.no_grad():
        stock = (model if used else copy)(IDS).logits
    decoder = Decoder(model)
    with patch_model(decoder):
        with patch_model(decoder):
            assert get_precision(model) == kind[:4]
        decoder.config._attn_implementation = "sdpa"  # for a stock pass through the patched layers
        actual = compute_outputs(model)
    error = max(map(compute_error, actual, expected, strict=True))
    # On some CPUs, a stock 4-bit pass rounds the scales to bf16 permanently.
    assert error < (0.02 if used and kind != "8bit" else 1e-4)
    with torch.no_grad():
        assert torch.equal(model(IDS).logits, stock)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("tokens", [1, 2, 24])
@pytest.mark.parametrize("kind", ["8bit", "4bit"])
def test_a_layer_is_accurate_in_half_precision_at_any_length(kind, tokens, dtype, wide_llama):
    plain, layer = (
        model.model.layers[0].self_attn.q_proj
        for model in (
            load_stock_model(wide_llama, kind, dtype).dequantize(),
            load_stock_model(wide_llama, kind, dtype),
        )
    )
    x = 300 * torch.randn(1, tokens, 384, generator=torch.Generator().manual_seed(0)).to(dtype)
    layer(x / 300)
    replace_quantized_forwards(layer)
    assert compute_error(layer(x).float(), plain.float()(x.float())) < 0.01


def test_a_large_matrix_is_multiplied_in_slices(wide_llama, monkeypatch, load_model):
    model = load_model(wide_llama, "8bit")
    whole = model(IDS[:1, :5]).logits
    monkeypatch.setattr("precompute.models.quantized_linear._SLICE_WEIGHTS", 384 * 50)
    assert_close(model(IDS[:1, :5]).logits, whole)


def test_a_layer_that_accelerate_placed_keeps_its_hook(wide_llama):
    decoder = Decoder(load_stock_model(wide_llama, "8bit"))
    layer = decoder.blocks[0].module.self_attn.q_proj
    x = torch.randn(5, 384)
    with patch_model(decoder):
        expected = layer(x)
    hooked = add_hook_to_module(layer, AlignDevicesHook("cpu")).forward
    with patch_model(decoder):
        assert layer.forward is hooked and torch.equal(layer(x), expected)
    assert not torch.equal(layer(x), expected)


@pytest.mark.parametrize("precision", ["8bit", "4bit"])
def test_a_gradient_pass_keeps_no_unpacked_weights(precision, wide_llama, load_model):
    layer, saved = load_model(wide_llama, precision).model.layers[0].mlp.up_proj, []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        assert layer(torch.randn(2, 384, requires_grad=True)).requires_grad
    assert not saved


@pytest.mark.parametrize("precision", ["8bit", "4bit"])
def test_other_prompts_of_the_batch_change_nothing(precision, wide_llama, load_model):
    model = load_model(wide_llama, precision)
    inputs = model.get_input_embeddings()(IDS)
    inputs[1:, :, 5] = 1000  # LLM.int8 would treat this feature differently in every row
    together, alone = (model(inputs_embeds=x).logits[0] for x in (inputs, inputs[:1]))
    assert_close(together, alone, atol=1e-4, rtol=0)


def test_int8_weights_match_bitsandbytes(wide_llama, load_model):
    actual, reference = (
        model.model.layers[1].mlp.down_proj.weight
        for model in (load_model(wide_llama, "8bit"), load_stock_model(wide_llama, "8bit"))
    )
    assert_close(actual.SCB, reference.SCB, rtol=1e-3, atol=0)  # bitsandbytes uses fp16
    assert (actual.data - reference.data).abs().max() <= 1
    assert (actual.data == reference.data).float().mean() > 0.98


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_4_bit_weights_match_bitsandbytes(dtype, wide_llama, load_model):
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    reference = AutoModelForCausalLM.from_pretrained(
        wide_llama, quantization_config=config, dtype=dtype
    )
    assert_close(
        load_model(wide_llama, "4bit", dtype).state_dict(), reference.state_dict(), rtol=0, atol=0
    )


def test_matrices_with_outliers_like_llama_3_70bs_stay_unquantized(tmp_path, load_model, capsys):
    model = tiny.random_model(hidden_size=384)
    first, columns = model.model.layers[0], [3, 100, 257]
    outlier_layers = [first.self_attn.q_proj, first.self_attn.v_proj, first.mlp.up_proj]
    for layer in outlier_layers:  # columns of huge weights, which multiply tiny activations
        layer.weight.data[:, columns] *= 1000
    for norm in (first.input_layernorm, first.post_attention_layernorm):
        norm.weight.data[columns] /= 1000
    directory, expected = tiny.save(deepcopy(model), tmp_path), model(IDS).logits
    actual, reference = load_model(directory, "8bit"), load_stock_model(directory, "8bit")
    assert compute_error(actual(IDS).logits, expected) < 0.03
    replace_quantized_forwards(reference)
    assert compute_error(reference(IDS).logits, expected) > 0.3
    int8_count = sum(weight.dtype == torch.int8 for weight in actual.parameters())
    assert int8_count == 4 * 7 - len(outlier_layers)
    assert not find_sparse_int8_matrices(actual)
    Lens.load(tiny.save(reference, tmp_path / "stored"), device="cpu")
    assert "round those weights to zero" in capsys.readouterr().err


def test_pruned_weights_and_rows_of_any_size_are_no_outliers():
    torch.manual_seed(0)
    weight = torch.randn(256, 1024) * torch.logspace(-4, 2, 256)[:, None]
    assert not has_outliers(weight * (torch.rand_like(weight) < 0.5))


@pytest.mark.parametrize(
    ("dtype", "name"), [(torch.bfloat16, "bf16"), (torch.float16, "fp16"), (torch.float32, "fp32")]
)
def test_the_precision_of_unquantized_weights(dtype, name, llama):
    assert get_precision(add_lora(load_stock_model(llama, None, dtype))) == name


@pytest.mark.parametrize("kind", STOCK_CONFIGS)
def test_models_that_differ_only_in_a_matrixs_scale_get_different_names(kind, tmp_path):
    model, names = tiny.random_model(hidden_size=384), []
    for factor in (1, 1, 2):
        model.model.layers[0].mlp.up_proj.weight.data *= factor
        lens = Lens(load_stock_model(tiny.save(model, tmp_path / "model"), kind), tiny.tokenizer())
        names.append(lens.measure("sums", limit=4).model.revision)
    assert names[0] == names[1] != names[2]
