"""Ask questions as evaluations do: under a group's name, after worked examples, or rotated."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from mcqa_core.errors import UserError
from mcqa_core.questions.arranging import describe_fixed_order, describe_subset
from mcqa_core.questions.model import Dataset, Question, group_by
from mcqa_core.questions.references import can_relabel, rotations
from mcqa_core.questions.sampling import seeded_sets

SPLIT_SUFFIX = re.compile(r"[_-](test|dev|val|validation|train)$")

Examples = Mapping[str | None, tuple[Question, ...]]
"""By group. Those under None serve every other group."""


def with_groups(dataset: Dataset) -> Dataset:
    """A question with no group takes its file's name, as in MMLU's `anatomy_test.csv`."""
    name = SPLIT_SUFFIX.sub("", dataset.name)
    questions = (replace(q, group=q.group or name) for q in dataset.questions)
    return replace(dataset, questions=tuple(questions))


def with_given_examples(dataset: Dataset, given: Dataset, shots: int) -> Dataset:
    """Each question gets the first examples of its group, or if that has too few, of the file."""
    if len(given.questions) < shots:
        raise UserError(
            f"--shots {shots} needs more than the {len(given.questions)} questions of "
            f"{given.name}. Lower it, or add some."
        )
    groups = group_by(given.questions, lambda question: question.group)
    examples = {group: tuple(own[:shots]) for group, own in groups.items() if len(own) >= shots}
    examples[None] = given.questions[:shots]
    return _shown(dataset, examples, f"Each prompt starts with {shots} examples from {given.name}.")


def with_drawn_examples(
    dataset: Dataset, pool: Sequence[Question], shots: int, seed: int, *, by_group: bool
) -> Dataset:
    """Draw from `pool`, the questions before any limit, one from each of some option sets.

    Sets outside the sample come first, so that the run asks what it would without examples.
    """
    sampled = {question.set_id for question in dataset.questions}
    sets = seeded_sets(pool, seed)[::-1]
    sets.sort(key=lambda own: own[0].set_id in sampled)
    # From a crossed set, each label in turn.
    drawable = [own[turn % len(own)] for turn, own in enumerate(sets)]
    groups = group_by(drawable, lambda question: question.group) | {None: drawable}
    examples = {}
    for group in {question.group for question in dataset.questions} if by_group else [None]:
        examples[group] = tuple(groups[group][:shots])
        if len(groups[group]) <= shots:
            of_group = f" of the group {group!r}" if group else ""
            raise UserError(
                f"--shots {shots} would leave no question{of_group} to ask. Lower it, or give "
                "other examples with --shots-from FILE."
            )
    drawn = {example.set_id for own in examples.values() for example in own}
    note = f"Each prompt starts with {shots} examples, drawn by seed {seed} and not asked."
    return _shown(dataset, examples, note, spent_sets=drawn)


def rotated(dataset: Dataset) -> Dataset:
    """Each question in every cyclic order of its options. Its rotations stay in its option set."""
    questions = tuple(
        replace(turned, id=f"{question.id}@{turn}" if turn else question.id, item=question.id)
        for question in dataset.questions
        for turn, turned in enumerate(rotations(question))
    )
    if len({question.id for question in questions}) < len(questions):
        raise UserError("--rotate adds @1, @2, ... to ids, and some have that. Give --column id=")
    note = f"Rotating {len(dataset.questions):,} items' options makes {len(questions):,} questions."
    notes = dict.fromkeys((*dataset.notes, note, *describe_fixed_order(dataset.questions)))
    return replace(dataset, questions=questions, notes=tuple(notes))


def filter_relabelable(dataset: Dataset, labels: Sequence[str]) -> Dataset:
    """Omit questions whose meaning `labels` may change. If that is all, a prompt is refused."""
    omitted = {q.id: q for q in dataset.questions if not can_relabel(q, labels)}
    questions = tuple(question for question in dataset.questions if question.id not in omitted)
    predicate = "are left out under these labels, as an option may name others by letter"
    notes = dataset.notes + describe_subset(predicate, list(omitted), len(dataset.questions))
    return replace(dataset, questions=questions, notes=notes) if questions else dataset


def _shown(
    dataset: Dataset, examples: Examples, note: str, spent_sets: Container[str] = ()
) -> Dataset:
    """Put the examples first, and leave out whatever they give away."""
    shown = {_content(example) for own in examples.values() for example in own}
    questions = tuple(
        replace(question, examples=examples.get(question.group) or examples[None])
        for question in dataset.questions
        if question.set_id not in spent_sets and _content(question) not in shown
    )
    if not questions:
        raise UserError("Every question is one of the examples. Take --shots-from another file.")
    if lost := len(dataset.questions) - len(questions):
        note += f" That leaves out {lost:,} of {len(dataset.questions):,} questions."
    return replace(dataset, questions=questions, notes=(*dataset.notes, note))


def _content(question: Question) -> tuple[object, ...]:
    return question.passage, question.text, question.detail, frozenset(question.options)
