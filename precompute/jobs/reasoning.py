"""Decide whether a job has reasoning, and refuse the options that cannot go with it."""

from dataclasses import replace

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Dataset, create_reasoning
from mcqa_core.questions.references import has_default_labels
from mcqa_core.store.record import ReasoningRecord
from precompute.jobs.added_passes import list_enabled_passes
from precompute.jobs.request import Request, format_flag
from precompute.tokenizing import PromptEncoder

_OMIT_GIVEN = "leave the given reasoning out with --column reasoning="


def plan_reasoning(
    request: Request, dataset: Dataset, encoder: PromptEncoder, chat: bool
) -> tuple[Dataset, ReasoningRecord | None]:
    """With `--reasoning-tokens`, each question gets an empty reasoning until it is generated."""
    is_given, token_limit = bool(dataset.questions[0].reasoning), request.reasoning_tokens
    if not (is_given or token_limit):
        return dataset, None
    _check_options(request, is_given, chat)
    if dataset.log and is_given and not has_default_labels(encoder.labels):
        raise UserError(
            f"The log's reasoning may name options as A, B, ..., so it cannot follow other "
            f"labels. Omit --labels, or {_OMIT_GIVEN}"
        )
    stop_text = encoder.reasoning_frame.after_reasoning.strip()  # raises for an unusable template
    if token_limit:
        questions = tuple(replace(q, reasoning=create_reasoning("")) for q in dataset.questions)
        note = (
            "This chat template has no reasoning block, so the model's whole reply stands before "
            "the answer cue. To get reasoning in it, ask for that with --system or --first-line."
        )
        notes = dataset.notes if stop_text else (*dataset.notes, note)
        dataset = replace(dataset, questions=questions, notes=notes)
    return dataset, ReasoningRecord(token_limit=token_limit)


def _check_options(request: Request, is_given: bool, chat: bool) -> None:
    if is_given and request.reasoning_tokens:
        raise UserError(f"The questions have reasoning. Omit --reasoning-tokens, or {_OMIT_GIVEN}")
    if is_given and request.rotate:
        raise UserError(
            "--rotate moves the options, so the labels in a given reasoning would name other "
            f"options. Omit --rotate, or {_OMIT_GIVEN}"
        )
    if request.reasoning_tokens and not chat:
        raise UserError(
            "--reasoning-tokens needs a chat template, as plain text has no turn whose end stops "
            "the generation. Use a chat model without --no-chat, or give a reasoning column."
        )
    for added_pass in list_enabled_passes(request):
        flag = next(format_flag(name) for name in added_pass.options if getattr(request, name))
        fix = _OMIT_GIVEN if is_given else "omit --reasoning-tokens."
        raise UserError(
            f"{flag} cannot run after reasoning: it changes the question or the options, and a "
            f"reasoning holds only for the prompt that it was written for. Omit {flag}, or {fix}"
        )
