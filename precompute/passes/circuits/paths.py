"""Path patching: only one input of some nodes gets the counterfactual's value, and all later
layers respond.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor

from mcqa_core.circuits.nodes import INPUTS
from precompute.engine.activations import Indices, Layer
from precompute.engine.attention import compute_single_heads
from precompute.engine.last_token_attention import pad_rows
from precompute.engine.sequences import Intervention, Source, Targets, TokenSequence, Update
from precompute.engine.transfer import cache_per_device, move_to_device
from precompute.passes.circuits.edges import Edge
from precompute.passes.circuits.faithfulness import PatchHeads
from precompute.passes.circuits.pairs import BatchedPair, Pair
from precompute.passes.circuits.ranking import NodeSet
from precompute.passes.circuits.writes import WriteDifferences


class _SubtractWrites(Intervention):
    """Subtracts from the stream some `rows` of `writes`, which earlier layers of the pass fill."""

    site = "resid"

    def __init__(
        self, layer: int, indices: Sequence[int], writes: WriteDifferences, rows: Indices
    ) -> None:
        self.layers, self.indices = range(layer, layer + 1), indices
        self.writes, self.rows = writes, rows

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        values = targets.interventions[0].writes.values
        rows = move_to_device(targets.gather(i.rows for i in targets.interventions), values.device)
        return lambda _, current: current - values[rows].to(current)


class _RecomputeHeads(Intervention):
    """Computes `receivers` from the clean prompt, but takes one `input` from `changed` tokens."""

    site = "z"

    def __init__(
        self, batched_pair: BatchedPair, receivers: NodeSet, input: str, changed: Source
    ) -> None:
        pair, tokens, _ = batched_pair
        self.layers, self.indices = receivers.layers, _find_indices(pair, receivers)
        self.is_receiver = receivers.mask.transpose(2, 0, 1)[pair.roles[self.indices]]
        """[token, layer, head]"""
        self.clean_tokens, self.input, self.sources = tokens[0], input, (changed,)

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        items = targets.interventions
        padded = pad_rows([item.clean_tokens for item in items], fill=items[0].clean_tokens[0])
        tokens = np.stack([padded] * len(INPUTS))
        for row, (item, (changed,)) in enumerate(zip(items, targets.source_tokens, strict=True)):
            tokens[INPUTS.index(item.input), row, item.sources[0].indices] = changed
        # A padded query repeats the last token, as a cached prefix has no queries.
        indices = pad_rows([np.array(item.indices) for item in items], fill=-1)
        indices %= np.array([len(item.clean_tokens) for item in items])[:, None]
        queries, keys, values = np.take_along_axis(tokens[0], indices, axis=1), *tokens[1:]
        is_receiver = targets.gather(item.is_receiver for item in items)
        clean_tokens = cache_per_device(targets.gather(i.clean_tokens[i.indices] for i in items))

        def recompute_heads(layer: Layer, current: Tensor) -> Tensor:
            rows, heads = np.nonzero(is_receiver[:, layer.index])
            if not len(rows):
                return current
            head_count = is_receiver.shape[2]
            cells, inverse = np.unique(
                targets.owners[rows] * head_count + heads, return_inverse=True
            )
            owners, distinct_heads = np.divmod(cells, head_count)
            weights, v = compute_single_heads(
                layer, distinct_heads, *(x[owners] for x in (queries, indices, keys, values))
            )
            at = move_to_device(np.stack([rows, heads, inverse, targets.ranks[rows]]), layer.device)
            z = (weights @ v)[at[2], at[3]]
            if hasattr(layer, "gate"):
                z = z * layer.gate.values[layer.gate.rows[clean_tokens(layer.device)[at[0]]], at[1]]
            return current.index_put((at[0], at[1]), z.to(current.dtype))

        return recompute_heads


def patch_senders(pair: Pair, senders: NodeSet, layer_count: int) -> Source | None:
    """The tokens of `senders` below layer `layer_count`, where those nodes have the
    counterfactual's z, all other heads the clean z, and MLPs respond (Wang et al. 2022).
    """
    layers = range(senders.layers.start, layer_count - 1)
    if not layers or not (indices := _find_indices(pair, senders)):
        return None
    prompt, counterfactual = (TokenSequence(s.ids[: indices[-1] + 1]) for s in pair.sequences)
    frozen = PatchHeads(pair, senders.complement, prompt, layers, indices[0])
    patched = PatchHeads(pair, senders, counterfactual, layers, indices[0])
    return Source(prompt.intervene(frozen, patched), indices)


def patch_receivers(
    batched_pair: BatchedPair, receivers: NodeSet, input: str, changed: Source | None
) -> TokenSequence:
    """The clean prompt, where no changed token can reach a receiver."""
    prompt = batched_pair.pair.sequences[0]
    indices = _find_indices(batched_pair.pair, receivers)
    if not changed or not indices or changed.indices[0] > indices[-1]:
        return prompt
    return prompt.intervene(_RecomputeHeads(batched_pair, receivers, input, changed))


def patch_edge(
    batched_pair: BatchedPair, edge: Edge, writes: WriteDifferences, shape: tuple[int, int]
) -> TokenSequence:
    """The direct path alone. `shape` is the model's (layers, heads)."""
    pair, changed = batched_pair.pair, None
    if (senders := pair.role_indices.get(edge.source.role)) is not None:
        rows, indices = writes.register(batched_pair, edge.source), senders.tolist()
        # These tokens are needed only in the target's layer, for their query, key or value.
        subtraction = _SubtractWrites(edge.target.layer, indices, writes, rows)
        sequence = TokenSequence(pair.prompt.ids[: indices[-1] + 1]).intervene(subtraction)
        changed = Source(sequence, indices)
    return patch_receivers(
        batched_pair, NodeSet.from_nodes([edge.target], shape), edge.input, changed
    )


def _find_indices(pair: Pair, nodes: NodeSet) -> list[int]:
    """Of the tokens at which one of `nodes` is."""
    return pair.node_indices[nodes.has_role[pair.node_roles]].tolist()
