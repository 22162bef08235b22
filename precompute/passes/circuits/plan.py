"""The stages of `--circuit`. Training pairs give the ranking, and held-out pairs check it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched, chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa

from mcqa_core.analysis.intervals import MIN_SETS
from mcqa_core.circuits.frames import FAITHFUL, estimate_faithfulness
from mcqa_core.circuits.nodes import READ_ROLES, ROLES, Node
from mcqa_core.circuits.route import assign_steps, list_possible_links
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.questions.model import Question
from mcqa_core.store import circuit_schema
from precompute.engine.decoder import Decoder
from precompute.passes.circuits.carried import CarriedStep, Donor
from precompute.passes.circuits.checks import CheckStep, Circuit
from precompute.passes.circuits.edges import (
    EDGES,
    NEGLIGIBLE_FRACTION,
    Edge,
    EdgeCandidates,
    EdgeStep,
)
from precompute.passes.circuits.faithfulness import Candidate, FaithfulnessStep
from precompute.passes.circuits.fit import FitTask, fit_rankings
from precompute.passes.circuits.ranking import Mask, NodeSet, Ranking, get_cell, list_sizes
from precompute.passes.circuits.sample import HELD_OUT, TRAINING, PairSample
from precompute.passes.circuits.scores import SCORES, ScoreStep, compute_mean
from precompute.passes.columns import Row
from precompute.passes.sampling import create_rng
from precompute.passes.step import PassContext, PassResult, StageResult

_SCORED_PAIR_COUNT = 4
"""Of each kind, in each stage that computes integrated gradients."""
_SIZES_PER_STAGE = 5
"""Larger sizes are tried only in a format for which none of these is faithful."""
_STORED_NODE_COUNT = 1000
_STEPS = "steps and links"
_PATCHED_EDGE_COUNT, _PATCHED_EDGES_PER_INPUT = 12, 2


def find_circuits(sample: PairSample, context: PassContext) -> PassResult:
    training, held_out = sample.splits[TRAINING], sample.splits[HELD_OUT]
    exists = {format: _find_nodes(sample, format, context) for format in COMPARED_FORMATS}
    sizes = list_sizes(min(exists.values(), key=np.sum))
    prepare_fit = partial(_prepare_fit, sample, context, exists)
    first_scores, first_fit = prepare_fit("first", training, sample.limit)
    _, second_fit = prepare_fit("second", held_out, sample.limit // 2)
    rankings, second_rankings = (
        dict(zip(COMPARED_FORMATS, by_format, strict=True))
        for by_format in fit_rankings(context, sample, [first_fit, second_fit], sizes)
    )

    circuit_sizes, size_stages = _find_circuit_sizes(sample, context, rankings, sizes)
    members = {format: rankings[format].list_nodes(circuit_sizes[format]) for format in rankings}

    unsupported = _list_unsupported_parts(context.readout.decoder)
    edge_scores, edges = _score_edges(sample, context, {} if unsupported else members)
    circuits, tables = {}, {}
    for format, ranking in rankings.items():
        reads = (first_scores[format] + edge_scores[format]) / 2
        scores, read_rows = reads.sum(axis=-1), []
        steps = pd.DataFrame(columns=[*Node._fields, "step_reads", "step"])
        if _STEPS not in unsupported:
            read_rows = [*_build_read_rows(members[format], reads)]
            steps = assign_steps(pd.DataFrame(read_rows))
        circuits[format] = Circuit(
            ranking,
            len(members[format]),
            Ranking(np.abs(scores), exists[format]),
            _group_by_step(steps, context.readout.decoder.shape),
            list_possible_links(steps),
            _select_edges_to_patch(edges.get(format, {})),
        )
        tables[format] = {
            circuit_schema.NODES: _build_node_rows(
                ranking, len(members[format]), second_rankings[format], scores, steps
            ),
            circuit_schema.READS: read_rows,
            circuit_schema.EDGES: _build_edge_rows(edges.get(format, {})),
        }

    checked = sample.take_questions(held_out, max(MIN_SETS, sample.limit // 4))
    create_check_step = partial(CheckStep, context, sample, circuits)
    check_stage = context.run_stage("controls", "Checking circuits", checked, create_check_step)
    carried, skipped = _trace_cue(sample, context)
    rows = {circuit_schema.PAIRS: sample.build_rows()} | {
        table: [{"format": format} | row for format in tables for row in tables[format][table]]
        for table in tables[COMPARED_FORMATS[0]]
    }
    trials = {
        table: chain(*(stage.read_table(table.name) for stage in (*size_stages, check_stage)))
        for table in (circuit_schema.TRIALS, circuit_schema.STEPS, circuit_schema.PATHS)
    }
    chunks = {table: [pa.Table.from_pylist(rows[table])] for table in rows}
    return PassResult({**chunks, **trials, circuit_schema.CARRIED: carried}, skipped | unsupported)


def _find_nodes(sample: PairSample, format: str, context: PassContext) -> Mask:
    """Only the roles that can differ within a pair have nodes."""
    pairs = chain.from_iterable(sample.pairs.values())
    roles = np.concatenate([pair.node_roles for pair in pairs if pair.format == format])
    decoder = context.readout.decoder
    is_head = np.arange(decoder.shape[1]) < np.array(decoder.head_counts)[:, None]
    return is_head[..., None] & np.isin(np.arange(len(ROLES)), roles)


def _list_unsupported_parts(decoder: Decoder) -> dict[str, str]:
    """With the reasons. Each would describe only some of this model's paths."""
    if decoder.has_recurrent_layers:
        reason = "a recurrent head has no attention pattern, query, key or value to trace"
        return {_STEPS: reason, "edges": reason}
    if decoder.family.stream_scale:
        return {"edges": "this model's layers rescale the stream, and may share keys and values"}
    return {}


