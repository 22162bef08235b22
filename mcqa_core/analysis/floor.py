"""The conditions under which a control run provides the floor of another run's overlap."""

from collections.abc import Iterable

from mcqa_core.analysis.accuracy import assess_competence
from mcqa_core.formatting import compare_values, format_list, format_percent
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.prompts.style import DEFAULT_FIRST_LINE, PromptStyle
from mcqa_core.questions.generation import OPTION_COUNT
from mcqa_core.store.record import LLM_INT8, RunRecord, Settings
from mcqa_core.store.run_data import RunData

CONTROL_DOMAIN = "line-label"


def is_control(record: RunRecord) -> bool:
    return record.settings.dataset.name == CONTROL_DOMAIN


def list_mismatches(record: RunRecord, control: RunRecord) -> list[str]:
    """The names of the model and prompt settings in which `control` differs from `record`."""
    expected, actual = (_get_conditions(item.settings) for item in (record, control))
    return [name for name in expected if expected[name] != actual[name]]


def objection(record: RunRecord, control: RunData) -> str | None:
    """Why `control` gives the run no floor, or None if it gives one."""
    if mismatches := list_mismatches(record, control.record):
        cause, is_llm_int8 = "", control.record.settings.rounds_activations
        if is_llm_int8 != record.settings.rounds_activations:
            cause = f", as {'it' if is_llm_int8 else 'this run'} used {LLM_INT8}"
        return f"differs from this run in its {format_list(mismatches)}{cause}"
    failures = []
    for format in COMPARED_FORMATS:
        if not (competence := assess_competence(control, format)).is_sufficient:
            actual, required = competence.accuracy, competence.required_accuracy
            reason = "not clearly more than without the question"
            if compare_values(actual, required) < 0:
                reason = f"short of {format_percent(required, actual)}"
            failures.append(
                f"under {format} it scores {format_percent(actual, required)}, {reason}"
            )
    return f"shows that the model cannot do that task: {'; '.join(failures)}" if failures else None


def select_control(record: RunRecord, controls: Iterable[RunData]) -> RunData | None:
    """A control that gives a floor, or else the closest match."""

    def get_sort_key(control: RunData) -> tuple[int, bool]:
        return len(list_mismatches(record, control.record)), bool(objection(record, control))

    return None if is_control(record) else min(controls, key=get_sort_key, default=None)


def get_control_style(settings: Settings) -> PromptStyle:
    """A domain's first line states its task, so the control uses the default one instead."""
    # A top-level import of the question readers would add 0.25 s to every start.
    from mcqa_core.questions.domains import DOMAINS

    domain, style = DOMAINS.get(settings.dataset.name), settings.prompt
    if domain and style.first_line == domain.first_line:
        return style.model_copy(update={"first_line": DEFAULT_FIRST_LINE})
    return style


def convert_to_options(style: PromptStyle) -> dict[str, str | None]:
    """Each field as its command option takes it, with the labels that the control uses."""
    return dict(style) | {"labels": ",".join(style.labels[:OPTION_COUNT])}


def _get_conditions(settings: Settings) -> dict[str, object]:
    model, options = settings.model, convert_to_options(get_control_style(settings))
    return {
        "weights": (model.name, model.revision),
        "adapter": (model.adapter, model.adapter_revision),
        "precision": (settings.precision, settings.rounds_activations),
        "chat template": settings.chat,
        "number of few-shot examples": settings.dataset.shots,
        "reasoning": settings.reasoning,
        **{name.replace("_", " "): value for name, value in options.items()},
    }
