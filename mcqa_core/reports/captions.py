"""Captions that state a saved figure's or table's scope: run, group, average, p and format.

Each figure takes the function that names exactly the parameters that its data depends on.
"""

from mcqa_core import published
from mcqa_core.analysis.floor import objection
from mcqa_core.analysis.lists import Scope
from mcqa_core.store.record import RunRecord
from mcqa_core.store.run_data import RunData

AVERAGE_NAMES = {
    "balanced": "Balanced",
    "correct": "Right in this format",
    "both": "Right in both",
    "all": "All",
}
ACCURACY_TABLE_CAPTION = "All questions of each measured run"
PAIRED_DIFFERENCE = "question-first minus options-first"


def describe_run(run: RunData, *details: str) -> str:
    """The run's name and id, then the non-empty `details`. A custom name may omit the model."""
    record = run.record
    names = dict.fromkeys([record.name, " · ".join(record.settings.name_parts)])
    return "; ".join(filter(None, [f"{', '.join(names)} (run {record.id})", *details]))


def describe_group(run: RunData, group: str | None) -> str:
    return f"group {group}" if group else "all groups" if run.list_groups() else ""


def describe_average(over: str) -> str:
    return f"average: {AVERAGE_NAMES[over].lower()}"


def describe_questions(run: RunData, group: str | None, *details: str) -> str:
    """For a statistic of the questions in `group`, or in all groups if it is None."""
    return describe_run(run, describe_group(run, group), *details)


def describe_effects(run: RunData, scope: Scope, *details: str) -> str:
    """For mean effects, which do not depend on `scope.p`."""
    return describe_questions(run, scope.group, describe_average(scope.over), *details)


def describe_lists(run: RunData, scope: Scope, *details: str) -> str:
    """For top-p head lists."""
    return describe_effects(run, scope, f"top-p {scope.p:g}", *details)


def describe_published_lists(lists: published.PublishedLists) -> str:
    average = describe_average(published.OVER)
    return f"{lists.name}; by {published.CREDIT}; {average}; top-p {published.P:g}"


def describe_attention(run: RunData, format: str, heads: str | Scope) -> str:
    """For tag attention, which is stored over all groups. `heads` is a name or selects a list."""
    if isinstance(heads, Scope):
        selection = (
            f"top-p {heads.p:g}",
            describe_average(heads.over),
            describe_group(run, heads.group),
        )
        heads = f"heads selected with {', '.join(filter(None, selection))}"
    in_groups = ", in all groups" if run.list_groups() else ""
    return describe_run(run, f"attention over the right answers under {format}{in_groups}", heads)


def describe_control(run: RunData, control: RunData | None) -> str:
    """Names `control`, if it gives `run` a control-task overlap."""
    if control is None or objection(run.record, control):
        return ""
    return f"control task: {describe_questions(control, None)}"


def build_distinct_names(first: RunRecord, second: RunRecord) -> tuple[str, str]:
    """Short names that distinguish two runs, such as `4bit` and `bf16`. Custom names stay whole."""
    a, b = first.settings, second.settings
    if first.name == second.name:
        if a.rounds_activations == b.rounds_activations:
            return f"{first.name} · {first.id[:6]}", f"{second.name} · {second.id[:6]}"
        return ("LLM.int8", b.precision) if a.rounds_activations else (a.precision, "LLM.int8")
    short_names = (
        " · ".join(part for part in a.name_parts if part not in b.name_parts),
        " · ".join(part for part in b.name_parts if part not in a.name_parts),
    )
    are_default = all(r.name == " · ".join(r.settings.name_parts) for r in (first, second))
    return short_names if are_default and all(short_names) else (first.name, second.name)
