"""The self-check stops each kind of mismatch by name, and passes what only rounding explains."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import pad

from mcqa_core.errors import UserError
from precompute import Lens
from precompute.engine import self_check
from precompute.models.families import FAMILIES
from tests import sweep, tiny
from tests.running import measure_run

EFFECTS_MISMATCH = "the summed effects of layer 0 and its change of the logit"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("granite", {"branch_scale": None}, EFFECTS_MISMATCH),
        ("olmo2", {"attention_norm": None}, EFFECTS_MISMATCH),
        ("gemma4_text", {"layer_embedding": None}, EFFECTS_MISMATCH),
        ("gemma4_text", {"stream_scale": None}, "the summed effects of layer"),
        ("cohere2", {"logit_factor": None}, "the logits and the stock logits"),
        ("gemma2", {"logit_cap": None}, "the logits and the stock logits"),
    ],
)
def test_a_factor_that_the_row_lacks_is_named(family, changes, cause, dtype, monkeypatch):
    monkeypatch.setitem(FAMILIES, family, replace(FAMILIES[family], **changes))
    with pytest.raises(UserError, match=f"'{family}' model failed the self-check.*: {cause}"):
        Lens(tiny.random_model(family).to(dtype), tiny.tokenizer())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_module_that_mixes_the_tokens_of_a_packed_row_is_named(dtype):
    model = tiny.random_model().to(dtype)
    mlp = model.model.layers[2].mlp
    mlp.forward = lambda hidden: type(mlp).forward(mlp, pad(hidden, (0, 0, 1, -1)))
    with pytest.raises(UserError, match="the output of layer 2 and its stock value"):
        Lens(model, tiny.tokenizer())


def test_a_command_writes_nothing_for_a_model_that_fails(
    llama, crossed_file, tmp_path, monkeypatch
):
    monkeypatch.setitem(FAMILIES, "llama", replace(FAMILIES["llama"], logit_factor="head_dim"))
    with pytest.raises(UserError, match="failed the self-check"):
        measure_run(llama, crossed_file, tmp_path)
    assert not list(tmp_path.glob("*.duckdb"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_raises_no_alarm_in_any_family(dtype):
    for family in tiny.TEXT_FAMILIES:
        model = tiny.random_model(family).to(dtype)
        assert Lens(model, tiny.tokenizer()).model in self_check._checked_models


def test_scores_that_amplify_rounding_raise_no_alarm():
    """Qwen2's first layer has query and key biases in the hundreds."""
    model = tiny.random_model("qwen2")
    attention = model.model.layers[0].self_attn
    for projection in (attention.q_proj, attention.k_proj):
        projection.bias.data *= 500
    assert Lens(model.bfloat16(), tiny.tokenizer()).model in self_check._checked_models


def test_a_model_is_checked_once(monkeypatch):
    calls, model = [], tiny.random_model()
    monkeypatch.setattr(self_check, "_compare_passes", lambda *arguments: calls.append(arguments))
    for _ in range(2):
        Lens(model, tiny.tokenizer()).ask("Which is the cat?", ["cat", "dog"])
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("model_type", "outcome", "reason"),
    [
        ("llama4_text", sweep.CORRECT, "as listed"),
        ("qwen3_5_text", sweep.CORRECT, "as listed"),
        ("exaone4", sweep.CORRECT, "as olmo2"),
        ("deepseek_v3", sweep.CORRECT, "as llama"),
        ("deepseek_v32", sweep.REFUSED, "its own tensor 'indices'"),
        ("diffllama", sweep.REFUSED, "not by a gate"),
        ("afmoe", sweep.REFUSED, EFFECTS_MISMATCH),
        ("vaultgemma", sweep.CORRECT, "as llama"),
        ("bloom", sweep.REFUSED, "match no row"),
    ],
)
def test_a_model_type_is_correct_on_over_8192_tokens_or_refused(model_type, outcome, reason):
    """`python -m tests.sweep` runs all types."""
    actual_outcome, actual_reason = sweep.classify_model_type(model_type)
    assert actual_outcome == outcome and reason in actual_reason


def test_a_run_records_the_family_that_it_was_matched_to(llama, crossed_file, tmp_path):
    model = sweep.create_tiny_model(sweep.create_tiny_config("exaone4"))
    _, run = measure_run(tiny.save(model, tmp_path / "model"), crossed_file, tmp_path, limit=4)
    assert (run.model.family, run.model.matched_family) == ("exaone4", "olmo2")
    assert run.add_up()["remainder"].abs().max() < 1e-4
    _, listed = measure_run(llama, crossed_file, tmp_path, limit=4)
    assert "matched_family" not in listed.record.settings.model_dump_json()  # which is its id
