"""An adapter loads as the model that was trained, or is refused with the true cause."""

import json
import shlex
import shutil

import peft
import pytest
import torch
from peft.tuners.lora import config as lora_configs
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from mcqa_core.errors import UserError
from precompute import Lens
from tests import tiny
from tests.running import measure_run, run_command

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PEFT's configuration advice
INPUT_IDS = torch.arange(3, 30)[None]
LOFTQ = {"init_lora_weights": "loftq", "loftq_config": {"loftq_bits": 4, "loftq_iter": 1}}


def save_adapter(base_directory, output_directory, **options):
    """Save an adapter with perturbed weights, and return the trained model's logits."""
    torch.manual_seed(0)
    config = peft.LoraConfig(**{"target_modules": ["o_proj", "up_proj"]} | options)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base_directory), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.03 * torch.randn_like(weight)
    model.save_pretrained(output_directory)
    return model.eval()(INPUT_IDS).logits


def update_adapter_config(directory, **fields):
    path = directory / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize("initializer", ["gaussian", "eva", "orthogonal", "mica", "nora", "olora"])
def test_initializer_gives_the_trained_logits_in_8bit(
    initializer, wide_llama, tmp_path, load_model
):
    expected = save_adapter(wide_llama, tmp_path, init_lora_weights=initializer)
    assert_close(load_model(tmp_path)(INPUT_IDS).logits, expected, atol=1e-4, rtol=0)
    base_logits = load_model(wide_llama)(INPUT_IDS).logits
    quantization_error = (load_model(wide_llama, "8bit")(INPUT_IDS).logits - base_logits).std()
    assert (expected - base_logits).std() > 5 * quantization_error
    actual = load_model(tmp_path, "8bit")(INPUT_IDS).logits
    assert (actual - expected).std() < 2 * quantization_error


@pytest.mark.parametrize(
    ("options", "refused_precisions", "message"),
    [
        ({"init_lora_weights": "pissa"}, ["8bit", "4bit"], "'pissa'.*bf16 or fp32.*conversion"),
        (LOFTQ, ["8bit", "4bit", "bf16"], "'loftq'.*only with --precision fp32.*merge_and_unload"),
        ({"kasa_config": lora_configs.KasaConfig()}, ["8bit", "4bit"], "sets kasa_config"),
        ({"velora_config": lora_configs.VeloraConfig()}, ["8bit"], "sets velora_config"),
        ({"monteclora_config": lora_configs.MontecloraConfig()}, ["8bit"], "sets monteclora"),
    ],
    ids=["pissa", "loftq", "kasa", "velora", "monteclora"],
)
def test_adapter_loads_only_in_precisions_that_reproduce_it(
    options, refused_precisions, message, llama, tmp_path, load_model
):
    expected = save_adapter(llama, tmp_path, **options)
    assert_close(load_model(tmp_path)(INPUT_IDS).logits, expected, atol=1e-4, rtol=0)
    for precision in refused_precisions:
        with pytest.raises(UserError, match=message):
            Lens.load(tmp_path, precision)


@pytest.mark.parametrize("initializer", ["pissa_niter_4", "corda", "astra", "lora_ga", "unknown"])
def test_irreproducible_initializer_is_refused(initializer, llama, tmp_path):
    save_adapter(llama, tmp_path)
    update_adapter_config(tmp_path, init_lora_weights=initializer)
    with pytest.raises(UserError, match=f"'{initializer}'.*cannot be rebuilt.*merge_and_unload"):
        Lens.load(tmp_path, "fp32", device="cpu")


def test_both_suggested_conversions_give_the_trained_logits(llama, tmp_path, load_model):
    config = peft.LoraConfig(target_modules=["o_proj"], init_lora_weights="pissa_niter_4")
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(llama), config).eval()
    model.save_pretrained(tmp_path / "initial")
    update_adapter_config(tmp_path / "initial", init_lora_weights=True)
    for weight in model.parameters():
        weight.data *= 1.5 if weight.requires_grad else 1
    expected = model(INPUT_IDS).logits
    model.save_pretrained(
        tmp_path / "converted", path_initial_model_for_weight_conversion=str(tmp_path / "initial")
    )
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    for name in ("converted", "merged"):
        assert_close(load_model(tmp_path / name)(INPUT_IDS).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (peft.LoraConfig(layer_replication=[(0, 3), (1, 4)]), "layer_replication"),
        (peft.LoraConfig(alora_invocation_tokens=[5], task_type="CAUSAL_LM"), "activated LoRA"),
        (peft.PromptTuningConfig(num_virtual_tokens=4, task_type="CAUSAL_LM"), "virtual tokens"),
        (peft.IA3Config(), "peft_type=IA3,"),
    ],
    ids=["replication", "alora", "prompt-tuning", "ia3"],
)
def test_unsupported_adapter_is_refused_with_its_cause(config, cause, llama, tmp_path):
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(llama), config)
    model.save_pretrained(tmp_path)
    for create_lens in (lambda: Lens(model, tiny.tokenizer()), lambda: Lens.load(tmp_path)):
        with pytest.raises(UserError, match=cause) as error:
            create_lens()
        assert ("merge" in str(error.value).lower()) == (config.peft_type == "IA3")


@pytest.fixture
def combined_directory(llama, tmp_path):
    """Full weights in shards, beside an adapter whose config names a different base."""
    directory = tmp_path / "combined"
    save_adapter(llama, directory)
    tiny.random_model(seed=1).save_pretrained(directory, max_shard_size="500KB")
    tiny.tokenizer().save_pretrained(directory)
    return directory


def test_full_weights_beside_an_adapter_load_as_in_from_pretrained(combined_directory, load_model):
    expected = AutoModelForCausalLM.from_pretrained(combined_directory)(INPUT_IDS).logits
    assert_close(load_model(combined_directory)(INPUT_IDS).logits, expected)
    assert not torch.allclose(tiny.random_model(seed=1)(INPUT_IDS).logits, expected, atol=0.1)


def test_stored_command_repeats_a_run_on_a_combined_directory(
    combined_directory, crossed_file, tmp_path, monkeypatch
):
    job, run = measure_run(combined_directory, crossed_file, tmp_path / "first", limit=4)
    shutil.copy(crossed_file, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert run_command(*shlex.split(run.record.command)[1:]) == 0
    assert (tmp_path / "results" / job.path.name).is_file()


def test_model_config_without_weights_does_not_override_the_base(llama, tmp_path, load_model):
    expected = save_adapter(llama, tmp_path)
    shutil.copy(llama / "config.json", tmp_path)
    assert_close(load_model(tmp_path)(INPUT_IDS).logits, expected)


def test_base_that_has_an_adapter_is_refused(combined_directory, llama, tmp_path):
    save_adapter(llama, tmp_path / "outer")
    update_adapter_config(tmp_path / "outer", base_model_name_or_path=str(combined_directory))
    with pytest.raises(UserError, match=r"has an adapter_config\.json too"):
        Lens.load(tmp_path / "outer")
