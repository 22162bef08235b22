"""What do the cue's tokens carry at each layer: the right words, their position, or their label?

They get their residuals from a donor whose words, position and label each point to another answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from torch import Tensor

from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.questions.model import Question
from mcqa_core.questions.references import has_references, reordered
from mcqa_core.store import circuit_schema
from precompute.engine.interventions import CopyActivation
from precompute.engine.sequences import Source, TokenSequence
from precompute.engine.transfer import Arrays
from precompute.passes.circuits.counterfactuals import list_siblings
from precompute.passes.columns import Row
from precompute.passes.sampling import create_rng
from precompute.passes.step import BatchResult, PassContext, Step


@dataclass(frozen=True)
class Donor:
    recipient: Question
    question: Question
    label_order: list[int]
    """The label at each position."""
    outcomes: dict[int, str]
    """What it shows if the recipient gives each answer."""

    @classmethod
    def draw(cls, option_set: Sequence[Question], seed: int) -> Donor | None:
        rng = create_rng(seed, "carried", option_set[0].set_id)
        recipient = option_set[int(rng.integers(len(option_set)))]
        option_count = len(recipient.options)
        if option_count < 3 or has_references(recipient):
            return None
        siblings = list_siblings(recipient, option_set) if option_count > 3 else []
        source = siblings[rng.integers(len(siblings))] if siblings else recipient
        position, label, *_ = (
            option
            for option in rng.permutation(option_count).tolist()
            if option not in (recipient.answer, source.answer)
        )

        def draw_order(at_position: int) -> list[int]:
            order = [i for i in rng.permutation(option_count).tolist() if i != at_position]
            return [*order[:position], at_position, *order[position:]]

        outcomes = {source.answer: "content", position: "position", label: "label"}
        question = reordered(source, draw_order(source.answer))
        return cls(recipient, question, draw_order(label), outcomes | {recipient.answer: "own"})


class CarriedStep(Step):
    """For each prompt, its outputs are the donor's and then one for each layer."""

    def __init__(self, context: PassContext, donors: dict[str, Donor]) -> None:
        """`donors` are by the id of their recipient."""
        super().__init__(context)
        self._donors = donors
        self._prompts: list[tuple[Donor, Row]] = []

    def _add_question(self, question: Question) -> None:
        donor, encoder = self._donors[question.id], self.context.encoder
        for prompt, donor_prompt in zip(
            encoder.encode_formats(question, COMPARED_FORMATS),
            encoder.permute_labels(donor.label_order).encode_formats(
                donor.question, COMPARED_FORMATS
            ),
            strict=True,
        ):
            cue = prompt.find_role("answer")
            source = Source(TokenSequence(donor_prompt.ids), [i - len(prompt.ids) for i in cue])
            self._add_output(source.sequence)
            for layer in range(self.context.readout.decoder.shape[0]):
                copy = CopyActivation("resid", layer, cue, source)
                self._add_output(TokenSequence(prompt.ids).intervene(copy))
            self._prompts.append((donor, prompt.key | {"donor_id": donor.question.id}))

    def launch(self) -> dict[str, Tensor]:
        return {"logits": self.context.readout.compute_logits(self._forward().normed)}

    def collect(self, outputs: Arrays) -> BatchResult:
        logits, rows = self.context.readout.check_finite(outputs["logits"], "logits"), []
        by_prompt = logits.reshape(len(self._prompts), -1, logits.shape[1])
        for (donor, key), prompt_logits in zip(self._prompts, by_prompt, strict=True):
            donor_answer, *answers = prompt_logits[:, : len(donor.label_order)].argmax(1).tolist()
            if donor.outcomes.get(donor_answer) == "label":  # the donor is answered correctly
                rows += [
                    key | {"layer": layer, "outcome": donor.outcomes.get(answer)}
                    for layer, answer in enumerate(answers)
                ]
        return BatchResult({circuit_schema.CARRIED.name: pa.Table.from_pylist(rows)})
