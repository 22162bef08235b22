"""Force the answer along each reasoning, and knock out the attention of the tokens after it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.questions.model import Question, create_reasoning
from mcqa_core.store.reasoning_schema import FORCED_ANSWERS, REASONING, REASONING_KNOCKOUT
from precompute.engine.interventions import AttentionKnockout
from precompute.passes.step import PassContext, PassResult
from precompute.passes.trials import Trial, TrialRow, TrialStep
from precompute.tokenizing import PromptEncoder

MAX_POINT_COUNT = 24
"""Points at which the answer is forced in one reasoning, including its start and its end."""
# The end of a sentence or a line. A number that starts a list item ends neither.
_SENTENCE_END = re.compile(
    r"""(?<!^\d)(?<!^\d\d)[.?!]["'”)*]*(?=\s)|[\u3002\uff01\uff1f]|\S(?=[^\S\n]*\n)""", re.M
)


def measure_reasoning(
    questions: Sequence[Question], has_text: bool, context: PassContext
) -> PassResult:
    layer_count = len(context.readout.decoder.blocks)

    def create_trials(question: Question) -> Iterator[TrialRow]:
        for format in COMPARED_FORMATS:
            yield from create_forced_trials(context.encoder, question, format)
            trial = Trial.from_prompt(context.encoder.encode(question, format))
            yield from _create_knockout_trials(trial, layer_count)

    create_step = partial(TrialStep, context, create_trials)
    stage = context.run_stage("forcing", "Forcing answers", questions, create_step)
    rows = [
        {"question_id": question.id, "format": format, "is_truncated": reasoning.is_truncated}
        | ({"text": reasoning.text} if has_text else {})
        for question in questions
        for format, reasoning in zip(COMPARED_FORMATS, question.reasoning, strict=True)
    ]
    trials = {table: stage.read_table(table.name) for table in (FORCED_ANSWERS, REASONING_KNOCKOUT)}
    truncated_count = sum(item.is_truncated for q in questions for item in q.reasoning)
    note = (
        f"In {truncated_count:,} of {len(rows):,} prompts the reasoning hit its token limit, so "
        "the answer was forced before the model had finished."
    )
    tables = {REASONING: [pa.Table.from_pylist(rows)], **trials}
    return PassResult(tables, notes=(note,) if truncated_count else ())


def list_cut_offsets(text: str, max_count: int = MAX_POINT_COUNT) -> list[int]:
    """0 and the end of each sentence, or `max_count` of those at even steps."""
    offsets = sorted({0, len(text), *(match.end() for match in _SENTENCE_END.finditer(text))})
    indices = np.linspace(0, len(offsets) - 1, min(max_count, len(offsets))).round().astype(int)
    return [offsets[index] for index in indices]


def create_forced_trials(
    encoder: PromptEncoder, question: Question, format: str, max_count: int = MAX_POINT_COUNT
) -> Iterator[TrialRow]:
    """The prompt with each prefix of its reasoning. A batch computes their shared tokens once."""
    text = question.reasoning[COMPARED_FORMATS.index(format)].text
    offsets = list_cut_offsets(text, max_count)
    prefixes = [replace(question, reasoning=create_reasoning(text[:end])) for end in offsets]
    for offset, (prompt,) in zip(offsets, encoder.encode_all(prefixes, [format]), strict=True):
        columns = {"characters": offset, "tokens": len(prompt.find_role("reasoning"))}
        yield FORCED_ANSWERS.name, Trial.from_prompt(prompt), columns


def _create_knockout_trials(trial: Trial, layer_count: int) -> Iterator[TrialRow]:
    """All tokens after the reasoning are queries, as those that close it could relay it."""
    if not (reasoning := trial.prompt.find_role("reasoning")):
        return
    queries = range(reasoning[-1] + 1, trial.last_index + 1)
    options = [*trial.prompt.option_indices]
    keys = {"reasoning": reasoning, "options": options, "both": options + reasoning}
    for name, hidden_indices in keys.items():
        knockout = AttentionKnockout(range(layer_count), queries, hidden_indices)
        yield REASONING_KNOCKOUT.name, trial.intervene(knockout), {"hidden": name}
