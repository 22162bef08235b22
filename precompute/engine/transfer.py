"""Copies between the host and a device that do not block the host."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

Arrays = dict[str, np.ndarray]
DeviceConstant = Callable[[torch.device], Tensor]


def move_to_device(values: Any, device: torch.device) -> Tensor:
    """Pins host memory first, as a copy from pageable memory waits for all queued kernels."""
    tensor = values if isinstance(values, Tensor) else torch.as_tensor(values)
    if tensor.device == device:
        return tensor
    if device.type != "cuda":
        return tensor.to(device)
    return (tensor.pin_memory() if tensor.is_cpu else tensor).to(device, non_blocking=True)


def cache_per_device(values: Any) -> DeviceConstant:
    """Returns a function that copies `values` to each device at most once."""
    return cache(partial(move_to_device, values))


class HostTransfer:
    """Queues the copy of `tensors` to the host behind the kernels that compute them."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = {
            name: tensor.detach().to("cpu", non_blocking=tensor.is_cuda)
            for name, tensor in tensors.items()
        }
        devices = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
        self._events = [torch.cuda.current_stream(device).record_event() for device in devices]

    @property
    def is_complete(self) -> bool:
        return all(event.query() for event in self._events)

    def wait(self) -> Arrays:
        for event in self._events:
            event.synchronize()
        # Copied, so that pinned memory is reused by the next batch.
        return {name: tensor.numpy().copy() for name, tensor in self._tensors.items()}
