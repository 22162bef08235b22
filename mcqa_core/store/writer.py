"""Write results files atomically."""

import json
import shutil
from contextlib import closing
from pathlib import Path

from mcqa_core.filesystem import write_atomically
from mcqa_core.store.database import create_restricted_connection, create_tables, quote_literal
from mcqa_core.store.reader import RunReader, read_metadata
from mcqa_core.store.record import RunRecord
from mcqa_core.store.schema import Tables

_STORAGE_VERSION = "v1.5.0"  # DuckDB 1.5 and later open it
# Rows contain long lists, so the row group size bounds the writer's memory. An unfinished file is
# discarded, so it needs no write-ahead log.
_WRITE_OPTIONS = "ROW_GROUP_SIZE 2048, RECOVERY_MODE no_wal_writes"


def write_run(path: Path, record: RunRecord, tables: Tables) -> None:
    """Create or replace the file at `path`, with exactly these tables."""
    with write_atomically(path) as temporary_path:
        _write_tables(temporary_path, record, record.model_dump_json(), tables)


def rewrite_run(path: Path, record: RunRecord, tables: Tables | None = None) -> None:
    """Update a file's record, and add or replace `tables`. All else is unchanged."""
    stored = read_metadata(path)  # raises if the file is damaged
    log_path = Path(f"{path}.wal")  # the rows of another program that did not close the file
    with write_atomically(path) as temporary_path:
        if tables and not log_path.exists() and not any(map(stored.has_table, tables)):
            # Copying bytes is many times as fast as rows, but would retain any replaced data.
            shutil.copyfile(path, temporary_path)
            _write_tables(temporary_path, record, _merge_record(stored, record), tables)
        else:
            with closing(RunReader.attach(path)) as reader:  # Windows cannot replace an open file
                _write_updated_copy(temporary_path, reader, record, tables or {})
    log_path.unlink(missing_ok=True)


def copy_run(reader: RunReader, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        _write_updated_copy(temporary_path, reader, reader.record, {})


def _write_updated_copy(path: Path, reader: RunReader, record: RunRecord, tables: Tables) -> None:
    replaced = {table.name for table in tables}
    unchanged = {
        t: rows for t, rows in reader.read_stored_tables().items() if t.name not in replaced
    }
    _write_tables(path, record, _merge_record(reader, record), {**unchanged, **tables})


def _merge_record(reader: RunReader, record: RunRecord) -> str:
    """`record` as JSON, with the stored fields that this release does not know."""
    before, after = reader.record.model_dump(mode="json"), record.model_dump(mode="json")
    changes = {field: value for field, value in after.items() if value != before[field]}
    return json.dumps(reader.stored_record | changes, ensure_ascii=False)


def _choose_block_size(question_count: int) -> int:
    """64 bytes × `question_count`, rounded down to a power of two from 16 to 256 KiB.

    Small blocks waste less space in a small file. Large blocks are faster to compress.
    """
    return 2 ** min(max((64 * question_count).bit_length() - 1, 14), 18)


def _write_tables(path: Path, record: RunRecord, record_json: str, tables: Tables) -> None:
    """Into a new file, or into an existing one, which is not trusted."""
    options = _WRITE_OPTIONS
    if not path.exists():
        block_size = _choose_block_size(record.settings.dataset.questions)
        options += f", BLOCK_SIZE {block_size}, STORAGE_VERSION '{_STORAGE_VERSION}'"
    with create_restricted_connection([], path.parent) as connection:
        connection.execute(f"ATTACH {quote_literal(path.resolve())} AS results ({options}); BEGIN")
        create_tables(connection, record_json, tables)
        connection.execute("COMMIT; CHECKPOINT results; DETACH results")
