"""Hash a loaded model's weights: quickly to detect a change, and portably to name a run.

torch's version counters are not enough: fused optimizers and writes through `.data` bypass them.
"""

import hashlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128_digest

from precompute.models.quantized_linear import list_scales

# A prime, so that it divides no row length and moved rows or columns fall into other sums.
_CHECKSUM_WORD_COUNT = 4093
_CPU_CHUNK_BYTES, _GPU_CHUNK_BYTES = 2**19, 2**25


def compute_fingerprint(model: Any) -> object:
    """A value that compares equal as long as the weights, devices and adapter state do."""
    tensors = dict(sorted([*model.named_parameters(), *model.named_buffers()], key=lambda x: x[0]))
    tensors |= dict(enumerate(list_scales(model)))
    host_buffers = []
    device_checksums: dict[torch.device, list[Tensor]] = defaultdict(list)
    for tensor in tensors.values():
        raw_bytes = tensor.data.reshape(-1).view(torch.uint8)
        if tensor.is_cpu:
            host_buffers.append(raw_bytes.numpy())
        else:
            device_checksums[tensor.device] += compute_checksums(raw_bytes)
    host_buffers += [torch.cat(checksums).cpu().numpy() for checksums in device_checksums.values()]
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        digests = list(executor.map(xxh3_128_digest, host_buffers))
    layout = [(name, tensor.device, tensor.dtype) for name, tensor in tensors.items()]
    return layout, digests, get_adapter_state(model)


def compute_checksums(raw_bytes: Tensor) -> list[Tensor]:
    """Reduce bytes on their device with one kernel, as byte tensors to hash on the host.

    64-bit word `i` is added to sum `i % _CHECKSUM_WORD_COUNT`. The remainder is returned as is.
    """
    summed_size = len(raw_bytes) - len(raw_bytes) % (8 * _CHECKSUM_WORD_COUNT)
    if not summed_size:
        return [raw_bytes]
    if raw_bytes.storage_offset() % 8:  # a slice of a flat buffer may not be aligned for int64
        raw_bytes = raw_bytes.clone()
    words = raw_bytes[:summed_size].view(torch.int64).view(-1, _CHECKSUM_WORD_COUNT)
    return [words.sum(dim=0).view(torch.uint8), raw_bytes[summed_size:]]


def compute_weight_digests(model: Any) -> bytes:
    """The concatenated SHA-256 digests of the tensors, which are the same on every device."""
    # Not `state_dict`, which repacks 4-bit weights in place on some CPUs.
    weights = [*model.parameters(), *model.buffers(), *list_scales(model)]
    sums = [compute_weighted_sums(item.data.reshape(-1).view(torch.uint8)) for item in weights]
    device = sums[-1].device  # one copy to the host, as each waits for the device
    all_sums = torch.cat([x if x.device == device else x.to(device) for x in sums]).cpu().numpy()
    by_tensor = np.split(all_sums, np.cumsum([*map(len, sums)])[:-1])
    return b"".join(hashlib.sha256(item.data).digest() for item in by_tensor)


def compute_weighted_sums(raw_bytes: Tensor) -> Tensor:
    """Reduce bytes on their device, as copying an 8B model to the host would take many seconds.

    Each row of 32-bit words becomes its dot product with fixed random 64-bit factors. An edit
    collides with a probability of at most 2**-32.
    """
    factors, sums = _get_random_factors(raw_bytes.device), []
    for chunk in raw_bytes.split(_CPU_CHUNK_BYTES if raw_bytes.is_cpu else _GPU_CHUNK_BYTES):
        padding = -len(chunk) % (4 * len(factors))
        is_aligned = not padding and not chunk.storage_offset() % 4
        padded = chunk if is_aligned else torch.nn.functional.pad(chunk, (0, padding))
        sums.append((padded.view(torch.int32).view(-1, len(factors)) * factors).sum(dim=1))
    return torch.cat(sums) if len(sums) > 1 else sums[0]


@cache
def _get_random_factors(device: torch.device) -> Tensor:
    return torch.tensor(np.frombuffer(hashlib.shake_128().digest(8 * 8192), np.int64)).to(device)


def get_adapter_state(model: Any) -> list[object]:
    """Each LoRA layer's active adapters and scaling, which no tensor stores."""
    return [
        (
            layer.disable_adapters,
            [*layer.active_adapters],
            [*layer.merged_adapters],
            {**layer.scaling},
        )
        for layer in model.modules()
        if hasattr(layer, "lora_A")
    ]
