"""From activations to label logits, with the label directions pulled back to every head.

A component that adds `f` to the last token's residual stream moves a label's logit by
`W_U[label] . (gain * f) / scale`. For a head `f = z W_O`, so all but `z` and the norm's `scale` is
multiplied out once, here, and a head's effect becomes one dot product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcqa_core.errors import UserError
from precompute.engine.decoder import Block, Decoder, get_device
from precompute.engine.model_patching import patch_model
from precompute.engine.norms import compute_norm_scale, get_gain, get_norm_kind
from precompute.engine.transfer import cache_per_device, move_to_device
from precompute.models.devices import Fp16Overflow

_VOCABULARY_LOGITS_PER_CHUNK = 2**26


@dataclass(frozen=True)
class LayerDirections:
    heads: Tensor
    """[label, head × dim]"""
    bias: Tensor
    """[label]: the effect of the output projection's bias."""
    stream_scale: Tensor | float
    """The product of the factors by which this layer and all later ones multiply the stream."""


class Readout:
    """It holds products of the weights, so a model that has been trained since needs a new one."""

    def __init__(self, decoder: Decoder, label_tokens: Sequence[int]) -> None:
        self.decoder = decoder
        self.label_count = len(label_tokens)
        self._label_tokens = cache_per_device(np.array(label_tokens))
        family = decoder.family
        self._divisor = decoder.get_setting(family.logit_divisor) or 1.0
        self._divisor /= decoder.get_setting(family.logit_factor) or 1.0
        self._cap = decoder.get_setting(family.logit_cap)
        one_hot = np.zeros((self.label_count, max(label_tokens) + 1), dtype=np.float32)
        one_hot[range(self.label_count), label_tokens] = 1 / self._divisor
        with patch_model(decoder):
            unembedding, bias = self._pull_back(decoder.unembedding, one_hot)
        self._unembedding, self._bias = cache_per_device(unembedding), cache_per_device(bias)
        norm = decoder.last_norm
        directions = unembedding.to(decoder.last_norm_device) * get_gain(norm)
        if get_norm_kind(norm).subtracts_mean:
            directions = directions - directions.mean(dim=-1, keepdim=True)
        if getattr(norm, "bias", None) is not None:
            bias = bias + unembedding @ norm.bias.detach().to(unembedding)
        self.directions = cache_per_device(directions)
        """[label, model]"""
        self.offsets = cache_per_device(bias)
        """[label]: what the last norm and the unembedding add to every prompt's logits."""

    @cached_property
    def layers(self) -> list[LayerDirections]:
        layers: list[LayerDirections] = []
        scale: Tensor | float = 1.0
        with patch_model(self.decoder):
            for block in reversed(self.decoder.blocks):
                if name := self.decoder.family.stream_scale:
                    scale = getattr(block.module, name).float() * move_to_device(
                        scale, block.device
                    )
                layers.append(self._compute_layer_directions(block, scale))
        return layers[::-1]

    def compute_scale(self, vectors: Tensor) -> Tensor:
        """What the last norm divides each of `vectors` by."""
        return compute_norm_scale(self.decoder.last_norm, vectors)

    def compute_uncapped_logits(self, normed: Tensor) -> Tensor:
        """[token, label]. In fp32, as logits rounded to bf16 would tie and blur small effects."""
        return normed.float() @ self._unembedding(normed.device).T + self._bias(normed.device)

    def compute_logits(self, normed: Tensor) -> Tensor:
        """[token, label]"""
        return self._apply_cap(self.compute_uncapped_logits(normed))

    def apply_logit_lens(self, resid: Tensor) -> Tensor:
        """[token, label]: the logits, if the model ended with this residual stream."""
        resid = resid.float()
        logits = resid @ self.directions(resid.device).T / self.compute_scale(resid)[:, None]
        return self._apply_cap(logits + self.offsets(resid.device))

    def compute_probabilities(self, normed: Tensor) -> Tensor:
        """[token, label]: each label's probability, out of the whole vocabulary."""
        token_ids = self._label_tokens(get_device(self.decoder.unembedding))
        return self.compute_log_probabilities(normed, token_ids.expand(len(normed), -1)).exp()

    def compute_log_probabilities(self, normed: Tensor, token_ids: Tensor) -> Tensor:
        """Of `token_ids` [token, candidate] as the next token, out of the whole vocabulary."""
        chunks, chunk_size = [], _VOCABULARY_LOGITS_PER_CHUNK // self.decoder.config.vocab_size
        with patch_model(self.decoder):
            for chunk, ids in zip(
                normed.split(chunk_size), token_ids.split(chunk_size), strict=True
            ):
                logits = self._apply_cap(self.decoder.unembedding(chunk).float() / self._divisor)
                chunks.append(logits.log_softmax(dim=-1).gather(1, ids.to(logits.device)))
        return torch.cat(chunks)

    def check_finite(self, values: np.ndarray, name: str) -> np.ndarray:
        """Returns `values`. `name` says what they are, in the plural."""
        if not np.isfinite(values).all():
            if self.decoder.dtype == torch.float16:
                raise Fp16Overflow
            raise UserError(f"The model's {name} are not finite numbers. Try a higher --precision.")
        return values

    def _apply_cap(self, logits: Tensor) -> Tensor:
        return logits if self._cap is None else torch.tanh(logits / self._cap) * self._cap

    def _compute_layer_directions(
        self, block: Block, stream_scale: Tensor | float
    ) -> LayerDirections:
        directions = self.directions(block.device) * (self.decoder.branch_scale * stream_scale)
        if block.attention_norm:
            directions = directions * get_gain(block.attention_norm)
        return LayerDirections(*self._pull_back(block.output_projection, directions), stream_scale)

    def _pull_back(self, linear: Any, directions: Tensor | np.ndarray) -> tuple[Tensor, Tensor]:
        """`directions @ weight` and `directions @ bias`, in fp32.

        A linear layer's gradient is its weight. Asking autograd for it works alike for plain,
        8-bit, 4-bit and LoRA layers, and never depends on how they store it.
        """
        device, width = get_device(linear), self.decoder.config.hidden_size
        shape = (len(directions), getattr(linear, "in_features", width))
        with torch.inference_mode(False), torch.enable_grad():
            zeros = torch.zeros(shape, device=device, dtype=self.decoder.dtype, requires_grad=True)
            outputs = linear(zeros)[:, : directions.shape[1]]
            bias = (outputs * move_to_device(directions, device)).sum(dim=-1)
            (weight,) = torch.autograd.grad(bias.sum(), zeros)
        return weight.float(), bias.detach()
