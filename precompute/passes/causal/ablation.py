"""Ablation: set the leading heads to their mean output at the last token."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache

import numpy as np

from mcqa_core.store.causal_schema import ABLATION
from precompute.engine.decoder import Decoder
from precompute.engine.interventions import SetActivation
from precompute.passes.causal.aligned_set import Head
from precompute.passes.columns import Row
from precompute.passes.sampling import create_rng
from precompute.passes.trials import Trial, TrialRow

ABLATED_COUNTS = (1, 2, 4, 8, 16)


class Ablation:
    def __init__(
        self,
        rankings: Mapping[str, Sequence[Head]],
        mean_z: Mapping[str, np.ndarray],
        decoder: Decoder,
        seed: int,
    ) -> None:
        """Both mappings are by format. `mean_z` is [layer, head, dim], with padding."""
        self._rankings, self._head_counts, self._seed = rankings, decoder.head_counts, seed
        sizes = [block.heads.value_size for block in decoder.blocks]
        self._get_intervention = cache(
            lambda format, head, index: SetActivation(
                "z", head[0], [index], mean_z[format][head][None, : sizes[head[0]]], head[1]
            )
        )
        self._get_head_lists = lru_cache(1)(lambda set_id: list(self._draw_head_lists(set_id)))

    def create_trials(self, clean: Trial) -> Iterator[TrialRow]:
        format, index = clean.prompt.format, clean.last_index
        for heads, columns in self._get_head_lists(clean.question.set_id):
            interventions = [self._get_intervention(format, head, index) for head in heads]
            yield ABLATION.name, clean.intervene(*interventions), columns

    def _draw_head_lists(self, set_id: str) -> Iterator[tuple[list[Head], Row]]:
        """Each option set draws its own random heads, so an interval covers the draw as well."""
        for format, ranking in self._rankings.items():
            rng = create_rng(self._seed, "ablation", set_id, format)
            for count in (count for count in ABLATED_COUNTS if count <= len(ranking)):
                control = draw_matched_heads(ranking[:count], self._head_counts, rng)
                for name, heads in (("top", ranking[:count]), ("random", control)):
                    yield sorted(heads), {"chosen_in": format, "heads": name, "k": count}


def draw_matched_heads(
    top: Sequence[Head], head_counts: Sequence[int], rng: np.random.Generator
) -> list[Head]:
    """As many other heads from each layer as `top` has there, or all the others that it has."""
    drawn, excluded = [], set(top)
    for layer in sorted({layer for layer, _ in top}):
        others = [head for head in range(head_counts[layer]) if (layer, head) not in excluded]
        heads = rng.permutation(others)[: head_counts[layer] - len(others)]
        drawn += [(layer, head) for head in heads.tolist()]
    return drawn
