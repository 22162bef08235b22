"""A hook for every component's direct effect on the right label's centred logit."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from mcqa_core.questions.model import Question
from precompute.engine.activations import Activations, Indices, Layer, TokenReader
from precompute.engine.norms import compute_norm_scale
from precompute.engine.readout import Readout
from precompute.engine.transfer import cache_per_device


def build_centring_weights(questions: Sequence[Question], label_count: int) -> np.ndarray:
    """[question, label]: weights that give the right label's value minus the options' mean."""
    option_counts = np.array([len(question.options) for question in questions])[:, None]
    answers = np.array([question.answer for question in questions])[:, None]
    labels = np.arange(label_count)
    return ((labels == answers) - (labels < option_counts) / option_counts).astype(np.float32)


class DirectEffects:
    """Reads at `tokens`, which must be output tokens of the pass, one for each of `questions`."""

    def __init__(
        self, readout: Readout, tokens: Sequence[int] | Indices, questions: Sequence[Question]
    ) -> None:
        self._readout = readout
        self._layers = readout.layers
        self._select = TokenReader(np.asarray(tokens))
        self.weights = cache_per_device(build_centring_weights(questions, readout.label_count))
        """[token, label]"""
        device = readout.decoder.device
        self._directions = cache_per_device(self.weights(device) @ readout.directions(device))

    def __call__(self, layer: Layer) -> dict[str, Tensor]:
        directions, weights = self._directions(layer.device), self._get_head_weights(layer)
        stream_scale = self._layers[layer.index].stream_scale

        def project(site: Activations) -> Tensor:
            return (self._select(site) * directions).sum(dim=-1)

        readings = {
            "heads": (self._select(layer.z) * self._pull_back(layer, weights)).sum(dim=-1),
            "biases": weights @ self._layers[layer.index].bias,
            "mlps": project(layer.mlp_out) * (self._readout.decoder.branch_scale * stream_scale),
        }
        embeddings = [layer.resid] if layer.index == 0 else []
        embeddings += [layer.embedding] if hasattr(layer, "embedding") else []
        if embeddings:
            readings["embedding"] = reduce(torch.add, map(project, embeddings)) * stream_scale
        return readings | self.read_scale(layer)

    def read_scale(self, layer: Layer) -> dict[str, Tensor]:
        """In the last layer, the last norm's `scale`."""
        if layer.index < len(self._layers) - 1:
            return {}
        return {"scale": self._readout.compute_scale(self._select(layer.out))}

    def normalize(self, readings: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Divides by the last norm's scale, known only after the pass. Each is [token, ...]."""
        scale = readings["scale"][0]
        offsets = self.weights(scale.device) @ self._readout.offsets(scale.device)
        return {
            "heads": readings["heads"].transpose(0, 1) / scale[:, None, None],
            "mlps": readings["mlps"].T / scale[:, None],
            "embedding": readings["embedding"].sum(dim=0).to(scale.device) / scale,
            "biases": readings["biases"].sum(dim=0) / scale + offsets,
        }

    def compute_head_directions(self, layer: Layer) -> Tensor:
        """[token, head, dim]: its product with the weighted values is the unnormalized effect."""
        directions = self._pull_back(layer, self._get_head_weights(layer))
        if hasattr(layer, "gate"):
            return directions * self._select(layer.gate)
        return directions

    def _pull_back(self, layer: Layer, weights: Tensor) -> Tensor:
        directions = torch.mm(weights, self._layers[layer.index].heads)
        return directions.view(-1, *layer.z.values.shape[1:])

    def _get_head_weights(self, layer: Layer) -> Tensor:
        weights = self.weights(layer.device)
        if not (norm := self._readout.decoder.blocks[layer.index].attention_norm):
            return weights
        heads_sum = self._select(layer.attention_out)
        return weights / compute_norm_scale(norm, heads_sum)[:, None]
