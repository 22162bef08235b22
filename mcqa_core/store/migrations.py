"""Present a file of an older format as the current one. Applied once, when the file is opened.

A rewritten file gets the current `format_version` but keeps its tables as they were stored, so
tables are recognized by their content. Tables and columns that are merely absent need no migration.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mcqa_core.store.causal_schema import MARK, PROBE, STEERING
from mcqa_core.store.record import LLM_INT8
from mcqa_core.store.schema import Table


@dataclass(frozen=True)
class Migration:
    """How a file's tables differ from the current format's. The defaults are no difference."""

    table_queries: dict[Table, str] = field(default_factory=dict)
    """SQL that yields a table's current form. `{}` is its stored form."""
    scanned_all_sites: bool = True
    """False if steering was tried at the newlines only, so that other sites are untested."""
    max_patched_heads: int | None = None
    """The limit that applied, where `patching.listed` was not stored."""


_FORMAT_1_CAUSAL_TESTS = Migration(
    table_queries={
        STEERING: "SELECT * REPLACE ('newline' AS site) FROM {}",
        PROBE: "FROM {} WHERE half = 'report'",
    },
    scanned_all_sites=False,
    max_patched_heads=16,
)


def select_migration(has_rows: Callable[[Table], bool]) -> Migration:
    """Since format 2, the causal tests store their direction in `MARK`."""
    is_format_1 = has_rows(STEERING) and not has_rows(MARK)
    return _FORMAT_1_CAUSAL_TESTS if is_format_1 else Migration()


def migrate_record(record: dict[str, Any], format_version: int) -> dict[str, Any]:
    settings = record["settings"]
    if format_version == 1 and settings["precision"] == "8bit":
        return record | {"settings": settings | {"quantization": LLM_INT8}}
    return record
