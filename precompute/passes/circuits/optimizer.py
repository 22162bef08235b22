"""Adam as an immutable value, so that a batch that runs out of memory leaves it unchanged."""

from typing import NamedTuple

import torch
from torch import Tensor

from precompute.engine.transfer import Arrays, move_to_device

LEARNING_RATE, BETAS, EPSILON = 0.2, (0.9, 0.999), 1e-3
_TENSOR_FIELDS = ("scores", "gradient_mean", "square_mean")


class AdamState(NamedTuple):
    """Its tensors have one shape, and stay on the device."""

    scores: Tensor
    gradient_mean: Tensor
    square_mean: Tensor
    update_count: int

    @classmethod
    def from_scores(cls, scores: Tensor) -> AdamState:
        return cls(scores, torch.zeros_like(scores), torch.zeros_like(scores), 0)

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str, device: torch.device) -> AdamState:
        """The inverse of `to_tensors`."""
        tensors = {
            n: move_to_device(arrays[f"{prefix}/{n}"].copy(), device) for n in _TENSOR_FIELDS
        }
        return cls(**tensors, update_count=arrays[f"{prefix}/update_count"].item())

    def to_tensors(self, prefix: str) -> dict[str, Tensor]:
        tensors = self._asdict() | {"update_count": torch.tensor([self.update_count])}
        return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}

    def apply_gradient(self, gradient: Tensor) -> AdamState:
        mean = torch.lerp(gradient, self.gradient_mean, BETAS[0])
        square_mean = torch.lerp(gradient.square(), self.square_mean, BETAS[1])
        update_count = self.update_count + 1
        corrections = [1 - beta**update_count for beta in BETAS]
        change = mean / corrections[0] / ((square_mean / corrections[1]).sqrt() + EPSILON)
        return AdamState(self.scores - LEARNING_RATE * change, mean, square_mean, update_count)
