"""One forward pass gives each cyclic order's label logits, and the probe's projections."""

import numpy as np
import pyarrow as pa
from torch import Tensor

from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.questions.model import Question
from mcqa_core.questions.references import list_rotation_orders, reordered
from mcqa_core.store.diagnosis_schema import ROTATIONS
from precompute.engine.activations import Indices
from precompute.engine.sequences import TokenSequence
from precompute.engine.transfer import Arrays
from precompute.passes.columns import build_list_column, build_option_column
from precompute.passes.diagnosis.probe import PROJECTIONS, create_projection_hook
from precompute.passes.step import BatchResult, PassContext, Step
from precompute.tokenizing import Prompt


class RotationStep(Step):
    formats = (QUESTION_FIRST,)

    def __init__(self, context: PassContext, directions: np.ndarray) -> None:
        """`directions` is the total of `FoldFitStep`."""
        super().__init__(context)
        self._directions = directions
        self._orders: list[list[list[int]]] = []
        """[question, rotation, label]: an option's index in the given order."""
        self._prompts: list[tuple[Prompt, Indices]] = []

    def _add_question(self, question: Question) -> None:
        self._orders.append(orders := list_rotation_orders(question))
        rotated = (reordered(question, order) for order in orders)
        for (prompt,) in self.context.encoder.encode_all(rotated, self.formats):
            self._prompts.append((prompt, self._add_output(TokenSequence(prompt.ids))[1]))

    def launch(self) -> dict[str, Tensor]:
        output = self._forward([create_projection_hook(self._prompts, self._directions)])
        return output.readings | {"logits": self.context.readout.compute_logits(output.normed)}

    def collect(self, outputs: Arrays) -> BatchResult:
        logits = self.context.readout.check_finite(outputs["logits"], "logits")
        prompts = [prompt for prompt, _ in self._prompts]
        columns = {
            "question_id": [prompt.question.id for prompt in prompts],
            "rotation": [index for orders in self._orders for index in range(len(orders))],
            "option_order": [order for orders in self._orders for order in orders],
            "logits": build_option_column(logits, prompts),
        }
        projections = self._average_projections(outputs[PROJECTIONS])
        return BatchResult({ROTATIONS.name: pa.table(columns), PROJECTIONS: projections})

    def _average_projections(self, projections: np.ndarray) -> pa.Table:
        """A row per question, of [option, layer, fold]. The mean cancels an option's position."""
        bounds = np.cumsum([np.size(orders) for orders in self._orders])[:-1]
        means = [
            values[np.argsort(np.ravel(orders), kind="stable")]
            .reshape(len(orders[0]), len(orders), -1)
            .mean(axis=1)
            for orders, values in zip(
                self._orders, np.split(projections.swapaxes(0, 1), bounds), strict=True
            )
        ]
        column = build_list_column(np.concatenate(means), [mean.size for mean in means])
        return pa.table({"values": column})
