"""Transfer: probe and steer with the answer direction that the same model has on another domain."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from torch import Tensor

from mcqa_core.causal.steering import MOVED, RANDOM
from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.questions.model import Question
from mcqa_core.run import Run
from mcqa_core.store.causal_schema import TRANSFER
from mcqa_core.store.record import ModelRecord
from precompute.engine.activations import Indices
from precompute.engine.transfer import Arrays
from precompute.passes.causal import probe
from precompute.passes.causal.aligned_set import list_wrong_options
from precompute.passes.causal.answer_direction import AnswerDirection
from precompute.passes.causal.steering import steer_in_each_mode
from precompute.passes.sampling import DataSplit
from precompute.passes.step import BatchResult, PassContext, PassResult
from precompute.passes.trials import Trial, TrialRow, TrialStep
from precompute.tokenizing import Prompt


@dataclass(frozen=True)
class StoredDirection:
    direction: AnswerDirection
    run_name: str

    @classmethod
    def read(cls, path: Path, model: ModelRecord) -> StoredDirection:
        run = Run.open(path)
        direction = AnswerDirection.from_run(run)
        if (run.model.revision, run.model.adapter_revision) != (
            model.revision,
            model.adapter_revision,
        ):
            raise UserError(
                f"{path.name} measured other weights ({run.model.adapter or run.model.name}, at "
                f"{run.model.revision[:12]}), where its direction means something else. Give "
                "--direction-from a run of the same model, revision and adapter."
            )
        return cls(direction, run.record.name)

    @property
    def digest(self) -> str:
        vectors = b"".join(vector.tobytes() for vector in self.direction.vectors.values())
        return hashlib.sha256(vectors).hexdigest()[:12]


def run_transfer_test(
    split: DataSplit, stored: StoredDirection, context: PassContext
) -> PassResult:
    create_step = partial(TransferStep, context, stored)
    stage = context.run_stage(stored.digest, "Transfer test", split.held_out, create_step)
    return PassResult({TRANSFER: stage.read_table(TRANSFER.name)})


def _create_trials(
    context: PassContext, stored: StoredDirection, question: Question
) -> Iterator[TrialRow]:
    clean = Trial.from_prompt(context.encoder.encode(question, QUESTION_FIRST))
    for target in list_wrong_options(question):
        trials = steer_in_each_mode(clean, stored.direction, target, context.seed)
        for mode in (MOVED, RANDOM):
            columns = {"source": stored.run_name, "direction": mode, "target": target}
            yield TRANSFER.name, trials[mode], columns


class TransferStep(TrialStep):
    """Adds the probe's pick to each steering trial."""

    def __init__(self, context: PassContext, stored: StoredDirection) -> None:
        super().__init__(context, partial(_create_trials, context, stored))
        self._direction = stored.direction
        self._clean: list[tuple[Prompt, Indices]] = []

    def _add_question(self, question: Question) -> None:
        super()._add_question(question)
        clean = Trial.from_prompt(self.context.encoder.encode(question, QUESTION_FIRST))
        self._clean.append((clean.prompt, self._add_output(clean.sequence)[1]))

    def launch(self) -> dict[str, Tensor]:
        readout = self.context.readout
        shape = (len(readout.decoder.blocks), readout.decoder.config.hidden_size)
        directions = {t: np.broadcast_to(v, shape) for t, v in self._direction.vectors.items()}
        output = self._forward([probe.Probe(self._clean, directions)])
        return output.readings | {"logits": readout.compute_logits(output.normed)}

    def collect(self, outputs: Arrays) -> BatchResult:
        table = super().collect(outputs).tables[TRANSFER.name]
        prompts = [prompt for prompt, _ in self._clean]
        picks = probe.find_picks(prompts, outputs[probe.SCORES])[:, self._direction.location.layer]
        pick_by_id = dict(zip((p.question.id for p in prompts), picks.tolist(), strict=True))
        picked = pa.array([pick_by_id[id] for id in table["question_id"].to_pylist()])
        return BatchResult({TRANSFER.name: table.append_column("picked", picked)})
