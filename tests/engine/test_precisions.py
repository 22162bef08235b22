import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from mcqa_core import open_run
from mcqa_core.errors import UserError
from precompute.jobs.loader import ModelLoader
from precompute.jobs.runner import execute_job
from precompute.models.devices import Hardware
from precompute.models.quantizing import create_quantization_config
from tests import reference, tiny
from tests.running import create_job, measure_run

# The largest remainder that docs/method.md allows, in logits.
ADD_UP = {"fp32": 1e-4, "bf16": 0.05, "4bit": 0.05, "8bit": 0.05}


@pytest.mark.parametrize("arithmetic", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("precision", ["bf16", "8bit", "4bit"])
def test_parts_add_up_each_time_a_loaded_model_is_used(
    precision, arithmetic, wide_llama, crossed_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(Hardware, "get_compute_dtype", lambda *_: arithmetic)
    loader = ModelLoader()
    for labels in ("ABCD", "WXYZ"):  # new labels pull the directions back again, after a forward
        job = create_job(
            wide_llama, crossed_file, tmp_path, precision=precision, labels=labels, limit=8
        )
        execute_job(job, loader.load)
        parts = open_run(job.path).add_up()
        assert parts["remainder"].abs().max() < ADD_UP[precision]
        assert parts["centred_logit"].abs().mean() > 3 * ADD_UP[precision]


@pytest.mark.parametrize(
    ("precision", "min_correlation"), [("bf16", 0.999), ("8bit", 0.998), ("4bit", 0.9)]
)
def test_effects_stay_close_to_fp32(precision, min_correlation, wide_llama, crossed_file, tmp_path):
    exact, approximate = (
        measure_run(wide_llama, crossed_file, tmp_path, precision=name, limit=8)[1]
        .head_effects("options-first")
        .ravel()
        for name in ("fp32", precision)
    )
    assert min_correlation < np.corrcoef(exact, approximate)[0, 1] < 1


@pytest.mark.parametrize("precision", ["8bit", "4bit"])
def test_a_quantized_checkpoint_runs_as_it_is_stored(precision, wide_llama, crossed_file, tmp_path):
    arithmetic = Hardware().get_compute_dtype(precision)
    model = AutoModelForCausalLM.from_pretrained(
        wide_llama,
        quantization_config=create_quantization_config(precision, arithmetic),
        dtype=arithmetic,
    )
    directory = tiny.save(model, tmp_path / "quantized")
    _, stored = measure_run(directory, crossed_file, tmp_path, precision=None, limit=8)
    _, fresh = measure_run(wide_llama, crossed_file, tmp_path, precision=precision, limit=8)
    assert stored.record.settings.precision == precision
    assert np.array_equal(*(run.head_effects("question-first") for run in (stored, fresh)))
    with pytest.raises(UserError, match=f"stored in {precision}"):
        create_job(directory, crossed_file, tmp_path, precision="bf16")


@pytest.mark.parametrize("precision", ["8bit", "4bit"])
def test_an_adapter_on_quantized_weights_adds_up(precision, wide_llama, crossed_file, tmp_path):
    config = LoraConfig(r=8, lora_alpha=16, target_modules=["o_proj"], init_lora_weights=False)
    torch.manual_seed(0)
    get_peft_model(reference.load(wide_llama), config).save_pretrained(tmp_path / "lora")
    _, run = measure_run(tmp_path / "lora", crossed_file, tmp_path, precision=precision, limit=8)
    assert run.add_up()["remainder"].abs().max() < ADD_UP[precision]
