"""A study file: grids of models, questions and precisions. docs/studies.md has the format."""

import glob
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mcqa_core.errors import UserError
from mcqa_core.formatting import get_natural_sort_key
from mcqa_core.questions.domains import DOMAINS
from precompute.arguments import ExpandedPath, get_reason
from precompute.jobs.request import OPTIONS, SOURCE_OPTIONS, ModelPath, Request, get_value_type
from precompute.jobs.validation import create_request, validate_options
from precompute.models.precision import Precision

_SHARED_OPTIONS = OPTIONS.keys() - {"model", "precision", *SOURCE_OPTIONS, "source", "out"}
"""Those that a grid sets for all its cells. Its axes, `[sources]` and `--out` set the others."""


class Grid(BaseModel):
    """Any other key is an option of `mcqa-lens run`."""

    model_config = ConfigDict(extra="allow")

    models: list[str] = Field(min_length=1)
    revisions: list[str] = []
    domains: list[str] = []
    questions: list[ExpandedPath] = []
    datasets: list[str] = []
    precisions: list[Precision | None] = [None]


class SlurmConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    partition: str | None = None
    account: str | None = None
    time: str | int = "04:00:00"
    memory: str = "64G"
    gpus: int = Field(default=1, ge=0)
    cpus: int = Field(default=4, ge=1)
    sbatch: dict[str, str | int | bool] = {}
    """Further sbatch options, such as qos or constraint."""

    @model_validator(mode="after")
    def _validate_time(self) -> SlurmConfig:
        self.time = self.sbatch.pop("time", self.time)
        self.get_minutes()
        return self

    def get_minutes(self) -> int:
        """`time`, in any of sbatch's forms, rounded up as Slurm does. 0 means no limit."""
        time = str(self.time).strip()
        if time.lower() in ("infinite", "unlimited"):
            return 0
        if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
            raise ValueError(f"time must be like 90, 04:00:00 or 2-00:00:00, not {time!r}")
        days, _, clock = time.rpartition("-")
        numbers = [int(number) for number in clock.split(":")]
        units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
        seconds = sum(number * unit for number, unit in zip(numbers, units, strict=False))
        return int(days or 0) * 24 * 60 + math.ceil(seconds / 60)


class Study(BaseModel):
    model_config = ConfigDict(extra="forbid")

    grid: list[Grid] = Field(min_length=1)
    defaults: dict[str, Any] = {}
    sources: dict[str, ExpandedPath] = {}
    slurm: SlurmConfig = SlurmConfig()


def read_study(
    path: Path, out: Path, sources: Mapping[str, Path]
) -> tuple[list[Request], SlurmConfig]:
    """The study's distinct cells. Paths in the file are relative to its directory."""
    try:
        study = Study.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        parts = [part + 1 if isinstance(part, int) else part for part in error.errors()[0]["loc"]]
        location = ".".join(map(str, parts))
        raise UserError(f"{path.name}, at {location}: {get_reason(error)}.") from error
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"Cannot read {path} as a TOML file in UTF-8: {error}") from error
    directory = path.resolve().parent
    sources = {name: directory / file for name, file in study.sources.items()} | {**sources}
    for domain in [*sources, *(domain for grid in study.grid for domain in grid.domains)]:
        if domain not in DOMAINS:
            raise UserError(f"There is no domain {domain!r}. Choose from: {', '.join(DOMAINS)}.")
    cells = [
        create_request({**options, "out": out})
        for grid in study.grid
        for options in _expand_grid(grid, study.defaults, sources, directory)
    ]
    return [cell for index, cell in enumerate(cells) if cell not in cells[:index]], study.slurm


def _expand_grid(
    grid: Grid, defaults: dict[str, Any], sources: Mapping[str, Path], directory: Path
) -> Iterator[dict[str, Any]]:
    items = [*defaults.items(), *(grid.model_extra or {}).items()]
    options = {key.replace("-", "_"): value for key, value in items}
    if unknown_keys := sorted(options.keys() - _SHARED_OPTIONS):
        raise UserError(
            f"The study file has the unknown key {unknown_keys[0]!r}. Beside "
            f"{', '.join(Grid.model_fields)}, a grid takes: {', '.join(sorted(_SHARED_OPTIONS))}."
        )
    for name, value in validate_options(options, _SHARED_OPTIONS).items():
        if isinstance(value, Path):
            options[name] = directory / value
        elif value and get_value_type(OPTIONS[name]) is ModelPath:
            options[name] = _resolve_model(directory, value)
    datasets: list[dict[str, Any]] = [{"domain": d, "source": sources.get(d)} for d in grid.domains]
    datasets += [{"questions": directory / file} for file in grid.questions]
    datasets += [{"dataset": dataset} for dataset in grid.datasets]
    if not datasets:
        raise UserError("Each [[grid]] of a study needs `domains`, `questions` or `datasets`.")
    models = [model for pattern in grid.models for model in _expand_pattern(directory, pattern)]
    if grid.revisions:
        if options.get("revision") or any("@" in model or Path(model).is_dir() for model in models):
            raise UserError("`revisions` goes with Hub ids that are given no other revision.")
        models = [f"{model}@{revision}" for model, revision in product(models, grid.revisions)]
    for model, precision, dataset_options in product(models, grid.precisions, datasets):
        yield {**options, **dataset_options, "model": model, "precision": precision}


def _expand_pattern(directory: Path, pattern: str) -> list[str]:
    """One model, or the directories that match a glob, with checkpoint-9 before checkpoint-10."""
    if (directory / pattern).is_dir() or glob.escape(pattern) == pattern:
        return [_resolve_model(directory, pattern)]
    matches = glob.glob(str(Path(pattern).expanduser()), root_dir=directory)  # noqa: PTH207
    if not (models := [str(directory / name) for name in matches if (directory / name).is_dir()]):
        raise UserError(f"No directory matches {pattern}. Patterns are relative to the study file.")
    return sorted(models, key=get_natural_sort_key)


def _resolve_model(directory: Path, model: str) -> str:
    """A local model's absolute path, or else the Hub id unchanged."""
    return str(directory / model) if (directory / model).is_dir() else model
