"""What a run stores, against the naive reference."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from peft import LoraConfig, get_peft_model

from mcqa_core.prompts.formats import COMPARED_FORMATS, FORMATS
from precompute.engine import last_token_attention, masks
from tests import frozen, hooks, reference, tiny
from tests.running import create_job, measure_run, read_stored_rows, set_tuning

TOLERANCE = {"atol": 1e-4, "rtol": 0}

AWKWARD_ROWS = [
    {"id": "two", "question": "Ice?", "options": ["cat", "It melts."], "answer": 1},
    {"id": "long", "question": "Which is a tree? " * 12, "options": tiny.WORDS[:5], "answer": 4},
    {"id": "lines", "question": "a\nb {c}", "options": ["<|end|>", "x\ny", "é猫"], "answer": 0},
]


def assert_matches_reference(model, job, run):
    stored = run.prompts().set_index(["question_id", "format"])
    for format in FORMATS:
        correct_prompts = []
        for index, question in enumerate(job.main_input.questions):
            prompt = job.encoder.encode(question, format)
            labels = job.encoder.label_tokens[: len(question.options)]
            expected = frozen.decompose(model, prompt.ids, labels, question.answer)
            row = stored.loc[question.id, format]
            assert_allclose(row["logits"], expected.logits[labels], **TOLERANCE)
            probability = expected.logits.softmax(0)[labels].sum()
            assert_allclose(row["label_probability"], probability, **TOLERANCE)
            if format not in COMPARED_FORMATS:
                continue
            effects = run.prompt_effects(question.id, format)["effect"]
            assert_allclose(effects, expected.heads, **TOLERANCE)
            assert_allclose(run.mlp_effects(format)[index], expected.mlps, **TOLERANCE)
            layer, head = run.detailed_heads()[-1]
            detail = run.token_detail(question.id, format, layer, head)
            assert_allclose(detail["effect"], expected.token_effects[layer][head], **TOLERANCE)
            assert_allclose(detail["attention"], expected.attention[layer][head], **TOLERANCE)
            if expected.logits[labels].argmax() == question.answer:
                correct_prompts.append((np.stack([*expected.attention.values()]), prompt.tags))
        if format in COMPARED_FORMATS:
            assert_tags_match(run.tag_attention(format), reference.tag_attention(correct_prompts))
    assert run.add_up()["remainder"].abs().max() < 1e-4


def assert_tags_match(stored, expected):
    assert expected, "no prompt was answered correctly, so nothing is compared"
    assert set(stored["tag"]) == set(expected)
    for tag, rows in stored.groupby("tag"):
        assert_allclose(rows["mean"], expected[tag][0].ravel(), **TOLERANCE)
        assert_allclose(rows["share"], expected[tag][1].ravel(), **TOLERANCE)


@pytest.fixture
def questions(tmp_path):
    return tiny.write_questions(tmp_path / "q.jsonl", [*tiny.crossed_rows(2), *AWKWARD_ROWS])


@pytest.mark.parametrize("family", tiny.TEXT_FAMILIES)
def test_every_family_matches_the_stock_forward_pass(family, questions, tmp_path):
    model = tiny.random_model(family)
    directory = tiny.save(model, tmp_path / family)
    assert_matches_reference(hooks.stock_copy(model), *measure_run(directory, questions, tmp_path))


def test_smollm2_matches_the_stock_forward_pass(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    questions = tiny.write_questions(tmp_path / "q.jsonl", [*tiny.crossed_rows(1), AWKWARD_ROWS[0]])
    assert_matches_reference(reference.load(name), *measure_run(name, questions, tmp_path))


def test_a_plain_prompt_in_another_style_matches_too(llama, questions, tmp_path):
    style = {"labels": "QZRXW", "option_line": "[{label}] {option};", "answer_cue": "Answer: ["}
    job, run = measure_run(llama, questions, tmp_path, chat=False, system="Be brief.", **style)
    assert_matches_reference(reference.load(llama), job, run)
    assert "lead:Q" in set(run.tag_attention("question-first")["tag"])


def test_many_small_batches_add_up_to_the_same_results(llama, questions, tmp_path, monkeypatch):
    set_tuning(monkeypatch, batch_tokens=1)
    assert_matches_reference(reference.load(llama), *measure_run(llama, questions, tmp_path))


def test_the_packing_of_a_gpu_gives_the_same_results(questions, tmp_path, monkeypatch):
    """With a window, and with the causal tests' hidden and exchanged tokens."""
    directory = tiny.save(tiny.random_model("ministral"), tmp_path / "model")
    job, _ = measure_run(directory, questions, tmp_path / "plain", causal=True)
    set_tuning(monkeypatch, span_length=37, stack_keys=700, detail_bytes=0)
    monkeypatch.setattr(last_token_attention, "PROMPTS_PER_CHUNK", 5)
    monkeypatch.setattr(masks, "_MAX_CACHED_MASK_ELEMENTS_PER_TOKEN", 0)
    stacked, run = measure_run(directory, questions, tmp_path / "stacked", causal=True)
    assert_matches_reference(reference.load(directory), stacked, run)
    for table in ("option_swap", "blind_options"):
        logits = (
            [row["logits"] for row in read_stored_rows(item.path)[table]] for item in (job, stacked)
        )
        assert_allclose(*map(np.concatenate, logits), **TOLERANCE)


@pytest.fixture
def lora(llama, tmp_path):
    config = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    torch.manual_seed(0)
    adapted = get_peft_model(reference.load(llama), config)
    adapted.save_pretrained(tmp_path / "lora")
    return tmp_path / "lora", adapted.merge_and_unload()


def test_an_adapter_counts_in_each_heads_effect(lora, llama, questions, tmp_path):
    adapter, merged = lora
    job, run = measure_run(adapter, questions, tmp_path)
    assert_matches_reference(merged, job, run)
    assert (run.model.name, run.model.adapter) == ("tiny-llama", "lora")
    assert create_job(llama, questions, tmp_path, adapter=str(adapter)).id == job.id


def test_heads_whose_values_are_zero_get_no_weighted_attention(crossed_file, tmp_path):
    model = tiny.random_model(attention_bias=False)
    for layer in model.model.layers:
        layer.self_attn.v_proj.weight.data[:32] = 0
    _, run = measure_run(tiny.save(model, tmp_path / "model"), crossed_file, tmp_path)
    by_head = run.tag_attention("question-first").groupby("head")["mean"].max()
    assert np.array_equal(by_head > 0, [False, False, False, True, True, True])
