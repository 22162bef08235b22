"""What a node adds to the residual stream in the prompt, minus that in the counterfactual."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from mcqa_core.circuits.nodes import Node
from precompute.engine.activations import Indices, Layer
from precompute.engine.decoder import Decoder
from precompute.engine.transfer import move_to_device
from precompute.passes.circuits.pairs import BatchedPair, Pair


class WriteDifferences:
    """A hook that fills in `values`, layer by layer, for the nodes given to `register`."""

    values: Tensor
    """[row, model], in fp32."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._rows: dict[tuple[Pair, Node], Indices] = {}
        self._cells: dict[int, list[tuple[int, ...]]] = defaultdict(list)
        """By layer: row, token, counterfactual token, head."""
        self._row_count = 0

    def register(self, batched_pair: BatchedPair, node: Node) -> Indices:
        """Returns the node's rows in `values`, one for each token of its role."""
        pair, tokens, _ = batched_pair
        if (pair, node) not in self._rows:
            start, cells = self._row_count, self._cells[node.layer]
            for token_pair in tokens.T[pair.role_indices[node.role]].tolist():
                cells.append((self._row_count, *token_pair, node.head or 0))
                self._row_count += 1
            self._rows[pair, node] = np.arange(start, self._row_count)
        return self._rows[pair, node]

    def __call__(self, layer: Layer) -> dict[str, Tensor]:
        if layer.index == 0:
            shape = (self._row_count, layer.resid.values.shape[1])
            self.values = torch.zeros(shape, dtype=torch.float32, device=layer.device)
        if cells := self._cells.get(layer.index):
            rows, tokens, others, heads = move_to_device(np.array(cells), layer.device).T
            difference = self._compute_head_difference(layer, tokens, others, heads).to(self.values)
            self.values[rows.to(self.values.device)] = difference * self._decoder.branch_scale
        return {}

    def _compute_head_difference(
        self, layer: Layer, tokens: Tensor, others: Tensor, heads: Tensor
    ) -> Tensor:
        """Where a norm follows the heads' sum, this is what patching one head takes away."""
        z, block = layer.z.select(tokens), self._decoder.blocks[layer.index]
        is_head = heads[:, None, None] == torch.arange(z.shape[1], device=layer.device)[:, None]
        one_head = ((z - layer.z.select(others)) * is_head).flatten(1)
        # The first row takes out the projection's bias.
        projected = block.output_projection(torch.cat([torch.zeros_like(one_head[:1]), one_head]))
        difference = (projected[1:] - projected[0]).float()
        if norm := block.attention_norm:
            heads_sum = layer.attention_out.select(tokens).float()
            return norm(heads_sum) - norm(heads_sum - difference)
        return difference
