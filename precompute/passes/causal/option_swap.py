"""Option swap: does the answer travel in the options' keys and values, or in the question's?

The tokens after the options attend to one prompt's question and to the option tokens of a donor,
another question of the same set.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from mcqa_core.causal.answer_direction import SITES
from mcqa_core.causal.option_swap import ALL, SITE_TOKENS
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.store.causal_schema import OPTION_SWAP
from precompute.engine.interventions import AttentionKnockout
from precompute.passes.causal.aligned_set import AlignedSet
from precompute.passes.causal.answer_direction import find_site_indices
from precompute.passes.sampling import create_rng
from precompute.passes.trials import Trial, TrialRow
from precompute.tokenizing import Prompt


def create_trials(clean: Trial, donor: Trial, site: str, layer_count: int) -> Iterator[TrialRow]:
    selections = _select_tokens(clean.prompt, site)
    if len(clean.question.options) - 1 in (clean.question.answer, donor.question.answer):
        # There it could hold the last option's own answer direction, not a finished decision.
        del selections["last-newline"]
    bounds = sorted({layer_count * quarter // 4 for quarter in range(5)})
    quarters = [(ALL, range(*ends)) for ends in pairwise(bounds) if len(bounds) > 2]
    for name, layers in [(name, range(layer_count)) for name in selections] + quarters:
        columns = {"donor_id": donor.question.id, "tokens": name}
        layer_columns = {"first_layer": layers[0], "last_layer": layers[-1]}
        yield (
            OPTION_SWAP.name,
            swap_tokens(clean, donor, selections[name], layers),
            columns | layer_columns,
        )


def draw_donors(aligned_set: AlignedSet, seed: int) -> dict[int, list[int]]:
    """Pairs off the questions whose options have the same positions, by their index in the set.

    An odd one out shares the first. All pairs would cost the square of their number, and an
    interval over sets is no narrower.
    """
    donors: dict[int, list[int]] = defaultdict(list)
    if not aligned_set.is_crossed:
        return donors
    trials = aligned_set.by_format[QUESTION_FIRST]
    by_position = defaultdict(list)
    for index in create_rng(seed, "partners", trials[0].question.set_id).permutation(len(trials)):
        starts = tuple(
            clean[index].sequence.first_position + clean[index].prompt.option_indices.start
            for clean in aligned_set.by_format.values()
        )
        by_position[starts].append(int(index))
    for group in (group for group in by_position.values() if len(group) > 1):
        for first, second in zip(group[::2], [*group[1::2], group[0]], strict=False):
            donors[first].append(second)
            donors[second].append(first)
    return donors


def swap_tokens(clean: Trial, donor: Trial, indices: Sequence[int], layers: range) -> Trial:
    """In `layers`, the tokens after the options attend to the donor's tokens at `indices`."""
    options = clean.prompt.option_indices
    layers = range(max(layers.start, 1), layers.stop)  # both enter layer 0 as the same embeddings
    prefix, donor_prefix = (trial.prompt.ids[: options.stop].tobytes() for trial in (clean, donor))
    if not layers or prefix == donor_prefix:
        return clean
    shift = donor.prompt.option_indices.start - options.start
    replacement = donor.select([index + shift for index in indices])
    queries = range(options.stop, len(clean.prompt.ids))
    return clean.intervene(AttentionKnockout(layers, queries, indices, replacement))


def _select_tokens(prompt: Prompt, site: str) -> dict[str, Sequence[int]]:
    """By the value of the `tokens` column."""
    newlines = prompt.newline_indices
    selections = {
        ALL: prompt.option_indices,
        "newlines": newlines,
        "labels": prompt.find_role("label"),
        "words": [index for index in prompt.find_role("content") if index not in newlines],
        "last-newline": newlines[-1:],
    }
    site_indices = [index for token in SITES[site] for index in find_site_indices(token, prompt)]
    return selections | {SITE_TOKENS[site]: site_indices}
