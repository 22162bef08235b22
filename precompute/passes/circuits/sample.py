"""Draw the pairs that find a circuit and those that check it, from different option sets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, product

from mcqa_core.circuits.nodes import OPTION_SWAP, OTHER_QUESTION, UNRELATED_QUESTION
from mcqa_core.errors import UserError
from mcqa_core.questions.model import Question, option_sets
from precompute.passes.circuits.counterfactuals import CounterfactualFinder
from precompute.passes.circuits.pairs import Pair
from precompute.passes.columns import Row
from precompute.passes.sampling import create_rng
from precompute.tokenizing import PromptEncoder

TRAINING, HELD_OUT = SPLITS = ("fit", "report")
"""The values of the `half` column."""
_MIN_PAIR_COUNT = 2
_DONOR_COUNT = 256
_SETS_PER_CHUNK = 256


@dataclass(frozen=True)
class PairSample:
    """One question of each selected set. The model's answers play no part in the selection."""

    pairs: dict[str, list[Pair]]
    """By question id: its pairs of each kind, in both formats."""
    splits: dict[str, list[Question]]
    kinds: list[str]
    limit: int
    all_sets: list[list[Question]]
    """Every option set of the run, shuffled."""
    finder: CounterfactualFinder

    @classmethod
    def draw(
        cls, questions: Sequence[Question], encoder: PromptEncoder, limit: int, seed: int
    ) -> PairSample:
        """Up to `limit` pairs of each kind, half of them in each split.

        The unrelated question replaces the other question where it gives more pairs.
        """
        sets = option_sets(questions)
        sets = [sets[index] for index in create_rng(seed, "circuit").permutation(len(sets))]
        finder = CounterfactualFinder(encoder, [item[0] for item in sets[:_DONOR_COUNT]])
        sample = cls._draw_kinds(sets, finder, (OPTION_SWAP, OTHER_QUESTION), limit, seed)
        if sample._count_pairs(OTHER_QUESTION) < min(limit // 2 * 2, len(sets)):
            unrelated = cls._draw_kinds(
                sets, finder, (OPTION_SWAP, UNRELATED_QUESTION), limit, seed
            )
            if unrelated._count_pairs(UNRELATED_QUESTION) > sample._count_pairs(OTHER_QUESTION):
                sample = unrelated
        if not sample.kinds:
            raise UserError(
                f"A circuit needs {2 * _MIN_PAIR_COUNT} option sets with a counterfactual. That is "
                "a wrong option of as many tokens as the right one, or another question of the "
                "same length. Give more questions, or raise --limit."
            )
        return sample

    @classmethod
    def _draw_kinds(
        cls,
        sets: list[list[Question]],
        finder: CounterfactualFinder,
        kinds: Sequence[str],
        limit: int,
        seed: int,
    ) -> PairSample:
        pairs: dict[str, list[Pair]] = {}
        splits: dict[str, list[Question]] = {split: [] for split in SPLITS}
        counts: Counter[tuple[str, str]] = Counter()

        def list_kinds_with(min_count: int) -> list[str]:
            return [k for k in kinds if min(counts[s, k] for s in SPLITS) >= min_count]

        for option_set in sets:
            open_kinds = [k for k in kinds if k not in list_kinds_with(limit // 2)]
            if not _draw_pairs(finder, seed, option_set, open_kinds):  # spares most tokenizing
                continue
            options = _draw_pairs(finder, seed, option_set, kinds)
            set_kinds = {kind for _, kind in options}
            split = min(SPLITS, key=lambda split: sorted(counts[split, k] for k in set_kinds))
            needed = [k for k in kinds if k in set_kinds and counts[split, k] < limit // 2]
            if not needed:
                continue
            # The question with the most kinds, and then with the least used answer.
            answers = Counter(question.answer for question in splits[split])
            question = max(
                option_set,
                key=lambda q: (sum((q, kind) in options for kind in needed), -answers[q.answer]),
            )
            pairs[question.id] = [p for kind in needed for p in options.get((question, kind), ())]
            splits[split].append(question)
            counts.update((split, kind) for kind in needed if (question, kind) in options)
        usable_kinds = list_kinds_with(_MIN_PAIR_COUNT)
        pairs = {id: [pair for pair in pairs[id] if pair.kind in usable_kinds] for id in pairs}
        splits = {split: [q for q in splits[split] if pairs[q.id]] for split in SPLITS}
        return cls(pairs, splits, usable_kinds, limit, sets, finder)

    @cached_property
    def available_counts(self) -> Counter[str]:
        """By kind, how many of the run's questions have a counterfactual. It tokenizes them all."""
        counts: Counter[str] = Counter()
        for sets in batched(self.all_sets, _SETS_PER_CHUNK, strict=False):
            candidates = {
                (question, kind): self.finder.generate_candidates(question, option_set, kind)
                for option_set in sets
                for question, kind in product(option_set, self.kinds)
            }
            counts.update(kind for _, kind in self.finder.find_aligned_pairs(candidates))
        return counts

    def list_pairs(self, questions: Sequence[Question]) -> list[Pair]:
        return [pair for question in questions for pair in self.pairs[question.id]]

    def take_questions(self, questions: Sequence[Question], pair_count: int) -> list[Question]:
        """The first of `questions` that have `pair_count` pairs of each kind among them."""
        selected = []
        counts: Counter[str] = Counter()
        for question in questions:
            kinds = {pair.kind for pair in self.pairs[question.id]}
            if any(counts[kind] < pair_count for kind in kinds):
                selected.append(question)
                counts.update(kinds)
        return selected

    def build_rows(self) -> list[Row]:
        return [
            {
                **pair.key,
                "half": split,
                "other": pair.other_answer,
                "donor_id": pair.counterfactual.question.id,
                "available": self.available_counts[pair.kind],
            }
            for split, questions in self.splits.items()
            for pair in self.list_pairs(questions)
        ]

    def _count_pairs(self, kind: str) -> int:
        """In one format."""
        return sum(any(pair.kind == kind for pair in pairs) for pairs in self.pairs.values())


def _draw_pairs(
    finder: CounterfactualFinder, seed: int, option_set: Sequence[Question], kinds: Sequence[str]
) -> dict[tuple[Question, str], list[Pair]]:
    """For each question and each of `kinds`, a random counterfactual that is aligned."""
    candidates = {}
    for question, kind in product(option_set, kinds):
        if others := list(finder.generate_candidates(question, option_set, kind)):
            order = create_rng(seed, kind, question.id).permutation(len(others))
            candidates[question, kind] = iter([others[index] for index in order])
    return finder.find_aligned_pairs(candidates)