def _prepare_fit(
    sample: PairSample,
    context: PassContext,
    exists: Mapping[str, Mask],
    ordinal: str,
    questions: Sequence[Question],
    min_update_count: int,
) -> tuple[dict[str, np.ndarray], FitTask]:
    """By format, the integrated gradients; and the fit that starts from them."""
    scored, title = sample.take_questions(questions, _SCORED_PAIR_COUNT), f"{ordinal.title()} fit"
    create_step = partial(ScoreStep, context, sample)
    stage = context.run_stage(f"{ordinal}-scores", f"{title}: scoring", scored, create_step)
    scores = _average_scores(stage, sample, scored)
    rng = create_rng(context.seed, ordinal, "epochs")
    epochs = range(math.ceil(min_update_count / len(questions)))
    updates = [questions[i] for _ in epochs for i in rng.permutation(len(questions)).tolist()]
    initial = [Ranking(np.abs(scores[f].sum(axis=-1)), exists[f]) for f in COMPARED_FORMATS]
    return scores, FitTask(f"{ordinal}-fit", updates, initial)


def _average_scores(
    stage: StageResult, sample: PairSample, questions: Sequence[Question]
) -> dict[str, np.ndarray]:
    """By format: [layer, head, role, role attended to]."""
    return {
        format: compute_mean(by_kind, format, sample.list_pairs(questions))
        for format, by_kind in zip(COMPARED_FORMATS, stage.totals[SCORES], strict=True)
    }


def _find_circuit_sizes(
    sample: PairSample, context: PassContext, rankings: Mapping[str, Ranking], sizes: Sequence[int]
) -> tuple[dict[str, int], list[StageResult]]:
    """By format: the smallest faithful size, or else the largest of `sizes`."""
    faithful_sizes: dict[str, int] = {}
    candidates: dict[str, list[Candidate]] = {}
    stages = []
    create_step = partial(FaithfulnessStep, context, sample, lambda pair: candidates[pair.format])
    for stage_sizes in batched(sizes, _SIZES_PER_STAGE, strict=False):
        for format, ranking in rankings.items():
            untried = () if format in faithful_sizes else stage_sizes
            candidates[format] = [
                Candidate("own", "node", n, ranking.select_nodes(n)) for n in untried
            ]
        if not any(candidates.values()):
            break
        name, title = f"sizes-{stage_sizes[-1]}", f"Trying up to {stage_sizes[-1]} nodes"
        stages.append(context.run_stage(name, title, sample.splits[HELD_OUT], create_step))
        trials = pa.concat_tables(stages[-1].read_table(circuit_schema.TRIALS.name)).to_pandas()
        for (format, size), rows in trials.groupby(["format", "size"]):
            by_kind = rows.groupby("counterfactual")
            if all(estimate_faithfulness(group).low > FAITHFUL for _, group in by_kind):
                faithful_sizes.setdefault(format, int(size))
    return dict.fromkeys(rankings, sizes[-1]) | faithful_sizes, stages


