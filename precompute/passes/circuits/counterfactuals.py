"""Find counterfactuals whose tokens line up with a question's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from mcqa_core.circuits.nodes import OPTION_SWAP, OTHER_QUESTION
from mcqa_core.prompts.formats import COMPARED_FORMATS, QUESTION_FIRST
from mcqa_core.questions.model import Question
from mcqa_core.questions.references import has_references, reordered
from precompute.passes.circuits.pairs import Pair
from precompute.tokenizing import PromptEncoder

Candidates = Mapping[tuple[Question, str], Iterator[Question]]
"""For a question and a kind of counterfactual: the counterfactuals to try, in order."""


class CounterfactualFinder:
    def __init__(self, encoder: PromptEncoder, donors: Sequence[Question]) -> None:
        """Unrelated questions are taken from `donors`."""
        self._encoder, self._donors = encoder, donors

    def generate_candidates(
        self, question: Question, option_set: Sequence[Question], kind: str
    ) -> Iterator[Question]:
        if kind == OPTION_SWAP:
            return _generate_swaps(question)
        if kind == OTHER_QUESTION:
            return iter(list_siblings(question, option_set))
        return (
            replace(question, id=donor.id, text=donor.text, detail=donor.detail)
            for donor in self._donors_by_length[self._count_question_tokens(question)]
            if donor.options[donor.answer] not in question.options
        )

    def find_aligned_pairs(self, candidates: Candidates) -> dict[tuple[Question, str], list[Pair]]:
        """The first candidate that is aligned in both formats, as one pair in each."""
        aligned, pending = {}, list(candidates)
        while attempts := [(k, other) for k in pending if (other := next(candidates[k], None))]:
            prompts = self._encoder.encode_all((key[0] for key, _ in attempts), COMPARED_FORMATS)
            others = self._encoder.encode_all((other for _, other in attempts), COMPARED_FORMATS)
            pending = []
            for (key, _), *by_format in zip(attempts, prompts, others, strict=True):
                pairs = [Pair(key[1], *both) for both in zip(*by_format, strict=True)]
                if all(pair.is_aligned for pair in pairs):
                    aligned[key] = pairs
                else:
                    pending.append(key)
        return aligned

    @cached_property
    def _donors_by_length(self) -> dict[int, list[Question]]:
        by_length = defaultdict(list)
        for donor in self._donors:
            by_length[self._count_question_tokens(donor)].append(donor)
        return by_length

    def _count_question_tokens(self, question: Question) -> int:
        return len(self._encoder.encode(question, QUESTION_FIRST).find_role("question"))


def list_siblings(question: Question, option_set: Sequence[Question]) -> list[Question]:
    return [q for q in option_set if q.options == question.options and q.answer != question.answer]


def _generate_swaps(question: Question) -> Iterator[Question]:
    if not has_references(question):
        for other in range(len(question.options)):
            order = list(range(len(question.options)))
            order[question.answer], order[other] = other, question.answer
            if other != question.answer:
                yield reordered(question, order)
