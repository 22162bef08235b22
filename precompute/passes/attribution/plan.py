"""The stages of the main pass: all questions, and then the token detail of a few."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_ONLY
from mcqa_core.questions.model import Question
from mcqa_core.store import schema
from mcqa_core.store.record import Settings
from precompute.engine.tuning import TUNING
from precompute.passes.attribution import token_detail
from precompute.passes.attribution.leading_heads import (
    compute_question_weights,
    find_leading_heads,
)
from precompute.passes.attribution.steps import MEAN_EFFECTS, DetailStep, MainPassConfig, MainStep
from precompute.passes.attribution.tag_attention import TagIndex, build_tag_tables
from precompute.passes.step import PassContext, PassResult, StageResult

_LOW_LABEL_PROBABILITY = 0.5


@dataclass(frozen=True)
class MainPassInput:
    questions: Sequence[Question]
    """In the order in which they are measured and stored."""
    token_counts: Mapping[str, int]
    """By question id, in the compared formats together."""
    tag_codes: set[int]
    """Of all tokens of those prompts."""


def run_main_pass(data: MainPassInput, settings: Settings, context: PassContext) -> PassResult:
    has_attention = settings.model.attention_mask.ravel()
    config = MainPassConfig(
        compute_question_weights(data.questions),
        TagIndex(data.tag_codes, settings.prompt.labels),
        np.flatnonzero(has_attention),
        _get_candidate_head_count(data, settings),
        settings.has_text,
        decimals=5 if settings.precision == "fp32" else 4,
    )
    stage = context.run_stage(
        "main", "Measuring", data.questions, partial(MainStep, context, config)
    )
    measured_tables = (schema.PROMPTS, schema.EFFECTS, schema.LOGIT_LENS)
    tables: schema.Tables = {
        schema.QUESTIONS: [_build_question_table(data.questions, settings.has_text)],
        **{table: stage.read_table(table.name) for table in measured_tables},
        schema.TAG_ATTENTION: build_tag_tables(
            config.tag_index, stage.totals, has_attention, config.decimals
        ),
        **_measure_detail(data, settings, context, config, stage),
    }
    logged_rows = [
        {"question_id": question.id, "source": source, "logged": option}
        for question in data.questions
        if question.item in (None, question.id)
        for source, option in question.logged_answers
    ]
    if logged_rows:
        tables = {**tables, schema.LOGGED_ANSWERS: [pa.Table.from_pylist(logged_rows)]}
    return PassResult(tables, notes=_check_label_probability(stage))


def _get_candidate_head_count(data: MainPassInput, settings: Settings) -> int:
    """0 if too few fit for a batch's strongest heads to include the run's."""
    head_count = int(settings.model.attention_mask.sum())
    max_cells = TUNING[settings.device_type].detail_bytes // token_detail.BYTES_PER_CELL
    count = min(max_cells // sum(data.token_counts.values()), head_count)
    min_count = min(2 * token_detail.get_detailed_head_count(head_count), head_count)
    return count if settings.detail_megabytes and count >= min_count else 0


def _measure_detail(
    data: MainPassInput,
    settings: Settings,
    context: PassContext,
    config: MainPassConfig,
    main_stage: StageResult,
) -> schema.Tables:
    effects = main_stage.totals[MEAN_EFFECTS]
    head_count = token_detail.get_detailed_head_count(len(config.attention_heads))
    heads = find_leading_heads(effects, head_count, config.attention_heads)
    questions = {question.id: question for question in data.questions}
    answers = {id: question.answer for id, question in questions.items()}
    selected_ids = token_detail.take_within_budget(
        token_detail.rank_questions(main_stage, heads, answers),
        data.token_counts,
        settings.detail_megabytes * 1e6 / (token_detail.BYTES_PER_CELL * len(heads)),
    )

    def select_detail(stage: StageResult) -> list[pa.Table]:
        candidates = stage.read_table(token_detail.CANDIDATES)
        arguments = (selected_ids, heads, settings.model.heads, config.decimals)
        return list(token_detail.select_detail(candidates, *arguments))

    def list_ids(chunks: list[pa.Table]) -> list[str]:
        return [id for chunk in chunks for id in chunk["question_id"].unique().to_pylist()]

    chunks = select_detail(main_stage)
    if missing_ids := selected_ids.difference(list_ids(chunks)):
        missing = [question for question in data.questions if question.id in missing_ids]
        create_step = partial(DetailStep, context, heads)
        chunks += select_detail(context.run_stage("detail", "Token detail", missing, create_step))
    prompts = context.encoder.encode_all(
        map(questions.__getitem__, list_ids(chunks)), COMPARED_FORMATS
    )
    tokens = token_detail.build_token_table([*chain.from_iterable(prompts)], settings.has_text)
    return {schema.TOKENS: [tokens], schema.TOKEN_DETAIL: chunks}


def _build_question_table(questions: Sequence[Question], has_text: bool) -> pa.Table:
    columns: dict[str, Sequence[object]] = {
        "question_id": [question.id for question in questions],
        "set_id": [question.set_id for question in questions],
        "group_name": [question.group for question in questions],
        "n_options": [len(question.options) for question in questions],
        "answer": [question.answer for question in questions],
        "item_id": [question.item for question in questions],
    }
    if has_text:
        columns |= {
            "question": ["\n".join(filter(None, (q.text, q.detail))) for q in questions],
            "options": [question.options for question in questions],
            "passage": [question.passage for question in questions],
        }
    return pa.table(columns)


def _check_label_probability(stage: StageResult) -> tuple[str, ...]:
    chunks = stage.read_table(schema.PROMPTS.name)
    prompts = pa.concat_tables(chunk.select(["format", "label_probability"]) for chunk in chunks)
    is_compared = pc.not_equal(prompts["format"], OPTIONS_ONLY)
    probability = prompts["label_probability"].filter(is_compared).to_numpy().mean()
    if probability >= _LOW_LABEL_PROBABILITY:
        return ()
    return (
        f"Only {probability:.0%} of the next-token probability falls on the labels, so the model "
        "would mostly write something else. Check the prompt with --dry-run.",
    )
