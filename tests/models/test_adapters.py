"""An adapter is applied completely or rejected. The reference is the model that was saved."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

from mcqa_core.errors import UserError
from tests import tiny
from tests.running import measure_run

IDS = torch.arange(3, 30)[None]


def save_adapter(base, directory, added_tokens=0, **options):
    """Save an adapter with random weights, and return its model's logits."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base)
    if added_tokens:
        model.resize_token_embeddings(448 + added_tokens)
    config = LoraConfig(**{"target_modules": ["o_proj", "up_proj"]} | options)
    model = get_peft_model(model, config).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(directory)
    return model(IDS).logits


def rename_weights(directory, get_new_name):
    """`get_new_name` gives each weight's new name, or None to drop it."""
    file = directory / "adapter_model.safetensors"
    weights = {get_new_name(name): weight.clone() for name, weight in load_file(file).items()}
    save_file({name: weight for name, weight in weights.items() if name}, file)


@pytest.mark.parametrize(
    "get_new_name",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: name.replace("base_model.model.", "base_model.model._orig_mod."),
        lambda name: name.replace("layers.1.", "layers.1._fsdp_wrapped_module."),
        lambda name: name.replace(".mlp.", "._checkpoint_wrapped_module.mlp."),
        lambda name: f"module.{name}",
    ],
    ids=["compiled", "compiled-base", "fsdp", "checkpointed", "ddp"],
)
def test_an_adapter_saved_inside_wrappers_is_applied_completely(
    get_new_name, llama, tmp_path, load_model
):
    expected = save_adapter(llama, tmp_path, modules_to_save=["lm_head"])
    rename_weights(tmp_path, get_new_name)
    assert_close(load_model(tmp_path)(IDS).logits, expected)


@pytest.mark.parametrize(
    ("get_new_name", "message"),
    [
        (lambda name: name.replace(".layers.", ".blocks."), "no parameter .*blocks"),
        (lambda name: name.replace("layers.3.", "layers.7."), r"no parameter .*layers\.7"),
        (lambda name: None if "2.mlp.up_proj.lora_B" in name else name, "lacks .*2.mlp.up_proj"),
        (lambda name: None if "lm_head" in name else name, "lacks .*lm_head"),
        (lambda name: name if "lm_head" in name else None, "lacks .*lora_A"),
    ],
    ids=["all-keys", "some-keys", "one-factor", "saved-module", "no-factors"],
)
def test_an_adapter_that_would_apply_in_part_is_refused(
    get_new_name, message, llama, tmp_path, load_model
):
    save_adapter(llama, tmp_path, modules_to_save=["lm_head"])
    rename_weights(tmp_path, get_new_name)
    with pytest.raises(UserError, match=message):
        load_model(tmp_path)


def test_an_adapter_of_another_width_or_a_corrupt_one_is_refused(llama, wide_llama, tmp_path):
    save_adapter(llama, tmp_path / "lora")
    questions = tiny.write_questions(tmp_path / "q.jsonl", tiny.crossed_rows(1))
    with pytest.raises(UserError, match=r"does not fit this model: .*size mismatch"):
        measure_run(wide_llama, questions, tmp_path, adapter=str(tmp_path / "lora"))
    (tmp_path / "lora" / "adapter_model.safetensors").write_bytes(b"half a file")
    with pytest.raises(UserError, match="lora is corrupt"):
        measure_run(tmp_path / "lora", questions, tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")  # PEFT's, on saving embeddings
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": ["o_proj", "embed_tokens", "lm_head"]},
        {"trainable_token_indices": [448]},
    ],
    ids=["frozen", "trained-whole", "lora", "one-token"],
)
def test_an_adapter_that_added_a_pad_token_runs(options, tied, crossed_file, tmp_path, load_model):
    base = tiny.save(tiny.random_model(tie_word_embeddings=tied), tmp_path / "base")
    expected = save_adapter(base, tmp_path / "lora", added_tokens=1, **options)
    AutoTokenizer.from_pretrained(base, pad_token="<pad>").save_pretrained(tmp_path / "lora")
    assert_close(load_model(tmp_path / "lora")(IDS).logits[..., :448], expected[..., :448])
    _, run = measure_run(tmp_path / "lora", crossed_file, tmp_path, limit=4)
    assert run.add_up()["remainder"].abs().max() < 1e-4
