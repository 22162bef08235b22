"""Query a run's tables without trusting them.

A DuckDB file can contain views that read local files, and macros that shadow SQL functions. So it
is attached to a restricted in-memory database and never made the default one, and only the stored
columns of base tables are read.
"""

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import Any, Self

import duckdb
import pyarrow as pa

from mcqa_core.errors import UserError
from mcqa_core.filesystem import FileSignature, read_file_signature
from mcqa_core.store.database import (
    Connection,
    create_restricted_connection,
    create_tables,
    quote_identifier,
    quote_literal,
)
from mcqa_core.store.migrations import migrate_record, select_migration
from mcqa_core.store.record import RunRecord
from mcqa_core.store.schema import FORMAT_VERSION, HEADER, MAIN_TABLES, Table, Tables

_COMPUTED = "computed"
"""The type given to a view's column or a generated one. It matches no declared type."""
_LOCK_ERROR = re.compile("Could not set lock|already open|used by another process")


class RunReader:
    """The immutable record and tables of a run, in a file or in memory."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.name = name
        self._connection = connection
        self._columns = self._read_columns()
        try:
            self.stored_record = self._read_stored_record()
            """The record as JSON data, including the fields that this release does not know."""
            self.record = RunRecord.model_validate(self.stored_record, extra="ignore")
        except (ValueError, LookupError, TypeError) as error:
            raise create_damage_error(name, "its run record is not valid") from error
        self.migration = select_migration(self._has_rows)
        self.main_sources = {table.name: self.build_source(table) for table in MAIN_TABLES}

    @classmethod
    def open(cls, path: Path) -> Self:
        reader = cls.attach(path)
        reader.verify()
        return cls.attach(path, reader._connection)  # evicts the file from DuckDB's buffer pool

    @classmethod
    def attach(cls, path: Path, connection: Connection | None = None) -> Self:
        """Open without `verify`. A restricted `connection` can be reused, one file at a time."""
        _check_readable(path)
        connection = connection or create_restricted_connection([path])
        try:
            connection.execute(
                "DETACH DATABASE IF EXISTS results;"
                f"ATTACH {quote_literal(path.resolve())} AS results (TYPE duckdb, READ_ONLY)"
            )
        except duckdb.Error as error:
            if _LOCK_ERROR.search(str(error)):
                raise UserError(
                    f"{path.name} is open for writing in another program, such as a notebook. "
                    "Close it there, or open it there with read_only=True."
                ) from error
            raise create_damage_error(path.name, "DuckDB cannot open it") from error
        return cls(connection, path.name)

    @classmethod
    def from_tables(cls, record: RunRecord, tables: Tables) -> Self:
        connection = create_restricted_connection([]).execute("ATTACH ':memory:' AS results")
        create_tables(connection, record.model_dump_json(), tables)
        return cls(connection, record.name)

    def verify(self) -> None:
        """Read every value, as DuckDB checks a block's checksum only when it reads the block."""
        for table in self.read_stored_tables():
            self.query(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {self._select_stored(table)}")

    def close(self) -> None:
        self._connection.close()

    def has_table(self, table: Table) -> bool:
        return table.name in self._columns

    def build_source(self, table: Table) -> str:
        """A subquery of `table` after migration: its declared columns, and `rowid` for order."""
        source, migration = self._select_stored(table), self.migration.table_queries.get(table)
        return f"({migration.format(source)})" if migration else source

    def query(self, sql: str, *parameters: object) -> pa.Table:
        with self._open_cursor() as cursor:
            return cursor.sql(sql, params=parameters).to_arrow_table()

    def read_stored_tables(self) -> Tables:
        """All tables but the header, known or not, without migration. Each is read lazily."""
        tables = (
            Table(name, {column: kind for column, kind in columns.items() if kind != _COMPUTED})
            for name, columns in self._columns.items()
        )
        return {t: self._read_chunks(t) for t in tables if t.columns and t.name != HEADER.name}

    @contextmanager
    def _open_cursor(self) -> Iterator[Connection]:
        """One cursor per query, as callers may be in different threads."""
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except duckdb.OutOfMemoryException, duckdb.ProgrammingError, duckdb.PermissionException:
            raise  # not caused by the file
        except (duckdb.Error, OSError) as error:  # Arrow re-raises DuckDB's errors as OSError
            raise create_damage_error(self.name, "part of it cannot be read") from error

    def _has_rows(self, table: Table) -> bool:
        sql = f"SELECT rowid FROM {self._select_stored(table)} LIMIT 1"
        return self.has_table(table) and len(self.query(sql)) > 0

    def _read_chunks(self, table: Table) -> Iterator[pa.Table]:
        with self._open_cursor() as cursor:
            rows = cursor.sql(f"SELECT * EXCLUDE (rowid) FROM {self._select_stored(table)}")
            for batch in rows.to_arrow_reader(256):
                yield pa.Table.from_batches([batch])

    def _select_stored(self, table: Table) -> str:
        stored = self._columns.get(table.name, {})
        is_view = set(stored.values()) == {_COMPUTED}
        if is_view or any(stored.get(name, kind) != kind for name, kind in table.columns.items()):
            raise create_damage_error(self.name, f"its table {table.name} has been altered")
        columns = ", ".join(
            ("" if name in stored else f"NULL::{kind} AS ") + quote_identifier(name)
            for name, kind in table.columns.items()
        )
        if not stored:
            return f"(SELECT {columns}, 0 AS rowid LIMIT 0)"
        return f"(SELECT {columns}, rowid FROM results.{quote_identifier(table.name)})"

    def _read_columns(self) -> dict[str, dict[str, str]]:
        columns = self.query(
            """SELECT c.table_name, column_name, data_type,
                      t.table_oid IS NULL OR is_generated AS computed
               FROM duckdb_columns() c LEFT JOIN duckdb_tables() t USING (database_name, table_oid)
               WHERE database_name = 'results' AND c.schema_name = 'main'
               ORDER BY c.table_name, column_index"""
        )
        tables: dict[str, dict[str, str]] = {}
        for row in columns.to_pylist():
            kind = _COMPUTED if row["computed"] else row["data_type"]
            tables.setdefault(row["table_name"], {})[row["column_name"]] = kind
        return tables

    def _read_stored_record(self) -> dict[str, Any]:
        rows = self.query(f"FROM {self._select_stored(HEADER)} LIMIT 2").to_pylist()
        if len(rows) != 1 or None in rows[0].values():
            raise create_damage_error(self.name, "it has no run record")
        if (version := rows[0]["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{self.name} has results format {version}, and this mcqa-lens reads up to "
                f"{FORMAT_VERSION}. Upgrade mcqa-lens to open it."
            )
        return migrate_record(json.loads(rows[0]["record"]), version)


def read_record(path: Path) -> RunRecord:
    """The record of a results file. Closes the file, and verifies each version of it once."""
    return read_metadata(path).record


def read_metadata(path: Path) -> RunReader:
    """As `read_record`, but the closed reader, which also knows the stored record and tables."""
    _check_readable(path)
    return _verify_file(read_file_signature(path))


@lru_cache(1)
def _verify_file(signature: FileSignature) -> RunReader:
    with closing(RunReader.attach(signature.path)) as reader:
        reader.verify()
        return reader


def create_access_error(path: Path, error: OSError) -> UserError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return UserError(f"There is no results file at {path}.")
    return UserError(
        f"{path.name} cannot be read: {error.strerror}. Ask its owner to let you read it, or close "
        "any program that has it open."
    )


def create_damage_error(name: str, reason: str) -> UserError:
    return UserError(
        f"{name} is damaged or is not an mcqa-lens results file: {reason}. "
        "Copy it again, or delete it and repeat the run."
    )


def _check_readable(path: Path) -> None:
    """DuckDB raises the same exception for an inaccessible file as for a damaged one."""
    try:
        if not S_ISREG(path.stat().st_mode):
            raise FileNotFoundError(path)
        path.open("rb").close()
    except OSError as error:
        raise create_access_error(path, error) from error
