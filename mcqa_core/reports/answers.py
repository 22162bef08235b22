"""One question's answers in both formats, as a sentence."""

from collections.abc import Mapping, Sequence

from mcqa_core.analysis.answers import Answer, compute_softmax
from mcqa_core.formatting import format_percent
from mcqa_core.prompts.formats import COMPARED_FORMATS

_TEMPLATE = "{} answers {} with the question first, and {} with the options first."
WIDEST_ABLATION_FINDING = _TEMPLATE.format(
    "Without L000H000, it", *["D (00.0%; was D at 00.0%)"] * 2
)
"""No result of `describe_answers` with ablated heads is wider."""


def describe_answers(
    model: str, now: Mapping[str, Answer], before: Mapping[str, Answer], ablated: Sequence[str] = ()
) -> str:
    def describe_prediction(format: str) -> str:
        label, previous = now[format].logits.idxmax(), before[format].logits.idxmax()
        new, old = (format_percent(compute_softmax(state[format]).max()) for state in (now, before))
        change = f"; was {'' if previous == label else f'{previous} at '}{old}" if ablated else ""
        return f"{label} ({new}{change})"

    heads = ablated[0] if len(ablated) == 1 else f"{len(ablated)} heads"
    subject = f"Without {heads}, it" if ablated else model
    return _TEMPLATE.format(subject, *map(describe_prediction, COMPARED_FORMATS))
