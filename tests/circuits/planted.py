"""The tables of a circuit with a planted route, for `tests.synthetic`. It needs 8 layers.

With the question first, L2H1 marks the options' text; with the options first, L3H2 brings the
question to the last token. In both, L5H3 reads the options and L6H0 turns its choice into a label.
"""

from dataclasses import dataclass
from itertools import chain, product

import numpy as np
import pyarrow as pa

from mcqa_core.circuits.frames import LEARNED_INPUTS
from mcqa_core.circuits.nodes import OPTION_SWAP, OTHER_QUESTION, Node
from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.store import circuit_schema as tables
from mcqa_core.store.record import CausalRecord

ASKED, READER, WRITER = Node(0, 5, "question"), Node(5, 3, "last"), Node(6, 0, "last")
MARKER, FETCHER, BRAKE = Node(2, 1, "words"), Node(3, 2, "last"), Node(7, 4, "last")
SCORES = {
    QUESTION_FIRST: {READER: 5, MARKER: 4, WRITER: 3, ASKED: 2, BRAKE: -1},
    OPTIONS_FIRST: {READER: 5, FETCHER: 4, WRITER: 3, ASKED: 2, BRAKE: -1},
}
STEPS = {
    ASKED: (1, "question", "the question"),
    MARKER: (3, "question", "the question"),
    FETCHER: (3, "question", "the question"),
    READER: (4, "words", "the options"),
    WRITER: (5, "label", "the labels"),
    BRAKE: (6, "last", "the last tokens"),
}
"""Each node's step, and the role and region that it reads."""
_OTHER_STEPS = {
    **dict.fromkeys(("label", "words", "newline"), (2, "words", "the options")),
    **dict.fromkeys(("closing", "cue"), STEPS[BRAKE]),
}
"""Of the circuit's other nodes, by role."""
STEP_LOSSES = {1: 0.1, 2: 0.2, 3: 0.9, 4: 0.8, 5: 0.7, 6: -0.1}
_SHARED_EDGES = [(READER, WRITER, "query"), (WRITER, BRAKE, "value"), (READER, BRAKE, "value")]
EDGES = {
    QUESTION_FIRST: [(MARKER, READER, "key"), (ASKED, MARKER, "value"), *_SHARED_EDGES],
    OPTIONS_FIRST: [(FETCHER, READER, "query"), (ASKED, FETCHER, "value"), *_SHARED_EDGES],
}
"""Patching confirms the first three, finds nothing on the fourth, and is not tried on the fifth."""
FOLLOWS = {
    QUESTION_FIRST: ["own"] * 6 + ["position", "label"],
    OPTIONS_FIRST: ["own"] * 4 + ["content", "content", "position", "label"],
}
HEAD_COUNTS = (2, 6, 18)
_CONTROLS = {"random": 0.05, "complement": 0.1, "random complement": 0.9}


@dataclass(frozen=True)
class Circuit:
    sizes: tuple[int, int] = (60, 40)
    restores: float = 0.95
    """At full size. A part of the circuit restores that part of it."""
    own_heads: tuple[float, ...] = (0.5, 0.9, 1.0)
    other_heads: tuple[float, ...] = (0.1, 0.9, 1.0)
    """For twice each of `HEAD_COUNTS`, under question-first and the last counterfactual. Elsewhere
    they do as well as the format's own heads."""
    link_losses: tuple[float, float] = (0.6, 0.5)
    """From step 3 to step 4, and from step 4 to step 5."""
    counterfactuals: tuple[str, ...] = (OPTION_SWAP, OTHER_QUESTION)
    pairs: int = 12
    carried: bool = True

    @property
    def record(self):
        skipped = {} if self.carried else {"what is carried": "the model answered no donor rightly"}
        return CausalRecord(limit=2 * self.pairs, skipped=skipped, seconds=1, inputs=LEARNED_INPUTS)


