"""Tiny random models with a real tokenizer, saved as a user's local folder would be."""

import json
from copy import deepcopy
from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

from mcqa_core.prompts.style import DEFAULT_FIRST_LINE
from precompute.models.families import FAMILIES

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
WORDS = ["cat", "dog", "red", "blue", "tree", "river", "stone", "bread", "old house", "ice"]

_ALTERNATING = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"] * 2}
_HYBRID = {
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
    "linear_num_value_heads": 8,
    "linear_num_key_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
}
_SHARED_EXPERT = {"num_experts": 4, "num_experts_per_tok": 2} | {
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
}
# A window shorter than any prompt, and caps low enough to bite.
_PECULIAR = {
    "llama": {"attention_bias": True},
    "mistral": {"sliding_window": 20},
    "qwen2": {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 2},
    "phi3": {"sliding_window": 20},
    "gemma2": {"sliding_window": 20, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "ministral": _ALTERNATING,
    "olmo3": {"sliding_window": 20},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    "granite": {
        "residual_multiplier": 0.4,
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.3,
        "logits_scaling": 2.0,
    },
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "ministral3": {
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 100.0, "factor": 32.0}
        | {"llama_4_scaling_beta": 0.5, "original_max_position_embeddings": 16}
    },
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2, "head_dim": 8, "clip_qkv": 1.5},
    "glm4": {"partial_rotary_factor": 0.5},
    "cohere2": _ALTERNATING | {"logit_scale": 0.5},
    "gpt_oss": _ALTERNATING | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "llama4_text": {"attention_chunk_size": 13, "no_rope_layers": [1, 0, 1, 0]}
    | {"floor_scale": 8, "attn_scale": 0.5, "intermediate_size_mlp": 64}
    | {"num_local_experts": 4, "interleave_moe_layer_step": 2},
    "qwen3_next": _HYBRID | _SHARED_EXPERT,
    "qwen3_5_text": _HYBRID,
    "qwen3_5_moe_text": _HYBRID | _SHARED_EXPERT,
    "olmo_hybrid": _HYBRID | {"linear_num_value_heads": 6, "linear_num_key_heads": 6},
    "gemma4_text": _ALTERNATING
    | {"global_head_dim": 48, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 448}
    | {"num_kv_shared_layers": 1, "use_double_wide_mlp": True, "final_logit_softcapping": 3.0}
    | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64}
    | {"use_bidirectional_attention": "vision"},
    "gemma3_text": _ALTERNATING,
}
WRAPPED = {"mistral3": "ministral3"} | {
    name: f"{name}_text" for name in ("gemma3", "gemma4", "llama4", "qwen3_5", "qwen3_5_moe")
}
"""The text model's type in each multimodal one."""
TEXT_FAMILIES = [family for family in FAMILIES if family not in WRAPPED]
_VISION_TOWERS = {
    "llama4": {"vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16},
    "qwen3_5": {"depth": 1, "num_heads": 2, "out_hidden_size": 16, "num_position_embeddings": 4},
    "gemma4": {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4},
}
_VISION_TOWERS["qwen3_5_moe"] = _VISION_TOWERS["qwen3_5"]
_VISION_SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1} | {
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 2,
}


@cache
def tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    text = f"{DEFAULT_FIRST_LINE} Which option is the word {' '.join(WORDS)}? Answer: ( user"
    trainer = trainers.BpeTrainer(
        vocab_size=448,
        special_tokens=["<s>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    backend.train_from_iterator([text, "Answer assistant Which"], trainer)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", chat_template=CHAT_TEMPLATE
    )


def random_model(family="llama", seed=0, **changes):
    """6 heads in 2 groups, a head size unlike hidden size / heads, and random norm gains."""
    shape = {
        "vocab_size": 448,
        "hidden_size": 48,
        "intermediate_size": 128,
        "num_hidden_layers": 4,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 512,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
    }
    if family in ("gpt2", "gpt_neox"):
        del shape["head_dim"], shape["num_key_value_heads"]
    text_family = WRAPPED.get(family, family)
    config = AutoConfig.for_model(
        text_family, **deepcopy(shape | _PECULIAR.get(text_family, {}) | changes)
    )
    torch.manual_seed(seed)
    if family in WRAPPED:
        vision_config = _VISION_SHAPE | _VISION_TOWERS.get(family, {})
        config = AutoConfig.for_model(family, text_config=config, vision_config=vision_config)
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(config)
    return randomize_weights(model)


def randomize_weights(model):
    for name, weight in model.named_parameters():
        if "norm" in name or "ln_" in name:
            weight.data += 0.3 * torch.randn_like(weight)
        else:
            weight.data = torch.randn_like(weight) * (1, *weight.shape)[-1] ** -0.5
        if name.endswith("A_log"):
            weight.data -= 3  # a slow decay, so that the state carries whole prompts
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.6, 1.3)
    return model.eval()


def save(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def crossed_rows(sets):
    """Option sets whose questions differ in length."""
    for number in range(sets):
        options = [WORDS[(number + step * (1 + number // 10)) % len(WORDS)] for step in range(4)]
        for answer, word in enumerate(options):
            question = f"Which option is{' the' * ((answer + number) % 3)} word {word}?"
            yield {
                "id": f"{number}-{answer}",
                "question": question,
                "options": options,
                "answer": answer,
            }


def write_questions(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path
