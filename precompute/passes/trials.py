"""Run many intervened prompts as one batch, and store their label logits."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from mcqa_core.questions.model import Question
from precompute.engine.sequences import Intervention, Source, TokenSequence
from precompute.engine.transfer import Arrays
from precompute.passes.columns import Row, build_key_columns, build_option_column
from precompute.passes.step import BatchResult, PassContext, Step
from precompute.tokenizing import Prompt


class Trial(NamedTuple):
    """A prompt with any interventions. It is only a description, until a `TrialStep` runs it."""

    prompt: Prompt
    sequence: TokenSequence

    @classmethod
    def from_prompt(cls, prompt: Prompt, first_position: int = 0) -> Trial:
        return cls(prompt, TokenSequence(prompt.ids, first_position))

    @property
    def question(self) -> Question:
        return self.prompt.question

    @property
    def last_index(self) -> int:
        return len(self.prompt.ids) - 1

    def intervene(self, *interventions: Intervention) -> Trial:
        return Trial(self.prompt, self.sequence.intervene(*interventions))

    def centre_logits(self, logits: np.ndarray) -> np.ndarray:
        """From [..., option]: the right label's logit minus the options' mean."""
        return logits[..., self.question.answer] - logits.mean(axis=-1)

    def select(self, indices: Sequence[int]) -> Source:
        """Some of its tokens, for another trial's intervention to read."""
        return Source(self.sequence, indices)


TrialRow = tuple[str, Trial, Row]
"""A trial, with the name of its table and its other columns there."""


class TrialStep(Step):
    """Adds each trial's `logits` to its row."""

    max_set_overflow = 16384  # a set's trials read each other's tokens

    def __init__(
        self, context: PassContext, create_trials: Callable[[Question], Iterable[TrialRow]]
    ) -> None:
        super().__init__(context)
        self._create_trials = create_trials
        self._rows: dict[str, list[tuple[int, Prompt, Row]]] = defaultdict(list)

    def _add_question(self, question: Question) -> None:
        for table, trial, columns in self._create_trials(question):
            output_row, _ = self._add_output(trial.sequence)
            self._rows[table].append((output_row, trial.prompt, columns))

    def launch(self) -> dict[str, Tensor]:
        if not self._rows:
            return {"logits": torch.empty(0)}
        return {"logits": self.context.readout.compute_logits(self._forward().normed)}

    def collect(self, outputs: Arrays) -> BatchResult:
        logits, tables = self.context.readout.check_finite(outputs["logits"], "logits"), {}
        for table, rows in self._rows.items():
            output_rows, prompts, columns = zip(*rows, strict=True)
            tables[table] = pa.table(
                build_key_columns(prompts)
                | {name: [row[name] for row in columns] for name in columns[0]}
                | {"logits": build_option_column(logits[np.array(output_rows)], prompts)}
            )
        return BatchResult(tables)
