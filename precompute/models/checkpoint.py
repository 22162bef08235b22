"""A model's metadata, which is available before its weights are downloaded."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import (
    AutoConfig,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
)

from mcqa_core.errors import UserError
from mcqa_core.store.record import ModelRecord
from precompute.models.adapter_config import check_adapter_precision, check_adapter_type
from precompute.models.adapters import is_for_multimodal_model
from precompute.models.devices import Hardware
from precompute.models.families import (
    FAMILIES,
    Family,
    describe_architecture,
    find_family,
    is_listed,
)
from precompute.models.hub import HubRepository
from precompute.models.local_directory import LocalDirectory
from precompute.models.precision import DEFAULT_PRECISION
from precompute.models.repository import ADAPTER_CONFIG, CONFIG, Repository
from precompute.models.skeleton import create_skeleton
from precompute.models.support import MXFP4, check_model

_TOKENIZER_CONFIG = "tokenizer_config.json"
_TOKENIZER_FILES = (
    _TOKENIZER_CONFIG,
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)


@dataclass(frozen=True)
class Checkpoint:
    base: Repository
    adapter: Repository | None
    config: PreTrainedConfig
    family: Family
    requested_revision: str | None = None

    @classmethod
    def find(
        cls, model: str, revision: str | None = None, adapter: str | None = None
    ) -> Checkpoint:
        """`model` is a model, or a LoRA adapter that names its base. Both take `ID@REVISION`."""
        model, revision = _split_revision(model, revision)
        base = _open_repository(model, revision)
        lora = _open_repository(*_split_revision(adapter, None)) if adapter else None
        if base.is_adapter:
            if lora and lora.directory != base.directory:
                raise UserError(f"{base.name} is itself an adapter. Give its base as --model.")
            lora, base = base, _find_base_model(base)
        if lora:
            check_adapter_type(lora.name, lora.read_json(ADAPTER_CONFIG))
        check_model(base)
        try:
            config = AutoConfig.from_pretrained(base.directory, trust_remote_code=False)
        except (OSError, ValueError, StrictDataclassError) as error:
            raise UserError(f"The {CONFIG} of {base.name} is not valid: {error}") from error
        if hasattr(config, "quantization_config") and not get_stored_quantization(config):
            del config.quantization_config  # it is null or empty
        return cls(base, lora, config, _find_family(base.name, config), revision)

    @property
    def repositories(self) -> list[Repository]:
        return [self.base, self.adapter] if self.adapter else [self.base]

    def download(self) -> None:
        """Fetch every file that a run reads, so that it can run offline."""
        _ = self.tokenizer, self.generation_config
        for repository in self.repositories:
            repository.fetch_weights()

    def check_unchanged(self) -> None:
        """Call after reading, to verify that the hashed and the loaded files are the same."""
        for repository in self.repositories:
            if repository.has_changed():
                raise UserError(
                    f"The files of {repository.name} changed after this run began to read them. "
                    "Run again to measure the new ones, or measure a copy that nothing writes to."
                )

    @cached_property
    def record(self) -> ModelRecord:
        record = ModelRecord(
            name=self.base.name,
            revision=self.base.compute_revision(),
            **describe_architecture(self.config, self.family),
            adapter=self.adapter.name if self.adapter else None,
            adapter_revision=self.adapter.compute_revision() if self.adapter else None,
        )
        self.check_unchanged()
        return record

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        adapter = self.adapter
        source = adapter if adapter and adapter.fetch_file(_TOKENIZER_CONFIG) else self.base
        for name in _TOKENIZER_FILES:
            source.fetch_file(name)
        message = f"{source.name} has no usable tokenizer. Save one beside the weights."
        try:
            # mistral-common's tokenizer, the default where it is installed, gives no offsets.
            tokenizer = AutoTokenizer.from_pretrained(
                source.directory, mistral_format=False, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise UserError(message) from error
        # Without any tokenizer files, some classes build an empty vocabulary rather than fail.
        if not tokenizer.is_fast or not tokenizer.encode("A", add_special_tokens=False):
            raise UserError(message)
        return tokenizer

    @property
    def generation_config(self) -> GenerationConfig:
        """Only `eos_token_id` is set."""
        config = self.base.read_json("generation_config.json") or self.base.read_json(CONFIG)
        return GenerationConfig(eos_token_id=config.get("eos_token_id"))

    @property
    def stored_precision(self) -> str | None:
        """8bit or 4bit, if bitsandbytes has already quantized the weights."""
        if (quantization := get_stored_quantization(self.config)) and not self.is_mxfp4:
            return "4bit" if quantization.get("load_in_4bit") else "8bit"
        return None

    @cached_property
    def needs_wrapper(self) -> bool:
        """Whether its adapter fits only the whole multimodal model."""
        is_multimodal = self.config.get_text_config() is not self.config
        return bool(is_multimodal and self.adapter and is_for_multimodal_model(self.adapter))

    @property
    def is_mxfp4(self) -> bool:
        """Whether its experts are stored in MXFP4, which is unpacked as it loads."""
        return get_stored_quantization(self.config).get("quant_method") == MXFP4

    def get_compute_dtype(self, hardware: Hardware, precision: str) -> torch.dtype:
        return hardware.get_compute_dtype(precision, self.family.tolerates_bf16)

    def resolve_precision(self, requested: str | None) -> str:
        """The precision to load in. Raises `UserError` if the weights or adapter rule it out."""
        stored = self.stored_precision
        if stored and requested not in (None, stored):
            raise UserError(
                f"{self.base.name} is stored in {stored}, so it cannot run in {requested}. "
                "Omit --precision, or use the unquantized model."
            )
        if self.is_mxfp4 and requested in ("8bit", "4bit"):
            raise UserError(
                f"{self.base.name} stores its experts in MXFP4. They are unpacked to 16 bits, and "
                f"bitsandbytes cannot quantize them to {requested}. Omit --precision."
            )
        precision = stored or requested or ("bf16" if self.is_mxfp4 else DEFAULT_PRECISION)
        if adapter := self.adapter:
            check_adapter_precision(adapter.name, adapter.read_json(ADAPTER_CONFIG), precision)
        return precision


def get_stored_quantization(config: PreTrainedConfig) -> dict[str, Any]:
    """Empty for unquantized weights."""
    nested = getattr(config.get_text_config(), "quantization_config", None)
    return getattr(config, "quantization_config", None) or nested or {}


def _find_family(name: str, config: PreTrainedConfig) -> Family:
    if is_listed(config):
        return FAMILIES[config.model_type]
    try:
        skeleton = create_skeleton(config)
    except Exception as error:  # an unlisted class can fail in any way
        raise UserError(
            f"{name} has the architecture {config.model_type!r}, which cannot be built as a causal "
            f"language model: {str(error).partition('\n')[0]}"
        ) from error
    return find_family(skeleton)


def _split_revision(name: str, revision: str | None) -> tuple[str, str | None]:
    if "@" not in name or Path(name).expanduser().is_dir():
        return name, revision
    name, _, suffix = name.partition("@")
    if revision not in (None, suffix):
        raise UserError(f"Two revisions of {name} are given, {suffix} and {revision}. Give one.")
    return name, suffix or None


def _open_repository(name: str, revision: str | None) -> Repository:
    directory = Path(name).expanduser()
    if not directory.is_dir():
        return HubRepository(name, revision)
    if revision:
        raise UserError(f"{name} is a local directory, so it has no revision {revision!r}.")
    return LocalDirectory(directory)


def _find_base_model(adapter: Repository) -> Repository:
    """As in `from_pretrained`, full weights in a local directory override the configured base."""
    if isinstance(adapter, LocalDirectory) and (full_model := adapter.find_full_model()):
        return full_model
    config = adapter.read_json(ADAPTER_CONFIG)
    name = str(config.get("base_model_name_or_path"))
    try:
        base = _open_repository(name, None if Path(name).is_dir() else config.get("revision"))
    except UserError as error:
        raise UserError(
            f"The base of the adapter {adapter.name} is unavailable: {error} "
            f"Or name the base yourself: --model BASE --adapter {adapter.name}."
        ) from error
    if base.is_adapter:
        raise UserError(
            f"{base.name}, the base of the adapter {adapter.name}, has an {ADAPTER_CONFIG} too. "
            f"Pass the full model that it was trained on: --model BASE --adapter {adapter.name}."
        )
    return base
