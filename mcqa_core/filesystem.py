"""Atomic writes, and signatures that detect a changed file."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class FileSignature(NamedTuple):
    """Changes with a file's content or permissions. `cp -p` preserves mtime, but never ctime."""

    path: Path
    size: int
    mtime_ns: int
    ctime_ns: int


def read_file_signature(path: Path) -> FileSignature:
    status = path.stat()
    return FileSignature(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a directory. On success, fsync and rename it to `path`.

    It lies in a hidden staging directory, whose removal also cleans up sidecar files and whatever
    a killed process left. Concurrent writers of one `path` need a lock.
    """
    staging_directory = path.with_name(f".{path.name}.tmp")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        yield (temporary_path := staging_directory / path.name)
        for file_path in filter(Path.is_file, staging_directory.rglob("*")):
            with file_path.open("r+b") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
