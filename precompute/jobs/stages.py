"""Run a stage's questions in batches, into memory or a journal, overlapping host and device."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Question
from precompute.engine.budgets import get_batch_tokens
from precompute.engine.decoder import Decoder
from precompute.engine.transfer import HostTransfer
from precompute.garbage_collection import raise_collection_threshold
from precompute.jobs.journal import InMemoryJournal, Journal, StageState
from precompute.models.devices import is_out_of_memory
from precompute.passes.step import Step
from precompute.terminal import open_progress_bar


class Stages:
    """Runs the stages of one pass, and records what they cost."""

    def __init__(
        self,
        decoder: Decoder,
        directory: Path | None = None,
        report_progress: Callable[[str, int, int], None] | None = None,
    ) -> None:
        """`report_progress` gets a stage's title, its finished questions, and their total."""
        self._batch_tokens = get_batch_tokens(decoder)
        self._directory = directory
        self._report_progress = report_progress
        self._states: list[StageState] = []

    @raise_collection_threshold()
    def __call__(
        self, name: str, title: str, questions: Sequence[Question], create_step: Callable[[], Step]
    ) -> InMemoryJournal:
        journal = Journal(self._directory / name) if self._directory else InMemoryJournal()
        with open_progress_bar(title, len(questions)) as show_progress:
            for question_count in _run_batches(journal, questions, create_step, self._batch_tokens):
                show_progress(question_count)
                if self._report_progress:
                    self._report_progress(title, question_count, len(questions))
        self._states.append(journal.state)
        return journal

    @property
    def seconds(self) -> float:
        return sum(state.seconds for state in self._states)

    @property
    def notes(self) -> list[str]:
        sizes = filter(None, (state.reduced_batch_tokens for state in self._states))
        return [f"Memory ran out, so batches were shrunk to about {size} tokens." for size in sizes]


class _LaunchedBatch(NamedTuple):
    step: Step
    transfer: HostTransfer
    stop: int
    """The index after its last question."""
    reduced_tokens: int | None


def _run_batches(
    journal: InMemoryJournal,
    questions: Sequence[Question],
    create_step: Callable[[], Step],
    batch_tokens: int,
) -> Iterator[int]:
    """Measures the questions that `journal` lacks, and yields the number that are finished.

    A batch is awaited only after the next is launched, so the device always has work queued.
    """
    start, reduced_tokens = journal.state.question_count, journal.state.reduced_batch_tokens
    clock_origin = perf_counter() - journal.state.seconds
    pending: list[_LaunchedBatch] = []
    yield start
    while start < len(questions):
        step = create_step()
        step.restore(journal.totals)
        stop = _fill_batch(step, questions, start, batch_tokens, reduced_tokens)
        try:
            pending.append(_LaunchedBatch(step, HostTransfer(step.launch()), stop, reduced_tokens))
            start = stop
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if stop == start + 1:
                raise UserError(
                    f"Memory ran out on question {questions[start].id} alone. Free some memory "
                    "and repeat the command, or use a lower --precision."
                ) from error
            failed_tokens = min(step.token_count, reduced_tokens or batch_tokens)
            reduced_tokens = max(1, failed_tokens // 2)
        while pending and (
            len(pending) > 1 or start == len(questions) or pending[0].transfer.is_complete
        ):
            batch = pending.pop(0)
            result = batch.step.collect(batch.transfer.wait())
            seconds = perf_counter() - clock_origin
            journal.commit(result, StageState(batch.stop, seconds, batch.reduced_tokens))
            yield batch.stop


def _fill_batch(
    step: Step,
    questions: Sequence[Question],
    start: int,
    batch_tokens: int,
    reduced_tokens: int | None,
) -> int:
    """Adds questions from `start` until the batch is full. Returns the index after the last."""
    step.add(questions[start])
    for index in range(start + 1, len(questions)):
        previous, question = questions[index - 1 : index + 1]
        if question.examples != previous.examples:
            return index  # only the examples that open a batch are in the prefix cache
        # A batch may overflow to compute shared tokens once.
        overflow = max(
            step.max_set_overflow * (question.set_id == previous.set_id),
            step.max_passage_overflow
            * bool(question.passage and question.passage == previous.passage),
        )
        if step.token_count >= (reduced_tokens or batch_tokens + overflow):
            return index
        step.add(question)
    return len(questions)
