"""Query or key: what makes a head prefer the right option's newline?

Over a crossed set, write each query and key as its mean plus a remainder. The margin of the right
newline's score over the others' then has three parts:

    feature      mean query x key remainder       the key stands out for any question
    lookup       query remainder x mean key       the query selects the option
    interaction  query remainder x key remainder

Mean query x mean key favours the same option for every question, and cancels over the set.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from torch import Tensor

from mcqa_core.causal.answer_direction import NEWLINE
from mcqa_core.questions.model import Question
from precompute.engine.activations import Layer, TokenReader, stack_layers
from precompute.engine.transfer import Arrays
from precompute.passes.causal.aligned_set import Head, build_contrast
from precompute.passes.causal.answer_direction import BatchedPrompts, find_site_tokens
from precompute.passes.columns import build_key_columns, build_list_column
from precompute.tokenizing import Prompt

VECTORS = "query_key_vectors"
"""A journal table with a row for each prompt, as a large set can span batches."""


class QueryKeyReader:
    """A hook that copies some heads' scaled queries at the last token, and keys at the newlines."""

    def __init__(self, prompts: BatchedPrompts, heads: Sequence[Head]) -> None:
        self._heads = heads
        self._select_last = TokenReader(np.array([tokens[-1] for _, tokens in prompts]))
        self._select_newlines = TokenReader(find_site_tokens(NEWLINE, prompts))
        self._queries: dict[Head, Tensor] = {}
        self._keys: dict[Head, Tensor] = {}

    def __call__(self, layer: Layer) -> dict[str, Tensor]:
        if heads := [head for head in self._heads if head[0] == layer.index]:
            queries = self._select_last(layer.q).float()
            keys = self._select_newlines(layer.k).float()
            for head in heads:
                self._queries[head] = queries[:, head[1]] * layer.attention_config.scale
                self._keys[head] = keys[:, head[1] * keys.shape[1] // queries.shape[1]]
        return {}

    def stack_vectors(self) -> dict[str, Tensor]:
        """`queries` [prompt, head, dim], and `keys` [option of any prompt, head, dim]."""
        return {
            name: stack_layers([by_head[head] for head in self._heads]).transpose(0, 1)
            for name, by_head in (("queries", self._queries), ("keys", self._keys))
        }


def build_vector_table(prompts: Sequence[Prompt], outputs: Arrays) -> pa.Table:
    key_lengths = [len(prompt.question.options) * outputs["keys"][0].size for prompt in prompts]
    return pa.table(
        build_key_columns(prompts)
        | {"query": build_list_column(outputs["queries"])}
        | {"keys": build_list_column(outputs["keys"], key_lengths)}
    )


def build_margin_tables(
    chunks: Iterable[pa.Table], questions: Mapping[str, Question], heads: Sequence[Head]
) -> list[pa.Table]:
    """The rows of the `query_key` table, from those of `VECTORS`. `questions` are by id."""
    by_set = defaultdict(list)
    for chunk in chunks:
        for id, format, query, keys in zip(*chunk.columns, strict=True):
            question = questions[id.as_py()]
            vectors = query.values.to_numpy(), keys.values.to_numpy(), build_contrast(question)
            by_set[question.set_id, format.as_py()].append(vectors)
    rows = []
    for (set_id, format), members in by_set.items():
        queries, keys, contrast = (np.array(part, float) for part in zip(*members, strict=True))
        queries = queries.reshape(len(members), len(heads), -1)
        margins = split_margin(queries, keys.reshape(*contrast.shape, len(heads), -1), contrast)
        rows += [
            {"set_id": set_id, "format": format, "layer": layer, "head": head}
            | {name: values[index] for name, values in margins.items()}
            for index, (layer, head) in enumerate(heads)
        ]
    return [pa.Table.from_pylist(rows)] if rows else []


def split_margin(queries: np.ndarray, keys: np.ndarray, contrast: np.ndarray) -> Arrays:
    """Each part by head.

    `queries` is [question, head, dim], `keys` [question, option, head, dim], and `contrast`
    [question, option].
    """
    mean_query, mean_keys = queries.mean(axis=0, keepdims=True), keys.mean(axis=0, keepdims=True)
    factors = {
        "feature": (mean_query, keys - mean_keys),
        "lookup": (queries - mean_query, mean_keys),
        "interaction": (queries - mean_query, keys - mean_keys),
    }
    return {
        name: np.einsum("qhd,qohd,qo->h", query, key, contrast) / len(contrast)
        for name, (query, key) in factors.items()
    }
