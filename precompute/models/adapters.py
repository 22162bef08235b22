"""Apply all of a LoRA adapter, or raise `UserError`. PEFT only warns about skipped weights."""

import re
from contextlib import suppress

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import PreTrainedModel

from mcqa_core.errors import UserError
from precompute.models.adapter_config import modifies_base_weights
from precompute.models.devices import is_out_of_memory
from precompute.models.quantizing import import_bitsandbytes
from precompute.models.repository import Repository

# What torch.compile, FSDP, activation checkpointing and DDP add to the names of weights.
_WRAPPERS = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "module"}
# The suffix of a weight whose whole module PEFT saves.
_SAVED_MODULE_SUFFIX = r"(\.token_adapter)?(\.base_layer)?\.weight"


def apply_adapter(model: PreTrainedModel, adapter: Repository) -> None:
    import_bitsandbytes()
    import peft  # slow to import, and seldom needed

    adapter.fetch_weights()
    try:
        saved = peft.load_peft_weights(str(adapter.directory), device="cpu")
        weights = {_remove_wrappers(name): weight for name, weight in saved.items()}
        _resize_embeddings(model, weights)
        config = peft.LoraConfig.from_pretrained(adapter.directory, inference_mode=True)
        if not modifies_base_weights(config.to_dict()):
            # The saved weights overwrite the initializer's output, and some fail on int8 weights.
            config.init_lora_weights = True
        result = peft.set_peft_model_state_dict(peft.PeftModel(model, config), weights)
    except SafetensorError as error:
        raise UserError(f"{adapter.name} is corrupt. Copy it again. ({error})") from error
    except KeyError as error:
        raise _create_mismatch_error(adapter, f"it lacks {error}") from error
    except (RuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        reason = " ".join(" ".join(str(error).splitlines()[:2]).split())
        raise _create_mismatch_error(adapter, reason) from error
    for name in result.unexpected_keys:
        if not _is_duplicate(name, weights):
            raise _create_mismatch_error(adapter, f"the model has no parameter {name}")
    if missing_keys := [name for name in result.missing_keys if ".lora_" in name]:
        raise _create_mismatch_error(adapter, f"it lacks {missing_keys[0]}")


def is_for_multimodal_model(adapter: Repository) -> bool:
    """Whether the names of its weights place the text model inside another."""
    import_bitsandbytes()
    import peft

    adapter.fetch_weights()
    with suppress(SafetensorError):  # which `apply_adapter` reports
        names = peft.load_peft_weights(str(adapter.directory), device="cpu")
        return any(".language_model." in name for name in names)
    return False


def _remove_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _is_duplicate(name: str, weights: dict[str, Tensor]) -> bool:
    """PEFT saves resized embeddings under two names, and loads them by one."""
    if name not in weights or not re.search(r"\.(modules_to_save|token_adapter)\.", name):
        return False
    return sum(torch.equal(weights[name], other) for other in weights.values()) > 1


@torch.no_grad()
def _resize_embeddings(model: PreTrainedModel, weights: dict[str, Tensor]) -> None:
    """An adapter that changed the vocabulary, as by a pad token, includes its embeddings."""
    embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
    paths = [re.escape(path) for path, module in model.named_modules() if module in embeddings]
    pattern = re.compile(rf"base_model\.model\.({'|'.join(paths)}){_SAVED_MODULE_SUFFIX}")
    old_size = len(embeddings[0].weight)
    new_size = next((len(w) for name, w in weights.items() if pattern.fullmatch(name)), old_size)
    if new_size != old_size:
        model.resize_token_embeddings(new_size, mean_resizing=False)
        for module in (model.get_input_embeddings(), model.get_output_embeddings()):
            # New rows would stay random in an embedding that the adapter does not include.
            module.weight[old_size:] = module.weight[:old_size].mean(dim=0)


def _create_mismatch_error(adapter: Repository, reason: str) -> UserError:
    return UserError(
        f"The adapter {adapter.name} does not fit this model: {reason.rstrip('.')}. Give the base "
        "that it was trained on, and a complete adapter."
    )
