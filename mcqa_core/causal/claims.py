"""The claims of the verdict. To add one, write its evaluation and list it in `CLAIMS`."""

from collections.abc import Sequence
from dataclasses import replace

from mcqa_core.causal import transplant
from mcqa_core.causal.answer_direction import read_location
from mcqa_core.causal.correctness import ENCODES_CORRECTNESS
from mcqa_core.causal.evidence import evidence
from mcqa_core.causal.necessity import ERASED, NONE, summarize_necessity
from mcqa_core.causal.one_circuit import ONE_CIRCUIT
from mcqa_core.causal.rules import Claim, Criterion, Decision, apply_criteria
from mcqa_core.causal.steering import build_target_rate_template, estimate_target_rate
from mcqa_core.formatting import format_percent
from mcqa_core.store.run_data import RunData

_HALF = 0.5
_MIN_EFFECT = 0.1
"""Against a threshold of 0, a null effect would stay undecided at any sample size."""

_NEEDS_TESTS = "Needs a run with --causal."
_STEERING_RULE = "steering beats random by 10 points and aims better than erasing would"


def _evaluate_necessity(run: RunData) -> Decision:
    rule = "Options-first keeps over half of question-first’s margin over the options-only control."
    template, estimates = "Options-first keeps {} of the margin over the control.", evidence(run)
    criterion = Criterion(template, estimates.lead_kept, _HALF)
    decision = apply_criteria([criterion], estimates.sets, rule)
    accuracy = summarize_necessity(run).set_index("condition")["accuracy"]
    if ERASED not in accuracy:
        return decision
    remark = (
        "Apart from this rule, erasing the direction takes question-first accuracy from "
        f"{format_percent(accuracy[NONE])} to {format_percent(accuracy[ERASED])}."
    )
    return replace(decision, explanation=f"{decision.explanation} {remark}")


def _evaluate_existence(run: RunData) -> Decision:
    rule = (
        "At a layer where steering works, the probe finds the right option 10 points more often "
        "than under options-first, where no option sees the question."
    )
    if not run.record.causal:
        return Decision("not tested", _NEEDS_TESTS, rule)
    template = (
        f"At layer {read_location(run).layer}, the probe gains {{}} from seeing the question."
    )
    probe = Criterion(template, evidence(run).probe_lead, _MIN_EFFECT, " points")
    steering = replace(_build_steering_criteria(run)[0], is_decisive=False)
    hint = "The probe may see no more than a repeated word."
    return _apply_site_criteria(run, [probe, steering], rule, hint)


def _evaluate_mediation(run: RunData) -> Decision:
    rule = (
        "Swapping the direction’s tokens with another question’s moves over half of the logit "
        f"difference, and {_STEERING_RULE}."
    )
    if not run.record.causal:
        return Decision("not tested", _NEEDS_TESTS, rule)
    if not (estimates := evidence(run)).crossed:
        return _evaluate_uncrossed_mediation(run)
    template = "Swapping all option tokens moves {} of the logit difference."
    options = Criterion(template, estimates.option_share, _HALF)
    if options.fails:  # then no site among those tokens can pass
        return apply_criteria([options], estimates.causal_sets, rule)
    site_label = read_location(run).site_label
    template = f"Swapping the options’ {site_label} moves {{}} of the logit difference."
    site = Criterion(template, estimates.site_share, _HALF)
    return _apply_site_criteria(run, [site, *_build_steering_criteria(run)], rule)


def _evaluate_uncrossed_mediation(run: RunData) -> Decision:
    """Without an option swap. A model with a second route can pass the attention knockout."""
    rule = (
        "Attention knockout removes over half of the margin over the options-only control, "
        f"{_STEERING_RULE}, and a transplant recovers a tenth of any gap between the formats, "
        "beyond its controls."
    )
    template, estimates = "Attention knockout removes {} of the margin.", evidence(run)
    criteria = [Criterion(template, estimates.lead_lost_blind, _HALF, is_decisive=False)]
    criteria += _build_steering_criteria(run)
    if transplant.has_format_gap(run):
        if transplant.summarize_transplant(run).empty:
            reason = "This run has no transplant, so more questions would not help: a new one has."
            return Decision("not tested", reason, rule)
        template = "A transplant recovers {} of the gap."
        criteria.append(Criterion(template, estimates.gap_won, _MIN_EFFECT, is_decisive=False))
        if transplant.has_sized_controls(run):
            template = "It beats its better control by {} of the gap."
            margin = transplant.estimate_control_margin(run)
            criteria.append(Criterion(template, margin, _MIN_EFFECT, is_decisive=False))
    hint = "The direction may be one route of several; crossed sets would measure its share."
    return _apply_site_criteria(run, criteria, rule, hint)


def _build_steering_criteria(run: RunData) -> list[Criterion]:
    margin, template = evidence(run).steering_lead, build_target_rate_template(run)
    return [
        Criterion("Steering beats random by {}.", margin, _MIN_EFFECT, " points"),
        Criterion(template, *estimate_target_rate(run), tolerance=_MIN_EFFECT),
    ]


def _apply_site_criteria(
    run: RunData, criteria: Sequence[Criterion], rule: str, mixed_hint: str = ""
) -> Decision:
    """A run that did not scan all sites can support a claim, but cannot contradict it."""
    if not (
        run.migration.scanned_all_sites or all(c.estimate.value > c.threshold for c in criteria)
    ):
        reason = (
            "But this run tried the newlines alone, so more questions would not help: a new run "
            "tries the options’ last words too."
        )
        return Decision("not tested", " ".join([*map(str, criteria), reason]), rule)
    estimates = evidence(run)
    decision = apply_criteria(criteria, estimates.causal_sets, rule, mixed_hint)
    if decision.outcome == "undecided" and estimates.sets > 2 * estimates.causal_sets + 1:
        return replace(decision, explanation=f"{decision.explanation} Raise --causal-limit.")
    return decision


CLAIMS = (
    Claim(
        name="not necessary",
        title="The model can do without an answer direction",
        evaluate=_evaluate_necessity,
        conclusions={
            "supported": "The model can answer with the options first.",
            "contradicted": "The model needs the question first.",
        },
    ),
    Claim(
        name="exists",
        title="An answer direction exists",
        evaluate=_evaluate_existence,
        conclusions={
            "supported": "With the question first, the options hold an answer direction.",
            "contradicted": "The probe finds no answer direction in the options.",
        },
    ),
    Claim(
        name="carries",
        title="It carries the question-first answer",
        evaluate=_evaluate_mediation,
        conclusions={
            "supported": "The direction carries the question-first answer.",
            "contradicted": "No direction at an option’s end carries the question-first answer.",
        },
    ),
    ENCODES_CORRECTNESS,
    ONE_CIRCUIT,
)
