"""Fit a model's weights on the fewest devices that hold them. Nothing is ever offloaded.

accelerate's placement fills each GPU in turn or uses them all, and spills to the CPU.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D
from transformers.quantizers import HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module

from mcqa_core.errors import UserError
from precompute.models.checkpoint import get_stored_quantization
from precompute.models.families import find_family
from precompute.models.skeleton import create_skeleton

GB = 10**9


@dataclass(frozen=True)
class Footprint:
    """The memory that a model needs."""

    weight_bytes: int
    layer_bytes: dict[str, int]
    """The layers' share of `weight_bytes`, by module path, in order."""
    non_layer_paths: tuple[str, ...]
    """These modules stay on one device, as the two embeddings may be one tied tensor."""
    scratch_bytes: int
    """Activations and temporary tensors, on each device that is used."""
    expert_bytes: int = 0
    """The share of `weight_bytes` of a mixture's stacked experts, which are never quantized."""

    @classmethod
    def estimate(
        cls,
        config: PreTrainedConfig,
        precision: str,
        dtype: torch.dtype,
        needs_wrapper: bool = False,
    ) -> Footprint:
        model = create_skeleton(config, needs_wrapper)
        family = find_family(model)
        path = f"{family.body}.{family.layers}"
        layers = model.get_submodule(path)
        item_sizes = _get_quantized_item_sizes(model, precision, get_stored_quantization(config))

        def count_bytes(module: nn.Module) -> int:
            weights = module.parameters()
            return int(sum(w.numel() * item_sizes.get(w, dtype.itemsize) for w in weights))

        max_numel = max(sum(weight.numel() for weight in layer.parameters()) for layer in layers)
        return cls(
            count_bytes(model),
            {f"{path}.{index}": count_bytes(layer) for index, layer in enumerate(layers)},
            tuple(_list_paths_outside(model, path)),
            GB // 2 + max_numel * dtype.itemsize,
            sum(count_bytes(m) for name, m in layers.named_modules() if name.endswith(".experts")),
        )

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes + self.scratch_bytes

    def describe_experts(self) -> str:
        """A sentence with a leading space, or nothing for a dense model."""
        size = f"{self.expert_bytes / GB:.1f} GB"
        return f" Its experts take {size}, as bitsandbytes cannot quantize them." * bool(
            self.expert_bytes
        )


def assign_devices(footprint: Footprint, free_bytes: Mapping[str, int]) -> dict[str, str]:
    """A `device_map` of whole layers on the emptiest devices, which balances their headroom."""
    devices = sorted(free_bytes, key=free_bytes.__getitem__, reverse=True)
    if free_bytes[devices[0]] >= footprint.total_bytes:
        return {"": devices[0]}
    layer_sizes = footprint.layer_bytes.values()
    for count in range(2, len(devices) + 1):
        headroom = {name: free_bytes[name] - footprint.scratch_bytes for name in devices[:count]}
        headroom[devices[0]] -= footprint.weight_bytes - sum(layer_sizes)
        layer_counts = Counter(dict.fromkeys(headroom, 0))
        for _ in layer_sizes:
            device = max(headroom, key=headroom.__getitem__)
            headroom[device] -= max(layer_sizes)
            layer_counts[device] += 1
        if min(headroom.values()) >= 0:
            layers = dict(zip(footprint.layer_bytes, layer_counts.elements(), strict=True))
            return dict.fromkeys(footprint.non_layer_paths, devices[0]) | layers
    available = ", ".join(f"{device} has {free_bytes[device] / GB:.1f} GB" for device in devices)
    raise UserError(
        f"Too little free memory: the model needs {footprint.total_bytes / GB:.1f} GB, and "
        f"{available}. Use a lower --precision (4bit is the smallest), a smaller model, or more "
        f"GPUs with --device.{footprint.describe_experts()}"
        + " The CPU's figure includes any cgroup or Slurm memory limit."
        * ("cpu" in devices)
    )


def _get_quantized_item_sizes(
    model: PreTrainedModel, precision: str, stored: dict[str, Any]
) -> dict[torch.Tensor, float]:
    """Bytes per element of each weight that bitsandbytes quantizes.

    It quantizes only linear layers, so not a mixture's experts, which transformers stacks.
    """
    if precision not in ("8bit", "4bit"):
        return {}
    scale_size = 1 / 64 if stored.get("bnb_4bit_use_double_quant") else 4 / 64
    skipped = HfQuantizer.get_modules_to_not_convert(model, stored.get("llm_int8_skip_modules"))
    return {
        module.weight: 1.0 if precision == "8bit" else 0.5 + scale_size
        for name, module in model.named_modules()
        if type(module) in (nn.Linear, Conv1D) and should_convert_module(name, skipped)
    }


def _list_paths_outside(model: nn.Module, path: str) -> Iterator[str]:
    """The fewest module paths that cover all of the model outside `path`."""
    parts = path.split(".")
    for depth, part in enumerate(parts):
        for name, _ in model.get_submodule(".".join(parts[:depth])).named_children():
            if name != part:
                yield ".".join([*parts[:depth], name])
