"""A run's provenance: all that is needed to repeat it, and no local directory names.

A reader ignores the fields that it does not know, so a field with a default can be added freely.
"""

import re
from datetime import datetime
from operator import not_

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from mcqa_core.prompts.style import PromptStyle

LLM_INT8 = "LLM.int8, which rounds activations"
IN_MEMORY = "in memory, "
"""The revision prefix of a model that the user loaded, which no command can reproduce."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class ModelRecord(_Frozen):
    name: str
    """The Hub id, or a local directory's name."""
    revision: str
    """The Hub commit, or a hash of a local directory's files."""
    family: str
    layers: PositiveInt
    heads: PositiveInt
    """In the layer with the most. Lists over heads are padded to this count in every layer."""
    adapter: str | None = None
    adapter_revision: str | None = None
    # These are left out while empty, so that they change no other run's id.
    heads_by_layer: tuple[PositiveInt, ...] = Field((), exclude_if=not_)
    """Empty if all layers have `heads`."""
    recurrent_layers: tuple[int, ...] = Field((), exclude_if=not_)
    """Their heads have direct effects, but no attention pattern."""
    matched_family: str | None = Field(None, exclude_if=not_)
    """If `family` is unlisted, the listed one that it was matched to and checked as."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.layers, self.heads

    @property
    def head_counts(self) -> tuple[int, ...]:
        """By layer."""
        return self.heads_by_layer or (self.heads,) * self.layers

    @property
    def head_mask(self) -> NDArray[np.bool_]:
        """[layer, head]: False for padding."""
        return np.arange(self.heads) < np.array(self.head_counts)[:, None]

    @property
    def attention_mask(self) -> NDArray[np.bool_]:
        """[layer, head]: whether it is a head with an attention pattern."""
        return self.head_mask & ~np.isin(range(self.layers), self.recurrent_layers)[:, None]


class DatasetRecord(_Frozen):
    name: str
    digest: str
    """A hash of the questions as they were asked."""
    questions: PositiveInt
    shots: int = 0
    """The number of few-shot examples."""


class ReasoningRecord(_Frozen):
    token_limit: int | None
    """None if the reasoning came with the questions."""

    @property
    def name(self) -> str:
        return f"reasoning {self.token_limit}" if self.token_limit else "given reasoning"


class Settings(_Frozen):
    """All that determines a results file's content. Its hash is the run's id."""

    model: ModelRecord
    dataset: DatasetRecord
    prompt: PromptStyle
    prompt_name: str = ""
    """How the prompt differs from the default, as in `5-shot, labels QZRX`."""
    chat: bool
    precision: str
    """How the weights are stored."""
    quantization: str | None = None
    """A description of the quantized matrix product."""
    arithmetic: str
    device_type: str
    seed: int
    has_text: bool
    detail_megabytes: float
    packages: dict[str, str]
    reasoning: ReasoningRecord | None = Field(None, exclude_if=lambda value: value is None)
    """Omitted from the JSON if None, so that it is no part of other runs' ids."""

    @property
    def name_parts(self) -> tuple[str, ...]:
        """The parts of the default run name: model, data set, precision and prompt."""
        model = (self.model.adapter or self.model.name).rpartition("/")[2]
        return tuple(filter(None, (model, self.dataset.name, self.precision, self.prompt_name)))

    @property
    def weights(self) -> str:
        """The precision, with the quantization method."""
        return f"{self.precision} ({self.quantization})" if self.quantization else self.precision

    @property
    def rounds_activations(self) -> bool:
        """Whether the run used LLM.int8, which no current command reproduces."""
        return self.quantization == LLM_INT8

    def build_file_name(self, run_id: str) -> str:
        parts = (re.sub(r"[^\w.]+", "-", p, flags=re.A)[:60] for p in (*self.name_parts, run_id))
        return "-".join(parts).lower().lstrip(".-") + ".duckdb"


class CausalRecord(_Frozen):
    limit: int
    """The maximum number of questions, over both splits."""
    skipped: dict[str, str]
    """The reason for each skipped test, by name."""
    seconds: float
    inputs: dict[str, str] = {}
    """What else the tests depend on, such as the file that a direction came from."""


class RunRecord(_Frozen):
    id: str
    name: str
    created: datetime
    command: str
    device: str
    seconds: float
    """Time spent measuring, without loading the model."""
    notes: tuple[str, ...]
    settings: Settings
    asked_revision: str | None = None
    """The requested branch, tag or commit. `settings` has the resolved commit."""
    causal: CausalRecord | None = None
    transfer: CausalRecord | None = None
    circuit: CausalRecord | None = None
    diagnosis: CausalRecord | None = None


def is_directory_hash(revision: str | None) -> bool:
    """A local directory's revision is a hash of its files, which `--revision` cannot take."""
    return bool(revision and revision.startswith("sha256:"))


def get_hub_commit(revision: str | None) -> str | None:
    """`revision`, if `--revision` can take it."""
    return None if is_directory_hash(revision) or str(revision).startswith(IN_MEMORY) else revision


def format_pinned_name(name: str, revision: str | None) -> str:
    """`name@commit`, as `--model` and `--adapter` take it."""
    return "@".join(filter(None, (name, get_hub_commit(revision))))
