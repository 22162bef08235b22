"""What the catalog shows of each results file.

Summaries are cached by file signature. Errors are not cached, so a file reappears as soon as it
can be read.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain
from typing import Self

from pydantic import BaseModel

from mcqa_core.analysis.accuracy import find_guessed_formats
from mcqa_core.analysis.averages import compute_mean_effects
from mcqa_core.analysis.heads import DEFAULT_P, Rankings
from mcqa_core.analysis.rankings import compute_list_overlap
from mcqa_core.causal.claims import CLAIMS
from mcqa_core.causal.verdict import verdict
from mcqa_core.errors import UserError
from mcqa_core.filesystem import FileSignature
from mcqa_core.paths import get_cache_directory
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.database import create_restricted_connection
from mcqa_core.store.reader import RunReader
from mcqa_core.store.record import RunRecord
from mcqa_core.store.run_data import RunData
from mcqa_core.summary_cache import open_summary_cache

_FILES_PER_CONNECTION = 16  # creating a connection takes longer than opening a small file


class RunSummary(BaseModel):
    record: RunRecord
    accuracy: dict[str, float]

    @classmethod
    def from_reader(cls, reader: RunReader) -> Self:
        reader.verify()  # once per signature: the catalog's later reads skip it
        accuracies = RunData(reader).read_accuracies()
        return cls(record=reader.record, accuracy={f: accuracies[f] for f in COMPARED_FORMATS})


class VerdictSummary(BaseModel):
    overlap: float | None
    """None if the model guesses, as its head lists are then noise."""
    outcomes: Mapping[str, str]

    @classmethod
    def from_reader(cls, reader: RunReader) -> Self:
        run = RunData(reader)
        a, b = (Rankings(compute_mean_effects(run, f).reshape(1, -1)) for f in COMPARED_FORMATS)
        return cls(
            overlap=None if find_guessed_formats(run) else compute_list_overlap(a, b, DEFAULT_P)[0],
            outcomes=verdict(run) or {claim.name: "no verdict" for claim in CLAIMS},
        )


def load_summaries[T: (RunSummary, VerdictSummary)](
    kind: type[T], signatures: Iterable[FileSignature]
) -> dict[FileSignature, T | str]:
    """Each file's summary, or the message of the error that reading it raised."""
    cache = open_summary_cache(get_cache_directory() / "summaries")

    def summarize_files(batch: Sequence[FileSignature]) -> list[T | str]:
        paths = [signature.path for signature in batch]
        connection = create_restricted_connection(paths)
        summaries: list[T | str] = []
        for signature in batch:
            try:
                summary = kind.from_reader(RunReader.attach(signature.path, connection))
                cache.put(signature, summary)
                summaries.append(summary)
            except UserError as error:
                summaries.append(str(error))
                connection = create_restricted_connection(paths)  # a bad file can invalidate it
        connection.close()
        return summaries

    cached = {signature: cache.get(kind, signature) for signature in signatures}
    misses = [signature for signature, summary in cached.items() if summary is None]
    with ThreadPoolExecutor(min(8, os.process_cpu_count() or 1)) as executor:
        batches = executor.map(
            summarize_files, batched(misses, _FILES_PER_CONNECTION, strict=False)
        )
        computed = chain.from_iterable(batches)
        return {signature: summary or next(computed) for signature, summary in cached.items()}
