"""The module paths of each supported `model_type`, and the factors on a head's output.

Attribute names are ambiguous: `post_attention_layernorm` is the MLP's input norm in Llama, but lies
on the heads' path in OLMo 2. So a row that an unlisted model matches is only a hypothesis, which
`engine/self_check.py` tests on the loaded weights.
"""

from dataclasses import dataclass, replace
from typing import Any

from torch import nn
from transformers import PreTrainedConfig

from mcqa_core.errors import UserError

RECURRENT_LAYER_TYPE = "linear_attention"
_FACTORS = ("branch_scale", "logit_factor", "logit_divisor", "logit_cap")


@dataclass(frozen=True)
class Family:
    """One architecture. The defaults are Llama's."""

    body: str = "model"
    """Relative to the model: the text decoder, without the unembedding."""
    unembedding: str = "lm_head"
    layers: str = "layers"
    """Relative to the body, like `last_norm`."""
    last_norm: str = "norm"
    output_projection: str = "self_attn.o_proj"
    """Relative to a layer, like the five below."""
    mlp: str = "mlp"
    attention_norm: str | None = None
    """A norm that the heads' sum passes before it joins the residual stream."""
    mlp_norm: str | None = None
    recurrent_projection: str | None = None
    """The output projection of a recurrent layer, which has neither of those norms."""
    layer_embedding: str | None = None
    """The module whose output adds a per-layer embedding to the stream, if the layer has it."""
    stream_scale: str | None = None
    """A layer's buffer that multiplies the whole stream as it leaves the layer."""
    branch_scale: str | None = None
    """The config's field that multiplies what attention and MLPs add to the stream."""
    logit_factor: str | None = None
    logit_divisor: str | None = None
    logit_cap: str | None = None
    has_output_gate: bool = False
    """Whether a gate in [0, 1] may multiply each element of the attention's output."""
    absolute_positions: bool = False
    """Whether moving a whole prompt to later positions may change its results."""
    tolerates_bf16: bool = True
    """False if its activations have a large common offset, which bf16 has too few bits for."""
    matched_type: str | None = None
    """For an unlisted model, the listed `model_type` whose row this is."""


_LLAMA = Family()
_OLMO = Family(attention_norm="post_attention_layernorm", mlp_norm="post_feedforward_layernorm")
_GEMMA = replace(_OLMO, logit_cap="final_logit_softcapping")
_GEMMA4 = replace(_GEMMA, layer_embedding="post_per_layer_input_norm", stream_scale="layer_scalar")
_QWEN_HYBRID = Family(recurrent_projection="linear_attn.out_proj", has_output_gate=True)
_LLAMA4 = Family(mlp="feed_forward")
_MULTIMODAL_BODY = "model.language_model"

FAMILIES = {
    "llama": _LLAMA,
    "llama4_text": _LLAMA4,
    "llama4": replace(_LLAMA4, body="language_model.model", unembedding="language_model.lm_head"),
    "mistral": _LLAMA,
    "ministral": _LLAMA,
    "ministral3": _LLAMA,
    "mistral3": Family(body=_MULTIMODAL_BODY),
    "mixtral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "qwen3_moe": _LLAMA,
    "qwen3_next": _QWEN_HYBRID,
    "qwen3_5_text": _QWEN_HYBRID,
    "qwen3_5": replace(_QWEN_HYBRID, body=_MULTIMODAL_BODY),
    "qwen3_5_moe_text": _QWEN_HYBRID,
    "qwen3_5_moe": replace(_QWEN_HYBRID, body=_MULTIMODAL_BODY),
    "phi3": _LLAMA,
    "smollm3": _LLAMA,
    "gpt_oss": _LLAMA,
    "olmoe": _LLAMA,
    "olmo2": _OLMO,
    "olmo3": _OLMO,
    "olmo_hybrid": replace(_OLMO, recurrent_projection="linear_attn.o_proj"),
    "gemma": _LLAMA,
    "gemma2": _GEMMA,
    "gemma3_text": _GEMMA,
    "gemma3": replace(_OLMO, body=_MULTIMODAL_BODY),
    "gemma4_text": _GEMMA4,
    "gemma4": replace(_GEMMA4, body=_MULTIMODAL_BODY),
    "glm4": Family(attention_norm="post_self_attn_layernorm", mlp_norm="post_mlp_layernorm"),
    "cohere2": Family(logit_factor="logit_scale"),
    "granite": Family(branch_scale="residual_multiplier", logit_divisor="logits_scaling"),
    "gpt_neox": Family(
        body="gpt_neox",
        last_norm="final_layer_norm",
        output_projection="attention.dense",
        tolerates_bf16=False,
    ),
    "gpt2": Family(
        body="transformer",
        layers="h",
        last_norm="ln_f",
        output_projection="attn.c_proj",
        absolute_positions=True,
        tolerates_bf16=False,
    ),
}


