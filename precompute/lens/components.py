"""The names by which a reading or an intervention finds an activation."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mcqa_core.errors import UserError
from precompute.engine.activations import Layer, Site
from precompute.engine.decoder import Decoder
from precompute.engine.interventions import SetActivation

FINAL = "final"
_LAYER_SITES: dict[str, Site] = {"MLP": "mlp_out", "attn": "attention_out", "resid": "resid"}
_HEAD_SITES: dict[str, Site] = {"": "z", "q": "q", "k": "k", "v": "v"}
_NUMBER = r"[\s._]*(\d+)(?:\.0)?[\s._]*"  # a row of a frame gives its layer and head as floats
_NAME = re.compile(f"L{_NUMBER}(?:H{_NUMBER}([qkv]?)|({'|'.join(_LAYER_SITES)}))", re.IGNORECASE)


class Component(NamedTuple):
    name: str
    site: Site
    layer: int
    size: int
    """The length of one token's vector."""
    head: int | None = None
    """For a key or a value, the head's key-value group."""

    def select(self, values: Tensor) -> Tensor:
        """[token, dim] in fp32, from some tokens' `values` at its site."""
        return (values if self.head is None else values[:, self.head]).float()

    def read(self, layers: Sequence[Layer], indices: list[int]) -> Tensor:
        """[token, dim] on the host, from a trace's `layers`."""
        return self.select(getattr(layers[self.layer], self.site).values[indices]).cpu()

    def create_setter(self, indices: Sequence[int], vectors: np.ndarray) -> SetActivation:
        values = self.check_vectors(vectors, len(indices))
        return SetActivation(self.site, self.layer, indices, values, self.head)

    def check_vectors(self, vectors: np.ndarray, token_count: int = 1) -> np.ndarray:
        """Returns them in fp32 as [token or 1, dim]. A batch concatenates them."""
        if vectors.shape not in ((self.size,), (1, self.size), (token_count, self.size)):
            raise UserError(
                f"The vector needs {self.size} numbers, and has the shape {vectors.shape}."
            )
        return vectors.reshape(-1, self.size).astype(np.float32, copy=False)


def parse_components(names: Iterable[str], decoder: Decoder) -> list[Component]:
    return list(dict.fromkeys(_parse_component(name, decoder) for name in names))


def parse_one_component(names: Sequence[str], decoder: Decoder) -> Component:
    if len(components := parse_components(names, decoder)) != 1:
        raise UserError(f"name has {len(components)} components; expected 1.")
    return components[0]


def _parse_component(name: str, decoder: Decoder) -> Component:
    layer_count, hidden_size = len(decoder.blocks), decoder.config.hidden_size
    if name.strip().lower() == FINAL:
        return Component(FINAL, "out", layer_count - 1, hidden_size)
    if not (match := _NAME.fullmatch(re.sub(r"(?i)^mlp[\s._]*(\d+)$", r"L\1MLP", name.strip()))):
        raise UserError(
            "Name a head as L17H19, its query, key or value as L17H19q, or another component as "
            f"L17MLP, L17attn, L17resid or {FINAL}, not {name!r}."
        )
    layer, head = int(match[1]), int(match[2] or 0)
    head_count, group_count, key_size, value_size = decoder.blocks[layer % layer_count].heads
    if layer >= layer_count or head >= head_count:
        scope = " in that layer" * (len(set(decoder.head_counts)) > 1 and layer < layer_count)
        raise UserError(
            f"This model has no {name}: its layers count from 0 to {layer_count - 1}, and its "
            f"heads from 0 to {head_count - 1}{scope}."
        )
    if match[4]:
        suffix = next(suffix for suffix in _LAYER_SITES if suffix.lower() == match[4].lower())
        return Component(f"L{layer}{suffix}", _LAYER_SITES[suffix], layer, hidden_size)
    suffix = match[3].lower()
    if suffix and decoder.blocks[layer].is_recurrent:
        raise UserError(
            f"This model has no {name}: layer {layer} is recurrent, so a head there has an output, "
            "but no query, key or value of softmax attention."
        )
    head_size = key_size if suffix in ("q", "k") else value_size
    index = head * group_count // head_count if suffix in ("k", "v") else head
    return Component(f"L{layer}H{head}{suffix}", _HEAD_SITES[suffix], layer, head_size, index)
