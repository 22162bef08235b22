"""The properties of a model that planning a job needs, whether or not its weights are loaded."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedTokenizerBase

from mcqa_core.store.record import IN_MEMORY, ModelRecord
from precompute.chat import is_chat_tuned
from precompute.engine.decoder import Decoder
from precompute.models.checkpoint import Checkpoint
from precompute.models.devices import Hardware
from precompute.models.families import describe_architecture
from precompute.models.fingerprint import compute_weight_digests, get_adapter_state
from precompute.models.quantized_linear import get_precision


@dataclass(frozen=True)
class ModelSpec:
    checkpoint: Checkpoint | None
    tokenizer: PreTrainedTokenizerBase
    config: PreTrainedConfig
    """Of the text model."""
    generation_config: GenerationConfig | None
    precision: str
    compute_dtype: torch.dtype
    device_type: str
    create_record: Callable[[], ModelRecord]
    """It may hash the weights, so it is called after the cheap checks."""

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, precision: str, hardware: Hardware) -> Self:
        return cls(
            checkpoint,
            checkpoint.tokenizer,
            checkpoint.config.get_text_config(),
            checkpoint.generation_config,
            precision,
            checkpoint.get_compute_dtype(hardware, precision),
            hardware.device_type,
            lambda: checkpoint.record,
        )

    @classmethod
    def from_decoder(cls, decoder: Decoder, tokenizer: PreTrainedTokenizerBase) -> Self:
        return cls(
            None,
            tokenizer,
            decoder.config,
            decoder.model.generation_config,
            get_precision(decoder.model),
            decoder.dtype,
            decoder.device.type,
            partial(_create_in_memory_record, decoder, tokenizer),
        )

    @cached_property
    def is_chat_tuned(self) -> bool:
        return is_chat_tuned(self.tokenizer, self.generation_config)

    @property
    def context_length(self) -> int:
        """Past its original length, LongRoPE would change every prompt of the batch."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return rope["original_max_position_embeddings"]
        return getattr(self.config, "max_position_embeddings", sys.maxsize)


def get_model_name(model: torch.nn.Module) -> str:
    """The model's Hub id, or a name that reveals no local path."""
    name = str(getattr(model, "name_or_path", "")) or type(model).__name__
    return name if name.count("/") == 1 and not Path(name).exists() else Path(name).name


def describe_settings(model: Any, tokenizer: PreTrainedTokenizerBase) -> str:
    """All that identifies a loaded model apart from its weights."""
    config = {k: v for k, v in sorted(model.config.to_dict().items()) if not k.startswith("_")}
    return repr((config, get_adapter_state(model), tokenizer.chat_template, len(tokenizer)))


def _create_in_memory_record(decoder: Decoder, tokenizer: PreTrainedTokenizerBase) -> ModelRecord:
    """The model may have been trained since it was loaded, so its current weights identify it."""
    model = decoder.model
    content = describe_settings(model, tokenizer).encode() + compute_weight_digests(model)
    return ModelRecord(
        name=get_model_name(model),
        revision=f"{IN_MEMORY}sha256:{hashlib.sha256(content).hexdigest()}",
        **describe_architecture(model.config, decoder.family),
    )
