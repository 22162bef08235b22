"""All tests on the held-out split, in one forward pass per batch."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from mcqa_core.questions.model import Question, option_sets
from mcqa_core.store.causal_schema import CLEAN, PATCHING, PROBE
from precompute.engine.activations import ActivationHook, Indices
from precompute.engine.transfer import Arrays
from precompute.passes.causal import (
    blind_options,
    conflict,
    necessity,
    option_swap,
    patching,
    probe,
    query_key,
    steering,
    transplant,
)
from precompute.passes.causal.ablation import Ablation
from precompute.passes.causal.aligned_set import AlignedSet
from precompute.passes.causal.answer_direction import AnswerDirection
from precompute.passes.causal.fitting import Fit
from precompute.passes.causal.projections import normalize_vectors
from precompute.passes.step import BatchResult, PassContext
from precompute.passes.trials import Trial, TrialRow, TrialStep
from precompute.tokenizing import Prompt


class HeldOutTests:
    """What all steps of the stage share."""

    def __init__(
        self,
        context: PassContext,
        questions: Sequence[Question],
        fit: Fit,
        direction: AnswerDirection,
    ) -> None:
        self.context, self.fit, self.direction = context, fit, direction
        self.site_directions = fit.select_directions(direction.location.site)
        self._unit_vectors = {t: normalize_vectors(v) for t, v in self.site_directions.items()}
        self._ablation = Ablation(fit.rankings, fit.mean_z, context.readout.decoder, context.seed)
        self._unrelated = transplant.draw_unrelated_questions(option_sets(questions), context.seed)
        self._members: dict[str, tuple[AlignedSet, int, list[int]]] = {}
        """By question id: its set, its index there, and those of its donors for the option swap."""
        for option_set in option_sets(questions):
            aligned_set = AlignedSet.create(option_set, context)
            donors = option_swap.draw_donors(aligned_set, context.seed)
            for index, question in enumerate(option_set):
                self._members[question.id] = aligned_set, index, donors[index]

    def get_set(self, question: Question) -> AlignedSet:
        return self._members[question.id][0]

    def get_clean_trials(self, question: Question) -> list[Trial]:
        """Question-first, and options-first."""
        aligned_set, index, _ = self._members[question.id]
        return [trials[index] for trials in aligned_set.by_format.values()]

    def create_trials(self, question: Question) -> Iterator[TrialRow]:
        direction, seed = self.direction, self.context.seed
        layer_count = len(self.context.readout.decoder.blocks)
        aligned_set, index, donors = self._members[question.id]
        for trials in aligned_set.by_format.values():
            yield CLEAN.name, trials[index], {}
            yield from self._ablation.create_trials(trials[index])
            for donor in donors:
                yield from option_swap.create_trials(
                    trials[index], trials[donor], direction.location.site, layer_count
                )
        question_first, options_first = self.get_clean_trials(question)
        yield from blind_options.create_trials(question_first, layer_count)
        yield from steering.create_trials(question_first, direction, seed)
        unit_vectors, layer = self._unit_vectors, direction.location.layer
        yield from necessity.create_trials(
            question_first, unit_vectors, range(layer, layer_count), seed
        )
        unrelated, _ = self.get_clean_trials(self._unrelated[question.id])
        yield from transplant.create_trials(
            options_first, question_first, unrelated, unit_vectors, layer, seed
        )
        yield from conflict.create_trials(options_first, direction, seed)


class HeldOutStep(TrialStep):
    """Adds the tests that read activations: the probe, query or key, and patching."""

    def __init__(self, tests: HeldOutTests) -> None:
        super().__init__(tests.context, tests.create_trials)
        self._tests = tests
        self._clean: list[tuple[Prompt, Indices]] = []
        self._crossed: list[tuple[Prompt, Indices]] = []
        self._patches: list[patching.Patch] = []
        self._patch_rows: list[tuple[int, int]] = []

    def _add_question(self, question: Question) -> None:
        super()._add_question(question)
        aligned_set, fit = self._tests.get_set(question), self._tests.fit
        for clean in self._tests.get_clean_trials(question):
            clean_row, tokens = self._add_output(clean.sequence)
            self._clean.append((clean.prompt, tokens))
            if aligned_set.is_crossed and fit.newline_heads:
                self._crossed.append(self._clean[-1])
            format = clean.prompt.format
            siblings, heads = aligned_set.by_format[format], fit.top_heads[format]
            for patch in patching.create_patches(clean, siblings, heads, self.context):
                self._patches.append(patch)
                self._patch_rows.append((clean_row, self._add_output(patch.trial.sequence)[0]))

    def launch(self) -> dict[str, Tensor]:
        readout, fit = self.context.readout, self._tests.fit
        hooks: list[ActivationHook] = [probe.Probe(self._clean, self._tests.site_directions)]
        if self._crossed:
            hooks.append(
                vector_reader := query_key.QueryKeyReader(self._crossed, fit.newline_heads)
            )
        if self._patches:
            rows = np.array(self._patch_rows)
            effects = patching.PatchEffects(readout, self._patches, rows, self._output_tokens)
            hooks.append(effects)
        output = self._forward(hooks)
        return {
            "logits": readout.compute_logits(output.normed),
            probe.SCORES: output.readings[probe.SCORES],
            **(vector_reader.stack_vectors() if self._crossed else {}),
            **(effects.compute_changes(output) if self._patches else {}),
        }

    def collect(self, outputs: Arrays) -> BatchResult:
        tables = super().collect(outputs).tables
        prompts = [prompt for prompt, _ in self._clean]
        tables[PROBE.name] = probe.build_probe_table(prompts, outputs[probe.SCORES])
        if self._crossed:
            crossed_prompts = [prompt for prompt, _ in self._crossed]
            tables[query_key.VECTORS] = query_key.build_vector_table(crossed_prompts, outputs)
        if self._patches:
            tables[PATCHING.name] = patching.build_patch_table(self._patches, outputs)
        return BatchResult(tables)
