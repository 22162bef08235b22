"""The stages of `--diagnose`, in order."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

from mcqa_core.questions.model import Question, measuring_order
from mcqa_core.store.diagnosis_schema import CLOZE, PROBE, ROTATIONS
from precompute.passes.diagnosis import probe
from precompute.passes.diagnosis.cloze import ClozeStep
from precompute.passes.diagnosis.rotations import RotationStep
from precompute.passes.step import PassContext, PassResult


def run_diagnosis(questions: Sequence[Question], context: PassContext) -> PassResult:
    questions = [*chain.from_iterable(measuring_order(questions))]
    folds = probe.Folds.draw(questions, context.seed)
    create_fit_step = partial(probe.FoldFitStep, context, folds)
    fit_stage = context.run_stage("probe", "Fitting the probe", folds.training, create_fit_step)

    create_rotation_step = partial(RotationStep, context, fit_stage.totals[probe.DIRECTIONS])
    rotation_stage = context.run_stage("rotations", "Rotations", questions, create_rotation_step)
    cloze_stage = context.run_stage("cloze", "Cloze", questions, partial(ClozeStep, context))
    tables = {
        ROTATIONS: rotation_stage.read_table(ROTATIONS.name),
        CLOZE: cloze_stage.read_table(CLOZE.name),
    }
    if not folds.is_complete:
        reason = f"It needs at least {probe.FOLD_COUNT} option sets."
        return PassResult(tables, skipped={"probe": reason})
    projections = rotation_stage.read_table(probe.PROJECTIONS)
    return PassResult({**tables, PROBE: [probe.build_probe_table(questions, folds, projections)]})
