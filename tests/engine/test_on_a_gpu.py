"""What only a real NVIDIA card can show. The references are the same work on the CPU."""

from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from accelerate import dispatch_model
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from mcqa_core.causal.registry import CAUSAL_TABLES
from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store import circuit_schema as tables
from precompute import Lens
from precompute.models import devices
from precompute.models.families import FAMILIES
from tests import reference, tiny
from tests.circuits import built
from tests.engine.test_host_work import wrap_launches
from tests.engine.test_off_the_cpu import assert_same_answers
from tests.running import measure_run, read_stored_rows

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA card")
GPU = "cuda:0"
EVERYTHING = {"diagnose": True, "causal": True, "circuit": True, "circuit_limit": 4}


@pytest.fixture(autouse=True)
def reduce_edge_count(monkeypatch):
    monkeypatch.setattr("precompute.passes.circuits.edges._TARGET_COUNT", 4)


def assert_same_runs(on_cpu, other):
    questions = pd.DataFrame(built.rows(4))
    expected, actual = (lens.measure(questions, **EVERYTHING) for lens in (on_cpu, other))
    assert_frame_equal(actual.faithfulness(), expected.faithfulness(), atol=1e-2)
    for table in CAUSAL_TABLES:
        actual_rows, expected_rows = actual.read_table(table), expected.read_table(table)
        if "logits" in actual_rows and len(expected_rows):
            assert_allclose(
                *(np.concatenate(item["logits"]) for item in (actual_rows, expected_rows)),
                atol=1e-3,
            )
    for format in COMPARED_FORMATS:
        assert_allclose(actual.head_effects(format), expected.head_effects(format), atol=2e-4)
        assert_frame_equal(actual.tag_attention(format), expected.tag_attention(format), atol=2e-4)
        detail_key = (expected.detailed_questions()[0], format, *expected.detailed_heads()[0])
        assert_frame_equal(
            actual.token_detail(*detail_key), expected.token_detail(*detail_key), atol=2e-4
        )
        assert_frame_equal(actual.circuit(format)[:10], expected.circuit(format)[:10], atol=1e-3)
        assert_frame_equal(actual.edges(format)[:5], expected.edges(format)[:5], atol=1e-3)


def correlate_effects(*runs):
    return np.corrcoef([run.head_effects("options-first").ravel() for run in runs])[0, 1]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_the_cpus_numbers(family):
    model = tiny.random_model(family)
    lenses = [Lens(item, tiny.tokenizer()) for item in (model, deepcopy(model).to(GPU))]
    assert_same_answers(*lenses)
    assert_same_runs(*lenses)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_runs_from_a_directory_with_the_defaults(family, crossed_file, tmp_path):
    directory = tiny.save(tiny.random_model(family, hidden_size=384), tmp_path / family)
    _, exact = measure_run(directory, crossed_file, tmp_path)
    _, run = measure_run(
        directory, crossed_file, tmp_path, precision=None, device=None, **EVERYTHING
    )
    assert run.record.device.startswith("cuda:") and correlate_effects(exact, run) > 0.98


def test_a_model_on_two_devices_gives_the_numbers_of_one():
    """The CPU stands in for a second card."""
    model = tiny.random_model()
    layer_devices = {f"model.layers.{index}": GPU if index < 2 else "cpu" for index in range(4)}
    other_devices = dict.fromkeys(
        ("model.embed_tokens", "model.rotary_emb", "model.norm", "lm_head"), GPU
    )
    split = dispatch_model(deepcopy(model), other_devices | layer_devices, main_device="cpu")
    lenses = [Lens(item, tiny.tokenizer()) for item in (model, split)]
    assert len({block.device for block in lenses[1].decoder.blocks}) == 2
    assert_same_answers(*lenses)
    assert_same_runs(*lenses)


