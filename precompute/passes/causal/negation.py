"""The negation test: project the options of the `negation` domain on the run's answer direction.

The same batches patch activations between the two polarities of a question, to find where the
negation is applied.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain, islice

import numpy as np
from torch import Tensor

from mcqa_core.causal.negation import BOTH, KEYS, OPTION_TOKENS, QUERIES
from mcqa_core.prompts.formats import OPTIONS_ONLY, QUESTION_FIRST
from mcqa_core.questions.generation import OPTION_COUNT
from mcqa_core.questions.model import Question, option_sets
from mcqa_core.questions.negation import (
    FOUR_OPTIONS,
    TWO_OPTIONS,
    generate_negation_sets,
    get_polarity,
)
from mcqa_core.store.causal_schema import NEGATION, NEGATION_PATCHING
from precompute.engine.activations import Indices
from precompute.engine.interventions import CopyActivation
from precompute.engine.readout import Readout
from precompute.engine.transfer import Arrays
from precompute.passes.causal import option_swap, probe
from precompute.passes.causal.aligned_set import AlignedSet, Head
from precompute.passes.causal.answer_direction import Directions
from precompute.passes.columns import build_list_column
from precompute.passes.sampling import DataSplit
from precompute.passes.step import BatchResult, PassContext, StageResult
from precompute.passes.trials import Trial, TrialRow, TrialStep
from precompute.tokenizing import Prompt

_MIN_LIST_COUNT = 16
_SAMPLED_QUESTIONS_PER_LIST = 8


def run_negation_test(
    context: PassContext, split: DataSplit, directions: Directions, heads: Sequence[Head]
) -> StageResult:
    """`directions` are those of the site's tokens, and `heads` those that read the options."""
    # The run's first line may describe another task, and its questions may use fewer labels.
    encoder = context.encoder.reset_task_wording()
    readout = Readout(context.readout.decoder, encoder.label_tokens[:OPTION_COUNT])
    context = replace(context, readout=readout, encoder=encoder)
    questions = draw_questions(split, readout.label_count, context.seed)
    trials = NegationTrials(context, questions, heads)
    create_step = partial(NegationStep, context, trials, directions)
    return context.run_stage("negation", "Negation test", questions, create_step)


def draw_questions(split: DataSplit, label_count: int, seed: int) -> list[Question]:
    """Whole sets of each group that `label_count` allows, none with a training question's options.

    The group of four options decides nothing, so it gets about half as many lists.
    """
    sample_size = len(split.training) + len(split.held_out)
    list_count = max(_MIN_LIST_COUNT, sample_size // _SAMPLED_QUESTIONS_PER_LIST)
    list_counts = {TWO_OPTIONS: list_count}
    if label_count >= OPTION_COUNT:
        list_counts[FOUR_OPTIONS] = list_count // (2 * OPTION_COUNT) * OPTION_COUNT
    trained = {frozenset(question.options) for question in split.training}
    sets: list[list[Question]] = []
    for group, count in list_counts.items():
        candidates = generate_negation_sets(random.Random(f"negation test/{seed}"))
        sets += islice(
            (
                s
                for s in candidates
                if s[0].group == group and frozenset(s[0].options) not in trained
            ),
            count,
        )
    return [replace(q, id=f"negation-{q.id}", set_id=f"negation-{q.set_id}") for q in chain(*sets)]


class NegationTrials:
    """What all steps of the stage share."""

    def __init__(
        self, context: PassContext, questions: Sequence[Question], heads: Sequence[Head]
    ) -> None:
        self._context, self._heads = context, heads
        self._clean: dict[str, list[Trial]] = {}
        self._donors: dict[str, Trial] = {}
        """Both by question id."""
        for set_index, option_set in enumerate(option_sets(questions)):
            for pair_index, pair in enumerate(batched(option_set, 2, strict=True)):
                aligned_pair = AlignedSet.create(pair, context, [QUESTION_FIRST])
                first, second = aligned_pair.by_format[QUESTION_FIRST]
                self._clean |= {trial.question.id: [trial] for trial in (first, second)}
                # One pair of each list is patched, with the subject on each label in turn.
                if heads and aligned_pair.is_crossed and pair_index == set_index % 2:
                    self._donors |= {first.question.id: second, second.question.id: first}
            if option_set[0].group == FOUR_OPTIONS:
                control = context.encoder.encode(option_set[0], OPTIONS_ONLY)
                self._clean[option_set[0].id].append(Trial.from_prompt(control))

    def get_clean_trials(self, question: Question) -> list[Trial]:
        """Question-first, and for one question of each list of four, options-only."""
        return self._clean[question.id]

    def create_trials(self, question: Question) -> Iterator[TrialRow]:
        keys = {"set_id": question.set_id, "answer": question.answer}
        columns = {"group_name": question.group, "polarity": get_polarity(question)}
        texts = {"question": question.text, "options": question.options}
        for clean in self.get_clean_trials(question):
            yield NEGATION.name, clean, keys | columns | texts
        if donor := self._donors.get(question.id):
            layers, heads = zip(*self._heads, strict=True)
            patch = {"donor_id": donor.question.id, "layers": layers, "heads": heads}
            for name, trial in self._patch_polarity(self._clean[question.id][0], donor).items():
                yield NEGATION_PATCHING.name, trial, keys | patch | {"patched": name}

    def _patch_polarity(self, clean: Trial, donor: Trial) -> dict[str, Trial]:
        """By the value of the `patched` column. Keys are patched by key-value group."""
        decoder, options = self._context.readout.decoder, clean.prompt.option_indices
        layer_count, shapes = len(decoder.blocks), [block.heads for block in decoder.blocks]
        shift = donor.prompt.option_indices.start - options.start
        tail = range(options.stop, len(clean.prompt.ids))
        donor_tail, donor_options = (donor.select([i + shift for i in r]) for r in (tail, options))
        groups = {
            (i, head * shapes[i].group_count // shapes[i].head_count) for i, head in self._heads
        }
        queries = [CopyActivation("q", i, tail, donor_tail, head) for i, head in self._heads]
        keys = [CopyActivation("k", i, options, donor_options, g) for i, g in sorted(groups)]
        return {
            QUERIES: clean.intervene(*queries),
            KEYS: clean.intervene(*keys),
            BOTH: clean.intervene(*keys, *queries),
            OPTION_TOKENS: option_swap.swap_tokens(clean, donor, options, range(layer_count)),
        }


class NegationStep(TrialStep):
    """Adds the options' `projections` to each clean trial."""

    formats = (QUESTION_FIRST,)

    def __init__(
        self, context: PassContext, trials: NegationTrials, directions: Directions
    ) -> None:
        super().__init__(context, trials.create_trials)
        self._trials, self._directions = trials, directions
        self._clean: list[tuple[Prompt, Indices]] = []

    def _add_question(self, question: Question) -> None:
        super()._add_question(question)
        for clean in self._trials.get_clean_trials(question):
            self._clean.append((clean.prompt, self.batch.add(clean.sequence)))

    def launch(self) -> dict[str, Tensor]:
        output = self._forward([probe.Probe(self._clean, self._directions)])
        return output.readings | {"logits": self.context.readout.compute_logits(output.normed)}

    def collect(self, outputs: Arrays) -> BatchResult:
        tables = super().collect(outputs).tables
        by_prompt = probe.split_scores([prompt for prompt, _ in self._clean], outputs[probe.SCORES])
        values = np.concatenate(by_prompt, axis=None)
        column = build_list_column(values, [scores.size for scores in by_prompt])
        tables[NEGATION.name] = tables[NEGATION.name].append_column("projections", column)
        return BatchResult(tables)
