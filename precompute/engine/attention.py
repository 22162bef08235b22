"""Attention over a packed batch, and for single heads."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from precompute.engine.activations import Activations, AttentionConfig, Indices, Layer, select_rows
from precompute.engine.masks import SpanStack
from precompute.engine.transfer import move_to_device

PACKED_ATTENTION = "mcqa_packed"
"""The `attn_implementation` of a patched model."""
_KNOWN_TENSOR_OPTIONS = ("position_ids", "s_aux")


def select_attention_backends() -> AbstractContextManager[None]:
    """All but cuDNN, Hopper's default, which builds a plan for each new number of keys."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


def compute_packed_attention(layer: Layer, q: Tensor, stacks: Sequence[SpanStack]) -> Tensor:
    """The live tokens' `z` from their `q`, both [token, head, dim]."""
    config, (token_count, head_count, dim) = layer.attention_config, q.shape
    group_count = layer.k.values.shape[1]
    # A key-value group's heads are passed as more queries of one head.
    by_group, parts = q.reshape(token_count * group_count, -1), []
    for span_count, query_cells, key_rows, get_mask in stacks:
        k, v = (
            select_rows(values, key_rows).view(span_count, -1, *values.shape[1:]).transpose(1, 2)
            for values in (layer.k.values, layer.v.values)
        )
        queries = by_group.index_select(0, query_cells).view(span_count, group_count, -1, dim)
        span_length, mask = query_cells.shape[0] // (span_count * group_count), get_mask()
        if config.softcap is None and config.sinks is None:
            outputs = scaled_dot_product_attention(queries, k, v, mask, scale=config.scale)
        else:
            heads = torch.arange(head_count, device=q.device).view(group_count, -1)
            products, heads = queries.float() @ k.float().mT, heads.tile(span_length)
            weights = compute_attention_weights(products, mask == 0, config, heads)
            outputs = weights.to(v.dtype) @ v
        parts.append(outputs.unflatten(2, (span_length, -1)).transpose(1, 2))
    z = (torch.cat(parts) if len(parts) > 1 else parts[0]).reshape(-1, head_count, v.shape[3])
    return z[:token_count] if z.shape[0] > token_count else z


def compute_single_heads(
    layer: Layer, heads: Indices, queries: Indices, indices: Indices, keys: Indices, values: Indices
) -> tuple[Tensor, Tensor]:
    """Attention weights [row, query, key] and values [row, key, dim], in fp32.

    Each row is one of `heads` [row] on one prompt. `queries` [row, query], `keys` and `values`
    [row, key] are tokens of the batch, and `indices` are the queries' indices in the prompt.
    """

    def select_heads(site: Activations, tokens: Indices) -> Tensor:
        site_heads = heads[:, None] * site.values.shape[1] // layer.q.values.shape[1]
        rows = site.rows[move_to_device(tokens, layer.device)]
        return site.values[rows, move_to_device(site_heads, layer.device)].float()

    config = layer.attention_config
    products = select_heads(layer.q, queries) @ select_heads(layer.k, keys).mT
    distances = move_to_device(indices[..., None] - np.arange(keys.shape[1]), layer.device)
    is_visible = is_within_window(distances, config)
    device_heads = move_to_device(heads[:, None], layer.device)
    weights = compute_attention_weights(products, is_visible, config, device_heads)
    return weights, select_heads(layer.v, values)


def is_within_window(distances: Tensor, config: AttentionConfig) -> Tensor:
    """Whether a query attends to each key, from `distances` [..., key] to a prompt's tokens.

    Chunks count from index 0, which is right for a prompt within `relative_position_limit`.
    """
    if not config.window:
        return distances >= 0
    indices = distances[..., :1]
    return (distances >= 0) & (distances <= indices - config.find_first_key(indices))


def compute_attention_weights(
    dot_products: Tensor,
    is_visible: Tensor,
    config: AttentionConfig,
    heads: Tensor | slice | None = None,
) -> Tensor:
    """[..., key]. Sinks need `heads`: an index into [head] that broadcasts to the other axes."""
    scores = dot_products * config.scale
    if config.softcap is not None:
        scores = torch.tanh(scores / config.softcap) * config.softcap
    scores = torch.where(is_visible, scores, -torch.inf)
    if config.sinks is None:
        return scores.softmax(dim=-1)
    assert heads is not None
    log_totals = torch.logaddexp(scores.logsumexp(dim=-1), config.sinks[heads])
    return (scores - log_totals[..., None]).exp()


@dataclass(frozen=True)
class _LocalMask:
    """Stands for the stock mask of a layer with a window, which is what defines that window."""

    window: int
    is_chunked: bool

    def __getitem__(self, _: object) -> Self:
        return self


def _describe_mask(
    config: Any, local_size: int | None = None, use_vmap: bool = False, **_: Any
) -> _LocalMask | None:
    """The batch defines what each token attends to, so transformers need not build a mask."""
    if use_vmap:
        raise NotImplementedError("it modifies the causal mask")
    is_chunked = local_size == getattr(config, "attention_chunk_size", None)
    return _LocalMask(local_size, is_chunked) if local_size else None


def _dispatch_attention(
    _module: nn.Module,
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    attention_mask: _LocalMask | None,
    *,
    attend: Callable[..., Tensor],
    **options: Any,
) -> tuple[Tensor, None]:
    """`k` and `v` are None in a layer that shares those of another."""
    # Such as the indices of sparse attention, which have no effect on the self-check's prompts.
    for name, value in (options | {"attention_mask": attention_mask}).items():
        if isinstance(value, Tensor) and name not in _KNOWN_TENSOR_OPTIONS:
            raise NotImplementedError(f"its attention takes its own tensor {name!r}")
    mask, sinks = attention_mask, options.get("s_aux")
    config = AttentionConfig(
        options.get("scaling") or q.shape[-1] ** -0.5,
        options.get("softcap"),
        mask.window if mask else None,
        bool(mask and mask.is_chunked),
        None if sinks is None else sinks.detach().to(torch.float32, copy=True),
    )
    by_token = (None if x is None else x.squeeze(0).transpose(0, 1) for x in (q, k, v))
    return attend(*by_token, config).unsqueeze(0), None


AttentionInterface.register(PACKED_ATTENTION, _dispatch_attention)
AttentionMaskInterface.register(PACKED_ATTENTION, _describe_mask)
