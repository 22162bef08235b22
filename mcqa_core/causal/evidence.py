"""The estimates on which the verdict rests."""

from dataclasses import dataclass, replace

from mcqa_core.analysis.accuracy import assess_competence, select_prompts, weight_prompts
from mcqa_core.analysis.intervals import MIN_SETS, UNKNOWN, Estimate, estimate_recovery
from mcqa_core.causal import blind_options, probe, steering, transplant
from mcqa_core.causal.answer_direction import NEWLINE, read_location
from mcqa_core.causal.option_swap import ALL, SITE_TOKENS, get_swap_share
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import FORMATS, QUESTION_FIRST
from mcqa_core.store.causal_schema import CLEAN, OPTION_SWAP
from mcqa_core.store.run_data import RunData


@dataclass(frozen=True)
class Evidence:
    accuracy: float
    """Under question-first, balanced over the correct labels, as are the next four."""
    chance: float
    lead: Estimate
    """Question-first accuracy minus options-only accuracy."""
    can_do_the_task: bool
    lead_kept: Estimate
    """The fraction of `lead` that options-first retains."""
    sets: int
    causal_sets: int = 0
    """The option sets of the causal tests' held-out split, on which all later fields rest."""
    probe_lead: Estimate = UNKNOWN
    steering_lead: Estimate = UNKNOWN
    steering_aim: Estimate = UNKNOWN
    erasing_aim: float = 0.0
    """`steering_aim` of a direction that only erases the answer."""
    crossed: bool = False
    """Whether enough of the sets are crossed for the option swap to be used."""
    option_share: Estimate = UNKNOWN
    site_share: Estimate = UNKNOWN
    newline_share: Estimate = UNKNOWN
    lead_lost_blind: Estimate = UNKNOWN
    gap_won: Estimate = UNKNOWN
    """By the transplant."""


@memoize_per_run
def evidence(run: RunData) -> Evidence:
    """The estimates behind `verdict(run)`."""
    prompts = [select_prompts(run, None, format) for format in FORMATS]
    first, second, control = (rows["correct"] for rows in prompts)
    set_ids, competence = prompts[0]["set_id"], assess_competence(run, QUESTION_FIRST)
    main_evidence = Evidence(
        accuracy=competence.accuracy,
        chance=competence.chance,
        lead=competence.margin,
        can_do_the_task=competence.is_sufficient,
        lead_kept=estimate_recovery(second, control, first, set_ids, weight_prompts(prompts[0])),
        sets=set_ids.nunique(),
    )
    if not run.record.causal:
        return main_evidence
    sets, crossed_sets = (run.read_trials(t)["set_id"].nunique() for t in (CLEAN, OPTION_SWAP))
    target_rate, erasure_rate = steering.estimate_target_rate(run)
    return replace(
        main_evidence,
        causal_sets=sets,
        probe_lead=probe.estimate_probe_margin(run),
        steering_lead=steering.estimate_steering_margin(run),
        steering_aim=target_rate,
        erasing_aim=erasure_rate,
        crossed=crossed_sets >= min(sets, MIN_SETS),
        option_share=get_swap_share(run, ALL),
        site_share=get_swap_share(run, SITE_TOKENS[read_location(run).site]),
        newline_share=get_swap_share(run, SITE_TOKENS[NEWLINE]),
        lead_lost_blind=blind_options.estimate_knockout_loss(run),
        gap_won=transplant.estimate_gap_recovery(run),
    )
