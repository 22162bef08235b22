"""Validate a PEFT adapter's configuration: `adapter_config.json`, or a loaded config's fields."""

from collections.abc import Mapping
from typing import Any

from mcqa_core.errors import UserError

_UNQUANTIZED = ("bf16", "fp32")
# Values of `init_lora_weights` that do not modify the base weights.
_BASE_PRESERVING_INITIALIZERS = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")
# Any other initializer is rerun at load time to rebuild the modified base weights. It reproduces
# them only in these precisions, and an unlisted one (randomized or data-driven) in none.
_REPRODUCIBLE_PRECISIONS = {
    "olora": ("8bit", "4bit", *_UNQUANTIZED),
    "pissa": _UNQUANTIZED,
    "loftq": ("fp32",),
}
# LoRA variants that PEFT does not implement for bitsandbytes layers.
_UNQUANTIZED_ONLY_VARIANTS = ("kasa_config", "velora_config", "monteclora_config", "use_bdlora")
_MERGE_STEP = "save the trained model with merge_and_unload().save_pretrained(DIRECTORY)"


def check_adapter_type(name: str, config: Mapping[str, Any]) -> None:
    """Raise `UserError` unless the adapter is a LoRA that computes the same in a packed batch."""
    peft_type = config.get("peft_type")
    if config.get("alora_invocation_tokens"):
        problem = (
            "is an activated LoRA (alora_invocation_tokens). It applies only from its invocation "
            "tokens on, which a packed batch cannot express"
        )
    elif config.get("layer_replication"):
        problem = "sets layer_replication. Layers that share modules are not supported"
    elif config.get("num_virtual_tokens"):
        problem = "prepends virtual tokens to each prompt, which a packed batch cannot express"
    elif not peft_type:
        problem = "has no adapter_config.json with a peft_type"
    elif peft_type != "LORA":
        problem = (
            f"has peft_type={getattr(peft_type, 'value', peft_type)}, and only LORA is supported. "
            f"If PEFT can merge that type, {_MERGE_STEP}"
        )
    else:
        return
    raise UserError(f"The adapter {name} {problem}.")


def modifies_base_weights(config: Mapping[str, Any]) -> bool:
    return _get_initializer(config) not in _BASE_PRESERVING_INITIALIZERS


def check_adapter_precision(name: str, config: Mapping[str, Any], precision: str) -> None:
    """Raise `UserError` unless loading the adapter in `precision` gives the trained model."""
    initializer = _get_initializer(config)
    precisions = _REPRODUCIBLE_PRECISIONS.get(initializer, ())
    if modifies_base_weights(config) and precision not in precisions:
        condition = f"only with --precision {' or '.join(precisions)}"
        conversion = (
            ", or as a plain LoRA with save_pretrained(DIRECTORY, "
            "path_initial_model_for_weight_conversion=INITIAL_ADAPTER)"
        )
        raise UserError(
            f"The adapter {name} has init_lora_weights={initializer!r}, which modified its base "
            f"weights. They {f'can be rebuilt {condition}' if precisions else 'cannot be rebuilt'}"
            f". To convert it, {_MERGE_STEP}{'' if initializer == 'loftq' else conversion}."
        )
    for variant in _UNQUANTIZED_ONLY_VARIANTS:
        if config.get(variant) and precision not in _UNQUANTIZED:
            raise UserError(
                f"The adapter {name} sets {variant}, which PEFT cannot apply to {precision} "
                f"weights. Pass --precision bf16 or fp32, or {_MERGE_STEP}."
            )


def _get_initializer(config: Mapping[str, Any]) -> str:
    return str(config.get("init_lora_weights", True)).lower()
