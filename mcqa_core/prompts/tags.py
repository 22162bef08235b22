"""Tag the tokens of a prompt: `label:B`, `newline:correct`, `preamble:3`, `question`, ...

A token belongs to the part that holds its first visible character, or to a label that it touches.
Its tag code is one integer for that part's role and option, and its rank among the part's tokens.
Its tags follow from that code, the labels and the right answer.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from mcqa_core.prompts.layout import Part, Role

TEMPLATE = "template"
ALL_TOKENS = "all"
"""Stored beside the tags, as the denominator of their shares."""

OPTION_KINDS = ("lead", "label", "newline", "before1", "before2", "before3", "prefix", "content")
_FROM_THE_END = ("newline", "before1", "before2", "before3")
_SECTIONS = (
    TEMPLATE,
    "preamble",
    "examples",
    "passage",
    "question",
    "options",
    "reasoning",
    "answer",
    ALL_TOKENS,
)

TagCodes = NDArray[np.int64]
ROLE_CODES: dict[str, int] = {role: code for code, role in enumerate(get_args(Role))}
_OPTION_UNIT, _RANK_UNIT = 2**4, 2**24
# Ranks count from a part's end, up to these limits, or from its start for the roles below.
_MAX_RANKS = {"content": len(_FROM_THE_END), "question": 1}
_NUMBERED_ROLES = ("preamble", "answer")


def compute_tag_codes(
    prompts: Sequence[Sequence[Part]], spans: NDArray[np.int64], token_counts: Sequence[int]
) -> TagCodes:
    """The codes of many prompts' tokens, from their character `spans` [token, (start, end)]."""
    parts = list(chain.from_iterable(prompts))
    part_codes = np.array(
        [
            ROLE_CODES[role] + (0 if option is None else (option + 1) * _OPTION_UNIT)
            for _, role, option in parts
        ]
    )
    owners = _find_owning_parts(prompts, parts, spans, token_counts)
    run_starts = np.flatnonzero(np.diff(owners, prepend=-1))
    run_lengths = np.diff(run_starts, append=len(owners))
    from_start = np.arange(len(owners)) - np.repeat(run_starts, run_lengths)
    from_end = np.repeat(run_lengths - 1, run_lengths) - from_start
    codes = part_codes[owners]
    roles = get_role_codes(codes)
    max_ranks = np.array([_MAX_RANKS.get(role, 0) for role in ROLE_CODES])[roles]
    is_numbered = np.array([role in _NUMBERED_ROLES for role in ROLE_CODES])[roles]
    return codes + _RANK_UNIT * np.where(is_numbered, from_start, np.minimum(from_end, max_ranks))


def _find_owning_parts(
    prompts: Sequence[Sequence[Part]],
    parts: Sequence[Part],
    spans: NDArray[np.int64],
    token_counts: Sequence[int],
) -> NDArray[np.int32]:
    """[token]: its part's index in `parts`, the concatenation of `prompts`."""
    texts = [part.text for part in parts]
    part_lengths = np.fromiter(map(len, texts), np.int64)
    part_of_character = np.repeat(np.arange(len(parts), dtype=np.int32), part_lengths)
    prompt_ends = np.cumsum(part_lengths)[np.cumsum([*map(len, prompts)]) - 1]
    offsets = np.repeat(np.append(0, prompt_ends[:-1]), token_counts)
    starts, ends = spans[:, 0] + offsets, spans[:, 1] + offsets
    starts[1:] = np.minimum(starts[1:], ends[:-1])  # some tokenizers trim white space from spans
    starts = starts.clip(offsets, np.repeat(prompt_ends - 1, token_counts))
    owners, last_parts = part_of_character[starts], part_of_character[np.maximum(ends - 1, starts)]
    text = "".join(texts)
    for token in np.flatnonzero(last_parts > owners).tolist():
        piece = text[starts[token] : ends[token]]
        blank_count = len(piece) - len(piece.lstrip()) if piece.strip() else 0
        touched = range(part_of_character[starts[token] + blank_count], last_parts[token] + 1)
        owners[token] = next((i for i in touched if parts[i].role == "label"), touched.start)
    return owners


def get_role_codes(codes: TagCodes) -> TagCodes:
    return codes & (_OPTION_UNIT - 1)


def get_part_codes(codes: TagCodes) -> TagCodes:
    """Equal where both the role and the option are."""
    return codes & (_RANK_UNIT - 1)


def get_options(codes: TagCodes) -> TagCodes:
    """The index of each token's option, or -1."""
    return get_part_codes(codes) // _OPTION_UNIT - 1


def count_prefix_tokens(codes: TagCodes) -> int:
    """Of one prompt: the tokens before the passage, the question and the options."""
    roles = get_role_codes(codes)
    is_text = (roles == ROLE_CODES["passage"]) | (roles == ROLE_CODES["question"])
    return int(np.argmax(is_text | (get_options(codes) >= 0)))


def is_line_end(codes: TagCodes) -> NDArray[np.bool_]:
    """Whether each token is the last of an option line or of a question line."""
    roles = get_role_codes(codes)
    is_line = (roles == ROLE_CODES["content"]) | (roles == ROLE_CODES["question"])
    return is_line & (codes < _RANK_UNIT)


@lru_cache(maxsize=2**14)
def get_tags(code: int, labels: tuple[str, ...], answer: int) -> tuple[str, ...]:
    """A token's tags, the most specific first."""
    rank, part_code = divmod(code, _RANK_UNIT)
    option_number, role_code = divmod(part_code, _OPTION_UNIT)
    role = get_args(Role)[role_code]
    if role in _NUMBERED_ROLES:
        return (f"{role}:{rank}",)
    if not option_number:
        return (TEMPLATE if role == "system" else role,)
    kinds = ((*_FROM_THE_END, "prefix")[rank], role) if role == "content" else (role,)
    sides = (labels[option_number - 1], "correct" if option_number - 1 == answer else "incorrect")
    return tuple(f"{kind}:{side}" for side in sides for kind in kinds)


def tag_order(tag: str, labels: Sequence[str]) -> tuple[int, int, int]:
    """A sort key that puts tags in the order of a question-first prompt."""
    kind, _, suffix = tag.partition(":")
    if kind in OPTION_KINDS:
        reading_order = ("lead", "label", "content", "prefix", *reversed(_FROM_THE_END))
        side = [*labels, "correct", "incorrect"].index(suffix)
        return (_SECTIONS.index("options"), side, reading_order.index(kind))
    return (_SECTIONS.index(kind), int(suffix or 0), 0)
