"""Finished batches on disk, so that a stopped run resumes after the last one.

Each batch is a directory, written under a temporary name and then renamed. Whenever the process
dies, a batch is either complete or absent.
"""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.numpy

from mcqa_core.filesystem import write_atomically
from precompute.passes.step import BatchResult, Totals

_STATE_FILE = "state.json"
_TOTALS_FILE = "totals.safetensors"


@dataclass(frozen=True)
class StageState:
    question_count: int = 0
    """Finished so far."""
    seconds: float = 0.0
    reduced_batch_tokens: int | None = None
    """The token budget, once memory has run out."""


class InMemoryJournal:
    def __init__(self) -> None:
        self.state = StageState()
        self.totals: Totals = {}
        self._tables: list[dict[str, pa.Table]] = []

    def commit(self, result: BatchResult, state: StageState) -> None:
        totals = self.totals | result.state
        totals |= {
            name: np.ascontiguousarray(self.totals.get(name, 0) + values)
            for name, values in result.totals.items()
        }
        self._store({name: table for name, table in result.tables.items() if table}, totals, state)
        self.state, self.totals = state, totals

    def read_table(self, name: str) -> Iterator[pa.Table]:
        """The table's rows, one chunk per batch."""
        return (tables[name] for tables in self._tables if name in tables)

    def _store(self, tables: dict[str, pa.Table], totals: Totals, state: StageState) -> None:
        self._tables.append(tables)


class Journal(InMemoryJournal):
    """The same on disk."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._batches = sorted(directory.glob("batch-*"))
        if self._batches:
            self.state = StageState(**json.loads((self._batches[-1] / _STATE_FILE).read_bytes()))
            self.totals = safetensors.numpy.load((self._batches[-1] / _TOTALS_FILE).read_bytes())

    def read_table(self, name: str) -> Iterator[pa.Table]:
        for batch in self._batches:
            # Not `exists`, which takes an unreadable batch for one without this table.
            if (path := batch / f"{name}.arrow") in batch.iterdir():
                yield pa.ipc.open_stream(path.read_bytes()).read_all()

    def _store(self, tables: dict[str, pa.Table], totals: Totals, state: StageState) -> None:
        batch = self._directory / f"batch-{len(self._batches):07}"
        self._directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(batch) as directory:
            directory.mkdir()
            for name, table in tables.items():
                with (
                    (directory / f"{name}.arrow").open("wb") as file,
                    pa.ipc.new_stream(file, table.schema) as writer,
                ):
                    writer.write_table(table)
            (directory / _TOTALS_FILE).write_bytes(safetensors.numpy.save(totals))
            (directory / _STATE_FILE).write_text(json.dumps(asdict(state)))
        self._batches.append(batch)
        for previous in self._batches[-2:-1]:
            (previous / _TOTALS_FILE).unlink()


def discard_journals(directory: Path) -> None:
    """Removes journals. They are renamed first, as half of one must never be resumed."""
    trash_directory = directory.with_name("discarded")
    shutil.rmtree(trash_directory, ignore_errors=True)
    if directory.exists():
        shutil.rmtree(directory.rename(trash_directory))
