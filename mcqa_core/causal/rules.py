"""How a claim is decided: each of its estimates has a 95% interval and a threshold to exceed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from mcqa_core.analysis.intervals import MIN_SETS, Estimate
from mcqa_core.formatting import format_points
from mcqa_core.store.run_data import RunData

Outcome = Literal["supported", "contradicted", "mixed", "undecided", "not tested"]


@dataclass(frozen=True)
class Criterion:
    template: str
    """A sentence, with `{}` for the estimate."""
    estimate: Estimate
    threshold: float
    unit: str = "%"
    is_decisive: bool = True
    """False if the claim can be true although the estimate is below the threshold."""
    tolerance: float = 0.0
    """For a null effect exactly on the threshold: an interval this close above it fails."""

    @property
    def passes(self) -> bool:
        return self.estimate.low > self.threshold

    @property
    def fails(self) -> bool:
        return not self.passes and self.estimate.high < self.threshold + self.tolerance

    def __str__(self) -> str:
        if math.isnan(self.estimate.value):
            return self.template.format("an unknown share")
        thresholds = (self.threshold, self.threshold + self.tolerance)
        value, low, high = format_points(self.estimate, *thresholds)
        return self.template.format(f"{value}{self.unit} (95% CI {low} to {high})")


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    explanation: str
    """The estimates that decide the claim or, if they do not, what would."""
    rule: str


@dataclass(frozen=True)
class Claim:
    name: str
    """Its key in `verdict(run)`."""
    title: str
    evaluate: Callable[[RunData], Decision]
    conclusions: Mapping[Outcome, str]
    """Its sentence in the verdict's summary, for the outcomes that have one."""
    qualifies: Sequence[str] = ()
    """The claims whose support the summary never states without this claim's outcome."""


def apply_criteria(
    criteria: Sequence[Criterion], set_count: int, rule: str, mixed_hint: str = ""
) -> Decision:
    """`mixed_hint` explains what a disagreement between the criteria can mean."""
    outcome: Outcome
    failed = [criterion for criterion in criteria if criterion.fails]
    if set_count < MIN_SETS:
        outcome, advice = "undecided", f"Fewer than {MIN_SETS} option sets decide nothing."
    elif all(criterion.passes for criterion in criteria):
        outcome, advice = "supported", ""
    elif any(criterion.is_decisive for criterion in failed):
        outcome, advice = "contradicted", ""
    elif failed and any(criterion.passes for criterion in criteria):
        outcome = "mixed"
        advice = f"The tests disagree, so more questions would not help. {mixed_hint}"
    else:
        outcome, advice = "undecided", "More questions would narrow the intervals."
    return Decision(outcome, " ".join([*map(str, criteria), advice]).strip(), rule)
