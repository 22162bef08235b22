"""Frames that are computed from one prompt's trace."""

import numpy as np
import pandas as pd

from precompute.engine.direct_effects import DirectEffects
from precompute.engine.forward import run_hooks
from precompute.engine.interventions import AddVector, AttentionKnockout
from precompute.engine.last_token_attention import LastTokenAttention
from precompute.engine.model_patching import reset_torch_modes
from precompute.engine.transfer import Arrays, HostTransfer
from precompute.lens.components import Component
from precompute.lens.snapshot import ModelSnapshot, Trace
from precompute.passes.trials import Trial


class Readings:
    def __init__(self, snapshot: ModelSnapshot, trial: Trial, trace: Trace) -> None:
        """It reads the weights, and its methods do not."""
        self._readout, self._trial, self._layers = snapshot.readout, trial, trace.layers
        last_index = np.array([trial.last_index])
        with snapshot.use_model():
            self._hook = DirectEffects(snapshot.readout, last_index, [trial.question])
            output = run_hooks(snapshot.decoder, trace.layers, last_index, [self._hook])
            self.effects: Arrays = HostTransfer(self._hook.normalize(output.readings)).wait()
            """`heads` [1, layer, head], `mlps` [1, layer], and the others of `DirectEffects`."""
        self._is_overwritten = _find_overwritten_layers(trial, len(trace.layers))
        for name, is_overwritten in self._is_overwritten.items():
            self.effects[name][:, is_overwritten] = 0

    @reset_torch_modes()
    def compute_token_detail(self, head: Component) -> dict[str, list[float]]:
        """By token: the value-weighted `attention` of `head`, and the `effect` through it."""
        layer, last_index = self._layers[head.layer], self._trial.last_index
        hidden_indices = {
            index
            for item in self._trial.sequence.interventions
            if isinstance(item, AttentionKnockout)
            and head.layer in item.layers
            and last_index in item.indices
            for index in item.hidden_indices.tolist()
        }
        attention = LastTokenAttention([np.arange(last_index + 1)])
        weights = attention.compute_weights(layer, [*hidden_indices - {last_index}])
        effects = weights * attention.multiply(self._hook.compute_head_directions(layer), layer.v)
        if self._is_overwritten["heads"][head.layer]:
            effects.zero_()
        scale = self._readout.compute_scale(self._layers[-1].out.values[-1]).item()
        return {
            "attention": attention.scale_by_value_norms(layer, weights)[0, head.head].tolist(),
            "effect": (effects[0, head.head] / scale).tolist(),
        }


def _find_overwritten_layers(trial: Trial, layer_count: int) -> Arrays:
    """[layer], for `heads` and `mlps`: whether their sum at the last token is replaced later."""
    heads, mlps = np.zeros((2, layer_count), dtype=bool)
    for item in trial.sequence.interventions:
        if isinstance(item, AddVector) or trial.last_index not in item.indices:
            continue
        if item.site == "attention_out":
            heads[item.layers.start] = True
        elif item.site in ("resid", "out"):
            stop = item.layers.start + (item.site == "out")
            heads[:stop] = mlps[:stop] = True
    return {"heads": heads, "mlps": mlps}


@reset_torch_modes()
def compute_logit_lens(snapshot: ModelSnapshot, trial: Trial, trace: Trace) -> pd.DataFrame:
    labels = trial.prompt.labels[: len(trace.logits)]
    rows = [
        (layer.index, label, logit)
        for layer in trace.layers
        for logits in snapshot.readout.apply_logit_lens(layer.out.values[-1:]).tolist()
        for label, logit in zip(labels, logits, strict=False)
    ]
    return pd.DataFrame(rows, columns=["layer", "label", "logit"])
