"""Activation patching of each head, or of each token, alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcqa_core.analysis.heads import list_heads
from precompute.engine.activations import Site
from precompute.engine.batch import count_common_prefix
from precompute.engine.interventions import SetActivation
from precompute.lens.snapshot import ModelSnapshot, Trace
from precompute.passes.trials import Trial


@dataclass(frozen=True)
class Sweep:
    """Patches from `source_trace` into `trial`, on top of that trial's own interventions."""

    snapshot: ModelSnapshot
    trial: Trial
    clean_trace: Trace
    trace: Trace
    source_trace: Trace
    indices: list[int]
    source_indices: list[int]
    shared_count: int
    """The first tokens, whose activations are the same in both by construction."""

    def compute_changes(self, patches: Sequence[SetActivation]) -> np.ndarray:
        """[patch]: the change in the centred logit under each alone."""
        if not patches:
            return np.zeros(0)
        sequences = [self.trial.sequence.intervene(patch) for patch in patches]
        logits = self.snapshot.compute_logits(sequences, self.clean_trace)
        return self.trial.centre_logits(logits - self.trace.logits).astype(float)

    def read_source(self, site: Site, layer: int) -> np.ndarray:
        return _read_tokens(self.source_trace, site, layer, self.source_indices)


def patch_each_head(sweep: Sweep) -> pd.DataFrame:
    head_counts = sweep.snapshot.decoder.head_counts
    patches = [
        SetActivation("z", layer, sweep.indices, z[:, head], head)
        for layer, head_count in enumerate(head_counts)
        for z in [sweep.read_source("z", layer)]
        for head in range(head_count)
    ]
    return list_heads(head_counts).assign(change=sweep.compute_changes(patches))


def patch_each_token(sweep: Sweep) -> pd.DataFrame:
    """A patch that cannot change any value is not run."""
    indices, layer_count = np.array(sweep.indices), sweep.snapshot.decoder.shape[0]
    is_shared = (indices < sweep.shared_count) & (indices == sweep.source_indices)
    is_run, patches = np.zeros((layer_count, len(indices)), dtype=bool), []
    for layer in range(layer_count):
        resid = sweep.read_source("resid", layer)
        differs = (resid != _read_tokens(sweep.trace, "resid", layer, sweep.indices)).any(axis=1)
        is_run[layer] = differs & ~is_shared
        patches += [
            SetActivation("resid", layer, [sweep.indices[rank]], resid[rank, None])
            for rank in np.flatnonzero(is_run[layer])
        ]
    changes = np.zeros(is_run.shape)
    changes[is_run] = sweep.compute_changes(patches)
    layers, ranks = np.indices(is_run.shape).reshape(2, -1)
    tokens = np.array(sweep.trial.prompt.pieces, dtype=object)[indices[ranks]]
    return pd.DataFrame(
        {"layer": layers, "position": indices[ranks], "token": tokens, "change": changes.ravel()}
    )


def count_shared_tokens(first: Trial, second: Trial) -> int:
    """The length of the common prefix that neither intervenes on."""
    prefix_length = count_common_prefix(first.prompt.ids, second.prompt.ids)
    interventions = (*first.sequence.interventions, *second.sequence.interventions)
    return min([prefix_length, *(index for item in interventions for index in item.indices)])


def _read_tokens(trace: Trace, site: Site, layer: int, indices: list[int]) -> np.ndarray:
    return getattr(trace.layers[layer], site).values[indices].float().cpu().numpy()
