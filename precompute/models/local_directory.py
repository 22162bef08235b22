"""A model in a local directory, which a trainer may overwrite at any time."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mcqa_core.errors import UserError
from mcqa_core.filesystem import FileSignature, read_file_signature
from mcqa_core.paths import get_cache_directory
from mcqa_core.store.locking import create_lock
from precompute.models.repository import ADAPTER_CONFIG, CONFIG, Repository

_HASHED_PATTERNS = (
    *("*config.json", "*.index.json", "*token*", "chat_template*", "vocab*", "merges*"),
    *("model*.safetensors", "pytorch_model*.bin", "adapter_model.*"),
)
_MIN_CACHED_BYTES = 10**7
# Some file systems have 1 s timestamps, so a newer file could change and keep its signature.
_MIN_CACHED_AGE_SECONDS = 2


class LocalDirectory(Repository):
    def __init__(self, directory: Path, *, ignore_adapter: bool = False) -> None:
        self.directory = directory.resolve()
        self.name = self.directory.name
        if not (self.fetch_file(CONFIG) or self.fetch_file(ADAPTER_CONFIG)):
            raise UserError(f"{directory} has no {CONFIG}. Give a directory from save_pretrained.")
        self.is_adapter = not ignore_adapter and bool(self.fetch_file(ADAPTER_CONFIG))
        self._signatures = self._read_signatures()

    def find_full_model(self) -> LocalDirectory | None:
        """The full model that is saved in this directory, apart from any adapter beside it."""
        model = LocalDirectory(self.directory, ignore_adapter=True)
        return model if model.fetch_file(CONFIG) and model._list_weight_files() else None

    def fetch_file(self, name: str) -> Path | None:
        return path if (path := self.directory / name).is_file() else None

    def has_changed(self) -> bool:
        try:
            return self._read_signatures() != self._signatures
        except OSError, UserError:  # a save is in progress
            return True

    def compute_revision(self) -> str:
        """A hash of the weights, configuration and tokenizer."""
        try:
            with ThreadPoolExecutor() as executor:
                digests = executor.map(_get_digest, self._signatures)
                return f"sha256:{hashlib.sha256(b''.join(digests)).hexdigest()}"
        except OSError as error:
            raise UserError(f"The files of {self.name} cannot be read: {error}") from error

    def _read_signatures(self) -> list[FileSignature]:
        paths = {path for pattern in _HASHED_PATTERNS for path in self.directory.glob(pattern)}
        paths |= {self.directory / name for name in self._list_weight_files()}
        return [read_file_signature(path) for path in sorted(paths) if path.is_file()]


def _get_digest(signature: FileSignature) -> bytes:
    """A large file is hashed once per signature, across all processes."""
    path, size, _, ctime_ns = signature
    if size >= _MIN_CACHED_BYTES and time.time() - ctime_ns / 1e9 > _MIN_CACHED_AGE_SECONDS:
        key = hashlib.sha256(repr(signature).encode()).hexdigest()
        cache_file = get_cache_directory() / "digests" / key
        # The cache may be read-only, or its lock service unavailable.
        with suppress(OSError), create_lock(cache_file.with_suffix(".lock")):
            if cache_file.is_file() and len(digest := cache_file.read_bytes()) == 32:
                return digest
            digest = _hash_file(path)
            if read_file_signature(path) == signature:
                cache_file.write_bytes(digest)
            return digest
    return _hash_file(path)


def _hash_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