@pytest.mark.parametrize(("generation", "dtype"), [(2, "bfloat16"), (1, "float16"), (0, "float32")])
@pytest.mark.parametrize(
    ("precision", "min_correlation"), [("bf16", 0.999), ("8bit", 0.998), ("4bit", 0.9)]
)
def test_each_precision_stays_close_to_fp32_in_each_cards_arithmetic(
    precision, min_correlation, generation, dtype, wide_llama, crossed_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(devices, "_get_generation", lambda _: generation)
    _, exact = measure_run(wide_llama, crossed_file, tmp_path)
    _, run = measure_run(
        wide_llama, crossed_file, tmp_path, precision=precision, device=GPU, **EVERYTHING
    )
    assert run.record.settings.arithmetic == dtype
    assert correlate_effects(exact, run) > min_correlation
    assert run.add_up()["remainder"].abs().max() < 0.05


@pytest.mark.parametrize("precision", ["8bit", "4bit"])
def test_a_model_that_bitsandbytes_quantized_runs_as_loaded_saved_and_adapted(
    precision, wide_llama, crossed_file, tmp_path
):
    config = BitsAndBytesConfig(**{f"load_in_{precision}": True}, bnb_4bit_use_double_quant=True)
    model = AutoModelForCausalLM.from_pretrained(
        wide_llama,
        quantization_config=config,
        dtype=torch.bfloat16,
        device_map=GPU,
        use_kernels=False,
    )
    directory, ids = tiny.save(model, tmp_path / "quantized"), torch.arange(9, device=GPU)[None]
    before = model(ids).logits
    loaded = Lens(model, tiny.tokenizer()).measure(crossed_file)
    assert torch.equal(model(ids).logits, before)
    _, saved = measure_run(directory, crossed_file, tmp_path, precision=None, device=GPU)
    assert correlate_effects(loaded, saved) > 0.999
    assert correlate_effects(loaded, measure_run(wide_llama, crossed_file, tmp_path)[1]) > 0.85

    lora = LoraConfig(r=8, lora_alpha=16, target_modules=["o_proj"], init_lora_weights=False)
    get_peft_model(reference.load(wide_llama), lora).save_pretrained(tmp_path / "lora")
    _, exact = measure_run(tmp_path / "lora", crossed_file, tmp_path)
    _, run = measure_run(tmp_path / "lora", crossed_file, tmp_path, precision=precision, device=GPU)
    assert correlate_effects(exact, run) > 0.9


def test_weights_are_named_as_on_the_cpu_until_one_changes(crossed_file):
    model = tiny.random_model()

    def get_revision():
        run = Lens(model, tiny.tokenizer()).measure(crossed_file, limit=4)
        return run.record.settings.model.revision

    before = get_revision()
    model.to(GPU)
    on_gpu = get_revision()
    model.model.norm.weight.data[-1] *= -1
    assert before == on_gpu != get_revision()


@pytest.mark.parametrize("filler", [0, 900])
def test_a_repeated_run_stores_the_same_numbers(filler, tmp_path):
    """Or one that was resumed would differ from an unbroken one."""
    model = tiny.random_model(hidden_size=384, max_position_embeddings=2048)
    directory = tiny.save(model, tmp_path / "model")
    rows = [row | {"question": row["question"] + " the" * filler} for row in tiny.crossed_rows(4)]
    file = tiny.write_questions(tmp_path / "questions.jsonl", rows)
    options = {"precision": "8bit", "device": GPU} | EVERYTHING
    first, second = (
        read_stored_rows(measure_run(directory, file, tmp_path / out, **options)[0].path)
        for out in "ab"
    )
    assert first[tables.TRIALS.name]
    assert not [table for table in first if first[table] != second[table]]


@pytest.mark.parametrize("precision", ["bf16", "8bit", "4bit"])
def test_no_launch_waits_for_the_card(precision, wide_llama, crossed_file, monkeypatch):
    @contextmanager
    def forbid_synchronization():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    wrap_launches(monkeypatch, forbid_synchronization)
    run = Lens.load(wide_llama, precision, device=GPU).measure(crossed_file, **EVERYTHING)
    assert len(run.faithfulness())


@pytest.fixture
def limit_free_memory():
    """Limits this process to its reserved memory plus `free_bytes`."""

    def set_limit(free_bytes):
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved() + free_bytes
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])

    yield set_limit
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_batches_shrink_when_the_card_is_full(limit_free_memory):
    model = tiny.random_model(intermediate_size=16384).to(GPU)
    lens, questions = Lens(model, tiny.tokenizer()), pd.DataFrame(tiny.crossed_rows(40))
    expected = lens.measure(questions)
    limit_free_memory(300e6)
    actual = lens.measure(questions)
    assert "Memory ran out" in " ".join(actual.record.notes)
    assert_allclose(*(run.head_effects("options-first") for run in (actual, expected)), atol=2e-4)


@pytest.mark.parametrize("precision", ["fp32", "8bit"])
def test_a_card_that_fills_while_loading_is_explained(precision, limit_free_memory, tmp_path):
    directory = tiny.save(tiny.random_model(hidden_size=384, intermediate_size=32768), tmp_path)
    limit_free_memory(10e6)
    with pytest.raises(UserError, match=r"emory ran out"):
        Lens.load(directory, precision, device=GPU)
