"""Run a prompt with some heads set to their counterfactual activations. MLPs always run."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from mcqa_core.circuits.nodes import ROLES
from mcqa_core.store import circuit_schema
from precompute.engine.activations import Layer, TokenReader
from precompute.engine.sequences import Intervention, Source, Targets, TokenSequence, Update
from precompute.engine.transfer import Arrays, cache_per_device
from precompute.passes.circuits.pairs import BatchedPair, Pair
from precompute.passes.circuits.ranking import NodeSet
from precompute.passes.circuits.sample import HELD_OUT, PairSample
from precompute.passes.circuits.steps import PairStep
from precompute.passes.step import BatchResult, PassContext


class Candidate(NamedTuple):
    circuit: str
    unit: str
    size: int
    nodes: NodeSet


class PatchHeads(Intervention):
    """Gives `nodes` their z in `source`."""

    site = "z"

    def __init__(
        self,
        pair: Pair,
        nodes: NodeSet,
        source: TokenSequence,
        layers: range | None = None,
        start: int = 0,
    ) -> None:
        """Only in `layers`, and at the indices from `start` that `source` has."""
        is_included = (pair.node_indices >= start) & (pair.node_indices < len(source.ids))
        self.indices = pair.node_indices[is_included].tolist()
        self.nodes, self.roles = nodes, pair.node_roles[is_included]
        self.sources = (Source(source, self.indices),)
        self.layers = layers or nodes.find_layers(self.roles)

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        items = targets.interventions
        distinct = dict.fromkeys(item.nodes for item in items)
        offsets = {nodes: number * len(ROLES) for number, nodes in enumerate(distinct)}
        masks = cache_per_device(np.concatenate([nodes.mask.mT for nodes in distinct], axis=1))
        cells = cache_per_device(targets.gather(offsets[i.nodes] + i.roles for i in items))
        select_sources = TokenReader(targets.gather_source_tokens())

        def patch_heads(layer: Layer, current: Tensor) -> Tensor:
            is_patched = masks(layer.device)[layer.index, cells(layer.device), : current.shape[1]]
            source = select_sources(layer.z)
            return torch.where(is_patched[..., None], source, current)

        return patch_heads


class _ReuseMlps(Intervention):
    """Saves work, and changes no result: a token with the counterfactual's id has its residuals
    until one of its heads runs, so it has the counterfactual's MLP outputs too.
    """

    site = "mlp_out"

    def __init__(self, pair: Pair, nodes: NodeSet) -> None:
        """`nodes` are those that are not patched."""
        self.layers, self.indices = range(len(nodes.mask) - 1), pair.node_indices.tolist()
        self.sources = (Source(pair.sequences[1], self.indices),)
        has_run = np.logical_or.accumulate(nodes.has_node)[:, pair.node_roles].T
        is_same = (pair.prompt.ids == pair.counterfactual.ids)[pair.node_indices]
        self.is_reused = is_same[:, None] & ~has_run
        """[token, layer]"""

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        is_reused = cache_per_device(cls.find_replaced_mlps(targets).copy())
        select_sources = TokenReader(targets.gather_source_tokens())

        def reuse_outputs(layer: Layer, current: Tensor) -> Tensor:
            source = select_sources(layer.mlp_out)
            return torch.where(is_reused(layer.device)[layer.index, :, None], source, current)

        return reuse_outputs

    @classmethod
    def find_replaced_mlps(cls, targets: Targets[Self]) -> NDArray[np.bool_]:
        return targets.gather(item.is_reused for item in targets.interventions).T


def patch_outside(pair: Pair, nodes: NodeSet) -> TokenSequence:
    """The prompt, with the counterfactual's z at every node outside `nodes`."""
    prompt, counterfactual = pair.sequences
    if not (patch := PatchHeads(pair, nodes.complement, counterfactual)).layers:
        return prompt
    reuse = _ReuseMlps(pair, nodes)
    if reuse.layers and reuse.is_reused.any():
        return prompt.intervene(patch, reuse)
    return prompt.intervene(patch)


class FaithfulnessStep(PairStep):
    def __init__(
        self,
        context: PassContext,
        sample: PairSample,
        list_candidates: Callable[[Pair], Iterable[Candidate]],
    ) -> None:
        super().__init__(context, sample)
        self._list_candidates = list_candidates
        self._trials: list[tuple[BatchedPair, Candidate, int]] = []

    def _add_trials(self, batched_pair: BatchedPair) -> None:
        for candidate in self._list_candidates(batched_pair.pair):
            row, _ = self._add_output(patch_outside(batched_pair.pair, candidate.nodes))
            self._trials.append((batched_pair, candidate, row))

    def launch(self) -> dict[str, Tensor]:
        return {"logits": self.context.readout.compute_logits(self._forward().normed)}

    def collect(self, outputs: Arrays) -> BatchResult:
        logits, rows = self.context.readout.check_finite(outputs["logits"], "logits"), []
        for (pair, _, clean_rows), candidate, row in self._trials:
            patched, clean = logits[[row, clean_rows[0]], : pair.option_count].argmax(axis=1)
            rows.append(
                build_metric_columns(pair, logits[[row, *clean_rows]])
                | {"half": HELD_OUT, "circuit": candidate.circuit, "unit": candidate.unit}
                | {"size": candidate.size, "agrees": bool(patched == clean)}
            )
        return BatchResult({circuit_schema.TRIALS.name: pa.Table.from_pylist(rows)})


def build_metric_columns(pair: Pair, logits: np.ndarray) -> dict[str, object]:
    """From the logits of a patched prompt, the prompt and the counterfactual."""
    names = ("metric", "prompt_metric", "counterfactual_metric")
    return pair.key | dict(zip(names, pair.compute_metric(logits).tolist(), strict=True))
