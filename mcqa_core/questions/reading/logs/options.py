"""Find the options that a logged prompt lists, and the one that a logged answer names."""

import re
from collections.abc import Collection, Iterator, Sequence
from string import ascii_uppercase
from typing import Any

from mcqa_core.errors import UserError
from mcqa_core.questions.reading import lists
from mcqa_core.questions.reading.labels import SERIES

_LABEL = r"(?<!\w)[(\[]?(?i:{})(?:[.):\]]+\s*|\s+)"
_OPTION_END = r"[ \t]*(?:\n|\Z|<)"
ANSWER_STATEMENT = re.compile(
    r"(?:(?i:\b(?:answer|(?:correct|right|best) (?:option|choice))\**(?: is:?|:)(?: option)?)"
    r"|\\boxed\{)[\s*$(]*(?!A [a-z])([A-Z]\b|[a-z](?=\W*\Z))"
)
"""As in "The answer is (B)". Its group is the letter."""


def list_texts(value: Any) -> Iterator[str]:
    """Every string and number in nested JSON."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from list_texts(item)
    elif value is not None and (text := str(value).strip()):
        yield text


def find_listed_options(
    prompt: str, candidates: Collection[str], labels: Sequence[str] = SERIES[0]
) -> list[str]:
    """The prompt's last list of `candidates` after consecutive `labels`, or else an empty list.

    It is the last, as few-shot examples come first. A task may have shuffled the options.
    """
    texts = sorted(candidates, key=len, reverse=True)
    patterns = [re.compile(rf"[\s,;]*{_LABEL.format(label)}") for label in labels]
    option_end = re.compile(_OPTION_END)
    for first in reversed([*re.finditer(_LABEL.format(labels[0]), prompt)]):
        options, offset = [], first.end()
        for next_label in [*patterns[1:], option_end]:
            ends = (offset + len(text) for text in texts if prompt.startswith(text, offset))
            end = next(
                (x for x in ends if next_label.match(prompt, x) or option_end.match(prompt, x)), 0
            )
            if not end:  # a label with an unknown text, so the list is incomplete
                break
            options.append(prompt[offset:end])
            if next_label is option_end or not (label := next_label.match(prompt, end)):
                if len(options) > 1:
                    return options
                break
            offset = label.end()
        if re.match(
            rf"(?s)\n{first.re.pattern}.*\n{patterns[1].pattern}", prompt[first.start() - 1 :]
        ):
            break  # the last list has other texts, and an earlier one is an example's
    return []


def split_question(question: str) -> tuple[str, list[str]]:
    """The question without its list of options, and those options."""
    if not (parts := lists.split_list(question)) or parts[3][:1] not in (["A"], ["a"]):
        raise UserError(
            "its prompt lists no options from its fields, so it is not a multiple-choice question."
        )
    before, after, options, _ = parts
    return lists.join_around(before, after), options


def parse_label(text: str) -> str:
    """`b`, for `B`, ` (B)` or `B.`"""
    return text.strip(" \n.:()[]*").lower()


def find_named_option(answer: Any, options: Sequence[str]) -> int | None:
    """The index of the one option that `answer` names by its letter, or else by its text."""
    letters, text = [*ascii_uppercase[: len(options)].lower()], str(answer).strip()
    if parse_label(text) in letters:
        return letters.index(parse_label(text))
    return options.index(text) if options.count(text) == 1 else None


def find_stated_option(response: Any, options: Sequence[str]) -> int | None:
    """As `find_named_option`, where a scorer may have logged a whole response as its answer."""
    candidates = (response, *ANSWER_STATEMENT.findall(str(response))[-1:])
    indices = (find_named_option(candidate, options) for candidate in candidates)
    return next((index for index in indices if index is not None), None)
