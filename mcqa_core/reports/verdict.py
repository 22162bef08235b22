"""The verdict, as sentences."""

from mcqa_core.analysis.accuracy import accuracy
from mcqa_core.analysis.floor import is_control
from mcqa_core.causal.verdict import evaluate_claims, evidence, verdict
from mcqa_core.formatting import format_percent
from mcqa_core.store.run_data import RunData


def describe_verdict(run: RunData) -> str:
    if is_control(run.record):
        return "No verdict: this run is a control, in which no option has to be judged."
    if not (decisions := evaluate_claims(run)):
        score = format_percent(evidence(run).accuracy)
        return (
            f"No verdict: at a balanced accuracy of {score} with the "
            "question first, the model fails this task, or does it as well without the question."
        )
    supported = {claim.name for claim, decision in decisions if decision.outcome == "supported"}
    sentences = []
    for claim, decision in decisions:
        if decision.outcome in claim.conclusions:
            sentences.append(claim.conclusions[decision.outcome])
        elif supported.intersection(claim.qualifies):
            sentences.append(f"Whether it {claim.name} is {decision.outcome}.")
    return " ".join(sentences) or "This run decides none of the claims."


def describe_answer(run: RunData) -> str:
    """Two plain sentences on whether the model judges each option as it reads it."""
    if not (outcomes := verdict(run)):
        return describe_verdict(run)
    first, second, _ = map(format_percent, accuracy(run)["value"])
    inference = {
        "supported": ", so it can answer without judging each option as it reads it",
        "contradicted": ", so it needs to see the question first",
    }.get(outcomes["not necessary"], "")
    meaning = outcomes["encodes correctness"]
    qualification = {
        "supported": ", and the score says which is correct",
        "contradicted": ", but for a match with the question’s subject, and not for correctness",
    }.get(meaning, f"; whether the score means “correct” is {meaning}")
    existence = outcomes["exists"]
    scoring = {
        "supported": f"With the question first it does score each option{qualification}.",
        "contradicted": "With the question first, no score is found at the options’ ends.",
    }.get(existence, f"Whether it scores the options when the question is first is {existence}.")
    return (
        f"On {run.record.settings.dataset.name}, {run.model.name.rpartition('/')[2]} gets {first} "
        f"right with the question first and {second} with the options first{inference}. {scoring}"
    )
