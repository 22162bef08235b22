"""The outcome of each claim about the answer direction and the circuits."""

from mcqa_core.analysis.floor import is_control
from mcqa_core.causal.claims import CLAIMS
from mcqa_core.causal.evidence import evidence
from mcqa_core.causal.rules import Claim, Decision, Outcome
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.run_data import RunData


def verdict(run: RunData) -> dict[str, Outcome] | None:
    """Each claim's outcome. None for a control run, or a model that cannot do the task."""
    return {claim.name: decision.outcome for claim, decision in evaluate_claims(run)} or None


@memoize_per_run
def evaluate_claims(run: RunData) -> list[tuple[Claim, Decision]]:
    if is_control(run.record) or not evidence(run).can_do_the_task:
        return []
    return [(claim, claim.evaluate(run)) for claim in CLAIMS]
