"""A model's modules without its weights, from its configuration alone."""

from copy import deepcopy
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
    PreTrainedModel,
)


def get_auto_class(config: PreTrainedConfig, needs_wrapper: bool = False) -> Any:
    """Some multimodal checkpoints load only whole. Others can leave out their vision tower."""
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not needs_wrapper
    return AutoModelForCausalLM if is_causal else AutoModelForImageTextToText


def create_skeleton(config: PreTrainedConfig, needs_wrapper: bool = False) -> PreTrainedModel:
    """The model as it is loaded, on the meta device."""
    with torch.device("meta"):
        auto_class = get_auto_class(config, needs_wrapper)
        return auto_class.from_config(deepcopy(config), trust_remote_code=False)
