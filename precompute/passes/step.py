"""A pass runs stages, and a stage is a sequence of steps of one batch each.

A pass is a function from a `PassContext` to a `PassResult`. It never sees a file, so the same code
runs in a notebook's memory and through the journal that lets a command resume.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa
from torch import Tensor

from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.questions.model import Question
from mcqa_core.store.schema import Tables
from precompute.engine.activations import ActivationHook, Indices
from precompute.engine.batch import Batch
from precompute.engine.forward import Output, forward
from precompute.engine.prefix_cache import PrefixCache, create_batch, select_long_prefixes
from precompute.engine.readout import Readout
from precompute.engine.sequences import TokenSequence
from precompute.engine.transfer import Arrays
from precompute.tokenizing import PromptEncoder

Totals = dict[str, np.ndarray]


@dataclass(frozen=True)
class BatchResult:
    tables: dict[str, pa.Table] = field(default_factory=dict)
    """New rows, by table name."""
    totals: Totals = field(default_factory=dict)
    """Arrays to sum over all batches."""
    state: Totals = field(default_factory=dict)
    """Arrays that replace their earlier values in the stage's totals, such as an optimizer's."""


class StageResult(Protocol):
    totals: Totals

    def read_table(self, name: str) -> Iterator[pa.Table]:
        """The table's rows, one chunk per batch."""


class StageRunner(Protocol):
    def __call__(
        self, name: str, title: str, questions: Sequence[Question], create_step: Callable[[], Step]
    ) -> StageResult:
        """Runs `questions` in batches. `name` keys the stage on disk, and `title` is displayed."""


@dataclass(frozen=True)
class PassContext:
    readout: Readout
    encoder: PromptEncoder
    seed: int
    run_stage: StageRunner

    @cached_property
    def prefix_cache(self) -> PrefixCache:
        return PrefixCache(self.readout.decoder)


@dataclass(frozen=True)
class PassResult:
    tables: Tables
    skipped: dict[str, str] = field(default_factory=dict)
    """Each test that was left out, with the reason."""
    notes: tuple[str, ...] = ()
    """Warnings for the run's record."""


class Step(ABC):
    """One batch. The next step is built and launched before this one's results are collected."""

    formats: Sequence[str] = COMPARED_FORMATS
    """Those whose long shared prefixes come from the prefix cache."""
    max_set_overflow = 2048
    """Tokens by which the batch may exceed its budget to keep an option set whole."""
    max_passage_overflow = 8192
    """The same for the questions of one passage."""

    def __init__(self, context: PassContext) -> None:
        self.context = context
        self.batch = Batch()
        self._prefixes: list[Indices] = []
        self._output_tokens: list[int] = []

    @property
    def token_count(self) -> int:
        """What counts against the batch's token budget."""
        return self.batch.uncached_count

    def restore(self, totals: Totals) -> None:  # noqa: B027
        """Gets the totals of the stage's finished batches, to resume from a `BatchResult.state`."""

    def add(self, question: Question) -> None:
        if not self.batch:
            self._prefixes = select_long_prefixes(self._list_prefixes(question))
            self.batch = create_batch(self._prefixes)
        self._add_question(question)

    def _list_prefixes(self, question: Question) -> list[Indices]:
        """The token ids that `question` shares with those that have the same examples."""
        prompts = self.context.encoder.encode_formats(question, self.formats)
        return [prompt.ids[: prompt.prefix_length] for prompt in prompts]

    @abstractmethod
    def _add_question(self, question: Question) -> None: ...

    @abstractmethod
    def launch(self) -> dict[str, Tensor]:
        """Queues the batch's work on the device, without waiting for it."""

    @abstractmethod
    def collect(self, outputs: Arrays) -> BatchResult:
        """`outputs` are the tensors of `launch`, on the host."""

    def _add_output(self, sequence: TokenSequence) -> tuple[int, Indices]:
        """Returns the row of its prediction in `Output.normed`, and its tokens."""
        tokens = self.batch.add(sequence)
        self._output_tokens.append(tokens.item(-1))
        return len(self._output_tokens) - 1, tokens

    def _forward(
        self, hooks: Sequence[ActivationHook] = (), layer_count: int | None = None
    ) -> Output:
        # The prefix cache has only keys and values.
        if self._prefixes and (
            min(self._output_tokens) < self.batch.cached_count
            or self.batch.intervenes_on_cached_tokens()
        ):
            self._prefixes, self.batch.cached_count = [], 0
        return forward(
            self.context.readout.decoder,
            self.batch,
            self._output_tokens,
            hooks,
            cached_layers=self.context.prefix_cache.get_layers(self._prefixes),
            layer_count=layer_count,
        )
