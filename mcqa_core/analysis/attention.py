"""Value-weighted attention by tag, and the head types that follow from it."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcqa_core.analysis.heads import create_head_grid
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.tags import ALL_TOKENS, OPTION_KINDS, TEMPLATE, tag_order
from mcqa_core.store.run_data import Float32s, RunData

HEAD_TYPES = ("late", "correct-newline", "correct-label", "single-answer", "constant", "other")
UNTYPED = "untyped"
"""The type of every head if too few prompts were answered correctly."""
RECURRENT = "recurrent"
"""The type of a head that has no attention pattern."""
MIN_PROMPTS_PER_LABEL = 5
POOLED_SUFFIXES = (":correct", ":incorrect")


class TagAttention:
    """One format's attention over its correctly answered prompts, by correct label and tag."""

    def __init__(
        self, rows: pd.DataFrame, means: Float32s, totals: Float32s, labels: tuple[str, ...]
    ) -> None:
        """`rows` has answer, tag and prompts. `means` and `totals` are [row, head]."""
        self.labels, self.answers = labels, sorted(set(rows["answer"]))
        tags = sorted({*rows["tag"], ALL_TOKENS}, key=lambda tag: tag_order(tag, labels))
        cells = (
            pd.Index(self.answers).get_indexer(pd.Index(rows["answer"])),
            pd.Index(tags).get_indexer(pd.Index(rows["tag"])),
        )
        counts = np.zeros((len(self.answers), len(tags)), dtype=np.int64)
        grids = np.zeros((2, *counts.shape, means.shape[1]), dtype=np.float32)
        counts[cells], grids[0][cells], grids[1][cells] = rows["prompts"], means, totals
        self.tags = tags[:-1]  # ALL_TOKENS sorts last
        self.prompt_counts = counts[:, :-1]
        """[answer, tag]: the number of prompts that have the tag."""
        self.means, self.totals = grids[:, :, :-1]
        """[answer, tag, head]: per token and over all tokens of the tag, averaged over prompts."""
        self.grand_totals = counts[:, -1] @ grids[1, :, -1]
        """[head]: summed over all tokens of all prompts."""

    def compute_means(self) -> NDArray[np.float64]:
        """[tag, head]: the mean over all prompts that have the tag."""
        weights = self.prompt_counts / self.prompt_counts.sum(axis=0)
        return np.einsum("at,ath->th", weights, self.means)

    def compute_shares(self) -> NDArray[np.float64]:
        """[tag, head]: the tag's fraction of the head's attention to all tokens."""
        sums = np.einsum("at,ath->th", self.prompt_counts.astype(float), self.totals)
        return np.divide(sums, self.grand_totals, out=np.zeros_like(sums), where=sums > 0)

    def find_peak_tags(self) -> dict[str, NDArray[np.str_]]:
        """For each correct label with enough prompts, [head]: the tag with the largest mean."""
        candidates = [
            index
            for index, tag in enumerate(self.tags)
            if tag != TEMPLATE and not tag.endswith(POOLED_SUFFIXES)
        ]
        # A content of one token ties with its newline; the more specific tag wins.
        candidates.sort(key=lambda index: self.tags[index].startswith("content:"))
        names = np.array(self.tags)[candidates]
        return {
            self.labels[answer]: names[self.means[row, candidates].argmax(axis=0)]
            for row, answer in enumerate(self.answers)
            if self.prompt_counts[row].max() >= MIN_PROMPTS_PER_LABEL
        }

    def assign_types(self) -> NDArray[np.str_]:
        """[head]: the first of `HEAD_TYPES` whose rule holds. docs/method.md gives the rules."""
        by_label = self.find_peak_tags()
        if len(by_label) < 2:
            return np.full(self.means.shape[-1], UNTYPED)
        peaks = np.stack(list(by_label.values()))
        majority = math.ceil(0.75 * len(peaks))

        def count_correct_peaks(kind: str) -> NDArray[np.int64]:
            return (peaks == np.array([[f"{kind}:{label}"] for label in by_label])).sum(axis=0)

        last_tags = [tag for tag in self.tags if tag.startswith("answer:")][-2:]
        option_tags = [tag for tag in self.tags if tag.partition(":")[0] in OPTION_KINDS]
        is_constant = (peaks == peaks[0]).all(axis=0)
        rules = [
            np.isin(peaks, last_tags).sum(axis=0) >= majority,
            count_correct_peaks("newline") >= majority,
            count_correct_peaks("label") >= majority,
            is_constant & np.isin(peaks[0], option_tags),
            is_constant,
        ]
        return np.select(rules, HEAD_TYPES[:-1], default=HEAD_TYPES[-1])


@memoize_per_run
def read_attention(run: RunData, format: str) -> TagAttention:
    return TagAttention(*run.read_attention_rows(format), run.labels)


@memoize_per_run
def classify_heads(run: RunData, format: str) -> NDArray[np.str_]:
    """[layer, head]: each head's type."""
    types = read_attention(run, format).assign_types().reshape(run.shape)
    return np.where(run.model.attention_mask, types, RECURRENT)


@memoize_per_run
def tabulate_attention(run: RunData, format: str) -> pd.DataFrame:
    """layer, head, tag, mean, share: value-weighted attention on correct answers."""
    attention = read_attention(run, format)
    tags = pd.DataFrame({"tag": pd.Series(attention.tags, dtype=str)})
    cells = create_head_grid(*run.shape).merge(tags, how="cross")
    means, shares = attention.compute_means(), attention.compute_shares()
    return select_attention_heads(run, cells.assign(mean=means.T.ravel(), share=shares.T.ravel()))


def select_attention_heads(run: RunData, frame: pd.DataFrame) -> pd.DataFrame:
    """The rows whose `layer` and `head` have an attention pattern."""
    return frame[run.model.attention_mask[frame["layer"], frame["head"]]].reset_index(drop=True)
