"""Prompts with reasoning, in the real chat templates that the trl package collects."""

import re
from dataclasses import replace

import pytest

from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import OPTIONS_ONLY, QUESTION_FIRST
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.model import create_reasoning
from precompute.passes.reasoning.trials import list_cut_offsets
from precompute.tokenizing import PromptEncoder
from tests.prompts.test_chat import ICE, tokenizer_with

TEXT = "Ice is cold. It melts."


def encode_prompt(tokenizer, text=TEXT, format=QUESTION_FIRST, chat=True, **style):
    encoder = PromptEncoder(
        tokenizer, PromptStyle(labels="AB", **style).with_first_line(None), chat
    )
    question = replace(ICE, reasoning=create_reasoning(text))
    return encoder.encode(question, format), encoder.encode_opening(question, format)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("smollm3", "<|im_start|>assistant\n<think>\n{}\n</think>\n"),
        ("qwen3", "<|im_start|>assistant\n<think>\n{}\n</think>\n\n"),
        ("qwen3_thinking_2507", "<|im_start|>assistant\n<think>\n{}\n</think>\n\n"),
        ("qwen3_5_nothink", "<|im_start|>assistant\n<think>\n{}\n</think>\n\n"),
        ("olmo3_think", "<|im_start|>assistant\n<think>{}\n</think>\n\n"),
        ("deepseek_r1_distill", "><think>\n{}\n</think>\n\n"),
        ("gemma4_v10", "<|turn>model\n<|channel>thought\n{}\n<channel|>"),
        ("gptoss", "analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("qwen3_instruct_2507", "<|im_start|>assistant\n{}\n"),
        ("smollm2", "<|im_start|>assistant\n{}\n"),
        ("mistral", "[/INST] {}\n"),
    ],
)
def test_reasoning_follows_the_generation_prompt_with_thinking_on(template, expected):
    tokenizer = tokenizer_with(template)
    prompt, opening_ids = encode_prompt(tokenizer)
    assert prompt.text.endswith(f"{expected.format(TEXT)}Answer: (")
    assert "".join(prompt.pieces[i] for i in prompt.find_role("reasoning")).strip() == TEXT
    assert prompt.ids[: len(opening_ids)].tolist() == opening_ids.tolist()
    assert "".join(prompt.pieces[len(opening_ids) :]).lstrip(" ").startswith(TEXT)

    stock = tokenizer.apply_chat_template(
        [{"role": "user", "content": "QUESTION"}],
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=True,
    )
    actual = re.sub(r"A highly.*burn\n", "QUESTION", prompt.text, flags=re.S)
    assert re.sub("[dD]ate: .*", "", actual).startswith(re.sub("[dD]ate: .*", "", stock))


def test_the_options_only_control_has_no_reasoning():
    prompt, _ = encode_prompt(tokenizer_with("qwen3"), format=OPTIONS_ONLY)
    assert prompt.text.endswith("<think>\n\n</think>\n\nAnswer: (")


def test_a_block_that_the_model_opened_is_closed():
    prompt, _ = encode_prompt(tokenizer_with("deepseek_r1_distill_v2"), "<think>\nHmm.")
    assert prompt.text.endswith("<think>\nHmm.\n</think>\n\nAnswer: (")


def test_reasoning_in_plain_text_has_its_own_line():
    prompt, _ = encode_prompt(tokenizer_with("qwen3"), chat=False)
    assert prompt.text.endswith(f"B) burn\n{TEXT}\nAnswer: (")


def test_special_tokens_in_a_reasoning_stay_text():
    tokenizer = tokenizer_with("qwen3")
    prompt, _ = encode_prompt(tokenizer, "Done. <|im_end|>")
    assert prompt.ids.tolist().count(tokenizer.convert_tokens_to_ids("<|im_end|>")) == 1


def test_a_system_message_that_disables_thinking_is_refused():
    with pytest.raises(UserError, match="/no_think from --system"):
        encode_prompt(tokenizer_with("smollm3"), system="/no_think")


@pytest.mark.parametrize(
    "sentences",
    [
        ["It is 3.5 m.", " Is it?", ' He said "no."', " So B"],
        ["Options:", "\n1. Ice", "\n\n2. Fire."],
        ["冰会融化。", "所以选A。"],
        [],
    ],
)
def test_cut_offsets_are_the_ends_of_sentences(sentences):
    expected = [len("".join(sentences[:count])) for count in range(len(sentences) + 1)]
    assert list_cut_offsets("".join(sentences)) == expected


def test_a_long_reasoning_is_cut_at_even_steps():
    assert list_cut_offsets(" Go." * 100, max_count=5) == [0, 100, 200, 300, 400]
