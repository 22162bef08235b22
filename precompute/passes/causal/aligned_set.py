"""The clean prompts of one option set, from which the tests derive their trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.questions.model import Question, is_crossed
from precompute.passes.step import PassContext
from precompute.passes.trials import Trial
from precompute.tokenizing import Prompt

Head = tuple[int, int]


@dataclass(frozen=True, eq=False)
class AlignedSet:
    by_format: dict[str, list[Trial]]
    is_crossed: bool
    """Whether it is a crossed set whose option lines have the same tokens in every prompt."""

    @classmethod
    def create(
        cls,
        questions: Sequence[Question],
        context: PassContext,
        formats: Sequence[str] = COMPARED_FORMATS,
    ) -> AlignedSet:
        """In a crossed set, shorter prompts start later, so that the options' positions agree.

        That changes no result where attention depends only on distances.
        """
        by_question = context.encoder.encode_all(questions, formats)
        prompts = dict(zip(formats, zip(*by_question, strict=True), strict=True))
        crossed = is_crossed(questions) and all(map(_have_same_option_tokens, prompts.values()))
        # No prompt moves by more than the length of the longest.
        max_position = 2 * max(len(prompt.ids) for prompt in chain(*prompts.values()))
        aligns = crossed and max_position <= context.readout.decoder.relative_position_limit
        by_format = {}
        for format, format_prompts in prompts.items():
            latest_start = max(prompt.option_indices.start for prompt in format_prompts)
            by_format[format] = [
                Trial.from_prompt(prompt, aligns * (latest_start - prompt.option_indices.start))
                for prompt in format_prompts
            ]
        return cls(by_format, crossed)


def _have_same_option_tokens(prompts: Sequence[Prompt]) -> bool:
    return len({prompt.ids.take(prompt.option_indices).tobytes() for prompt in prompts}) == 1


def list_wrong_options(question: Question) -> list[int]:
    return [option for option in range(len(question.options)) if option != question.answer]


def build_contrast(question: Question) -> np.ndarray:
    """[option]: weights that give the right option's value minus the wrong options' mean."""
    weights = np.full(len(question.options), -1 / (len(question.options) - 1), dtype=np.float32)
    weights[question.answer] = 1
    return weights
