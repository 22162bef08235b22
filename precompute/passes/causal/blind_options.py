"""Attention knockout: under question-first, hide the question from the option tokens alone.

No option can then depend on the question, while all later tokens still attend to everything. The
control hides as many tokens of the preamble instead.
"""

from collections.abc import Iterator

from mcqa_core.store.causal_schema import BLIND_OPTIONS
from precompute.engine.interventions import AttentionKnockout
from precompute.passes.trials import Trial, TrialRow


def create_trials(question_first: Trial, layer_count: int) -> Iterator[TrialRow]:
    options = question_first.prompt.option_indices
    # Index 0 is the attention sink, and hiding it would break the model for another reason.
    question, preamble = (
        [index for index in question_first.prompt.find_role(role) if 0 < index < options.start]
        for role in ("question", "preamble")
    )
    for name, hidden in (("question", question), ("preamble", preamble[::-1][: len(question)])):
        trial = question_first.intervene(AttentionKnockout(range(layer_count), options, hidden))
        yield BLIND_OPTIONS.name, trial, {"hidden": name, "hidden_tokens": len(hidden)}
