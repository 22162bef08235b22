"""Resolve a request into everything that determines its results, without loading any weights."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from importlib.metadata import version
from itertools import batched, chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mcqa_core import __version__
from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import COMPARED_FORMATS, FORMATS
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.model import Dataset, Question, measuring_order
from mcqa_core.store.record import DatasetRecord, ReasoningRecord, Settings
from precompute.garbage_collection import raise_collection_threshold
from precompute.jobs.added_passes import PlanContext, PlannedPass, plan_added_passes
from precompute.jobs.logs import add_log_note
from precompute.jobs.model_spec import ModelSpec
from precompute.jobs.questions import read_questions
from precompute.jobs.reasoning import plan_reasoning
from precompute.jobs.request import Request
from precompute.jobs.validation import create_prompt_style
from precompute.models.checkpoint import Checkpoint
from precompute.models.devices import Hardware
from precompute.models.quantized_linear import describe_quantization
from precompute.passes.attribution.plan import MainPassInput
from precompute.tokenizing import Prompt, PromptEncoder

MAX_PROMPT_TOKENS = 8192
_OPTIONAL_FIELDS = ("reasoning", "logged_answers")
"""Of a `Question`. They are hashed only if set, so that they are no part of other runs' ids."""


@dataclass(frozen=True)
class Job:
    request: Request
    checkpoint: Checkpoint | None
    """None for a model that the user loaded."""
    dataset: Dataset
    encoder: PromptEncoder
    settings: Settings
    main_input: MainPassInput
    added_passes: tuple[PlannedPass, ...]

    @property
    def id(self) -> str:
        return hashlib.sha256(self.settings.model_dump_json().encode()).hexdigest()[:12]

    @property
    def requested_revision(self) -> str | None:
        return self.checkpoint.requested_revision if self.checkpoint else None

    @property
    def named_revision(self) -> str | None:
        """The requested branch or tag. A commit is left out, as every stored command pins one."""
        is_commit = self.requested_revision == self.settings.model.revision
        return None if is_commit else self.requested_revision

    @property
    def name(self) -> str:
        model, *other_parts = self.settings.name_parts
        if self.named_revision:
            model += f"@{self.named_revision}"
        return self.request.name or " · ".join([model, *other_parts])

    @property
    def path(self) -> Path:
        return self.request.out.expanduser() / self.settings.build_file_name(self.id)

    @property
    def label_tokens(self) -> list[int]:
        """Of the labels that some question uses."""
        return self.encoder.label_tokens[: max(len(q.options) for q in self.dataset.questions)]

    def format_command(self, full_paths: bool = False, **overrides: Any) -> str:
        """The command that repeats the job on the same revision, with some options overridden.

        A results file may be shared, so only the command that resumes a job has `full_paths`.
        """
        if not self.checkpoint:
            if full_paths:
                return "# Started from Python: the same call of Lens.measure resumes it."
            return "# Measured from Python with Lens.measure, so no command repeats it."
        base, adapter = self.checkpoint.base, self.checkpoint.adapter
        overrides["model"] = base.name if base.commit else base.get_location(full_paths)
        overrides["adapter"] = adapter and adapter.get_location(full_paths)
        overrides |= {"revision": base.commit, "precision": self.settings.precision}
        if self.named_revision:
            overrides["name"] = self.name
        return replace(self.request, **overrides).format_command(full_paths)


def prepare_job(request: Request, checkpoint: Checkpoint | None = None) -> Job:
    """The job of a command. Pass `checkpoint` to share one between requests for the same model."""
    hardware = Hardware.from_device(request.device)
    checkpoint = checkpoint or Checkpoint.find(request.model, request.revision, request.adapter)
    precision = checkpoint.resolve_precision(request.precision)
    return plan_job(request, ModelSpec.from_checkpoint(checkpoint, precision, hardware))


