"""A cache of per-file summaries, in memory and as JSON in the user's cache directory."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

from cachelib import BaseCache, FileSystemCache, NullCache
from cachelib.serializers import JSONSerializer
from cachetools import LRUCache
from pydantic import BaseModel

from mcqa_core.filesystem import FileSignature

_MAX_ENTRIES = 8192


def hash_source_code(package: Path) -> str:
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


CODE_DIGEST = hash_source_code(Path(__file__).parent)
"""Part of every key, so that a code change invalidates all entries. Of the code as imported."""


class _JsonFileCache(FileSystemCache):
    # Never the default, pickle: write access to the directory would allow code execution.
    serializer = JSONSerializer()  # type: ignore[assignment]


class SummaryCache:
    def __init__(self, directory: Path) -> None:
        self._memory: LRUCache[str, BaseModel] = LRUCache(_MAX_ENTRIES)
        self._lock = Lock()
        self._disk: BaseCache = NullCache()
        with suppress(OSError):  # without a disk cache, a start is only slower
            directory.mkdir(parents=True, exist_ok=True, mode=0o700)
            directory.touch()  # raises if the directory is not writable
            self._disk = _JsonFileCache(str(directory), _MAX_ENTRIES, 90 * 24 * 3600)

    def get[T: BaseModel](self, kind: type[T], signature: FileSignature) -> T | None:
        key = repr((CODE_DIGEST, kind.__name__, signature))
        with self._lock, suppress(ValueError):
            if not isinstance(summary := self._memory.get(key), kind):
                summary = self._memory[key] = kind.model_validate_json(self._disk.get(key) or "")
            return summary
        return None

    def put(self, signature: FileSignature, summary: BaseModel) -> None:
        key = repr((CODE_DIGEST, type(summary).__name__, signature))
        self._disk.set(key, summary.model_dump_json())
        with self._lock:
            self._memory[key] = summary


open_summary_cache = cache(SummaryCache)
