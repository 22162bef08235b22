"""The error of the label logits under soft masks over nodes, and its gradient.

A node's activation is `counterfactual + mask * (live - counterfactual)`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mcqa_core.circuits.nodes import ROLES
from precompute.engine.activations import (
    ActivationCache,
    ActivationHook,
    Indices,
    Layer,
    TokenReader,
    select_rows,
)
from precompute.engine.forward import Output
from precompute.engine.readout import Readout
from precompute.engine.sequences import Intervention, Targets, Update
from precompute.engine.transfer import move_to_device
from precompute.passes.circuits.gradients import SuffixRunner, number_rows
from precompute.passes.circuits.pairs import BatchedPair, Pair
from precompute.passes.columns import get_option_mask


class MaskedPair(NamedTuple):
    pair: Pair
    mask_index: int


class MaskedLoss:
    def __init__(
        self,
        readout: Readout,
        pairs: Sequence[BatchedPair],
        run_clean_pass: Callable[[Sequence[ActivationHook]], Output],
    ) -> None:
        """`run_clean_pass` runs the batch of `pairs` with the given hooks."""
        self._readout = readout
        self._runner = SuffixRunner(readout, pairs, lambda pair: pair.node_indices.item(0))
        sources = [tokens[1, pair.node_indices] for pair, tokens, _ in pairs]
        self._cache = ActivationCache(np.concatenate(sources), ("z",))
        self._cache_rows = number_rows([item.pair for item in pairs], sources)
        normed = run_clean_pass([self._runner, self._cache]).normed
        self._model_logits = readout.compute_logits(normed)
        self._logit_rows = {pair: rows[0] for pair, _, rows in pairs}

    def compute_gradient(self, trials: Sequence[MaskedPair], masks: Tensor) -> Tensor:
        """Of the summed loss of `trials`, at `masks` [mask × role, layer, head]."""
        gradient = torch.zeros_like(masks)
        for indices in self._runner.split_into_graphs([pair for pair, _ in trials]):
            loss = self._compute_loss([trials[index] for index in indices], masks)
            gradient = gradient + torch.autograd.grad(loss, masks)[0]
        return gradient

    def _compute_loss(self, trials: Sequence[MaskedPair], masks: Tensor) -> Tensor:
        sequences = [
            pair.sequences[0].intervene(
                _MixHeads(pair, masks, mask_index, self._cache, self._cache_rows[pair])
            )
            for pair, mask_index in trials
        ]
        logits, _ = self._runner.run(sequences)
        rows = np.array([self._logit_rows[pair] for pair, _ in trials])
        is_option = get_option_mask([pair.prompt for pair, _ in trials], self._readout.label_count)
        return compute_losses(
            logits,
            select_rows(self._model_logits, move_to_device(rows, logits.device)),
            move_to_device(is_option.astype(np.float32), logits.device),
        ).sum()


def compute_losses(logits: Tensor, model_logits: Tensor, is_option: Tensor) -> Tensor:
    """[row], from [row, label]. It is two-sided, so dropping an opposing head gains nothing."""
    errors = (logits - model_logits) * is_option
    centred = errors - errors.sum(dim=1, keepdim=True) / is_option.sum(dim=1, keepdim=True)
    return (1 + (centred * is_option).square().sum(dim=1)).sqrt()


class _MixHeads(Intervention):
    """Interpolates every node between its counterfactual z and its live z."""

    site = "z"

    def __init__(
        self, pair: Pair, masks: Tensor, mask_index: int, cache: ActivationCache, rows: Indices
    ) -> None:
        """`masks` is [mask × role, layer, head], and `rows` are the pair's in `cache`."""
        self.layers, self.indices = range(masks.shape[1]), pair.node_indices.tolist()
        self.masks, self.cells = masks, mask_index * len(ROLES) + pair.node_roles
        self.cache, self.rows = cache, rows

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        items = targets.interventions
        masks, cached_layers = items[0].masks, items[0].cache.layers
        cells = move_to_device(targets.gather(item.cells for item in items), masks.device)
        weights = select_rows(masks, cells).unsqueeze(3).unbind(1)
        select_counterfactual = TokenReader(targets.gather(item.rows for item in items))

        def mix_heads(layer: Layer, live: Tensor) -> Tensor:
            counterfactual = select_counterfactual(cached_layers[layer.index].z)
            by_head = move_to_device(weights[layer.index], layer.device)
            if by_head.shape[1] > live.shape[1]:
                by_head = by_head[:, : live.shape[1]]
            return torch.addcmul(counterfactual, by_head, live - counterfactual)

        return mix_heads
