"""Run a tiny random model of each causal language model type of transformers.

    python -m tests.sweep [MODEL_TYPE ...]

A type is `correct`, `refused` or `WRONG`. It is `not built` if the shrunken config gives no working
stock model. The prompts are longer than each window, and the batch has over 8,192 tokens.
"""

import sys
import warnings
from collections import Counter
from copy import deepcopy

import numpy as np
import torch
import transformers
from transformers import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Question
from precompute.engine.batch import Batch
from precompute.engine.decoder import Decoder
from precompute.engine.direct_effects import DirectEffects
from precompute.engine.forward import forward
from precompute.engine.readout import Readout
from precompute.engine.self_check import check_decoder
from precompute.engine.sequences import TokenSequence
from precompute.models.families import FAMILIES, find_family
from precompute.models.skeleton import create_skeleton, get_auto_class
from tests import tiny

CORRECT, REFUSED, WRONG, NOT_BUILT = "correct", "refused", "WRONG", "not built"
TOLERANCE = 1e-4
_LABELS, _PROMPT_LENGTH, _MAX_PARAMETERS = [5, 6, 7, 8], 48, 2 * 10**7
_SIZES = {
    "vocab_size": 448,
    "num_hidden_layers": 4,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    **dict.fromkeys(("intermediate_size", "moe_intermediate_size", "ffn_dim", "n_inner"), 32),
    **dict.fromkeys(("shared_expert_intermediate_size", "shared_intermediate_size"), 32),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "moe_k", "moe_topk"), 2),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace", "n_shared_experts"), 1),
    **dict.fromkeys(("sliding_window", "attention_chunk_size", "index_topk"), 20),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
    **dict.fromkeys(("kv_lora_rank", "q_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim"), 16),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "v_head_dim"), 8),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
}


def create_tiny_config(model_type):
    """The default config, with each field of `_SIZES` that it has."""
    default = CONFIG_MAPPING[model_type]()
    fields = vars(default).keys() | default.attribute_map.keys()
    sizes = {name: size for name, size in _SIZES.items() if name in fields}
    if "kv_lora_rank" in sizes:  # latent attention has a key for each head
        sizes["num_key_value_heads"] = sizes["num_attention_heads"]
    for name in default.sub_configs.keys() & {"text_config"}:
        sizes[name] = create_tiny_config(getattr(default, name).model_type)
    return type(default)(**sizes)


def create_tiny_model(config):
    if create_skeleton(config).num_parameters() > _MAX_PARAMETERS:
        raise ValueError("it is not tiny")
    torch.manual_seed(0)
    return tiny.randomize_weights(get_auto_class(config).from_config(config))


def compute_stock_logits(model, prompts):
    stock = deepcopy(model)
    stock.set_attn_implementation("eager")
    with torch.no_grad():
        return torch.stack(
            [stock(torch.tensor(ids)[None]).logits[0, -1, _LABELS] for ids in prompts]
        )


def compute_largest_error(model, prompts, expected_logits):
    """Of the last prompts' logits, and of every prompt's sum of effects."""
    decoder, batch = Decoder(model), Batch()
    check_decoder(decoder, tiny.tokenizer())
    last_tokens = [batch.add(TokenSequence(ids))[-1] for ids in prompts]
    readout, questions = Readout(decoder, _LABELS), [Question("", "", ("",) * 4, 0, "")]
    effects = DirectEffects(readout, last_tokens, questions * len(prompts))
    output = forward(decoder, batch, last_tokens, [effects])
    parts = effects.normalize(output.readings).values()
    total = sum(part.reshape(len(prompts), -1).sum(dim=1) for part in parts)
    uncapped = readout.compute_uncapped_logits(output.normed)
    logits = readout.compute_logits(output.normed)[-len(expected_logits) :]
    errors = [(total - uncapped[:, 0] + uncapped.mean(dim=1)), (logits - expected_logits).flatten()]
    return torch.cat(errors).abs().max().item()


def draw_prompts(token_count):
    """They share their first tokens, and have over `token_count` others."""
    prompts = np.random.default_rng(0).integers(3, 448, (token_count // 40 + 1, _PROMPT_LENGTH))
    prompts[:, :6] = prompts[0, :6]
    return prompts


def matches_no_row(model_type):
    """As a checkpoint with the default config is tested before its weights download."""
    try:
        find_family(create_skeleton(CONFIG_MAPPING[model_type]()))
    except Exception as error:
        return isinstance(error, UserError)
    return False


def classify_model_type(model_type, token_count=8192):
    """The outcome, and its reason."""
    if model_type not in FAMILIES and matches_no_row(model_type):
        return REFUSED, "its modules match no row"
    prompts = draw_prompts(token_count)
    try:
        if model_type in FAMILIES:
            model = tiny.random_model(model_type)
        else:
            model = create_tiny_model(create_tiny_config(model_type))
        expected_logits = compute_stock_logits(model, prompts[-3:])
    except Exception as error:
        return NOT_BUILT, f"{type(error).__name__}: {error}"
    try:
        error = compute_largest_error(model, prompts, expected_logits)
    except UserError as refusal:
        return REFUSED, str(refusal).rpartition("forward pass: ")[2]
    matched_type = Decoder(model).family.matched_type
    return CORRECT if error < TOLERANCE else WRONG, f"{error:.0e} as {matched_type or 'listed'}"


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    counts = Counter()
    for model_type in sys.argv[1:] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        outcome, reason = classify_model_type(model_type)
        counts[outcome] += 1
        print(f"{model_type:<28}{outcome:<11}{' '.join(reason.split())[:150]}", flush=True)
    print(f"transformers {transformers.__version__}: {dict(counts)}")
    sys.exit(counts[WRONG] > 0)


if __name__ == "__main__":
    main()
