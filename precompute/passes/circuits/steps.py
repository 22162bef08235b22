"""What the steps of a circuit's stages share."""

import numpy as np

from mcqa_core.questions.model import Question
from precompute.passes.circuits.pairs import BatchedPair
from precompute.passes.circuits.sample import PairSample
from precompute.passes.step import PassContext, Step


class PairStep(Step):
    """A batch that holds both prompts of each of its questions' pairs."""

    def __init__(self, context: PassContext, sample: PairSample) -> None:
        super().__init__(context)
        self._pairs: list[BatchedPair] = []
        self._sample = sample

    def _add_question(self, question: Question) -> None:
        for pair in self._sample.pairs[question.id]:
            rows, tokens = zip(*map(self._add_output, pair.sequences), strict=True)
            self._pairs.append(BatchedPair(pair, np.stack(tokens), rows))
            self._add_trials(self._pairs[-1])

    def _add_trials(self, batched_pair: BatchedPair) -> None:
        """Adds whatever else the step runs for a pair."""
