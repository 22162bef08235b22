"""A loaded model's modules, found by its family's row."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from mcqa_core.errors import UserError
from precompute.engine.norms import get_norm_kind
from precompute.models.adapter_config import check_adapter_type
from precompute.models.families import (
    FAMILIES,
    Family,
    find_family,
    is_listed,
    list_head_counts,
    list_layer_configs,
    list_recurrent_layers,
)
from precompute.models.support import check_causal_attention


class HeadShape(NamedTuple):
    """The heads of one layer."""

    head_count: int
    group_count: int
    """Of keys and values. It is 0 in a recurrent layer, which has neither, nor queries."""
    key_size: int
    value_size: int


@dataclass(frozen=True)
class Block:
    """The modules of one layer."""

    module: nn.Module
    mixer: nn.Module
    """The attention module, or the recurrent one."""
    output_projection: nn.Module
    attention_norm: nn.Module | None
    mlp: nn.Module
    mlp_norm: nn.Module | None
    layer_embedding: nn.Module | None
    is_recurrent: bool
    heads: HeadShape
    key_value_source: int | None
    """The earlier layer whose keys and values this one attends to."""
    device: torch.device


class Decoder:
    """A causal language model as the engine sees it: plain, quantized or wrapped by PEFT."""

    def __init__(self, model: Any) -> None:
        self.model = _unwrap_model(model)
        self.family = _find_family(self.model)
        self.body = self.model.get_submodule(self.family.body)
        self.config = self.body.config
        self.last_norm = self.body.get_submodule(self.family.last_norm)
        self.unembedding = self.model.get_submodule(self.family.unembedding)
        self.blocks = _list_blocks(self.body, self.family)
        for source in (self.config, *(block.mixer for block in self.blocks)):
            check_causal_attention(f"The model's {type(source).__name__}", vars(source))
        for norm in filter(None, (self.last_norm, *(b.attention_norm for b in self.blocks))):
            get_norm_kind(norm)  # it reads tensors once, which a step's `launch` must not do
        self.has_recurrent_layers = any(block.is_recurrent for block in self.blocks)
        self.head_counts = [block.heads.head_count for block in self.blocks]
        self.shape: tuple[int, int] = (len(self.blocks), max(self.head_counts))
        """Of results by layer and head, which are padded where a layer has fewer heads."""
        self.branch_scale = self.get_setting(self.family.branch_scale) or 1.0
        self.device = get_device(self.body.get_input_embeddings())
        self.last_norm_device = next(self.last_norm.parameters(), self.unembedding.weight).device
        self.dtype: torch.dtype = self.body.get_input_embeddings().weight.dtype

    def get_setting(self, field: str | None) -> float | None:
        """The value of a config field that the family's row names."""
        return getattr(self.config, field) if field else None

    def check_same_shapes(self, source: Decoder) -> None:
        """Raises `UserError` unless the activations of `source` fit this model."""
        for pair in zip(source.blocks, self.blocks, strict=False):
            actual, expected = (
                (len(decoder.blocks), *block.heads, decoder.config.hidden_size)
                for decoder, block in zip((source, self), pair, strict=True)
            )
            if actual != expected:
                raise UserError(
                    "The source answer has (layers, heads, key-value groups, key size, value size, "
                    f"hidden size) = {actual}; expected {expected}."
                )

    @property
    def relative_position_limit(self) -> float:
        """Below this position, results depend only on the distances between tokens."""
        config, rope = self.config, getattr(self.config, "rope_parameters", None) or {}
        limits = [0 if self.family.absolute_positions else math.inf]
        limits.append(getattr(config, "attention_chunk_size", None) or math.inf)
        if getattr(config, "attn_temperature_tuning", False):
            limits.append(config.floor_scale - 1)
        if rope.get("llama_4_scaling_beta"):
            limits.append(rope["original_max_position_embeddings"])
        return min(limits)


def get_device(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def _list_blocks(body: Any, family: Family) -> list[Block]:
    config, blocks = body.config, list[Block]()
    recurrent_layers, head_counts = list_recurrent_layers(config), list_head_counts(config)
    for index, layer_config in enumerate(list_layer_configs(config)):
        layer, is_recurrent = body.get_submodule(family.layers)[index], index in recurrent_layers
        path = (is_recurrent and family.recurrent_projection) or family.output_projection
        mixer, projection = layer.get_submodule(path.rpartition(".")[0]), layer.get_submodule(path)
        attention_norm, mlp_norm = (
            layer.get_submodule(norm) if norm and not is_recurrent else None
            for norm in (family.attention_norm, family.mlp_norm)
        )
        head_count = head_counts[index]
        size = getattr(projection, "in_features", config.hidden_size) // head_count
        group_count = getattr(layer_config, "num_key_value_heads", None) or head_count
        key_size = getattr(mixer, "qk_head_dim", size)
        if is_recurrent:
            group_count = key_size = 0
        blocks.append(
            Block(
                layer,
                mixer,
                projection,
                attention_norm,
                layer.get_submodule(family.mlp),
                mlp_norm,
                getattr(layer, family.layer_embedding or "", None),
                is_recurrent,
                HeadShape(head_count, group_count, key_size, size),
                _find_key_value_source(config, mixer, blocks),
                get_device(layer),
            )
        )
    return blocks


def _find_key_value_source(
    config: PreTrainedConfig, attention: nn.Module, earlier_blocks: list[Block]
) -> int | None:
    """As in Gemma 4: the last layer of the same type that computes keys and values."""
    if not getattr(attention, "is_kv_shared_layer", False):
        return None
    return max(
        index
        for index, block in enumerate(earlier_blocks)
        if block.key_value_source is None
        and config.layer_types[index] == config.layer_types[len(earlier_blocks)]
    )


def _unwrap_model(model: Any) -> Any:
    model = getattr(model, "_orig_mod", model)  # from torch.compile
    for name, config in getattr(model, "peft_config", {}).items():
        check_adapter_type(repr(name), config.to_dict())
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _find_family(model: Any) -> Family:
    if not isinstance(model, PreTrainedModel):
        raise UserError(
            f"A {type(model).__name__} cannot be split into heads' effects. Give a "
            f"transformers model of one of these types: {', '.join(FAMILIES)}."
        )
    if is_listed(model.config) and model.get_output_embeddings() is None:
        raise UserError(
            f"A {type(model).__name__} predicts no next token. Load it with AutoModelForCausalLM."
        )
    family = find_family(model)
    if any(weight.is_meta for weight in model.parameters()):
        raise UserError("Some of the model's weights are offloaded. Load it in a lower precision.")
    if model.get_input_embeddings().weight.is_inference():
        raise UserError("Effects need gradients. Load the model outside torch.inference_mode().")
    return family
