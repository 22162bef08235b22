"""Tokenize and tag prompt layouts. A line that several prompts share is tokenized once."""

from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, groupby, pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedTokenizerBase

from mcqa_core.prompts.layout import CLOSING, Part
from mcqa_core.prompts.tags import ROLE_CODES, TagCodes, compute_tag_codes, get_role_codes

Integers = NDArray[np.int64]
Layout = Sequence[Part]

# White space is tokenized by what follows it, so this is appended to a line that is not the last.
_LOOKAHEAD = Part("A", "question")
_PROBE_LAYOUT = [
    Part(f"{start}{end}\n", "question")
    for start, end in product(("Word", "1", "é", "中", *CLOSING), ("", "?", " ", "\n", "\r"))
]


class Tokenized(NamedTuple):
    """The tokens of many texts, concatenated."""

    ids: Integers
    spans: Integers
    """[token, (start, end)], in characters of its own text."""
    counts: list[int]
    """By text."""


class TaggedTokens(NamedTuple):
    """The tokens of many layouts, concatenated."""

    ids: Integers
    tag_codes: TagCodes
    text_ends: Integers
    counts: Integers
    """By layout."""


class LayoutTokenizer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        self._added_tokens = tokenizer.added_tokens_decoder
        self.special_ids = [id for id, token in self._added_tokens.items() if token.special]

    def tokenize_layouts(self, layouts: Sequence[Layout]) -> TaggedTokens:
        if self.are_lines_independent:
            return self._tokenize_by_line(layouts)
        return self._tokenize_whole(layouts)

    def tokenize_texts(self, texts: list[str], *, split_special_tokens: bool = False) -> Tokenized:
        encoding = self._tokenizer(
            texts,
            add_special_tokens=False,
            return_attention_mask=False,
            split_special_tokens=split_special_tokens,
            verbose=False,
        )
        ids, spans = array("q"), array("q")
        for text_ids, text_encoding in zip(encoding["input_ids"], encoding.encodings, strict=True):
            ids.fromlist(text_ids)
            spans.fromlist([*chain.from_iterable(text_encoding.offsets)])
        counts = [*map(len, encoding["input_ids"])]
        return Tokenized(np.asarray(ids), np.asarray(spans).reshape(-1, 2), counts)

    @cached_property
    def are_lines_independent(self) -> bool:
        """Whether no token can cross a boundary of `_split_lines`, or depend on an earlier line.

        A merge never crosses a boundary of the pre-tokenizer, which splits by character class.
        """
        pre_tokenizer = self._tokenizer.backend_tokenizer.pre_tokenizer
        # Added tokens are matched first, and change how the white space before them is split.
        if not pre_tokenizer or any(
            token.lstrip or "\n" in token.content.rstrip() or _can_start_line(token.content[:1])
            for token in self._added_tokens.values()
        ):
            return False
        texts = [part.text for part in _PROBE_LAYOUT]
        word_ends = {end for _, (_, end) in pre_tokenizer.pre_tokenize_str("".join(texts))}
        if not word_ends.issuperset(accumulate(map(len, texts))):
            return False
        results = self._tokenize_whole([_PROBE_LAYOUT]), self._tokenize_by_line([_PROBE_LAYOUT])
        return all(map(np.array_equal, *results, strict=True))

    def _tokenize_by_line(self, layouts: Sequence[Layout]) -> TaggedTokens:
        line_numbers: dict[tuple[Part, ...], int] = {}
        by_layout = [
            [line_numbers.setdefault(line, len(line_numbers)) for line in _split_lines(layout)]
            for layout in layouts
        ]
        distinct = self._tokenize_whole([*line_numbers])
        lines = np.fromiter(chain.from_iterable(by_layout), np.int64)
        line_counts = np.array([*map(len, by_layout)])
        first_lines = _compute_offsets(line_counts)
        has_lookahead = np.ones_like(lines)
        has_lookahead[first_lines + line_counts - 1] = 0

        token_counts = distinct.counts[lines] - has_lookahead
        shifts = _compute_offsets(distinct.counts)[lines] - _compute_offsets(token_counts)
        tokens = np.arange(token_counts.sum()) + shifts.repeat(token_counts)
        text_lengths = np.array([sum([len(part.text) for part in line]) for line in line_numbers])
        text_starts = _compute_offsets(text_lengths[lines] - has_lookahead)
        text_starts -= text_starts[first_lines].repeat(line_counts)
        return TaggedTokens(
            distinct.ids[tokens],
            distinct.tag_codes[tokens],
            distinct.text_ends[tokens] + text_starts.repeat(token_counts),
            np.add.reduceat(token_counts, first_lines),
        )

    def _tokenize_whole(self, layouts: Sequence[Layout]) -> TaggedTokens:
        texts = [*map(join_parts, layouts)]
        ids, spans, counts = tokenized = self.tokenize_texts(texts)
        codes = compute_tag_codes(layouts, spans, counts)
        is_special = np.isin(ids, self.special_ids)
        is_markup = is_special & (get_role_codes(codes) == ROLE_CODES["template"])
        if (is_special > is_markup).any():
            ids, spans, counts = self._split_special_text(texts, tokenized, is_special, is_markup)
            codes = compute_tag_codes(layouts, spans, counts)
        return TaggedTokens(ids, codes, spans[:, 1].copy(), np.array(counts))

    def _split_special_text(
        self,
        texts: Sequence[str],
        tokenized: Tokenized,
        is_special: NDArray[np.bool_],
        is_markup: NDArray[np.bool_],
    ) -> Tokenized:
        """Where the user's text spells a special token, tokenizes that turn again as plain text."""
        ids, spans, counts = [], [], []
        for text, bounds in zip(texts, pairwise(np.cumsum([0, *tokenized.counts])), strict=True):
            counts.append(0)
            start = 0
            for _, group in groupby(range(*bounds), is_markup.item):
                indices = list(group)
                run_ids, run_spans = tokenized.ids[indices], tokenized.spans[indices]
                end = run_spans[-1, 1]
                if (is_special[indices] > is_markup[indices]).any():
                    plain = self.tokenize_texts([text[start:end]], split_special_tokens=True)
                    run_ids, run_spans = plain.ids, plain.spans + start
                ids.append(run_ids)
                spans.append(run_spans)
                counts[-1] += len(run_ids)
                start = end
        return Tokenized(np.concatenate(ids), np.concatenate(spans), counts)


def join_parts(layout: Layout) -> str:
    return "".join([part.text for part in layout])


def _split_lines(layout: Layout) -> Iterator[tuple[Part, ...]]:
    """Splits between a part that ends in a newline and one that starts with a word or a bracket."""
    start, last_character = 0, ""
    for index, (text, _, _) in enumerate(layout):
        if last_character == "\n" and _can_start_line(text[:1]):
            yield (*layout[start:index], _LOOKAHEAD)
            start = index
        last_character = text[-1:]
    yield tuple(layout[start:])


def _can_start_line(character: str) -> bool:
    return character.isalnum() or character in CLOSING


def _compute_offsets(counts: Integers) -> Integers:
    return np.cumsum(counts) - counts
