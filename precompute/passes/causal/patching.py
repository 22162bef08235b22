"""Activation patching: give one leading head its output from a prompt with another answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from torch import Tensor

from mcqa_core.questions.model import Question
from mcqa_core.questions.references import has_references
from precompute.engine.direct_effects import DirectEffects
from precompute.engine.forward import Output
from precompute.engine.interventions import CopyActivation
from precompute.engine.readout import Readout
from precompute.engine.transfer import Arrays, move_to_device
from precompute.passes.causal.aligned_set import Head, list_wrong_options
from precompute.passes.columns import Row, build_key_columns
from precompute.passes.sampling import create_rng
from precompute.passes.step import PassContext
from precompute.passes.trials import Trial

MAX_PATCHED_HEADS = 64
"""A model that guesses spreads its effect over a fifth of all its heads."""


class Patch(NamedTuple):
    trial: Trial
    head: Head
    columns: Row


def create_patches(
    clean: Trial, siblings: Sequence[Trial], heads: Sequence[Head], context: PassContext
) -> Iterator[Patch]:
    """`siblings` are the prompts of the option set, in the format of `clean`."""
    question, rng = clean.question, create_rng(context.seed, "patching", clean.question.id)
    if donors := [trial for trial in siblings if trial.question.answer != question.answer]:
        donor, exchanged = donors[rng.integers(len(donors))], None
    elif has_references(question):
        return
    else:
        exchanged = int(rng.choice(list_wrong_options(question)))
        prompt = context.encoder.encode(_move_answer(question, exchanged), clean.prompt.format)
        donor = Trial.from_prompt(prompt)
    columns = {"donor_id": donor.question.id, "exchanged": exchanged, "listed": len(heads)}
    indices, source = [clean.last_index], donor.select([donor.last_index])
    for head in heads[:MAX_PATCHED_HEADS]:
        copy = CopyActivation("z", head[0], indices, source, head[1])
        yield Patch(clean.intervene(copy), head, columns)


def _move_answer(question: Question, option: int) -> Question:
    options = list(question.options)
    options[option], options[question.answer] = options[question.answer], options[option]
    return replace(question, options=tuple(options), answer=option)


class PatchEffects(DirectEffects):
    """A hook for the direct effects before and after each patch."""

    def __init__(
        self, readout: Readout, patches: Sequence[Patch], rows: np.ndarray, tokens: Sequence[int]
    ) -> None:
        """`rows` is [patch, (clean, patched)], and indexes the pass's output `tokens`."""
        self._patches = patches
        self._rows, first_cells, inverse = np.unique(rows, return_index=True, return_inverse=True)
        self._pairs = inverse.T
        questions = [patches[cell // 2].trial.question for cell in first_cells.tolist()]
        super().__init__(readout, np.take(tokens, self._rows), questions)

    def compute_changes(self, output: Output) -> dict[str, Tensor]:
        """In the right label's centred logit before any soft cap, and in the head's effect."""
        effects = self.normalize(output.readings)["heads"]
        device = effects.device
        pairs = move_to_device(self._pairs, device)
        layers, heads = move_to_device(np.array([p.head for p in self._patches]).T, device)
        logits = self._readout.compute_uncapped_logits(output.normed).to(device)
        centred = (logits[move_to_device(self._rows, device)] * self.weights(device)).sum(dim=1)
        return {
            "total": centred[pairs].diff(dim=0)[0],
            "direct": effects[pairs, layers, heads].diff(dim=0)[0],
        }


def build_patch_table(patches: Sequence[Patch], outputs: Arrays) -> pa.Table:
    layers, heads = np.array([patch.head for patch in patches]).T
    return pa.table(
        build_key_columns([patch.trial.prompt for patch in patches])
        | {name: [patch.columns[name] for patch in patches] for name in patches[0].columns}
        | {"layer": layers, "head": heads, "total": outputs["total"], "direct": outputs["direct"]}
    )
