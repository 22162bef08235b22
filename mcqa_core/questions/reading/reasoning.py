"""A reasoning that comes with a question."""

from collections.abc import Sequence
from dataclasses import replace

from mcqa_core.questions.arranging import describe_subset
from mcqa_core.questions.model import Dataset, Reasoning, create_reasoning


def strip_think_tags(text: str) -> str:
    """The reasoning in a model's raw reply: the chat template adds its own tags."""
    return text.partition("</think>")[0].strip().removeprefix("<think>").strip()


def add_given_reasoning(dataset: Dataset, reasonings: Sequence[Reasoning], source: str) -> Dataset:
    """`reasonings` has one entry for each question. `source` names them in a note."""
    texts = [item._replace(text=strip_think_tags(item.text)) for item in reasonings]
    if not any(item.text for item in texts):
        return dataset
    questions = tuple(
        replace(question, reasoning=create_reasoning(*item))
        for question, item in zip(dataset.questions, texts, strict=True)
    )
    empty_ids = [question.id for question in questions if not question.reasoning[0].text]
    notes = (
        f"{source} stands before the answer cue as the model's reasoning, with any labels and "
        "answer that it names. --column reasoning= leaves it out.",
        *describe_subset("have no reasoning", empty_ids, len(questions)),
    )
    return replace(dataset, questions=questions, notes=(*dataset.notes, *notes))
