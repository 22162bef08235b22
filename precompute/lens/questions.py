"""Build a `Question` from the validated arguments of a call."""

from collections.abc import Sequence
from dataclasses import replace

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Question, create_reasoning
from mcqa_core.questions.reading.answers import settle_answer
from mcqa_core.questions.reading.reasoning import strip_think_tags
from mcqa_core.questions.references import find_movable_runs, reordered, rotations
from precompute.tokenizing import Prompt


def create_question(
    text: str,
    options: tuple[str, ...],
    answer: str | int | None,
    passage: str | None,
    labels: Sequence[str],
    reasoning: str | None = None,
) -> Question:
    """If `answer` is None, index 0 is a placeholder for the model's prediction."""
    index = 0 if answer is None else find_option(answer, options, labels)
    texts = () if reasoning is None else create_reasoning(strip_think_tags(reasoning))
    return Question("1", text, options, index, "1", passage=passage, reasoning=texts)


def find_option(key: str | int, options: Sequence[str], labels: Sequence[str]) -> int:
    """The index of the option that `key` names by label, text or index."""
    if isinstance(key, str):
        return settle_answer(key, options, labels)
    if str(key) in (*options, *labels[: len(options)]):
        raise UserError(
            f"The answer {key} could be an index, or the text or label {str(key)!r}. "
            "Give the right option's label, in quotes."
        )
    if not 0 <= key < len(options):
        raise UserError(f"The answer's index counts from 0 to {len(options) - 1}, so not {key}.")
    return key


def list_cyclic_orders(question: Question) -> list[Question]:
    """For a mean that favours no label. It uses no key, so even a fixed order is rotated."""
    _check_movable(question, 'to="mean"')
    if len(questions := rotations(question)) > 1:
        return questions
    options = question.options
    return [replace(question, options=options[n:] + options[:n]) for n in range(len(options))]


def reorder_options(prompt: Prompt, order: Sequence[str | int]) -> Question:
    """`order` has each option's label or index once."""
    question = prompt.question
    _check_movable(question, "reorder_options")
    labels = prompt.labels[: len(question.options)]
    indices = [labels.index(key) if key in labels else key for key in order]
    if len(indices) != len(labels) or set(indices) != set(range(len(labels))):
        raise UserError(f"order is {order}; expected each of {labels}, or of their indices, once.")
    runs = {index: run for run in find_movable_runs(question) for index in run}
    if any(old not in runs.get(new, [new]) for new, old in enumerate(indices)):
        raise UserError(
            f"In question {question.id}, that order could change the meaning of an option that "
            'refers to others, such as "All of the above".'
        )
    return reordered(question, [int(index) for index in indices])


def _check_movable(question: Question, operation: str) -> None:
    if any(reasoning.text for reasoning in question.reasoning):
        raise UserError(
            f"{operation} moves the options, so the labels in this answer's reasoning would name "
            "other options. Ask each order with a reasoning of its own."
        )
