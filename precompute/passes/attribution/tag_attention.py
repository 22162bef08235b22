"""Sum value-weighted attention over correctly answered prompts, by format, answer and tag.

Stored for each prompt it would take gigabytes. These sums do not grow with the questions.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.prompts.tags import ALL_TOKENS, get_options, get_tags
from precompute.engine.last_token_attention import pad_rows
from precompute.engine.transfer import Arrays, cache_per_device, move_to_device
from precompute.passes.columns import build_list_column, round_for_storage
from precompute.passes.step import Totals
from precompute.tokenizing import Prompt


class TagIndex:
    """Numbers the tag codes and the tags of one run."""

    def __init__(self, codes: Iterable[int], labels: tuple[str, ...]) -> None:
        self.codes = np.array(sorted(codes))
        self.answers = range(get_options(self.codes).max() + 1)
        tags_by_cell = {
            (answer, column): (*get_tags(code, labels, answer), ALL_TOKENS)
            for answer, (column, code) in product(self.answers, enumerate(self.codes.tolist()))
        }
        self.tags = sorted({tag for tags in tags_by_cell.values() for tag in tags})
        tag_rows = {tag: row for row, tag in enumerate(self.tags)}
        self.membership = np.zeros((len(self.answers), len(self.tags), len(self.codes)), np.float32)
        """[answer, tag, code]: 1 where a token with that code has the tag."""
        for (answer, column), tags in tags_by_cell.items():
            self.membership[answer, [tag_rows[tag] for tag in tags], column] = 1
        self.device_membership = cache_per_device(self.membership)


class TagSums:
    """One batch's sums, for each cell of format and answer."""

    def __init__(self, index: TagIndex, prompts: Sequence[Prompt]) -> None:
        self._index = index
        codes = pad_rows([prompt.tag_codes for prompt in prompts], fill=-1)
        columns = np.where(codes < 0, -1, np.searchsorted(index.codes, codes))
        self._columns = cache_per_device(columns[..., None])
        self._one_hot: dict[torch.device, Tensor] = {}
        cells = np.arange(len(prompts))[:, None] * len(index.codes) + columns
        code_counts = np.bincount(cells[codes >= 0], minlength=len(prompts) * len(index.codes))
        members = defaultdict(list)
        for row, prompt in enumerate(prompts):
            members[prompt.format, prompt.question.answer].append(row)
        self._members = {cell: np.array(rows) for cell, rows in members.items()}
        self._token_counts = {
            (format, answer): code_counts.reshape(len(prompts), -1)[rows].astype(np.float32)
            @ index.membership[answer].T
            for (format, answer), rows in self._members.items()
        }
        """By cell, [prompt, tag]."""

    def sum_by_code(self, attention: Tensor) -> Tensor:
        """[prompt, head, code], from one layer's `attention` [prompt, head, index]."""
        if (device := attention.device) not in self._one_hot:
            all_columns = torch.arange(len(self._index.codes), device=device)
            self._one_hot[device] = (self._columns(device) == all_columns).float()
        return torch.bmm(attention, self._one_hot[device])

    def sum_by_cell(self, by_code: Tensor, is_correct: Tensor) -> dict[str, Tensor]:
        """For each cell, [(means, totals), tag, layer × head].

        `by_code` is [layer, prompt, head, code], and `is_correct` [prompt].
        """
        device, sums = by_code.device, {}
        self._one_hot.clear()
        for (format, answer), members in self._members.items():
            rows, counts = move_to_device(members, device), self._token_counts[format, answer].T
            factors = move_to_device(np.stack([1 / counts.clip(min=1), counts > 0]), device)
            membership = self._index.device_membership(device)[answer]
            weights = (factors * is_correct[rows])[..., None] * membership[:, None]
            attention = by_code.permute(1, 3, 0, 2)[rows].reshape(weights[0, 0].numel(), -1)
            sums[_name_total("sums", format, answer)] = weights.flatten(2) @ attention
        return sums

    def collect_totals(self, outputs: Arrays, is_correct: np.ndarray) -> Totals:
        """The sums among `outputs`, each with its counts [(prompts, tokens), tag]."""
        totals = {}
        for cell, members in self._members.items():
            counts = self._token_counts[cell][is_correct[members]].astype(np.int64)
            totals[_name_total("sums", *cell)] = outputs[_name_total("sums", *cell)]
            totals[_name_total("counts", *cell)] = np.stack([counts > 0, counts]).sum(axis=1)
        return totals


def build_tag_tables(
    index: TagIndex, totals: Totals, has_attention: np.ndarray, decimals: int
) -> list[pa.Table]:
    """The rows of the `tag_attention` table, with NaN outside `has_attention` [layer × head]."""
    tables = []
    for format, answer in product(sorted(COMPARED_FORMATS), index.answers):
        if (counts := totals.get(_name_total("counts", format, answer))) is None:
            continue
        rows = np.flatnonzero(counts[0])
        prompt_counts, token_counts = counts[:, rows]
        sums = np.where(has_attention, totals[_name_total("sums", format, answer)][:, rows], np.nan)
        means, tag_totals = round_for_storage(sums / prompt_counts[:, None], decimals)
        # Where each prompt has one token with the tag, the total equals the mean and is NULL.
        total_rows = pa.array(np.arange(len(rows)), mask=token_counts == prompt_counts)
        columns = {
            "format": [format] * len(rows),
            "answer": [answer] * len(rows),
            "tag": [index.tags[row] for row in rows],
            "prompts": prompt_counts,
            "mean": build_list_column(means),
            "total": build_list_column(tag_totals).take(total_rows),
        }
        tables.append(pa.table(columns))
    return tables


def _name_total(kind: str, format: str, answer: int) -> str:
    return f"tag {kind}/{format}/{answer}"
