"""Run the passes of a job, and turn their results into a run's record and tables."""

from collections.abc import Sequence
from datetime import UTC, datetime

from mcqa_core.prompts.formats import FORMATS
from mcqa_core.questions.model import Question
from mcqa_core.run import Run
from mcqa_core.store.record import CausalRecord, RunRecord
from mcqa_core.store.schema import Tables
from precompute.engine.decoder import Decoder
from precompute.engine.readout import Readout
from precompute.garbage_collection import raise_collection_threshold
from precompute.jobs.added_passes import PlannedPass, get_recorded_options
from precompute.jobs.job import Job, create_main_input
from precompute.jobs.stages import Stages
from precompute.models.devices import describe_device
from precompute.passes.attribution.plan import run_main_pass
from precompute.passes.reasoning.generation import generate_reasoning
from precompute.passes.reasoning.trials import measure_reasoning
from precompute.passes.step import PassContext


def measure_in_memory(job: Job, decoder: Decoder) -> Run:
    record, tables = compute_main_results(job, decoder, Stages(decoder))
    for added_pass in job.added_passes:
        record, added = compute_added_results(job, decoder, Stages(decoder), added_pass, record)
        tables = {**tables, **added}
    return Run.from_tables(record, tables)


@raise_collection_threshold()
def compute_main_results(job: Job, decoder: Decoder, stages: Stages) -> tuple[RunRecord, Tables]:
    context, main_input = _create_context(job, decoder, stages), job.main_input
    if job.request.reasoning_tokens:
        questions = complete_questions(job, decoder, stages)
        main_input = create_main_input(job.encoder.encode_all(questions, FORMATS))
    results = [run_main_pass(main_input, job.settings, context)]
    if job.settings.reasoning:
        results.append(measure_reasoning(main_input.questions, job.settings.has_text, context))
    devices = dict.fromkeys(str(block.device) for block in decoder.blocks)
    record = RunRecord(
        id=job.id,
        name=job.name,
        created=datetime.now(UTC).replace(microsecond=0),
        command=job.format_command(),
        device=", ".join(map(describe_device, devices)),
        seconds=stages.seconds,
        notes=(
            *job.dataset.notes,
            *(note for result in results for note in result.notes),
            *stages.notes,
        ),
        settings=job.settings,
        asked_revision=job.requested_revision,
    )
    return record, {table: rows for result in results for table, rows in result.tables.items()}


def complete_questions(job: Job, decoder: Decoder, stages: Stages) -> Sequence[Question]:
    """The job's questions in measuring order, with the reasoning of `--reasoning-tokens`."""
    questions, token_limit = job.main_input.questions, job.request.reasoning_tokens
    if not token_limit:
        return questions
    return generate_reasoning(questions, token_limit, _create_context(job, decoder, stages))


@raise_collection_threshold()
def compute_added_results(
    job: Job, decoder: Decoder, stages: Stages, added_pass: PlannedPass, record: RunRecord
) -> tuple[RunRecord, Tables]:
    """`record` with an entry for `added_pass`, and that pass's tables."""
    name, limit, run_pass, inputs = added_pass
    result = run_pass(_create_context(job, decoder, stages))
    entry = CausalRecord(limit=limit, skipped=result.skipped, seconds=stages.seconds, inputs=inputs)
    notes = tuple(dict.fromkeys((*record.notes, *result.notes, *stages.notes)))
    record = record.model_copy(update={name: entry, "notes": notes})
    command = job.format_command(**get_recorded_options(record))
    return record.model_copy(update={"command": command}), result.tables


def _create_context(job: Job, decoder: Decoder, stages: Stages) -> PassContext:
    return PassContext(Readout(decoder, job.label_tokens), job.encoder, job.request.seed, stages)
