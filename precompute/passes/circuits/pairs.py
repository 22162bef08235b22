"""A prompt, and a counterfactual of the same shape that does not have its answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from mcqa_core.circuits.nodes import READ_ROLES, ROLES, UNRELATED_QUESTION
from mcqa_core.prompts.tags import (
    ROLE_CODES,
    count_prefix_tokens,
    get_options,
    get_part_codes,
    get_role_codes,
    is_line_end,
)
from precompute.engine.activations import Indices
from precompute.engine.batch import count_common_prefix
from precompute.engine.sequences import TokenSequence
from precompute.passes.columns import Row
from precompute.tokenizing import Prompt


@dataclass(frozen=True, eq=False)
class Pair:
    kind: str
    prompt: Prompt
    counterfactual: Prompt

    @property
    def format(self) -> str:
        return self.prompt.format

    @property
    def key(self) -> Row:
        return {**self.prompt.key, "counterfactual": self.kind}

    @property
    def sequences(self) -> tuple[TokenSequence, TokenSequence]:
        return TokenSequence(self.prompt.ids), TokenSequence(self.counterfactual.ids)

    @property
    def option_count(self) -> int:
        return len(self.prompt.question.options)

    @property
    def other_answer(self) -> int | None:
        """The counterfactual's answer. An unrelated question has none."""
        return None if self.kind == UNRELATED_QUESTION else self.counterfactual.question.answer

    @cached_property
    def start(self) -> int:
        """The index of the first token that differs."""
        return count_common_prefix(self.prompt.ids, self.counterfactual.ids)

    @property
    def is_aligned(self) -> bool:
        """Whether each token has the same part in both, and they differ only in what is asked."""
        prompts = self.prompt, self.counterfactual
        parts, other_parts = (get_part_codes(prompt.tag_codes) for prompt in prompts)
        return bool(
            np.array_equal(parts, other_parts)
            and self.start < len(self.prompt.ids)
            and self.roles[self.start :].max() < len(ROLES)
        )

    @cached_property
    def roles(self) -> Indices:
        """[token]: the index of its role in `READ_ROLES`."""
        return _compute_roles(self.prompt.tag_codes.tobytes())

    @cached_property
    def node_indices(self) -> Indices:
        """The tokens whose heads are nodes. Under the unrelated question, its own always run."""
        indices = np.arange(self.start, len(self.prompt.ids))
        if self.kind == UNRELATED_QUESTION:
            return indices[self.roles[indices] != ROLES.index("question")]
        return indices

    @cached_property
    def node_roles(self) -> Indices:
        """For each of `node_indices`, the index of its role in `ROLES`."""
        return self.roles[self.node_indices]

    @cached_property
    def role_indices(self) -> dict[str, Indices]:
        """`node_indices` by role."""
        return {
            ROLES[role]: self.node_indices[self.node_roles == role]
            for role in np.unique(self.node_roles).tolist()
        }

    def compute_metric(self, logits: np.ndarray) -> np.ndarray:
        """From [..., label]: the answer's logit minus that of `other_answer`, or else the mean."""
        right = logits[..., self.prompt.question.answer]
        if self.other_answer is None:
            return right - logits[..., : self.option_count].mean(axis=-1)
        return right - logits[..., self.other_answer]


@lru_cache(maxsize=256)  # a prompt is in several pairs, and many prompts have the same codes
def _compute_roles(tag_codes: bytes) -> Indices:
    codes = np.frombuffer(tag_codes, np.int64)
    part_roles, indices = get_role_codes(codes), np.arange(len(codes))
    is_content = part_roles == ROLE_CODES["content"]
    conditions = {  # the first that holds applies
        "last": indices == indices[-1],
        "opening": indices < count_prefix_tokens(codes),
        "passage": part_roles == ROLE_CODES["passage"],
        "question": part_roles == ROLE_CODES["question"],
        "newline": is_content & is_line_end(codes),
        "words": is_content,
        "label": get_options(codes) >= 0,
        "cue": part_roles == ROLE_CODES["answer"],
    }
    choices = [READ_ROLES.index(role) for role in conditions]
    return np.select(list(conditions.values()), choices, READ_ROLES.index("closing"))


class BatchedPair(NamedTuple):
    """A pair in a batch."""

    pair: Pair
    tokens: Indices
    """[(prompt, counterfactual), index]"""
    output_rows: Sequence[int]
    """Of the two prompts' predictions."""
