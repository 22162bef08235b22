"""Families that are laid out unlike Llama, from a directory to a finished run."""

import json

import pytest
import torch
from numpy.testing import assert_allclose
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    BitsAndBytesConfig,
    GptOssConfig,
)
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES
from transformers.pytorch_utils import Conv1D

from mcqa_core.errors import UserError
from precompute.engine.decoder import Decoder
from precompute.models.checkpoint import Checkpoint
from precompute.models.devices import Hardware
from precompute.models.placement import Footprint, assign_devices
from tests import tiny
from tests.running import create_job, measure_run

UNLIKE_LLAMA = [*tiny.WRAPPED, "gpt2", "gpt_neox", "mixtral", "gpt_oss", "olmo_hybrid"]


def assert_runs_like(model, job, run, tolerance):
    logits = run.prompts().set_index(["question_id", "format"])["logits"]
    for question in job.main_input.questions[:4]:
        ids = torch.tensor(job.encoder.encode(question, "options-first").ids)[None]
        expected = model(ids).logits[0, -1, job.label_tokens].detach()
        assert_allclose(logits[question.id, "options-first"], expected, atol=tolerance)
    assert run.add_up()["remainder"].abs().max() < min(tolerance, 0.05)


def count_weight_bytes(model):
    states = [getattr(weight, "quant_state", None) for weight in model.parameters()]
    scales = [state.absmax for state in states if state]
    return sum(tensor.nbytes for tensor in (*model.parameters(), *scales))


@pytest.mark.parametrize("family", tiny.WRAPPED)
def test_a_run_has_the_logits_of_the_saved_model(family, crossed_file, tmp_path):
    model = tiny.random_model(family)
    directory = tiny.save(model, tmp_path / family)
    assert_runs_like(model, *measure_run(directory, crossed_file, tmp_path, limit=4), 1e-4)


@pytest.mark.parametrize("precision", ["8bit", "4bit"])
@pytest.mark.parametrize("family", UNLIKE_LLAMA)
def test_quantized_it_runs_in_the_memory_that_was_estimated(
    family, precision, crossed_file, tmp_path, load_model, monkeypatch
):
    monkeypatch.setattr(Hardware, "get_compute_dtype", lambda *_: torch.float32)
    plain = tiny.random_model(family, hidden_size=192)
    directory = tiny.save(plain, tmp_path / family)
    model = load_model(directory, precision)
    estimated_bytes = Footprint.estimate(plain.config, precision, torch.float32).weight_bytes
    assert count_weight_bytes(model) == pytest.approx(estimated_bytes, rel=0.005)
    job, run = measure_run(directory, crossed_file, tmp_path, precision=precision, limit=4)
    assert_runs_like(model, job, run, 1e-3)
    # Not the logits, as some random models amplify rounding until nothing correlates.
    for pair in zip(*(Decoder(item).body.modules() for item in (model, plain)), strict=True):
        if type(pair[1]) in (torch.nn.Linear, Conv1D):
            inputs = torch.randn(64, pair[0].in_features, generator=torch.Generator())
            outputs = (layer(inputs).flatten() for layer in pair)
            assert torch.cosine_similarity(*outputs, dim=0) > 0.97


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    ("family", "target"),
    [("gemma3", "o_proj"), ("gpt2", "c_proj"), ("qwen3_5_text", "in_proj_qkv")],
)
def test_an_adapter_fits(family, target, crossed_file, tmp_path):
    base = tiny.save(tiny.random_model(family), tmp_path / family)
    config = LoraConfig(target_modules=[target], init_lora_weights=False)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).eval()
    model.save_pretrained(tmp_path / "lora")
    assert_runs_like(model, *measure_run(tmp_path / "lora", crossed_file, tmp_path, limit=4), 1e-4)


@pytest.mark.parametrize("family", ["qwen3_5", "llama4"])
def test_an_adapter_fits_if_it_was_trained_with_the_vision_tower(family, crossed_file, tmp_path):
    base = tiny.save(tiny.random_model(family), tmp_path / family)
    config = LoraConfig(target_modules=".*language_model.*o_proj", init_lora_weights=False)
    model = get_peft_model(AutoModelForImageTextToText.from_pretrained(base), config).eval()
    model.save_pretrained(tmp_path / "lora")
    assert_runs_like(model, *measure_run(tmp_path / "lora", crossed_file, tmp_path, limit=4), 1e-4)


