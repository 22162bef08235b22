"""Find the results files, and order their runs for display."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pandas as pd

from mcqa_core.analysis.accuracy import THRESHOLD
from mcqa_core.analysis.floor import is_control, select_control
from mcqa_core.analysis.lists import MEASURED
from mcqa_core.causal import key_figures
from mcqa_core.causal.claims import CLAIMS
from mcqa_core.filesystem import FileSignature, read_file_signature
from mcqa_core.paths import DATA, UserPath, expand_user_path
from mcqa_core.run import Run
from mcqa_core.store.progress import Progress, list_unfinished_runs
from mcqa_core.store.reader import RunReader, create_access_error
from mcqa_core.store.record import RunRecord
from mcqa_core.store.run_data import RunData
from mcqa_core.summaries import RunSummary, VerdictSummary, load_summaries

RESULTS_VARIABLE = "MCQA_LENS_RESULTS"
SHIPPED = DATA / "results"


@dataclass(frozen=True)
class Entry:
    signature: FileSignature
    record: RunRecord
    accuracy: dict[str, float]
    """For each of the compared formats."""
    priority: int
    """The index of its location among those that the catalog read."""

    @property
    def domain(self) -> str:
        return self.record.settings.dataset.name

    @property
    def model(self) -> str:
        """A short name of the weights, without their precision."""
        model = self.record.settings.model
        return " + ".join(name.rpartition("/")[2] for name in (model.name, model.adapter) if name)

    def open(self) -> Run:
        return _open_cached(self.signature)


@dataclass(frozen=True)
class Catalog:
    entries: dict[str, Entry]
    """By run id. The first is the default run."""
    skipped: list[str]
    """The error message of each file that could not be read."""
    unfinished: list[Progress]

    def get_names(self) -> dict[str, str]:
        """Each run's name by id. Duplicate names get a prefix of the id."""
        counts = Counter(entry.record.name for entry in self.entries.values())
        return {
            id: entry.record.name + (f" · {id[:6]}" if counts[entry.record.name] > 1 else "")
            for id, entry in self.entries.items()
        }

    def find_same_model(self, record: RunRecord) -> list[Entry]:
        """The other runs of the same weights, those in the same precision first."""
        settings, others = record.settings, (e for id, e in self.entries.items() if id != record.id)
        matches = (entry for entry in others if entry.record.settings.model == settings.model)
        return sorted(matches, key=lambda e: e.record.settings.precision != settings.precision)

    def sort_by_similarity(self, record: RunRecord) -> list[str]:
        """The ids of the other runs, the most similar to `record` first."""

        def list_differences(id: str) -> tuple[bool, ...]:
            a, b = record.settings, self.entries[id].record.settings
            return (
                a.model.shape != b.model.shape,
                a.dataset.name != b.dataset.name,
                a.model != b.model,
            )

        return sorted((id for id in self.entries if id != record.id), key=list_differences)

    def find_control(self, record: RunRecord) -> RunData | None:
        """The same model's line-label run that comes closest to giving its overlap a floor."""
        controls = (e.open() for e in self.find_same_model(record) if is_control(e.record))
        return select_control(record, controls)

    def accuracy(self) -> pd.DataFrame:
        """run_id, name, model, domain, question-first, options-first, n, source."""
        rows = [
            {"run_id": id, "name": entry.record.name}
            | {"model": " · ".join((entry.model, *entry.record.settings.name_parts[2:]))}
            | {"domain": entry.domain, **entry.accuracy}
            | {"n": entry.record.settings.dataset.questions, "source": MEASURED}
            for id, entry in self.entries.items()
        ]
        return pd.DataFrame(rows).sort_values("model", kind="stable")

    def verdicts(self) -> pd.DataFrame:
        """run_id, name, overlap, and each claim's outcome. Control runs have no claims to test."""
        names = self.get_names()
        entries = sorted(self.entries.values(), key=lambda e: (not e.record.causal, e.record.name))
        ids = {e.signature: e.record.id for e in entries if not is_control(e.record)}
        rows = [
            (ids[signature], names[ids[signature]], summary.overlap, *summary.outcomes.values())
            for signature, summary in load_summaries(VerdictSummary, ids).items()
            if not isinstance(summary, str)
        ]
        columns = ["run_id", "name", "overlap", *(claim.name for claim in CLAIMS)]
        return pd.DataFrame(rows, columns=columns).astype({"overlap": float})

    def get_key_figures(self) -> pd.DataFrame:
        """run_id, name, claim, measure, condition, value, low, high: what the Overview charts."""
        rows = [
            (id, name, *row)
            for id, name in self.get_names().items()
            for row in key_figures.tabulate_key_figures(self.entries[id].open()).to_numpy()
        ]
        return pd.DataFrame(rows, columns=["run_id", "name", *key_figures.COLUMNS])


def list_default_locations() -> list[UserPath]:
    """The paths in $MCQA_LENS_RESULTS, or else ./results; then the shipped results."""
    paths = [path for path in os.environ.get(RESULTS_VARIABLE, "").split(os.pathsep) if path]
    return [*(paths or ["results"]), SHIPPED]


def read_catalog(locations: UserPath | Iterable[UserPath] | None = None) -> Catalog:
    """The runs in some directories and files. An unreadable file is reported in `skipped`."""
    if locations is None:
        locations = list_default_locations()
    elif isinstance(locations, str) or not isinstance(locations, Iterable):
        locations = [locations]
    priorities: dict[FileSignature, int] = {}
    skipped, unfinished = [], []
    for priority, location in enumerate(map(expand_user_path, locations)):
        try:
            paths = _list_results_files(location)
            unfinished += list_unfinished_runs(location)
        except OSError as error:
            skipped.append(str(create_access_error(location, error)))
            continue
        for path in paths:
            try:
                priorities.setdefault(read_file_signature(path), priority)
            except OSError as error:
                skipped.append(str(create_access_error(path, error)))
    entries: dict[str, Entry] = {}
    for signature, summary in load_summaries(RunSummary, priorities).items():
        if isinstance(summary, str):
            skipped.append(summary)
        else:
            entry = Entry(signature, summary.record, dict(summary.accuracy), priorities[signature])
            entries.setdefault(entry.record.id, entry)
    return Catalog(_sort_entries(entries), skipped, unfinished)


@lru_cache(maxsize=64)
def _open_cached(signature: FileSignature) -> Run:
    return Run(RunReader.attach(signature.path), signature.path)


def _list_results_files(location: Path) -> list[Path]:
    try:  # `glob` and `is_dir` would hide a PermissionError
        return sorted(path for path in location.iterdir() if path.match("[!.]*.duckdb"))
    except NotADirectoryError, FileNotFoundError:
        return [location] if location.is_file() or location.suffix == ".duckdb" else []


def _sort_entries(entries: dict[str, Entry]) -> dict[str, Entry]:
    """By location, and within one by how many of the dashboard's analyses a run supports."""
    controlled = {e.record.settings.model for e in entries.values() if is_control(e.record)}

    def get_sort_key(entry: Entry) -> tuple[float, ...]:
        settings, min_accuracy = entry.record.settings, min(entry.accuracy.values())
        return (
            entry.priority,
            is_control(entry.record),
            min_accuracy < THRESHOLD,
            entry.record.circuit is None,
            entry.record.causal is None,
            settings.model not in controlled,
            not settings.has_text,
            -round(min_accuracy, 1),
            -settings.dataset.questions,
            -min_accuracy,
        )

    return {entry.record.id: entry for entry in sorted(entries.values(), key=get_sort_key)}