@raise_collection_threshold()
def plan_job(request: Request, spec: ModelSpec, frame: pd.DataFrame | None = None) -> Job:
    """`frame` replaces the file `request.questions`."""
    style = create_prompt_style(asdict(request))
    dataset = read_questions(request, spec.tokenizer, style, frame)
    style = style.with_first_line(dataset.first_line)
    chat = spec.is_chat_tuned if request.chat is None else request.chat
    encoder = PromptEncoder(spec.tokenizer, style, chat)
    dataset, reasoning = plan_reasoning(request, dataset, encoder, chat)
    main_input = create_main_input(_encode_checked(request, dataset, encoder, spec.context_length))
    dataset = add_log_note(dataset, encoder)
    model = spec.create_record()
    added_passes = tuple(plan_added_passes(PlanContext(request, dataset.unrotated, encoder, model)))
    settings = Settings(
        model=model,
        dataset=_create_dataset_record(dataset),
        prompt=style,
        prompt_name=_describe_prompt(request, style, dataset, spec, reasoning),
        reasoning=reasoning,
        chat=chat,
        precision=spec.precision,
        quantization=describe_quantization(spec.precision),
        arithmetic=str(spec.compute_dtype).removeprefix("torch."),
        device_type=spec.device_type,
        seed=request.seed,
        has_text=request.text,
        detail_megabytes=request.detail_mb,
        packages={"mcqa-lens": __version__}
        | {name: version(name) for name in ("torch", "transformers", "bitsandbytes")},
    )
    return Job(request, spec.checkpoint, dataset, encoder, settings, main_input, added_passes)


def check_prompt_lengths(
    prompts: Sequence[Prompt], context_length: int, reasoning_tokens: int | None = None
) -> None:
    """Raises `UserError` if any of one question's prompts is too long."""
    longest, limit = max(len(p.ids) for p in prompts), min(context_length, MAX_PROMPT_TOKENS)
    if longest > limit:
        raise UserError(
            f"Question {prompts[0].question.id} makes a prompt of {longest:,} tokens, and the "
            f"limit for this model is {limit:,}. Shorten the question or remove it."
        )
    if reasoning_tokens and longest + reasoning_tokens > limit:
        raise UserError(
            f"Question {prompts[0].question.id} makes a prompt of {longest:,} tokens, and the "
            f"limit for this model is {limit:,}. Lower --reasoning-tokens to {limit - longest:,}."
        )


def _describe_prompt(
    request: Request,
    style: PromptStyle,
    dataset: Dataset,
    spec: ModelSpec,
    reasoning: ReasoningRecord | None,
) -> str:
    """How the prompt differs from the default for these questions and this model."""
    source = f" from {request.shots_from.stem}" if request.shots_from else ""
    differences = [
        f"{request.shots}-shot{source}" if request.shots else "",
        "rotated" if request.rotate else "",
        reasoning.name if reasoning else "",
        "" if request.chat in (None, spec.is_chat_tuned) else "chat" if request.chat else "no chat",
        *style.differences(PromptStyle().with_first_line(dataset.first_line)),
    ]
    return ", ".join(filter(None, differences))


def _encode_checked(
    request: Request, dataset: Dataset, encoder: PromptEncoder, context_length: int
) -> Iterator[list[Prompt]]:
    """Checks every prompt's length. The encoder caches the prompts for the passes."""
    for prompts in encoder.encode_all(
        chain.from_iterable(measuring_order(dataset.questions)), FORMATS
    ):
        check_prompt_lengths(prompts, context_length, request.reasoning_tokens)
        yield prompts


def create_main_input(prompts_by_question: Iterable[Sequence[Prompt]]) -> MainPassInput:
    questions, token_counts, distinct_codes = [], {}, set[int]()
    for chunk in batched(prompts_by_question, 256, strict=False):
        codes = []
        for prompts in chunk:
            questions.append(prompts[0].question)
            codes += (compared := [prompt.tag_codes for prompt in prompts[: len(COMPARED_FORMATS)]])
            token_counts[prompts[0].question.id] = sum(map(len, compared))
        distinct_codes.update(pd.unique(np.concatenate(codes)).tolist())
    return MainPassInput(questions, token_counts, distinct_codes)


def _create_dataset_record(dataset: Dataset) -> DatasetRecord:
    names = [item.name for item in fields(Question) if item.name not in _OPTIONAL_FIELDS]
    digest, get_fields, get_optional = (
        hashlib.sha256(),
        attrgetter(*names),
        attrgetter(*_OPTIONAL_FIELDS),
    )
    for question in dataset.questions:
        values = (*get_fields(question), *filter(None, get_optional(question)))
        digest.update(json.dumps(values, default=get_fields).encode())
    return DatasetRecord(
        name=dataset.name,
        digest=digest.hexdigest(),
        questions=len(dataset.questions),
        shots=len(dataset.questions[0].examples),
    )
