"""The claim that the answer direction encodes correctness, and not a match with the subject."""

from mcqa_core.causal.negation import (
    ACCURACY,
    RIGHT_HIGHEST,
    RIGHT_LOWEST,
    count_negation_lists,
    get_negation_estimates,
)
from mcqa_core.causal.rules import Claim, Criterion, Decision
from mcqa_core.questions.negation import AFFIRMATIVE, NEGATED
from mcqa_core.store.run_data import RunData

_CHANCE = 0.5
_CLEAR_MAJORITY = 2 / 3
"""Against a threshold at chance, a large sample would turn a slight lean into an outcome."""
_RULE = (
    "On questions such as “Which is NOT a fruit?”, the right one of two options lies higher along "
    "the direction over two thirds of the time. If it lies lower as often, the direction encodes a "
    "match with the subject."
)


def evaluate_correctness(run: RunData) -> Decision:
    if not count_negation_lists(run):
        older = "This run is older than the negation test. Repeat it with --causal."
        reason = older if run.record.causal else "Needs a run with --causal."
        return Decision("not tested", reason, _RULE)
    estimates = get_negation_estimates(run)
    transfers = Criterion(
        "On affirmative questions, the right option lies highest along the direction in {}.",
        estimates[AFFIRMATIVE, RIGHT_HIGHEST],
        _CHANCE,
    )
    for condition in (transfers, answers := build_accuracy_criterion(run)):
        if not condition.passes:
            return Decision("not tested", f"{condition} That is not clearly above chance.", _RULE)
    highest, lowest = (
        Criterion(f"The right option lies {rank} in {{}} of them.", estimate, _CLEAR_MAJORITY)
        for rank, estimate in (
            ("highest", estimates[NEGATED, RIGHT_HIGHEST]),
            ("lowest", estimates[NEGATED, RIGHT_LOWEST]),
        )
    )
    if lowest.passes:
        return Decision("contradicted", f"{transfers} {answers} {lowest}", _RULE)
    explanation = f"{transfers} {answers} {highest}"
    if highest.passes:
        return Decision("supported", explanation, _RULE)
    advice = "Raise --limit and --causal-limit for more lists."
    if highest.fails and lowest.fails:
        advice = "It follows neither correctness nor the match, so more lists would not help."
    return Decision("undecided", f"{explanation} {advice}", _RULE)


def build_accuracy_criterion(run: RunData) -> Criterion:
    """Unless it passes, the model may not apply the negation at all."""
    estimate = get_negation_estimates(run)[NEGATED, ACCURACY]
    return Criterion("The model correctly answers {} of the negated questions.", estimate, _CHANCE)


ENCODES_CORRECTNESS = Claim(
    name="encodes correctness",
    title="It encodes correctness",
    evaluate=evaluate_correctness,
    conclusions={
        "supported": "The direction encodes correctness, also under negation.",
        "contradicted": "The direction encodes a match with the question’s subject, not "
        "correctness.",
    },
    qualifies=("exists", "carries"),
)
