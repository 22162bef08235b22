"""The `at` argument: some tokens of a prompt, by tag, index or mask."""

from mcqa_core.errors import UserError
from mcqa_core.prompts.tags import ALL_TOKENS
from precompute.arguments import TokenMask, TokenSelection
from precompute.tokenizing import Prompt

LAST = "last"


def select_tokens(prompt: Prompt, selection: TokenSelection) -> list[int]:
    """The sorted token indices of a validated selection."""
    token_count = len(prompt.ids)
    if isinstance(selection, str):
        return _find_tagged_tokens(prompt, selection)
    if isinstance(selection, int):
        if not -token_count <= selection < token_count:
            raise UserError(f"This prompt has {token_count} tokens, so no index {selection}.")
        return [selection % token_count]
    if isinstance(selection, TokenMask):
        if len(selection.values) != token_count:
            raise UserError(
                f"The mask has {len(selection.values)} values; expected {token_count}, one for "
                "each row of tokens()."
            )
        token_indices = selection.token_indices
    elif len(selection) > 2 and all(item in (0, 1) for item in selection):
        raise UserError("A list of 0s and 1s could be a mask or token indices. Convert it to bool.")
    else:
        token_indices = sorted({i for item in selection for i in select_tokens(prompt, item)})
    if not token_indices:
        raise UserError("The list or mask selects no token.")
    return token_indices


def match_tokens(
    prompt: Prompt, source: Prompt, selection: TokenSelection
) -> tuple[list[int], list[int]]:
    """The selected indices in both prompts, which are paired in order."""
    indices, source_indices = select_tokens(prompt, selection), select_tokens(source, selection)
    if len(indices) != len(source_indices):
        raise UserError(
            f"{selection!r} is {len(indices)} tokens here and {len(source_indices)} in the source, "
            "so they cannot be paired. Choose a tag of one token, or prompts of matching length."
        )
    return indices, source_indices


def _find_tagged_tokens(prompt: Prompt, name: str) -> list[int]:
    """A tag's prefix, such as `newline`, matches every tag with that prefix."""
    all_indices = list(range(len(prompt.ids)))
    if name in (LAST, ALL_TOKENS):
        return all_indices[-1:] if name == LAST else all_indices
    token_indices = [
        index
        for index, tags in enumerate(prompt.tags)
        if any(name in (tag, tag.partition(":")[0]) for tag in tags)
    ]
    if not token_indices:
        names = dict.fromkeys(tag for tags in prompt.tags for tag in tags if not tag[-1].isdigit())
        raise UserError(
            f"No token of this prompt has the tag {name!r}. Give a token index, {LAST}, "
            f"{ALL_TOKENS}, or one of: {', '.join(names)}."
        )
    return token_indices
