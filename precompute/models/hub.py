"""A model on the Hugging Face Hub, at one commit. If the Hub fails, the cache is used."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors

from mcqa_core.errors import UserError
from precompute.models.repository import ADAPTER_CONFIG, CONFIG, Repository
from precompute.terminal import print_message

_CACHED_MODEL_TIMEOUT_SECONDS = 5
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


class HubRepository(Repository):
    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self._revision = name, revision
        self._hub_error: UserError | None = None
        """If it is set, only the cache is used."""
        self._missing_files: set[str] = set()
        self._check_connection()
        config = self.fetch_file(CONFIG) or self.fetch_file(ADAPTER_CONFIG)
        if not config:
            raise UserError(f"The Hub has no {CONFIG} for {name}. Check the name and revision.")
        self.directory = config.parent
        self.commit = self._revision = self.directory.name  # the cache names it by its commit
        self.is_adapter = bool(self.fetch_file(ADAPTER_CONFIG))

    def fetch_file(self, name: str) -> Path | None:
        if self._hub_error or self.commit:
            cached = hub.try_to_load_from_cache(self.name, name, revision=self._revision)
            if cached or self._hub_error:  # the cache also records files that a commit lacks
                return Path(cached) if isinstance(cached, str) else None
        if name not in self._missing_files:
            with self._translate_errors(optional_file=name):
                return Path(hub.hf_hub_download(self.name, name, revision=self._revision))
        return None

    def compute_revision(self) -> str:
        return str(self.commit)

    def list_weight_sizes(self) -> list[tuple[int, bool]]:
        """Each weight file's bytes, and whether it still has to be downloaded."""
        names = self._list_weight_files()
        if self._hub_error:
            return [((self.directory / name).stat().st_size, False) for name in names]
        with self._translate_errors():
            files = [
                hub.hf_hub_download(self.name, name, revision=self.commit, dry_run=True)
                for name in names
            ]
        return [(file.file_size or 0, file.will_download) for file in files]

    def _list_weight_files(self, exists: Callable[[str], object] | None = None) -> list[str]:
        """Prefers a cached weight format, and downloads at most an index."""
        names = super()._list_weight_files(self._is_cached)
        if self._hub_error and not (names and all(map(self._is_cached, names))):
            raise UserError(f"The cache lacks weights of {self.name}. {self._hub_error}")
        return names or super()._list_weight_files(self._is_on_hub)

    def _check_connection(self) -> None:
        """Sends one request, as the Hub's client would retry each file for minutes."""
        with self._translate_errors():
            is_cached = self._is_cached(CONFIG) or self._is_cached(ADAPTER_CONFIG)
        try:
            self._is_on_hub(CONFIG, _CACHED_MODEL_TIMEOUT_SECONDS if is_cached else None)
        except UserError as error:
            if not is_cached:
                raise
            self._hub_error = error
            if not hub.constants.HF_HUB_OFFLINE:
                print_message(f"Using the cached copy of {self.name}. {error}")

    def _is_on_hub(self, name: str, timeout: float | None = None) -> bool:
        url = hub.hf_hub_url(self.name, name, revision=self._revision)
        with self._translate_errors(optional_file=name):
            hub.get_hf_file_metadata(url, timeout=timeout or hub.constants.HF_HUB_ETAG_TIMEOUT)
        return name not in self._missing_files

    def _is_cached(self, name: str) -> bool:
        return isinstance(hub.try_to_load_from_cache(self.name, name, revision=self._revision), str)

    @contextmanager
    def _translate_errors(self, optional_file: str | None = None) -> Iterator[None]:
        """Raises `UserError` for a failed request, unless `optional_file` is merely missing."""
        try:
            yield
        except (OSError, httpx2.HTTPError, errors.HFValidationError) as error:
            # The client wraps both HTTP errors and connection failures in this one.
            cause = isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__
            if not (optional_file and _is_missing_file(cause or error)):
                raise UserError(self._describe_error(cause or error)) from error
            self._missing_files.add(optional_file)

    def _describe_error(self, error: BaseException) -> str:
        name, detail = self.name, str(error).strip().partition("\n")[0] or type(error).__name__
        match error:
            case errors.GatedRepoError():
                page = f"https://huggingface.co/{name}"
                return f"{name} is gated. Request access at {page}, then {_LOG_IN}."
            case errors.RevisionNotFoundError():
                return f"{name} has no branch, tag or commit {self._revision!r}."
            case errors.RepositoryNotFoundError() | errors.HFValidationError():
                return (
                    f"{name} is neither a local directory nor a model on the Hugging Face Hub. "
                    f"Check the spelling; for a private model, {_LOG_IN}."
                )
            case errors.HfHubHTTPError() if error.response.status_code in (401, 403):
                return (
                    f"The Hub rejects your token for {name}. It must be valid, and "
                    f"allowed to read gated repositories. Fix it, then {_LOG_IN}. ({detail})"
                )
            case errors.OfflineModeIsEnabled():
                return (
                    f"HF_HUB_OFFLINE is set, and {name} is neither a local directory nor in the "
                    "cache. Download it first, as `mcqa-lens study FILE --download` does."
                )
            case httpx2.HTTPError():
                return f"The Hub cannot be reached. Check the connection or proxy. ({detail})"
        return f"{name} could not be downloaded: {detail}"


def _is_missing_file(error: BaseException) -> bool:
    """Mirrors and proxies send a plain 404, without the Hub's error code."""
    if isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
        return False
    return isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 404
