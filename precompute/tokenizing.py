"""Turn questions into tagged prompts with a model's own tokenizer and chat template."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, pairwise, takewhile
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from mcqa_core.errors import UserError
from mcqa_core.prompts.layout import Frame, Part, lay_out, lay_out_cloze
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.prompts.tags import (
    ROLE_CODES,
    TagCodes,
    count_prefix_tokens,
    get_options,
    get_role_codes,
    get_tags,
)
from mcqa_core.questions.model import Question
from precompute.chat import create_chat_frame, create_plain_frame
from precompute.layout_tokenizer import Integers, LayoutTokenizer, join_parts

# A run tokenizes all its prompts to check their lengths. This many stay cached, in about 150 MB.
_MAX_CACHED_TOKENS = 3_000_000
_QUESTIONS_PER_CALL = 256


@dataclass(frozen=True, eq=False)
class Prompt:
    question: Question
    format: str
    text: str
    ids: Integers
    tag_codes: TagCodes
    text_ends: Integers
    """For each token but an added BOS, its end in `text`."""
    bos_text: tuple[str, ...]
    """The text of the BOS token, if one was added before `text`."""
    labels: tuple[str, ...]

    @property
    def key(self) -> dict[str, str]:
        """The columns that name this prompt in the results."""
        return {"question_id": self.question.id, "format": self.format}

    @property
    def pieces(self) -> list[str]:
        """The text of each token."""
        bounds = pairwise([0, *self.text_ends.tolist()])
        return [*self.bos_text, *(self.text[start:end] for start, end in bounds)]

    @cached_property
    def tags(self) -> list[tuple[str, ...]]:
        answer = self.question.answer
        return [get_tags(code, self.labels, answer) for code in self.tag_codes.tolist()]

    def find_role(self, role: str) -> list[int]:
        """The indices of the tokens whose part has `role`."""
        return np.flatnonzero(get_role_codes(self.tag_codes) == ROLE_CODES[role]).tolist()

    @cached_property
    def option_indices(self) -> range:
        """Of the tokens of all option lines."""
        indices = np.flatnonzero(get_options(self.tag_codes) >= 0)
        return range(indices[0], indices[-1] + 1)

    @cached_property
    def newline_indices(self) -> list[int]:
        """Of each option's last token."""
        options = get_options(self.tag_codes).tolist()
        return list({options[index]: index for index in self.option_indices}.values())

    @cached_property
    def prefix_length(self) -> int:
        """The number of tokens before the passage, the question and the options."""
        return count_prefix_tokens(self.tag_codes)


class ClozePrompt(NamedTuple):
    """Token ids, with no chat template."""

    example_ids: Integers
    """The start of `context_ids` that other questions share, except perhaps for its last token."""
    context_ids: Integers
    option_ids: list[Integers]


