"""How many tokens one pass may hold, from the model's size and its devices' memory."""

from collections import Counter

import torch

from precompute.engine.decoder import Decoder
from precompute.engine.tuning import TUNING

_TOKEN_GRANULARITY = 1024


def get_batch_tokens(decoder: Decoder) -> int:
    """Independent of the free memory, so that a repeated or resumed run has the same batches."""
    token_count = TUNING[decoder.device.type].batch_tokens
    for spare_bytes in _get_spare_bytes(decoder).values():
        multiples = spare_bytes // 2 // _estimate_layer_bytes(decoder) // _TOKEN_GRANULARITY
        token_count = min(token_count, max(multiples, 1) * _TOKEN_GRANULARITY)
    return token_count


def get_graph_tokens(decoder: Decoder) -> int:
    """The tokens in one pass with gradients. Fewer on a card that other allocations fill."""
    graph_bytes = TUNING[decoder.device.type].graph_bytes
    spare_by_device = _get_spare_bytes(decoder)
    for device, spare_bytes in spare_by_device.items():
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free_bytes = torch.cuda.mem_get_info(device)[0] + cached_bytes
        usable_bytes = min(spare_bytes // 3, free_bytes // 2)
        graph_bytes = min(graph_bytes, usable_bytes * len(spare_by_device))
    return graph_bytes // (_estimate_layer_bytes(decoder) * len(decoder.blocks))


def _estimate_layer_bytes(decoder: Decoder) -> int:
    """One token's activations in one layer: the norms' in fp32, and the rest as computed."""
    width = decoder.config.hidden_size
    mlp_width = getattr(decoder.config, "intermediate_size", None) or 4 * width
    return 16 * width + (12 * width + 3 * mlp_width) * decoder.dtype.itemsize


def _get_spare_bytes(decoder: Decoder) -> dict[torch.device, int]:
    """For each of the model's cards, its total memory less the model's weights."""
    weight_bytes: Counter[torch.device] = Counter()
    for weight in decoder.model.parameters():
        if weight.is_cuda:
            weight_bytes[weight.device] += weight.nbytes
    return {
        device: torch.cuda.get_device_properties(device).total_memory - byte_count
        for device, byte_count in weight_bytes.items()
    }
