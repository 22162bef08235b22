"""The last row of each prompt's attention pattern, which a fused kernel does not return."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from precompute.engine.activations import Activations, Indices, Layer, TokenReader
from precompute.engine.attention import compute_attention_weights, is_within_window
from precompute.engine.masks import index_by_group
from precompute.engine.transfer import cache_per_device, move_to_device

# Adjacent prompts share tokens, so a chunk's queries are multiplied with the union of its keys.
PROMPTS_PER_CHUNK = 8


def pad_rows(rows: Sequence[np.ndarray], fill: int = 0) -> np.ndarray:
    """Stacks vectors of different lengths, padded on the right with `fill`."""
    lengths = np.array([len(row) for row in rows])
    padded = np.full((len(rows), lengths.max()), fill, dtype=rows[0].dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return padded


class LastTokenAttention:
    """Its results have the shape [prompt, head, index], padded on the right with weight 0."""

    def __init__(self, prompts: Sequence[Indices]) -> None:
        """`prompts` holds each prompt's tokens of the batch."""
        tokens = pad_rows(prompts, prompts[0][0])
        last_indices = np.array([len(prompt) - 1 for prompt in prompts])
        self._select_last = TokenReader(tokens[range(len(tokens)), last_indices])
        self._distances = cache_per_device(last_indices[:, None, None] - np.arange(tokens.shape[1]))
        chunk_count = -(-len(prompts) // PROMPTS_PER_CHUNK)
        chunks = np.resize(np.arange(len(prompts)), (chunk_count, -(-len(prompts) // chunk_count)))
        # Numbered in order of appearance, so that each chunk's keys are consecutive.
        token_limit = tokens.max() + 1
        codes = tokens[chunks] + token_limit * np.arange(chunk_count)[:, None, None]
        numbers, distinct_codes = pd.factorize(codes.ravel())
        columns = numbers.reshape(chunk_count, -1)
        keys = pad_rows(np.split(distinct_codes % token_limit, columns[1:, 0]), prompts[0][0])
        columns = columns - columns[:, :1]
        self._select_keys = TokenReader(keys.ravel())
        self._chunk_count = chunk_count
        self._columns = cache_per_device(columns.reshape(*chunks.shape, 1, 1, -1))
        # These must not refer to `self`: a reference cycle would keep their tensors alive.
        self._get_vector_cells = lru_cache(2)(partial(index_by_group, chunks))
        self._get_norm_cells = lru_cache(2)(partial(_index_groups, tokens))
        self._visibility: dict[object, Tensor] = {}

    def compute_weights(self, layer: Layer, hidden_indices: Sequence[int] = ()) -> Tensor:
        """The attention weights, with 0 at `hidden_indices`. All NaN in a recurrent layer."""
        distances = self._distances(layer.device)
        if not layer.has_attention:
            shape = (len(distances), layer.z.values.shape[1], distances.shape[2])
            return torch.full((), torch.nan, device=layer.device).expand(shape)
        config = layer.attention_config
        key = (layer.device, config.window, config.is_chunked, *hidden_indices)
        if key not in self._visibility:
            self._visibility[key] = is_within_window(distances, config)
            if hidden_indices:
                self._visibility[key][..., list(hidden_indices)] = False
        products = self.multiply(self._select_last(layer.q), layer.k)
        return compute_attention_weights(products, self._visibility[key], config, slice(None))

    def scale_by_value_norms(self, layer: Layer, weights: Tensor) -> Tensor:
        if not layer.has_attention:
            return weights
        norms = torch.linalg.vector_norm(layer.v.values, dim=-1, dtype=torch.float32)
        by_group = norms.take(self._get_norm_cells(layer.v.rows, norms.shape[1]))
        return (weights.unflatten(1, (norms.shape[1], -1)) * by_group).flatten(1, 2)

    def multiply(self, vectors: Tensor, site: Activations) -> Tensor:
        """Dot products in fp32 of `vectors` [prompt, head, dim] with the keys or values `site`."""
        (prompt_count, head_count, dim), group_count = vectors.shape, site.values.shape[1]
        vector_cells = self._get_vector_cells(group_count, vectors.device)
        left = vectors.view(prompt_count * group_count, -1).index_select(0, vector_cells)
        left = left.view(self._chunk_count, group_count, -1, dim).float()
        right = self._select_keys(site).view(self._chunk_count, -1, group_count, dim)
        right = right.transpose(1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        columns = self._columns(vectors.device)
        by_prompt = (left @ right.mT).unflatten(2, (columns.shape[1], -1)).transpose(1, 2)
        selected = by_prompt.gather(4, columns.expand(*by_prompt.shape[:4], -1))
        return selected.view(-1, head_count, columns.shape[4])[:prompt_count]


def _index_groups(tokens: Indices, rows: Tensor, group_count: int) -> Tensor:
    """Flat indices that select [prompt, group, 1, index] from [row, group]."""
    groups = torch.arange(group_count, device=rows.device)[:, None, None]
    return rows[move_to_device(tokens[:, None, None], rows.device)] * group_count + groups
