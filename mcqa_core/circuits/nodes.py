"""A node is an attention head at the tokens of one role."""

from typing import NamedTuple

from mcqa_core.analysis.heads import format_head

OPTION_SWAP, OTHER_QUESTION, UNRELATED_QUESTION = COUNTERFACTUALS = (
    "option swap",
    "other question",
    "unrelated question",
)

ROLES = ("question", "label", "words", "newline", "closing", "cue", "last")
"""In the order of a question-first prompt. All options share `label`, `words` and `newline`."""
READ_ROLES = (*ROLES, "passage", "opening")
"""A head can also attend to the tokens that no counterfactual changes."""

INPUTS = ("query", "key", "value")


class Node(NamedTuple):
    layer: int
    head: int | None
    """None for an MLP, which is a node only in a circuit that was ranked by gradients alone."""
    role: str

    @property
    def component(self) -> str:
        return f"L{self.layer}MLP" if self.head is None else format_head(self.layer, self.head)

    @property
    def name(self) -> str:
        return f"{self.component}@{self.role}"
