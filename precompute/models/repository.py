"""A model's files at one fixed revision, on the Hugging Face Hub or in a local directory."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcqa_core.errors import UserError

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"

# Each in the order of precedence that transformers and PEFT use.
_MODEL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


class Repository(ABC):
    """Libraries are given only `directory`, so they never contact the Hub."""

    name: str
    """The Hub id, or the directory's base name."""
    directory: Path
    commit: str | None = None
    """None for a local directory."""
    is_adapter: bool
    """Whether `fetch_weights` fetches an adapter's weights, and not a full model's."""

    @abstractmethod
    def fetch_file(self, name: str) -> Path | None:
        """The file's path in `directory`, downloaded if necessary. None if it does not exist."""

    @abstractmethod
    def compute_revision(self) -> str:
        """A string that identifies these weights."""

    def has_changed(self) -> bool:
        """Whether the files were modified after this object was created."""
        return False

    def fetch_weights(self) -> None:
        if not (names := self._list_weight_files()):
            raise UserError(f"{self.name} has no weights in the form that save_pretrained writes.")
        for name in names:
            if not self.fetch_file(name):
                raise UserError(f"{self.name} lacks {name}. Use a complete checkpoint.")

    def get_location(self, full_path: bool = False) -> str:
        """`ID@COMMIT` on the Hub. For a local directory, its base name or its `full_path`."""
        if self.commit:
            return f"{self.name}@{self.commit}"
        return str(self.directory) if full_path else self.name

    def read_json(self, name: str) -> dict[str, Any]:
        """Empty if the file does not exist."""
        path = self.fetch_file(name)
        try:
            content = json.loads(path.read_bytes()) if path else {}
        except (OSError, ValueError) as error:
            raise UserError(f"The {name} of {self.name} is not readable JSON: {error}") from error
        if not isinstance(content, dict):
            raise UserError(f"The {name} of {self.name} holds no JSON object.")
        return content

    def _list_weight_files(self, exists: Callable[[str], object] | None = None) -> list[str]:
        """The first weight format that `exists`: one file, or all the shards of an index."""
        candidates = _ADAPTER_WEIGHTS if self.is_adapter else _MODEL_WEIGHTS
        for name in filter(exists or self.fetch_file, candidates):
            if name.endswith(".json"):
                return sorted(set(self.read_json(name).get("weight_map", {}).values()))
            return [name]
        return []
