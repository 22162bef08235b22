"""The log-likelihood of each option's text after its question, with no option list shown."""

import numpy as np
import pyarrow as pa
from torch import Tensor

from mcqa_core.questions.model import Question
from mcqa_core.store.diagnosis_schema import CLOZE
from precompute.engine.activations import Indices
from precompute.engine.sequences import TokenSequence
from precompute.engine.transfer import Arrays, move_to_device
from precompute.passes.columns import build_list_column
from precompute.passes.step import BatchResult, PassContext, Step


class ClozeStep(Step):
    def __init__(self, context: PassContext) -> None:
        super().__init__(context)
        self._questions: list[Question] = []
        self._option_ids: list[Indices] = []

    def _list_prefixes(self, question: Question) -> list[Indices]:
        return [self.context.encoder.encode_cloze(question).example_ids]

    def _add_question(self, question: Question) -> None:
        _, context_ids, option_ids = self.context.encoder.encode_cloze(question)
        for ids in option_ids:
            # An option's last token is predicted, and is no input.
            tokens = self.batch.add(TokenSequence(np.append(context_ids, ids)[:-1]))
            self._output_tokens += tokens[len(context_ids) - 1 :].tolist()
        self._questions.append(question)
        self._option_ids += option_ids

    def launch(self) -> dict[str, Tensor]:
        normed = self._forward().normed
        targets = move_to_device(np.concatenate(self._option_ids)[:, None], normed.device)
        return {"by_token": self.context.readout.compute_log_probabilities(normed, targets)[:, 0]}

    def collect(self, outputs: Arrays) -> BatchResult:
        by_token = self.context.readout.check_finite(outputs["by_token"], "log-likelihoods")
        texts = [text for question in self._questions for text in question.options]
        options = np.repeat(np.arange(len(texts)), [len(ids) for ids in self._option_ids])
        sums = np.bincount(options, by_token, minlength=len(texts))
        per_character = sums / [len(text) or 1 for text in texts]
        option_counts = [len(question.options) for question in self._questions]
        columns = {
            "question_id": [question.id for question in self._questions],
            "log_likelihoods": build_list_column(sums, option_counts),
            "per_character": build_list_column(per_character, option_counts),
        }
        return BatchResult({CLOZE.name: pa.table(columns)})