def test_mxfp4_experts_are_unpacked(crossed_file, tmp_path, capsys):
    model = tiny.random_model("gpt_oss", hidden_size=64)
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    levels, packed = torch.cat([levels, -levels]), {}
    for name, weight in model.state_dict().items():
        if not name.endswith(("gate_up_proj", "down_proj")):
            packed[name] = weight
            continue
        codes = torch.randint(16, weight.mT.shape)
        weight.copy_(levels[codes].mT / 2**5)
        blocks = (codes[..., ::2] + 16 * codes[..., 1::2]).unflatten(2, (-1, 16)).to(torch.uint8)
        packed |= {
            f"{name}_blocks": blocks,
            f"{name}_scales": torch.full_like(blocks[..., 0], 127 - 5),
        }
    directory = tiny.save(model, tmp_path / "model")
    save_file(packed, directory / "model.safetensors", {"format": "pt"})
    config = model.config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    (directory / "config.json").write_text(json.dumps(config))
    assert_runs_like(model, *measure_run(directory, crossed_file, tmp_path, limit=4), 1e-4)
    assert "Its experts take 0.0 GB" in capsys.readouterr().err
    assert (
        create_job(directory, crossed_file, tmp_path, precision=None).settings.precision == "bf16"
    )
    with pytest.raises(UserError, match="stores its experts in MXFP4"):
        create_job(directory, crossed_file, tmp_path, precision="4bit")


def test_experts_count_as_unquantized_in_the_memory_estimate():
    """The default config has the shape of gpt-oss-120b."""
    footprint = Footprint.estimate(GptOssConfig(), "4bit", torch.bfloat16)
    assert footprint.expert_bytes == 2 * 36 * 128 * 3 * (2880 * 2880 + 2880)
    with pytest.raises(UserError, match=r"Its experts take 229\.4 GB"):
        assign_devices(footprint, {"cuda:0": 80 * 10**9})


def test_what_a_quantized_checkpoint_skipped_is_counted(wide_llama, tmp_path, load_model):
    config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_use_double_quant=True,
        llm_int8_skip_modules=["lm_head", "model.layers.1.mlp", "o_proj"],
    )
    tiny.save(
        AutoModelForCausalLM.from_pretrained(wide_llama, quantization_config=config), tmp_path
    )
    checkpoint = Checkpoint.find(str(tmp_path))
    estimated_bytes = Footprint.estimate(checkpoint.config, "4bit", torch.float32).weight_bytes
    assert count_weight_bytes(load_model(checkpoint, "4bit")) == estimated_bytes


def test_a_mistral_with_layer_types_is_a_ministral(crossed_file, tmp_path):
    model = tiny.random_model("ministral")
    file = tiny.save(model, tmp_path / "model") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"model_type": "mistral"}))
    job, run = measure_run(file.parent, crossed_file, tmp_path, limit=4)
    assert run.model.family == "ministral"
    assert_runs_like(model, job, run, 1e-4)


def test_a_directory_with_only_a_sentencepiece_model_has_a_tokenizer(crossed_file, tmp_path):
    import sentencepiece

    tiny.random_model().save_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([f"Answer: ( A B C D ) {' '.join(tiny.WORDS)}"]),
        model_prefix=tmp_path / "tokenizer",
        model_type="bpe",
        vocab_size=300,
        byte_fallback=True,
        minloglevel=2,
    )
    assert len(create_job(tmp_path, crossed_file, tmp_path).label_tokens) == 4


def test_mistral_commons_tokenizer_is_not_used(crossed_file, tmp_path, monkeypatch):
    """As if that package were installed, and the directory had its file."""
    monkeypatch.setitem(TOKENIZER_MAPPING_NAMES, "mistral", "MistralCommonBackend")
    resolve = "transformers.integrations.mistral.tokenizer.resolve_mistral_format"
    monkeypatch.setattr(resolve, lambda *_, **__: pytest.fail("mistral-common was considered"))
    (tiny.save(tiny.random_model("mistral"), tmp_path) / "tekken.json").touch()
    assert len(create_job(tmp_path, crossed_file, tmp_path).label_tokens) == 4