def circuit_tables(circuit, questions, shape):
    ids = list({question.set_id: question.id for question in questions}.values())[: circuit.pairs]
    rows = {}
    for format, size in zip(COMPARED_FORMATS, circuit.sizes, strict=True):
        for table, row in chain(
            _generate_graph_rows(format, size, shape),
            _generate_trial_rows(circuit, format, size, ids, len(questions)),
        ):
            empty_row = dict.fromkeys(table.columns)
            rows.setdefault(table, []).append(empty_row | {"format": format} | row)
    return {table: [pa.Table.from_pylist(rows[table])] for table in rows}


def _generate_graph_rows(format, size, shape):
    cells = product(*map(range, shape), _OTHER_STEPS)
    others = [Node(*cell) for cell in cells if cell != MARKER]
    others = [others[i] for i in np.random.default_rng(size).permutation(len(others))[: size + 9]]
    scores = SCORES[format] | {node: 1 / (2 + rank) for rank, node in enumerate(others)}
    for rank, (node, score) in enumerate(scores.items()):
        row = node._asdict() | {"score": float(score)}
        columns = {"in_circuit": rank < size, "of_nodes": 840, "second_rank": 2 * rank}
        if rank < size:
            step, role, region = STEPS.get(node) or _OTHER_STEPS[node.role]
            columns |= {"step": step, "step_reads": region}
            yield tables.READS, row | {"reads": role}
        yield tables.NODES, row | columns
    for edge, (source, target, input) in enumerate(EDGES[format]):
        ends = {f"source_{key}": value for key, value in source._asdict().items()}
        ends |= {f"target_{key}": value for key, value in target._asdict().items()}
        yield tables.EDGES, ends | {"edge": edge, "input": input, "score": 3 / (1 + edge)}


def _generate_trial_rows(circuit, format, size, ids, available):
    def build_metrics(faithfulness, noise):
        metric = 8 * faithfulness - 4 + noise
        return {"metric": metric, "prompt_metric": 4.0, "counterfactual_metric": -4.0}

    for (index, id), kind in product(enumerate(ids), circuit.counterfactuals):
        pair, noise = {"question_id": id, "counterfactual": kind}, 0.1 * (-1) ** index
        yield tables.PAIRS, pair | {"half": "report", "available": available}
        yield tables.PAIRS, pair | {"half": "fit", "available": available, "question_id": f"{id}f"}
        for edge, effect in enumerate((3, 1.5, 1, 0)):
            yield tables.PATHS, pair | {"edge": edge, "effect": effect + noise}
        for name, unit, count, value in _generate_curves(circuit, format, kind, size):
            trial = {"half": "report", "circuit": name, "unit": unit, "size": count}
            metrics = build_metrics(value, -noise if name == "other format" else noise)
            yield tables.TRIALS, pair | trial | metrics | {"agrees": index % 4 > 0}
        for step, loss in STEP_LOSSES.items():
            yield tables.STEPS, pair | {"step": step} | build_metrics(1 - loss, noise)
        inputs = (EDGES[format][0][2], "query")
        for step, input, loss in zip((3, 4), inputs, circuit.link_losses, strict=True):
            link = {"step": step, "target_step": step + 1, "input": input}
            yield tables.STEPS, pair | link | build_metrics(1 - loss, noise)
    for id, (layer, outcome) in product(ids * circuit.carried, enumerate(FOLLOWS[format])):
        yield tables.CARRIED, {"question_id": id, "layer": layer, "outcome": outcome}


def _generate_curves(circuit, format, kind, size):
    for count in (*(count for count in (12, 24, 48) if count < size), size):
        yield "own", "node", count, circuit.restores * count / size
    for name, value in _CONTROLS.items():
        yield name, "node", size, value
    yield "gradients", "node", 2 * size, 0.6
    differs = (format, kind) == (QUESTION_FIRST, circuit.counterfactuals[-1])
    for count, own, other in zip(HEAD_COUNTS, circuit.own_heads, circuit.other_heads, strict=True):
        yield "own", "head", count, own
        yield "other format", "head", 2 * count, other if differs else own
        yield "random", "head", 2 * count, 0.05
