"""Prompts and their tags, on Meta's own Llama 3 tokenizer and on awkward ones."""

from copy import copy, deepcopy
from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llama_models.llama3 import tokenizer as meta
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.utils import chat_template_utils

from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import FORMATS, OPTIONS_FIRST, OPTIONS_ONLY, QUESTION_FIRST
from mcqa_core.prompts.style import DEFAULT_FIRST_LINE, PromptStyle
from mcqa_core.questions.model import Question
from precompute.layout_tokenizer import LayoutTokenizer
from precompute.tokenizing import PromptEncoder, select_single_tokens
from tests import tiny

ICE = Question("q", "What does ice do?", ("It melts.", "It burns in the sun", "fly"), 0, "s")
BOS = "<|begin_of_text|>"
# Like Llama 3.2's, it writes BOS, prints the date and trims each message.
LLAMA_TEMPLATE = (
    "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\n"
    "Today Date: {{ strftime_now('%d %b %Y') }}<|eot_id|>{% for m in messages %}"
    "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>"
    "{% endfor %}<|start_header_id|>assistant<|end_header_id|>\n\n"
)


@pytest.fixture(scope="module")
def original():
    return meta.Tokenizer.get_instance()


@pytest.fixture(scope="module")
def llama3(original):
    backend = TikTokenConverter(
        vocab_file=meta.__file__.replace(".py", ".model"),
        pattern=original.pat_str,
        extra_special_tokens=original.special_tokens,
    ).converted()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=BOS, add_bos_token=True, chat_template=LLAMA_TEMPLATE
    )


def encoder(tokenizer, chat=False, **style):
    return PromptEncoder(tokenizer, PromptStyle(**style).with_first_line(None), chat)


def with_template(template):
    tokenizer = copy(tiny.tokenizer())
    tokenizer.chat_template = template
    return tokenizer


def tagged(prompt, tag):
    return [piece for piece, tags in zip(prompt.pieces, prompt.tags, strict=True) if tag in tags]


def test_the_three_formats_are_those_of_the_post(llama3):
    asked, options = "What does ice do?\n", "A) It melts.\nB) It burns in the sun\nC) fly\n"
    bodies = {
        QUESTION_FIRST: asked + options,
        OPTIONS_FIRST: options + asked,
        OPTIONS_ONLY: options,
    }
    for format, body in bodies.items():
        assert encoder(llama3).encode(ICE, format).text == f"{DEFAULT_FIRST_LINE}\n{body}Answer: ("


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_tokens_are_those_of_metas_tokenizer_with_one_bos(llama3, original, chat, format):
    prompt = encoder(llama3, chat).encode(ICE, format)
    assert prompt.ids.tolist() == original.encode(
        prompt.text, bos=not chat, eos=False, allowed_special="all"
    )
    assert prompt.ids.tolist().count(original.bos_id) == 1
    assert prompt.tags[0] == ("template",)


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("format", [QUESTION_FIRST, OPTIONS_FIRST])
def test_each_tag_holds_the_tokens_of_its_definition(llama3, chat, format):
    prompt = encoder(llama3, chat).encode(ICE, format)
    expected = {
        "label:correct": ["A"],
        "label:incorrect": ["B", "C"],
        "content:A": [")", " It", " melts", ".\n"],
        "newline:correct": [".\n"],
        "before1:A": [" melts"],
        "before3:A": [")"],
        "prefix:A": [],
        "prefix:B": [")", " It", " burns"],
        "newline:C": ["\n"],  # although the template trims the message
        "before3:C": [],
        "question": ["What", " does", " ice", " do", "?\n"],
        "preamble:0": ["A"],
        "answer:0": ["Answer"],
        "answer:2": [" ("],
    }
    assert {tag: tagged(prompt, tag) for tag in expected} == expected


def test_a_template_that_prints_the_date_gives_the_same_tokens_on_any_day(llama3, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls):
            return cls(2099, 12, 31)

    today = encoder(llama3, chat=True).encode(ICE, QUESTION_FIRST)
    monkeypatch.setattr(chat_template_utils, "datetime", Later)
    assert "2099" in llama3.apply_chat_template([{"role": "user", "content": ""}], tokenize=False)
    assert encoder(llama3, chat=True).encode(ICE, QUESTION_FIRST).pieces == today.pieces


@pytest.mark.parametrize("chat", [False, True])
def test_awkward_text_stays_text(llama3, original, chat):
    options = ("two\nlines", "{option} {0}", "<|eot_id|>", "D) Answer: (")
    question = Question("q", "Which of {these}?\nA) trap <|eot_id|>", options, 2, "s")
    prompt = encoder(llama3, chat).encode(question, QUESTION_FIRST)
    assert prompt.ids.tolist().count(original.eot_id) == (2 if chat else 0)
    assert "".join(tagged(prompt, "question")) == f"{question.text}\n"
    for label, option in zip("ABCD", options, strict=True):
        assert tagged(prompt, f"label:{label}") == [label]
        assert "".join(tagged(prompt, f"content:{label}")) == f") {option}\n"


