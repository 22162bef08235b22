"""Load a checkpoint's weights in a precision, ready for packed passes."""

import sys
from collections.abc import Mapping
from copy import deepcopy

import torch
import transformers
from safetensors import SafetensorError
from transformers import Mxfp4Config, PreTrainedModel

from mcqa_core.errors import UserError
from precompute.models.adapters import apply_adapter
from precompute.models.checkpoint import Checkpoint
from precompute.models.devices import Hardware, describe_device, is_out_of_memory
from precompute.models.placement import GB, Footprint, assign_devices
from precompute.models.quantized_linear import replace_quantized_forwards
from precompute.models.quantizing import (
    create_quantization_config,
    find_sparse_int8_matrices,
    import_bitsandbytes,
)
from precompute.models.skeleton import get_auto_class
from precompute.terminal import print_message


def place_and_load_model(
    hardware: Hardware, checkpoint: Checkpoint, precision: str
) -> PreTrainedModel:
    name, dtype = checkpoint.record.name, checkpoint.get_compute_dtype(hardware, precision)
    footprint = Footprint.estimate(checkpoint.config, precision, dtype, checkpoint.needs_wrapper)
    device_map = assign_devices(footprint, hardware.get_free_bytes())
    print_message(
        f"Loading {name} in {precision} ({footprint.weight_bytes / GB:.1f} GB) on "
        f"{', '.join(map(describe_device, dict.fromkeys(device_map.values())))}, "
        f"with compute dtype {str(dtype).removeprefix('torch.')}.{footprint.describe_experts()}"
    )
    model = load_model(checkpoint, precision, dtype, device_map)
    model.name_or_path = checkpoint.record.adapter or name  # and not a cache directory
    if checkpoint.stored_precision and (sparse_names := find_sparse_int8_matrices(model)):
        print_message(
            f"Over 25% of {sparse_names[0]} is zero. Unless {name} was pruned, outliers made its "
            "8-bit quantization round those weights to zero. Measure the unquantized model."
        )
    return model


def load_model(
    checkpoint: Checkpoint, precision: str, dtype: torch.dtype, device_map: Mapping[str, str]
) -> PreTrainedModel:
    """The weights are those of `checkpoint.record`, even if the files are overwritten later."""
    if not sys.stderr.isatty():  # in a log file, each update of a bar would be a line
        transformers.logging.disable_progress_bar()
    checkpoint.check_unchanged()
    name = checkpoint.base.name
    try:
        model = _load_base_model(checkpoint, precision, dtype, device_map)
        if precision == "bf16":  # but not the buffers: rotary frequencies need fp32
            for weight in model.parameters():
                weight.data = weight.data.to(dtype)
        if not checkpoint.base.commit:
            _copy_memory_mapped_weights(model)
        if checkpoint.adapter:
            apply_adapter(model, checkpoint.adapter)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise UserError(
                f"Memory ran out while loading {name}. Free some, give more GPUs with --device, "
                "or use a lower --precision."
            ) from error
        # transformers prints any error of its quantizer, including out of memory, and raises this.
        raise UserError(
            f"{name} cannot be loaded. Its files may not match, or memory ran out. ({error})"
        ) from error
    finally:
        checkpoint.check_unchanged()  # a modified file is also the root cause of any error above
    return prepare_for_inference(model)


def prepare_for_inference(model: PreTrainedModel) -> PreTrainedModel:
    replace_quantized_forwards(model)
    return model.eval().requires_grad_(False)


def _load_base_model(
    checkpoint: Checkpoint, precision: str, dtype: torch.dtype, device_map: Mapping[str, str]
) -> PreTrainedModel:
    base, options = checkpoint.base, {}
    auto_class = get_auto_class(checkpoint.config, checkpoint.needs_wrapper)
    base.fetch_weights()
    if checkpoint.stored_precision:
        import_bitsandbytes()
    elif checkpoint.is_mxfp4:
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    else:
        options["quantization_config"] = create_quantization_config(precision, dtype)
    try:
        model, loading_info = auto_class.from_pretrained(
            base.directory,
            config=deepcopy(checkpoint.config),
            dtype=torch.bfloat16 if precision == "bf16" else dtype,
            device_map=dict(device_map),
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,  # or on a GPU it would fetch code from the Hub, and run it
            # Hides an adapter in the same directory, which `apply_adapter` validates and loads.
            adapter_kwargs={"subfolder": "no-adapter"},
            **options,
        )
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"The weights of {base.name} cannot be read. Download or copy them again. ({error})"
        ) from error
    if keys := sorted(loading_info["missing_keys"]):  # transformers initializes them randomly
        raise UserError(f"{base.name} lacks weights such as {keys[0]}. Use a complete checkpoint.")
    return model


def _copy_memory_mapped_weights(model: PreTrainedModel) -> None:
    """On a CPU, a weight that needed no conversion is a view of its file, and changes with it."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_cpu:
            tensor.data = tensor.data.clone()
            for name in ("SCB", "quant_state"):  # bitsandbytes' 8-bit and 4-bit scales
                if hasattr(tensor, name):
                    setattr(tensor, name, deepcopy(getattr(tensor, name)))
            if getattr(tensor, "CB", None) is not None:  # its alias of the 8-bit weights
                tensor.CB = tensor.data
