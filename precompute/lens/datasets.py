"""Interventions and activations over many questions, in packed batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from mcqa_core.analysis.interventions import summarize_intervention
from mcqa_core.errors import UserError
from mcqa_core.prompts.tags import get_options
from mcqa_core.questions.model import Question
from precompute.engine.activations import Layer
from precompute.engine.transfer import Arrays, move_to_device
from precompute.jobs.stages import Stages
from precompute.lens.answer import Answer
from precompute.lens.components import Component
from precompute.lens.snapshot import ModelSnapshot
from precompute.lens.token_selection import select_tokens
from precompute.passes.columns import Row
from precompute.passes.step import BatchResult, PassContext, StageResult, Step
from precompute.passes.trials import Trial, TrialRow, TrialStep
from precompute.tokenizing import Prompt

_CLEAN, _INTERVENED, _ACTIVATIONS = "clean", "intervened", "activations"


@dataclass(frozen=True)
class InterventionResult:
    trials: pd.DataFrame
    """question_id, format, set_id, group, answer, clean_predicted, predicted, logit_change."""

    @property
    def summary(self) -> pd.DataFrame:
        """By format: accuracy before and after, and the changes with paired 95% intervals."""
        return summarize_intervention(self.trials)

    def __repr__(self) -> str:
        return self.summary.to_string(float_format="{:.3f}".format, index=False)

    def _repr_html_(self) -> str:
        return self.summary.to_html(float_format="{:.3f}".format, index=False)


@dataclass(frozen=True)
class PromptSet:
    """The prompts that `Lens.measure` would give `questions`, in some of its `formats`."""

    snapshot: ModelSnapshot
    questions: Sequence[Question]
    formats: Sequence[str]

    def evaluate_intervention(self, intervene: Callable[[Answer], Any]) -> InterventionResult:
        create_trials = partial(self._create_trials, intervene)
        stage = self._run_stage("Intervening", partial(TrialStep, create_trials=create_trials))
        clean, intervened = (
            [row for chunk in stage.read_table(name) for row in chunk.to_pylist()]
            for name in (_CLEAN, _INTERVENED)
        )
        if not clean:
            raise UserError("intervene returned None for every prompt. Return the changed answer.")
        labels, rows = self.snapshot.encoder.labels, []
        for row, other in zip(clean, intervened, strict=True):
            before, after = np.array(row.pop("logits")), np.array(other["logits"])
            change = (after - before)[labels.index(row["answer"])] - (after - before).mean()
            predictions = {"clean_predicted": before.argmax(), "predicted": after.argmax()}
            rows.append(
                row
                | {name: labels[i] for name, i in predictions.items()}
                | {"logit_change": change}
            )
        return InterventionResult(pd.DataFrame(rows))

    def collect_activations(self, component: Component, at: Any) -> tuple[pd.DataFrame, Tensor]:
        stage = self._run_stage("Collecting", partial(_ActivationStep, self, component, at))
        table = pa.concat_tables(stage.read_table(_ACTIVATIONS), promote_options="default")
        values = np.concatenate([chunk.values.to_numpy() for chunk in table["values"].chunks])
        index = table.drop_columns("values").to_pandas()
        return index, torch.from_numpy(values).view(len(index), component.size)

    def create_clean_trials(self, question: Question) -> Iterator[tuple[Trial, Row]]:
        """Each with the columns that describe its question."""
        answer = self.snapshot.encoder.labels[question.answer]
        columns = {"set_id": question.set_id, "group": question.group, "answer": answer}
        return ((self.snapshot.create_trial(question, format), columns) for format in self.formats)

    def _create_trials(
        self, intervene: Callable[[Answer], Any], question: Question
    ) -> Iterator[TrialRow]:
        for trial, columns in self.create_clean_trials(question):
            clean = Answer(self.snapshot, trial)
            with _name_prompt_in_errors(trial.prompt):
                result = intervene(clean)
            if result is None:
                continue
            if not isinstance(result, Answer) or result._clean is not clean:
                raise UserError(
                    "intervene must return the answer that it is given, after any interventions, "
                    f"as in lambda answer: answer.ablate('L17H19'). It returned another "
                    f"{type(result).__name__}."
                )
            yield _CLEAN, trial, columns
            yield _INTERVENED, result._trial, {}

    def _run_stage(self, title: str, create_step: Callable[[PassContext], Step]) -> StageResult:
        stages = Stages(self.snapshot.decoder)
        context = PassContext(self.snapshot.readout, self.snapshot.encoder, 0, stages)

        def create_step_with_formats() -> Step:
            step = create_step(context)
            step.formats = self.formats
            return step

        with self.snapshot.lock_model():
            return stages(title, title, self.questions, create_step_with_formats)


class _ActivationStep(Step):
    """Runs the layers up to the component's, on the tokens up to the last selected one."""

    def __init__(
        self, prompts: PromptSet, component: Component, at: Any, context: PassContext
    ) -> None:
        super().__init__(context)
        self._prompts, self._component, self._at = prompts, component, at
        self._rows: list[Row] = []

    def _add_question(self, question: Question) -> None:
        for (prompt, sequence), columns in self._prompts.create_clean_trials(question):
            with _name_prompt_in_errors(prompt):
                indices, pieces = select_tokens(prompt, self._at), prompt.pieces
            self._output_tokens += self.batch.add(sequence)[indices].tolist()
            for index, option in zip(indices, get_options(prompt.tag_codes[indices]), strict=True):
                token = {"position": index, "token": pieces[index]}
                label = prompt.labels[option] if option >= 0 else None
                self._rows.append(prompt.key | columns | token | {"option": label})

    def launch(self) -> dict[str, Tensor]:
        def read_component(layer: Layer) -> dict[str, Tensor]:
            if layer.index < self._component.layer:
                return {}
            tokens = move_to_device(np.array(self._output_tokens), layer.device)
            values = getattr(layer, self._component.site).select(tokens)
            return {"values": self._component.select(values)}

        return self._forward([read_component], layer_count=self._component.layer + 1).readings

    def collect(self, outputs: Arrays) -> BatchResult:
        values = self.context.readout.check_finite(outputs["values"][0], "activations")
        # A variable-size list has 32-bit offsets, which 8.6 GB of activations would overflow.
        column = pa.FixedSizeListArray.from_arrays(values.ravel(), self._component.size)
        table = pa.Table.from_pylist(self._rows).append_column("values", column)
        return BatchResult({_ACTIVATIONS: table})


@contextmanager
def _name_prompt_in_errors(prompt: Prompt) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Question {prompt.question.id}, {prompt.format}: {error}") from error
