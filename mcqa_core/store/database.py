"""DuckDB helpers of the reader and the writer. A run is attached as the database `results`."""

from collections.abc import Iterable
from itertools import batched
from pathlib import Path

import duckdb
import pyarrow as pa

from mcqa_core.store.schema import FORMAT_VERSION, HEADER, Tables

Connection = duckdb.DuckDBPyConnection
_CHUNKS_PER_INSERT = 8  # a statement takes over a millisecond, and its chunks are all in memory


def create_connection() -> Connection:
    """Without extensions or worker threads, as a dashboard keeps many connections open."""
    extensions = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    # `write_atomically` syncs a finished file, so DuckDB need not.
    return duckdb.connect(
        config={**extensions, "threads": 1, "async_threads": 0, "fsync_mode": "none"}
    )


def create_restricted_connection(
    readable_paths: Iterable[Path], output_directory: Path | None = None
) -> Connection:
    """It can access only `readable_paths` and `output_directory`, and cannot be reconfigured."""
    paths = [f"{path.resolve()}{suffix}" for path in readable_paths for suffix in ("", ".wal")]
    directory = quote_literal(output_directory.resolve()) if output_directory else ""
    return create_connection().execute(
        f"SET allowed_paths = [{', '.join(map(quote_literal, paths))}];"
        f"SET allowed_directories = [{directory}];"
        "SET enable_external_access = false; SET lock_configuration = true"
    )


def quote_literal(value: object) -> str:
    """For statements in which DuckDB takes no parameter."""
    return "'" + str(value).replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def create_tables(connection: Connection, record_json: str, tables: Tables) -> None:
    header = pa.table({"format_version": [FORMAT_VERSION], "record": [record_json]})
    for table, chunks in {HEADER: [header], **tables}.items():
        name = f"results.{quote_identifier(table.name)}"
        columns = (f"{quote_identifier(column)} {kind}" for column, kind in table.columns.items())
        connection.execute(f"CREATE OR REPLACE TABLE {name} ({', '.join(columns)})")
        for group in batched(filter(len, chunks), _CHUNKS_PER_INSERT, strict=False):
            connection.register("chunk", pa.concat_tables(group, promote_options="permissive"))
            connection.execute(f"INSERT INTO {name} BY NAME FROM chunk")
            connection.unregister("chunk")
