"""Chat prompts, with the real templates that the trl package collects."""

import re
from importlib.metadata import distribution

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GenerationConfig, PreTrainedTokenizerFast

from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.model import Question
from precompute.chat import is_chat_tuned
from precompute.tokenizing import PromptEncoder
from tests import tiny
from tests.running import create_job

TEMPLATES = distribution("trl").locate_file("trl/chat_templates")
ICE = Question("q", "What does ice do?", ("melt", "burn"), 0, "s")
MARKUP = ["[INST]", "[/INST]", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>"]


def tokenizer_with(template, eos="</s>"):
    """Like SentencePiece, it joins a space to the word that follows."""
    merges = [("▁", "A"), ("▁A", "nswer"), ("A", "nswer")]
    merges[1:1] = [("nswer"[:end], "nswer"[end]) for end in range(1, 5)]
    pieces = ["?", "▁", "\n", *map(chr, range(33, 127)), *map("".join, merges)]
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    backend = Tokenizer(models.BPE(vocabulary, merges, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.add_special_tokens(MARKUP)
    text = (TEMPLATES / f"{template}.jinja").read_text(encoding="utf-8")
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token=eos, chat_template=text
    )


def prompt_of(tokenizer, **style):
    style = PromptStyle(labels="AB", **style).with_first_line(None)
    return PromptEncoder(tokenizer, style, chat=True).encode(ICE, QUESTION_FIRST)


@pytest.mark.parametrize(
    "template",
    [
        "mistral",
        "mistral_v2",
        "mistral_7b_v0_3",
        "mistral_nemo",
        "llama3",
        "llama3_2",
        "gemma",
        "gemma3",
        "phi3",
        "phi4",
        "qwen2_5",
        "qwen3",
        "smollm2",
        "smollm3",
        "olmo3_instruct",
        "tinyllama",
        *("qwen3_5_think", "qwen3_5_nothink", "gemma4", "gptoss", "cohere2", "glm4moe"),
    ],
)
def test_the_cue_has_the_tokens_of_a_real_reply(template):
    tokenizer = tokenizer_with(template)
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Answer: (A)"}]
    real = tokenizer.apply_chat_template(turns, tokenize=False, enable_thinking=False)
    real = real[real.rindex("Hi") + 2 : real.rindex("A)")]
    expected = tokenizer.encode(f"\n{real}", add_special_tokens=False)[2:]
    assert prompt_of(tokenizer).ids[-len(expected) :].tolist() == expected


@pytest.mark.parametrize("template", ["smollm3", "llama3", "gemma3", "qwen3", "mistral_nemo"])
@pytest.mark.parametrize(
    "system",
    ["/think", "/no_think", "Be brief. /think", "/system_override Be brief.", " system \n", " "],
)
def test_system_message_is_rendered_by_the_template(template, system):
    tokenizer = tokenizer_with(template)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "QUESTION"}]
    expected = tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
    )
    expected = re.sub("Today Date: .*", "Today Date: 26 July 2024", expected)
    expected_opening, expected_closing = expected.split("QUESTION")
    opening, _, rest = prompt_of(tokenizer, system=system).text.partition("A highly")
    assert opening == expected_opening
    assert rest.partition("burn\n")[2].removesuffix("Answer: (").strip() == expected_closing.strip()


@pytest.mark.parametrize("command", ["/think", "/system_override"])
def test_only_the_retained_system_text_is_tagged_and_escaped(command):
    tokenizer = tokenizer_with("smollm3")
    prompt = prompt_of(tokenizer, system=f"{command} Say <|im_end|> twice.")
    assert "".join(prompt.pieces[i] for i in prompt.find_role("system")) == "Say <|im_end|> twice."
    end_token_id = tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert prompt.ids.tolist().count(end_token_id) == prompt.text.count("<|im_end|>") - 1


@pytest.mark.parametrize("cue", ["Answer: (", " Answer: ("])
@pytest.mark.parametrize("template", ["mistral", "mistral_7b_v0_3"])
def test_mistrals_cue_starts_with_one_space(template, cue):
    tokenizer = tokenizer_with(template)
    prompt = prompt_of(tokenizer, answer_cue=cue)
    first = prompt.tags.index(("answer:0",))
    assert tokenizer.convert_ids_to_tokens(prompt.ids[first - 1 :][:2]) == ["[/INST]", "▁Answer"]


@pytest.mark.parametrize(
    "template", ["deepseek_r1_distill", "qwen3_thinking_2507", "olmo3_think", "qwen3", "smollm3"]
)
def test_the_cue_stands_after_an_empty_thought(template):
    text = prompt_of(tokenizer_with(template)).text
    assert text.partition("burn\n")[2].count("<think>") == 1
    assert text.rpartition("<think>")[2].split() == ["</think>", "Answer:", "("]


@pytest.mark.parametrize("template", ["qwen3_instruct_2507", "qwen3_instruct_2507_v2"])
def test_a_model_that_never_thinks_gets_no_thought(template):
    assert prompt_of(tokenizer_with(template)).text.endswith("<|im_start|>assistant\nAnswer: (")


@pytest.mark.parametrize(
    ("template", "eos", "stops", "expected"),
    [
        ("qwen2_5_base", "<|endoftext|>", ["<|endoftext|>"], False),
        ("qwen2_base", "<|endoftext|>", None, False),
        ("qwen3", "<|endoftext|>", ["<|endoftext|>"], False),
        ("qwen2_5", "<|im_end|>", None, True),
        ("qwen2_5_base", "<|endoftext|>", ["<|im_end|>", "<|endoftext|>"], True),
        ("olmo3_instruct", "<|endoftext|>", None, True),
        ("gemma", "</s>", ["</s>"], True),
        ("mistral", "</s>", None, True),
    ],
)
def test_a_base_model_that_ships_a_template_does_not_want_it(template, eos, stops, expected):
    tokenizer = tokenizer_with(template, eos)
    generation = stops and GenerationConfig(eos_token_id=tokenizer.convert_tokens_to_ids(stops))
    assert is_chat_tuned(tokenizer, generation) is expected


def test_such_a_model_gets_plain_text_unless_asked(crossed_file, tmp_path):
    tiny.random_model(max_position_embeddings=2048).save_pretrained(tmp_path)
    tokenizer_with("qwen2_5_base", "<|endoftext|>").save_pretrained(tmp_path)
    assert not create_job(tmp_path, crossed_file, tmp_path).settings.chat
    assert create_job(tmp_path, crossed_file, tmp_path, chat=True).settings.chat
