"""Reject an unsupported model from its configuration alone."""

from collections.abc import Mapping
from typing import Any

from transformers import CONFIG_MAPPING

from mcqa_core.errors import UserError
from precompute.models.families import FAMILIES
from precompute.models.repository import CONFIG, Repository

_LANGUAGE_MODEL_SUFFIXES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
MXFP4 = "mxfp4"


def check_model(repository: Repository) -> None:
    config, name = repository.read_json(CONFIG), repository.name
    text_config = config.get("text_config") or config
    for model_type in (item.get("model_type") for item in (config, config | text_config)):
        if not isinstance(model_type, str) or model_type not in CONFIG_MAPPING:
            raise UserError(
                f"{name} has the architecture {model_type!r}, which transformers does not have. "
                f"Choose a model of one of these types: {', '.join(FAMILIES)}."
            )
    check_causal_attention(name, config | text_config)
    for architecture in config.get("architectures") or []:
        if not architecture.endswith(_LANGUAGE_MODEL_SUFFIXES):
            raise UserError(
                f"{name} is a {architecture}, which predicts no next token. "
                "Choose a causal language model."
            )
    method = _get_quantization_method(config) or _get_quantization_method(text_config)
    if method not in (None, "bitsandbytes", MXFP4):
        raise UserError(
            f"{name} is quantized with {method}, and only bitsandbytes and MXFP4 are supported. "
            "Use the unquantized model with --precision 4bit or 8bit."
        )


def check_causal_attention(name: str, config: Mapping[str, Any]) -> None:
    """`config` holds the fields of a model's config, or the attributes of an attention module."""
    for field, causal_value in (("is_causal", True), ("use_bidirectional_attention", False)):
        value = config.get(field, causal_value)
        if bool(value) != causal_value and value != "vision":  # which only an image's tokens have
            raise UserError(
                f"{name} has {field}={value!r}, so its tokens attend to later tokens. Only causal "
                "attention is supported."
            )


def _get_quantization_method(config: dict[str, Any]) -> str | None:
    if config.get("quantization"):
        return "MLX"
    if not (quantization := config.get("quantization_config")):
        return None
    if quantization.get("load_in_8bit") or quantization.get("load_in_4bit"):
        return "bitsandbytes"
    method = quantization.get("quant_method")
    return method if method not in (None, "bitsandbytes") else "a method that it does not name"