def _score_edges(
    sample: PairSample, context: PassContext, members: Mapping[str, Sequence[Node]]
) -> tuple[dict[str, np.ndarray], dict[str, dict[Edge, float]]]:
    """On the last training pairs, by format: the nodes' scores, and the strongest edges between
    their `members`, which may be empty.
    """
    candidates = {format: EdgeCandidates.from_circuit(nodes) for format, nodes in members.items()}
    questions = sample.take_questions(sample.splits[TRAINING][::-1], _SCORED_PAIR_COUNT)
    create_step = partial(EdgeStep, candidates=candidates) if candidates else ScoreStep
    stage = context.run_stage(
        "edge-scores", "Scoring edges", questions, partial(create_step, context, sample)
    )
    pairs = sample.list_pairs(questions)
    return _average_scores(stage, sample, questions), {
        format: nodes.select_strongest(
            compute_mean(stage.totals[EDGES.format(format=format)], format, pairs)
        )
        for format, nodes in candidates.items()
    }


def _select_edges_to_patch(edges: Iterable[Edge]) -> dict[int, Edge]:
    """The strongest, by their number, with a limit for each input so that others are covered."""
    selected: dict[int, Edge] = {}
    for number, edge in enumerate(edges):
        if sum(other[1:] == edge[1:] for other in selected.values()) < _PATCHED_EDGES_PER_INPUT:
            selected[number] = edge
    return dict(islice(selected.items(), _PATCHED_EDGE_COUNT))


def _group_by_step(steps: pd.DataFrame, shape: tuple[int, int]) -> dict[int, NodeSet]:
    nodes = defaultdict(list)
    for *node, number in steps[[*Node._fields, "step"]].to_numpy().tolist():
        nodes[number].append(Node(*node))
    return {number: NodeSet.from_nodes(nodes[number], shape) for number in sorted(nodes)}


def _trace_cue(sample: PairSample, context: PassContext) -> tuple[list[pa.Table], dict[str, str]]:
    """Nothing is fitted for this test, so it may use any option set."""
    all_donors = filter(None, (Donor.draw(item, context.seed) for item in sample.all_sets))
    donors = {d.recipient.id: d for d in islice(all_donors, len(sample.splits[HELD_OUT]))}
    recipients = [donor.recipient for donor in donors.values()]
    create_step = partial(CarriedStep, context, donors)
    stage = context.run_stage("carried", "Tracing the cue", recipients, create_step)
    if chunks := list(stage.read_table(circuit_schema.CARRIED.name)):
        return chunks, {}
    too_few = "it needs three options or more that can be moved"
    return [], {"what is carried": "the model answered no donor rightly" if donors else too_few}


def _build_read_rows(nodes: Iterable[Node], reads: np.ndarray) -> Iterator[Row]:
    """Every node has a row, if only for its strongest role."""
    for node in nodes:
        by_role = reads[get_cell(node)]
        is_stored = np.abs(by_role) > NEGLIGIBLE_FRACTION * np.abs(by_role).max()
        for role in np.flatnonzero(is_stored).tolist() or [READ_ROLES.index(node.role)]:
            yield node._asdict() | {"reads": READ_ROLES[role], "score": by_role.item(role)}


def _build_node_rows(
    ranking: Ranking, size: int, second_ranking: Ranking, scores: np.ndarray, steps: pd.DataFrame
) -> Iterator[Row]:
    rows = steps[[*Node._fields, "step", "step_reads"]].to_numpy().tolist()
    by_node = {Node(*node): {"step": step, "step_reads": read} for *node, step, read in rows}
    for node in ranking.list_nodes(max(size, _STORED_NODE_COUNT)):
        cell = get_cell(node)
        yield {
            **node._asdict(),
            "score": scores.item(cell),
            "in_circuit": ranking.ranks.item(cell) < size,
            "of_nodes": len(ranking),
            "learned_score": ranking.scores.item(cell),
            "second_rank": second_ranking.ranks.item(cell),
        } | by_node.get(node, {})


def _build_edge_rows(edges: Mapping[Edge, float]) -> Iterator[Row]:
    for number, (edge, score) in enumerate(edges.items()):
        ends = {
            f"{end}_{name}": value
            for end, node in (("source", edge.source), ("target", edge.target))
            for name, value in node._asdict().items()
        }
        yield {"edge": number, **ends, "input": edge.input, "score": score}
