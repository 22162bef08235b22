"""Rebuild a stored run's prompt, with its tags."""

from collections.abc import Iterator
from dataclasses import replace

from transformers import PreTrainedTokenizerBase

from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import FORMATS
from mcqa_core.questions.model import Question, Reasoning
from mcqa_core.run import Run
from mcqa_core.store.reasoning_schema import REASONING
from precompute.tokenizing import PromptEncoder


def rebuild_question(
    run: Run, question_id: str, tokenizer: PreTrainedTokenizerBase
) -> tuple[Question, PromptEncoder]:
    """A question and an encoder that give the stored text in every format."""
    settings, prompts = run.record.settings, run.prompts()
    texts = prompts[prompts["question_id"] == question_id].set_index("format")["text"].to_dict()
    if not texts:
        raise UserError(f"This run has no question {question_id!r}. See run.questions().")
    if not settings.has_text:
        raise UserError("This run was made with --no-text, so it holds no prompt to replay.")
    encoder = PromptEncoder(tokenizer, settings.prompt, settings.chat)
    for question in _list_candidates(run, question_id):
        # A run stores few-shot examples only as the text between the first line and the question.
        examples = {}
        for format in FORMATS:
            opening, rest = encoder.split_at_examples(question, format)
            examples[format] = texts[format].removeprefix(opening).removesuffix(rest)
            if opening + examples[format] + rest != texts[format]:
                break
        else:
            if any(examples.values()) == bool(settings.dataset.shots):
                return question, encoder.insert_examples(examples if settings.dataset.shots else {})
    raise UserError(
        f"This tokenizer's chat template, or this release, lays question {question_id} out "
        f"differently from the run of {run.model.name}. Load that model, or repeat the run."
    )


def _list_candidates(run: Run, question_id: str) -> Iterator[Question]:
    """A run stores a question's detail line as the last line of its text."""
    questions = run.questions()
    (row,) = questions[questions["question_id"] == question_id].dropna(axis=1).to_dict("records")
    reasoning = run.read_table(REASONING)
    reasoning_texts = reasoning.loc[reasoning["question_id"] == question_id, "text"]
    question = Question(
        question_id,
        row["question"],
        tuple(row["options"]),
        run.labels.index(row["answer"]),
        row["set_id"],
        row.get("group"),
        passage=row.get("passage"),
        reasoning=tuple(map(Reasoning, reasoning_texts)),
    )
    yield question
    text, _, detail = question.text.rpartition("\n")
    yield replace(question, text=text, detail=detail)