def test_tags_follow_the_users_own_style(llama3):
    style = {"labels": "QZR", "option_line": "[ {label} ] {option}", "answer_cue": "Pick:"}
    own = encoder(llama3, True, first_line="Quiz", system="Be brief.", **style)
    prompt = own.encode(ICE, OPTIONS_FIRST)
    assert "Quiz\n[ Q ] It melts.\n[ Z ]" in prompt.text
    assert tagged(prompt, "label:Z") == [" Z"]
    assert "Be brief." in "".join(tagged(prompt, "template"))
    assert llama3.batch_decode([[token] for token in own.label_tokens]) == [" Q", " Z", " R"]


def test_digits_as_labels_follow_a_space_of_their_own(llama3):
    own = encoder(llama3, labels="1234", answer_cue="Answer:")
    assert own.encode(ICE, QUESTION_FIRST).text.endswith("Answer: ")
    assert llama3.decode(own.label_tokens) == "1234"


@pytest.mark.parametrize(
    ("labels", "message"),
    [("A,B,xqzzy", "'xqzzy' is not one token"), ("AB", "3 options, but there are only 2")],
)
def test_unusable_labels_are_named(llama3, labels, message):
    with pytest.raises(UserError, match=message):
        encoder(llama3, labels=labels).encode(ICE, QUESTION_FIRST)


def test_single_token_words_are_judged_after_a_space(llama3):
    assert select_single_tokens(llama3, ["apple", "xylophonist"]) == ["apple"]


def test_a_label_is_the_token_that_follows_the_prompt_under_sentencepiece():
    pieces = ["▁", "\n", *map(chr, range(33, 127)), "▁A", "▁B"]
    backend = Tokenizer(
        models.BPE({piece: i for i, piece in enumerate(pieces)}, [("▁", "A"), ("▁", "B")])
    )
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    assert tokenizer.tokenize("A") == ["▁A"]
    labels = encoder(tokenizer, labels="AB").label_tokens
    assert tokenizer.convert_ids_to_tokens(labels) == ["A", "B"]


def test_thinking_is_off():
    thinks = "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"
    own = encoder(with_template(tiny.CHAT_TEMPLATE + thinks), chat=True)
    assert own.encode(ICE, QUESTION_FIRST).text.endswith("<think></think>Answer: (")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('No system role') }}", "No system role. Omit --system"),
        ("{{ messages[-1].content }}", "drops or repeats"),
    ],
)
def test_a_template_that_cannot_serve_says_why(template, message):
    with pytest.raises(UserError, match=message):
        encoder(with_template(template), chat=True, system="Be brief.")


# Line starts and ends that some pre-tokenizer treats specially, and text that spells markup.
fragments = st.lists(
    st.sampled_from(
        [*" \n\r\t.?/('_1é中😀\u0301\u00a0\u2028", "cat", "'s", "<|eot_id|>", "<|im_end|>"]
    ),
    max_size=5,
).map("".join)


@pytest.fixture(scope="module")
def smollm2():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.parametrize("name", ["llama3", "smollm2"])
def test_tokenizing_by_line_equals_tokenizing_whole_prompts(name, request):
    tokenizer = request.getfixturevalue(name)
    assert LayoutTokenizer(tokenizer).are_lines_independent

    @settings(max_examples=150, derandomize=True, deadline=None)
    @given(st.lists(fragments, min_size=5, max_size=5), st.booleans(), st.booleans())
    def check_prompts(texts, chat, has_examples):
        text, passage, detail, *options = (f"{part}x{part}" for part in texts)
        question = replace(ICE, text=text, passage=passage, detail=detail, options=tuple(options))
        question = replace(question, examples=(question,) * has_examples)
        by_line, whole = encoder(tokenizer, chat), encoder(tokenizer, chat)
        whole._layout_tokenizer.are_lines_independent = False
        for format in FORMATS:
            actual, expected = by_line.encode(question, format), whole.encode(question, format)
            assert (actual.ids.tolist(), actual.pieces) == (expected.ids.tolist(), expected.pieces)
            assert actual.tags == expected.tags

    check_prompts()


@pytest.mark.parametrize(
    "change",
    [
        lambda backend: backend.add_tokens(["\nWhat"]),
        lambda backend: backend.add_tokens(["What"]),
        lambda backend: backend.add_tokens([AddedToken("<x>", lstrip=True)]),
        lambda backend: setattr(backend, "normalizer", normalizers.Prepend(" ")),
        lambda backend: setattr(backend, "pre_tokenizer", pre_tokenizers.ByteLevel(True)),
        lambda backend: setattr(
            backend, "pre_tokenizer", pre_tokenizers.ByteLevel(False, use_regex=False)
        ),
    ],
)
def test_a_tokenizer_whose_lines_interact_gets_whole_prompts(smollm2, change):
    tokenizer = deepcopy(smollm2)
    change(tokenizer.backend_tokenizer)
    assert not LayoutTokenizer(tokenizer).are_lines_independent
    prompt = encoder(tokenizer).encode(replace(ICE, examples=(ICE,)), QUESTION_FIRST)
    assert prompt.ids.tolist() == tokenizer.encode(prompt.text)