def is_listed(config: PreTrainedConfig) -> bool:
    return {config.model_type, config.get_text_config().model_type} <= FAMILIES.keys()


def find_family(model: Any) -> Family:
    """The row of the model's type, or else the most specific row that its modules match.

    The model may be on the meta device.
    """
    if is_listed(model.config):
        return FAMILIES[model.config.model_type]
    scores = {name: _count_matches(model, family) for name, family in FAMILIES.items()}
    best_type = max(scores, key=scores.__getitem__)
    # Other models compute attention inline, where the engine cannot replace it.
    if not scores[best_type] or not model._supports_attention_backend:
        raise UserError(
            f"The architecture {model.config.model_type!r} cannot be split into heads' effects, as "
            f"its modules match none of these types: {', '.join(FAMILIES)}."
        )
    # A factor that is close to 1 could pass the self-check in 16 bits, so none is left out.
    factors: dict[str, Any] = {
        factor: field
        for family in FAMILIES.values()
        for factor in _FACTORS
        if hasattr(model.config.get_text_config(), field := getattr(family, factor) or "")
    }
    family = replace(FAMILIES[best_type], has_output_gate=True, absolute_positions=True)
    return replace(family, matched_type=best_type, **factors)


def list_recurrent_layers(config: PreTrainedConfig) -> list[int]:
    """`config` is the text model's."""
    layer_types = getattr(config, "layer_types", None) or []
    return [index for index, name in enumerate(layer_types) if name == RECURRENT_LAYER_TYPE]


def list_layer_configs(config: PreTrainedConfig) -> list[PreTrainedConfig]:
    """By layer, the text model's `config` with that layer's overrides."""
    if config.is_heterogeneous:
        return list(config.per_layer_config)
    return [config] * config.num_hidden_layers


def list_head_counts(config: PreTrainedConfig) -> list[int]:
    """By layer. A recurrent layer's heads are its value heads."""
    recurrent_layers = list_recurrent_layers(config)
    return [
        item.linear_num_value_heads if index in recurrent_layers else item.num_attention_heads
        for index, item in enumerate(list_layer_configs(config))
    ]


def describe_architecture(config: PreTrainedConfig, family: Family) -> dict[str, Any]:
    """The fields of a `ModelRecord` that the whole model's `config` determines."""
    text_config = config.get_text_config()
    head_counts = list_head_counts(text_config)
    return {
        "family": config.model_type,
        "matched_family": family.matched_type,
        "layers": len(head_counts),
        "heads": max(head_counts),
        "heads_by_layer": head_counts if len(set(head_counts)) > 1 else (),
        "recurrent_layers": list_recurrent_layers(text_config),
    }


def _count_matches(model: nn.Module, family: Family) -> int:
    """The number of modules and config fields that `family` names, or 0 if `model` lacks one."""
    fields = [getattr(family, factor) for factor in _FACTORS]
    paths = (family.output_projection, family.mlp, family.attention_norm, family.mlp_norm)
    try:
        body = model.get_submodule(family.body)
        matches = [model.get_submodule(family.unembedding), body.get_submodule(family.last_norm)]
        matches += [getattr(body.config, field) for field in fields if field]
        recurrent_layers, layers = list_recurrent_layers(body.config), getattr(body, family.layers)
        list_head_counts(body.config)
        for index, layer in enumerate(layers):
            if index in recurrent_layers:
                layer_paths = [family.recurrent_projection or "absent", family.mlp]
            else:
                layer_paths = [path for path in paths if path]
            matches += map(layer.get_submodule, layer_paths)
            matches += [getattr(layer, family.stream_scale)] if family.stream_scale else []
    except AttributeError:
        return 0
    return len(matches)
