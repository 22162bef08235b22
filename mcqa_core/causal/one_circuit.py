"""The claim that the same heads answer both formats."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mcqa_core.analysis.accuracy import find_guessed_formats
from mcqa_core.analysis.frames import filter_format
from mcqa_core.analysis.intervals import MIN_SETS, Estimate
from mcqa_core.causal.rules import Claim, Criterion, Decision, apply_criteria
from mcqa_core.circuits.crossing import crossed
from mcqa_core.circuits.frames import FAITHFUL, has_learned_ranking, pair_counts
from mcqa_core.circuits.nodes import OPTION_SWAP, OTHER_QUESTION, UNRELATED_QUESTION
from mcqa_core.formatting import format_count
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.store.run_data import RunData

_RULE = (
    "Take the smallest faithful number of a format’s own whole heads. Twice as many of the other "
    f"format’s restore over {FAITHFUL:.0%} as much, in both formats and for every counterfactual."
)
_UNDETECTED = {
    OPTION_SWAP: "what encodes the question under question-first",
    OTHER_QUESTION: "what builds the options’ keys under options-first",
    UNRELATED_QUESTION: "what the question’s own tokens do",
}


def describe_counterfactual_limit(run: RunData) -> str:
    """What a run with a single counterfactual cannot detect. Empty if it has two."""
    name, *others = pair_counts(run)["counterfactual"]
    limit = f"The {name} was the only counterfactual, and is blind to {_UNDETECTED[name]}."
    return "" if others else limit


def select_deciding_rows(run: RunData) -> pd.DataFrame:
    """The rows of `crossed` at each format's smallest faithful number of its own heads."""
    table = crossed(run)
    is_faithful = table["own_low"] > FAITHFUL
    faithful = table[is_faithful.groupby([table["format"], table["size"]]).transform("all")]
    return faithful[faithful["size"] == faithful.groupby("format")["size"].transform("min")]


def _evaluate_claim(run: RunData) -> Decision:
    if not run.record.circuit:
        return Decision("not tested", "Needs a run with --circuit.", _RULE)
    if guessed := list(find_guessed_formats(run)):
        reason = f"The model guesses under {guessed[0]}, so there is no pair of circuits."
        return Decision("not tested", reason, _RULE)
    if not has_learned_ranking(run):
        reason = (
            "This run’s circuits were ranked by gradients alone, and twice as many of the other "
            "format’s heads were never run. Repeat its command with --circuit."
        )
        return Decision("not tested", reason, _RULE)
    table, deciding_rows = crossed(run), select_deciding_rows(run)
    criteria, unfaithful = [], []
    for format, rows in table.groupby("format", sort=False):
        if records := filter_format(deciding_rows, str(format)).to_dict("records"):
            candidates = map(_build_criterion, records)
            criteria.append(min(candidates, key=lambda c: (not c.fails, c.estimate.low)))
        else:
            heads = format_count(rows["size"].max(), "head")
            unfaithful.append(f"Under {format}, no list of up to {heads} of its own is faithful.")
    pair_count = table["pairs"].min()
    decision = apply_criteria(criteria, pair_count, _RULE)
    outcome, sentences = decision.outcome, [decision.explanation]
    if unfaithful and outcome != "contradicted":
        outcome, sentences = "undecided", [*map(str, criteria), *unfaithful]
    if outcome == "undecided" and pair_count >= min(MIN_SETS, run.record.circuit.limit // 2):
        sentences.append("Raise --circuit-limit.")
    explanation = " ".join([*sentences, describe_counterfactual_limit(run)]).strip()
    return Decision(outcome, explanation, _RULE)


def _build_criterion(row: Mapping[Any, Any]) -> Criterion:
    (other,) = set(COMPARED_FORMATS) - {row["format"]}
    template = (
        f"Under {row['format']}, the best {row['other_size']:,} heads found under {other} restore "
        f"{{}} as much of the logit difference as its own best {row['size']:,} "
        f"(counterfactual: {row['counterfactual']})."
    )
    return Criterion(template, Estimate(row["value"], row["low"], row["high"]), FAITHFUL)


ONE_CIRCUIT = Claim(
    name="one circuit",
    title="Is it one circuit?",
    evaluate=_evaluate_claim,
    conclusions={
        "supported": "One set of heads serves both formats.",
        "contradicted": "The formats do not use the same circuit.",
    },
)
