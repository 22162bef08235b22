"""Token-level attention and effects, for the leading heads and within a size budget.

Which heads lead, and on which questions, is known only after the main pass. In a small run, each
batch therefore journals the detail of its own strongest heads, as many as fit. A second pass
measures the selected questions that this does not cover.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store import schema
from precompute.engine.activations import Layer
from precompute.engine.direct_effects import DirectEffects
from precompute.engine.last_token_attention import LastTokenAttention
from precompute.engine.schedule import enumerate_runs
from precompute.engine.transfer import Arrays, cache_per_device
from precompute.passes.columns import (
    build_key_columns,
    build_list_column,
    get_list_values,
    round_for_storage,
)
from precompute.passes.step import StageResult
from precompute.tokenizing import Prompt

CANDIDATES = "detail_candidates"
"""A journal table with a row for each prompt, from which `select_detail` makes the stored one."""
BYTES_PER_CELL = 8
"""One head's attention and effect at one token, before compression."""

_COLUMNS = ("attention", "effect")
_STRONGEST_PER_ROUND = 4


def get_detailed_head_count(head_count: int) -> int:
    """Enough for both top-0.8 lists: they grow from about 10 heads in a 3B model to 30 in a 70B."""
    return min(head_count, max(24, head_count // 100))


class DetailReader:
    """Reads every head's detail in a layer, and selects some heads after the pass."""

    def __init__(
        self, prompts: Sequence[Prompt], attention: LastTokenAttention, effects: DirectEffects
    ) -> None:
        self._prompts, self._attention, self._effects = prompts, attention, effects
        self._lengths = np.array([len(prompt.ids) for prompt in prompts])
        self._cells = cache_per_device(np.stack(enumerate_runs(self._lengths)))

    def read_layer(self, layer: Layer, weights: Tensor, weighted: Tensor) -> dict[str, Tensor]:
        """Each as [token, head], from the attention `weights` and their value-`weighted` form."""
        effects = weights  # NaN, in a recurrent layer
        if layer.has_attention:
            directions = self._effects.compute_head_directions(layer)
            effects = weights * self._attention.multiply(directions, layer.v)
        rows, indices = self._cells(layer.device)
        return {"attention": weighted[rows, :, indices], "effect": effects[rows, :, indices]}

    def select_heads(self, readings: Mapping[str, Tensor], columns: Tensor) -> dict[str, Tensor]:
        """[token, column], where `columns` number the heads of the layers that were read."""
        scale, (_, token_count, head_count) = readings["scale"][0], readings["effect"].shape
        tokens = torch.arange(token_count, device=scale.device)[:, None]
        attention, effects = (
            readings[name].to(scale.device)[columns // head_count, tokens, columns % head_count]
            for name in _COLUMNS
        )
        return {
            "attention": attention,
            "effect": effects / scale[self._cells(scale.device)[0], None],
        }

    def build_table(self, outputs: Arrays, heads: np.ndarray) -> pa.Table:
        """Rows of `CANDIDATES`. `heads` are the selected ones, as indices into all heads."""
        lengths = self._lengths * len(heads)
        return pa.table(
            build_key_columns(self._prompts)
            | {"heads": build_list_column(np.tile(heads.astype(np.int32), (len(lengths), 1)))}
            | {name: build_list_column(outputs[name], lengths) for name in _COLUMNS}
        )


def rank_questions(
    stage: StageResult, heads: Sequence[int], answers: Mapping[str, int]
) -> list[str]:
    """All question ids, in rounds: some of the heads' strongest, a flip, and one wrong twice.

    Every head's strongest question comes before any head's second.
    """
    question_ids, sizes = [], []
    for chunk in stage.read_table(schema.EFFECTS.name):
        effects = get_list_values(chunk["heads"]).reshape(len(chunk), -1)[:, heads]
        sizes.append(abs(effects).reshape(-1, len(COMPARED_FORMATS), len(heads)).max(axis=1))
        question_ids += chunk["question_id"].to_pylist()[:: len(COMPARED_FORMATS)]
    by_rank = pd.unique(np.argsort(-np.concatenate(sizes), axis=0, kind="stable").ravel())
    strongest = (question_ids[row] for row in by_rank.tolist())

    correct_counts = dict.fromkeys(question_ids, 0)
    for chunk in stage.read_table(schema.PROMPTS.name):
        columns = chunk.select(["question_id", "format", "predicted"]).to_pydict().values()
        for question_id, format, predicted in zip(*columns, strict=True):
            is_correct = format in COMPARED_FORMATS and predicted == answers[question_id]
            correct_counts[question_id] += is_correct
    flips, wrong = ([id for id in question_ids if correct_counts[id] == n] for n in (1, 0))

    rounds = zip_longest(*[strongest] * _STRONGEST_PER_ROUND, flips, wrong)
    return [id for id in dict.fromkeys(chain.from_iterable(rounds)) if id is not None]


def take_within_budget(
    question_ids: Sequence[str], token_counts: Mapping[str, int], max_tokens: float
) -> set[str]:
    """The longest prefix of `question_ids` whose `token_counts` sum to at most `max_tokens`."""
    totals = accumulate(token_counts[id] for id in question_ids)
    return {id for id, total in zip(question_ids, totals, strict=True) if total <= max_tokens}


def select_detail(
    candidates: Iterable[pa.Table],
    question_ids: Collection[str],
    heads: Sequence[int],
    heads_per_layer: int,
    decimals: int,
) -> Iterator[pa.Table]:
    """Rows of the `token_detail` table, from those chunks that have all of `heads`."""
    sorted_heads = np.sort(heads)
    for chunk in candidates:
        chunk_heads = chunk["heads"][0].values.to_numpy()
        rows = np.flatnonzero([id in question_ids for id in chunk["question_id"].to_pylist()])
        if not len(rows) or not np.isin(sorted_heads, chunk_heads).all():
            continue
        selection = pd.Index(chunk_heads).get_indexer(sorted_heads)
        layers, layer_heads = np.divmod(np.tile(sorted_heads, len(rows)), heads_per_layer)
        table = chunk.select(["question_id", "format"]).take(rows.repeat(len(heads)))
        columns = {"layer": layers, "head": layer_heads}
        for name in _COLUMNS:
            by_prompt = [
                chunk[name][row].values.to_numpy().reshape(-1, len(chunk_heads))[:, selection].T
                for row in rows.tolist()
            ]
            lengths = np.repeat([by_head.shape[1] for by_head in by_prompt], len(heads))
            values = round_for_storage(np.concatenate(by_prompt, axis=None), decimals)
            columns[name] = build_list_column(values, lengths)
        yield pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def build_token_table(prompts: Sequence[Prompt], has_text: bool) -> pa.Table:
    """Rows of the `tokens` table."""
    string_lists = pa.list_(pa.string())
    columns = build_key_columns(prompts)
    columns["tags"] = pa.array([prompt.tags for prompt in prompts], pa.list_(string_lists))
    if has_text:
        columns["pieces"] = pa.array([prompt.pieces for prompt in prompts], string_lists)
    return pa.table(columns)