class PromptEncoder:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, style: PromptStyle, chat: bool) -> None:
        self.tokenizer = tokenizer
        self._layout_tokenizer = LayoutTokenizer(tokenizer)
        self._frame = (
            create_chat_frame(tokenizer, style.system) if chat else create_plain_frame(style.system)
        )
        # A chat template writes its own BOS, if the model has one.
        self._plain_bos_ids = [i for i in tokenizer.encode("A")[:1] if i == tokenizer.bos_token_id]
        self._adds_bos = not chat and bool(self._plain_bos_ids)
        self._style, self._chat = style, chat
        self._cue, self.label_tokens = self._find_labels(style)
        self._cache: dict[Question, dict[str, Prompt]] = {}
        self._cached_token_count = 0

    @property
    def labels(self) -> tuple[str, ...]:
        return self._style.labels

    @cached_property
    def reasoning_frame(self) -> Frame:
        """The frame of the questions that have reasoning: the chat template with thinking on."""
        if not self._chat:
            return self._frame
        return create_chat_frame(self.tokenizer, self._style.system, thinking=True)

    def encode_opening(self, question: Question, format: str) -> Integers:
        """The tokens before the question's reasoning, from which a model generates it."""
        (parts,) = lay_out(question, [format], self._style, self._get_frame(question), self._cue)
        *opening, last = takewhile(lambda part: part.role != "reasoning", parts)
        # A final space belongs to the first generated token.
        opening.append(last._replace(text=last.text.rstrip(" ")))
        return next(self._tokenize_layouts([opening]))[1]

    def encode(self, question: Question, format: str) -> Prompt:
        return self.encode_formats(question, [format])[0]

    def encode_formats(self, question: Question, formats: Sequence[str]) -> list[Prompt]:
        return self._encode_chunk([question], formats)[0]

    def encode_all(
        self, questions: Iterable[Question], formats: Sequence[str]
    ) -> Iterator[list[Prompt]]:
        """Each question's prompts. A tokenizer spreads the texts of one call over all cores."""
        for chunk in batched(questions, _QUESTIONS_PER_CALL, strict=False):
            yield from self._encode_chunk(chunk, formats)

    def encode_cloze(self, question: Question) -> ClozePrompt:
        """Each option is tokenized after the context, as lm-evaluation-harness does."""
        examples, body = lay_out_cloze(question, self._style)
        texts = [examples, examples + body, *(f"{examples}{body} {o}" for o in question.options)]
        ids, _, counts = self._layout_tokenizer.tokenize_texts(texts, split_special_tokens=True)
        example_ids, context_ids, *continued = (
            np.insert(part, 0, self._plain_bos_ids)
            for part in np.split(ids, np.cumsum(counts)[:-1])
        )
        return ClozePrompt(example_ids, context_ids, [x[len(context_ids) :] for x in continued])

    def permute_labels(self, order: Sequence[int]) -> PromptEncoder:
        """A copy with label `order[i]` on option `i`. Examples may need the later labels."""
        encoder = copy(self)
        encoder._cache = {}
        order = [*order, *range(len(order), len(self._style.labels))]
        labels = tuple(self._style.labels[index] for index in order)
        encoder._style = self._style.model_copy(update={"labels": labels})
        return encoder

    def reset_task_wording(self) -> PromptEncoder:
        """A copy with the default first line and question line, for questions of another task."""
        encoder, default = copy(self), PromptStyle().with_first_line(None)
        wording = default.model_dump(include={"first_line", "question_line"})
        encoder._cache, encoder._style = {}, self._style.model_copy(update=wording)
        return encoder

    def insert_examples(self, texts: Mapping[str, str]) -> PromptEncoder:
        """A copy that puts the text of few-shot examples, by format, before each question."""
        encoder = copy(self)
        encoder._cache, encoder._frame = {}, replace(self._frame, examples=texts)
        return encoder

    def split_at_examples(self, question: Question, format: str) -> tuple[str, str]:
        """A prompt's text before and after the point where examples would be."""
        frame = replace(self._get_frame(question), examples={format: ""})
        (parts,) = lay_out(question, [format], self._style, frame, self._cue)
        texts, index = [part.text for part in parts], parts.index(Part("", "examples"))
        return "".join(texts[:index]), "".join(texts[index:])

    def _get_frame(self, question: Question) -> Frame:
        if not question.reasoning:
            return self._frame
        return replace(self.reasoning_frame, examples=self._frame.examples)

    def _encode_chunk(
        self, questions: Sequence[Question], formats: Sequence[str]
    ) -> list[list[Prompt]]:
        by_question = [self._cache.get(question, {}) for question in questions]
        keys, layouts = [], []
        for number, (question, cached) in enumerate(zip(questions, by_question, strict=True)):
            if missing := [format for format in formats if format not in cached]:
                for shown in (question, *question.examples):
                    self._check_labels(shown)
                keys += [(number, format) for format in missing]
                layouts += lay_out(
                    question, missing, self._style, self._get_frame(question), self._cue
                )
        bos_text = (self.tokenizer.bos_token,) if self._adds_bos else ()
        for (number, format), fields in zip(keys, self._tokenize_layouts(layouts), strict=True):
            prompt = Prompt(questions[number], format, *fields, bos_text, self._style.labels)
            by_question[number][format] = prompt
            self._cached_token_count += len(prompt.ids)
            if self._cached_token_count <= _MAX_CACHED_TOKENS:
                self._cache[prompt.question] = by_question[number]
        return [[prompts[format] for format in formats] for prompts in by_question]

    def _tokenize_layouts(
        self, layouts: Sequence[Sequence[Part]]
    ) -> Iterator[tuple[str, Integers, TagCodes, Integers]]:
        """Each layout's text, and its tokens' ids, tag codes and ends in the text."""
        if not layouts:
            return
        ids, codes, text_ends, counts = self._layout_tokenizer.tokenize_layouts(layouts)
        bounds = np.append(0, np.cumsum(counts))
        if self._adds_bos:
            ids = np.insert(ids, bounds[:-1], self.tokenizer.bos_token_id)
            codes = np.insert(codes, bounds[:-1], ROLE_CODES["template"])
        for number, (start, stop) in enumerate(pairwise(bounds.tolist())):
            with_bos = slice(start + number * self._adds_bos, stop + (number + 1) * self._adds_bos)
            yield join_parts(layouts[number]), ids[with_bos], codes[with_bos], text_ends[start:stop]

    def _find_labels(self, style: PromptStyle) -> tuple[str, list[int]]:
        """The cue as it ends the prompt, and the tokens of the labels that can follow it.

        After a word or a colon the model writes a space. Most tokenizers join that space to the
        label; where they do not, as often with digits, it ends the prompt.
        """
        cue = style.answer_cue.rstrip(" ")
        if any(part.text.endswith(" ") for part in self._frame.closing):
            cue = cue.lstrip(" ")
        splits = [(cue, " "), (f"{cue} ", "")] if style.gap_before_label else [(cue, "")]
        candidates = [(end, self._find_next_tokens(end, gap, style.labels)) for end, gap in splits]
        return max(candidates, key=lambda candidate: len(candidate[1]))

    def _find_next_tokens(self, cue: str, gap: str, labels: Sequence[str]) -> list[int]:
        """The labels' tokens after `cue`, up to the first label that has no token of its own."""
        ending = "".join(["\n", *(part.text for part in self._frame.closing), cue])
        texts = [ending, *(f"{ending}{gap}{label}" for label in labels)]
        ids, _, counts = self._layout_tokenizer.tokenize_texts(texts)
        prompt, *continued = (part.tolist() for part in np.split(ids, np.cumsum(counts)[:-1]))
        tokens: list[int] = []
        for *start, last in continued:
            if start != prompt or last in tokens or last in self._layout_tokenizer.special_ids:
                break
            tokens.append(last)
        return tokens

    def _check_labels(self, question: Question) -> None:
        option_count, labels = len(question.options), self._style.labels
        if option_count > len(labels):
            raise UserError(
                f"Question {question.id} has {option_count} options, but there are only "
                f"{len(labels)} labels. Give more with --labels."
            )
        if option_count > len(self.label_tokens):
            raise UserError(
                f"After {self._cue!r}, the label {labels[len(self.label_tokens)]!r} "
                "is not one token of its own for this model. Change --labels or --answer-cue."
            )


def select_single_tokens(tokenizer: PreTrainedTokenizerBase, words: Sequence[str]) -> list[str]:
    """Those of `words` that are one token where they follow a space, as in an option line."""
    texts = ["A)", *(f"A) {word}" for word in words)]
    label_ids, *lines = tokenizer(texts, add_special_tokens=False)["input_ids"]
    return [word for word, ids in zip(words, lines, strict=True) if len(ids) == len(label_ids) + 1]
