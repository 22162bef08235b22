"""The held-out checks of each circuit: its controls, its steps, their links, and its edges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import pyarrow as pa
from torch import Tensor

from mcqa_core.circuits.route import Link
from mcqa_core.store import circuit_schema
from precompute.engine.sequences import TokenSequence
from precompute.engine.transfer import Arrays
from precompute.passes.circuits.edges import Edge
from precompute.passes.circuits.faithfulness import (
    Candidate,
    FaithfulnessStep,
    build_metric_columns,
    patch_outside,
)
from precompute.passes.circuits.pairs import BatchedPair, Pair
from precompute.passes.circuits.paths import patch_edge, patch_receivers, patch_senders
from precompute.passes.circuits.ranking import NodeSet, Ranking, draw_random_nodes, list_head_counts
from precompute.passes.circuits.sample import PairSample
from precompute.passes.circuits.writes import WriteDifferences
from precompute.passes.columns import Row
from precompute.passes.sampling import create_rng
from precompute.passes.step import BatchResult, PassContext


@dataclass(frozen=True)
class Circuit:
    ranking: Ranking
    size: int
    gradient_ranking: Ranking
    """By integrated gradients alone."""
    steps: Mapping[int, NodeSet]
    links: Sequence[Link]
    edges: Mapping[int, Edge]
    """Those to patch, by their number."""

    @cached_property
    def nodes(self) -> NodeSet:
        return self.ranking.select_nodes(self.size)


class CheckStep(FaithfulnessStep):
    """All checks of a pair share its clean tokens."""

    def __init__(
        self, context: PassContext, sample: PairSample, circuits: Mapping[str, Circuit]
    ) -> None:
        """`circuits` are by format."""
        controls = {
            format: _Controls(circuit, other.ranking, context.seed)
            for (format, circuit), (_, other) in permutations(circuits.items())
        }
        super().__init__(context, sample, lambda pair: controls[pair.format].draw_candidates(pair))
        self._circuits = circuits
        self._writes = WriteDifferences(context.readout.decoder)
        self._step_trials: list[tuple[BatchedPair, Row, int]] = []
        self._edge_trials: list[tuple[BatchedPair, int, int]] = []

    def _add_trials(self, batched_pair: BatchedPair) -> None:
        super()._add_trials(batched_pair)
        circuit = self._circuits[batched_pair.pair.format]
        for columns, sequence in _patch_steps(batched_pair, circuit):
            self._step_trials.append((batched_pair, columns, self._add_output(sequence)[0]))
        for number, edge in circuit.edges.items():
            sequence = patch_edge(
                batched_pair, edge, self._writes, self.context.readout.decoder.shape
            )
            self._edge_trials.append((batched_pair, number, self._add_output(sequence)[0]))

    def launch(self) -> dict[str, Tensor]:
        return {"logits": self.context.readout.compute_logits(self._forward([self._writes]).normed)}

    def collect(self, outputs: Arrays) -> BatchResult:
        logits = outputs["logits"]
        steps = [
            build_metric_columns(pair, logits[[row, *clean]]) | columns
            for (pair, _, clean), columns, row in self._step_trials
        ]
        paths = [
            pair.key
            | {"edge": number, "effect": pair.compute_metric(logits[clean[0]] - logits[row]).item()}
            for (pair, _, clean), number, row in self._edge_trials
        ]
        rows = {circuit_schema.STEPS.name: steps, circuit_schema.PATHS.name: paths}
        tables = {name: pa.Table.from_pylist(rows[name]) for name in rows}
        return BatchResult(super().collect(outputs).tables | tables)


class _Controls:
    """The control candidates of one circuit. `other_ranking` is the other format's."""

    def __init__(self, circuit: Circuit, other_ranking: Ranking, seed: int) -> None:
        self._circuit, self._is_head, self._seed = circuit, other_ranking.is_head, seed
        size, counts = 2 * circuit.size, list_head_counts(circuit.nodes.mask)
        by_gradients = circuit.gradient_ranking.select_nodes(size)
        self._ranked = [Candidate("gradients", "node", size, by_gradients)]
        for count in counts:
            self._ranked += [
                Candidate("own", "head", count, circuit.ranking.select_heads(count)),
                Candidate("other format", "head", 2 * count, other_ranking.select_heads(2 * count)),
            ]
        self._head_masks = {
            2 * count: other_ranking.select_heads(2 * count).mask[..., :1]
            for count in (counts[0], counts[-1])
        }

    def draw_candidates(self, pair: Pair) -> Iterator[Candidate]:
        """Each pair draws its own random nodes, so an interval covers the draw as well."""
        key = pair.prompt.question.id, pair.format, pair.kind
        rng, size = create_rng(self._seed, "random nodes", *key), self._circuit.size
        random_nodes = draw_random_nodes(self._circuit.nodes.mask, self._is_head, rng)
        yield Candidate("random", "node", size, random_nodes)
        yield Candidate("complement", "node", size, self._circuit.nodes.complement)
        yield Candidate("random complement", "node", size, random_nodes.complement)
        yield from self._ranked
        for count, mask in self._head_masks.items():
            yield Candidate("random", "head", count, draw_random_nodes(mask, self._is_head, rng))


def _patch_steps(
    batched_pair: BatchedPair, circuit: Circuit
) -> Iterator[tuple[Row, TokenSequence]]:
    """Each step patched alone, and then each link from it."""
    pair = batched_pair.pair
    for number, nodes in circuit.steps.items():
        yield (
            {"step": number, "target_step": None, "input": None},
            patch_outside(pair, nodes.complement),
        )
        if links := [link for link in circuit.links if link.step == number]:
            stop = max(circuit.steps[link.target_step].layers.stop for link in links)
            changed = patch_senders(pair, nodes, stop)
            for link in links:
                receivers = circuit.steps[link.target_step]
                yield link._asdict(), patch_receivers(batched_pair, receivers, link.input, changed)
