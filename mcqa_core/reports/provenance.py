"""How to reproduce a run or its control: commands, their requirements, and a methods paragraph."""

import shlex
from itertools import pairwise

from mcqa_core import machine, published
from mcqa_core.analysis import floor
from mcqa_core.formatting import format_count, format_list
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.generation import OPTION_COUNT
from mcqa_core.store.record import (
    IN_MEMORY,
    ModelRecord,
    RunRecord,
    Settings,
    format_pinned_name,
    get_hub_commit,
    is_directory_hash,
)
from mcqa_core.store.run_data import RunData

_FILE_OPTIONS = ("--questions", "--source", "--shots-from", "--direction-from")
_WEIGHT_OPTIONS = ("--model", "--adapter")
_AVERAGES = {
    "balanced": "all questions, with each right label weighted equally",
    "correct": "the questions answered correctly in that format",
    "both": "the questions answered correctly in both formats",
    "all": "all questions",
}


def describe_measurement(record: RunRecord) -> str:
    settings = record.settings
    return (
        f"This run asked {settings.name_parts[0]} "
        f"{format_count(settings.dataset.questions, 'question')} of {settings.dataset.name} in "
        f"{settings.precision} precision, on {record.created:%Y-%m-%d}."
    )


def describe_methods(record: RunRecord, p: float, over: str) -> str:
    settings, model, style = record.settings, record.settings.model, record.settings.prompt
    adapter = f" with the adapter {model.adapter} ({model.adapter_revision})" * bool(model.adapter)
    prompt_fields = {
        "system message": style.system,
        "first line": style.first_line,
        "question line": style.question_line,
        "option line": style.option_line,
        "answer cue": style.answer_cue,
    }
    quoted = [f"the {name} “{text}”" for name, text in prompt_fields.items() if text]
    questions = format_count(settings.dataset.questions, "question")
    shots = f", after {format_count(settings.dataset.shots, 'few-shot example')}"
    reasoning = ""
    if settings.reasoning:
        token_limit = settings.reasoning.token_limit
        source = f"up to {token_limit:,} tokens of greedy" if token_limit else "the data set’s"
        reasoning = f", after {source} reasoning"
    packages = ", ".join(f"{name} {version}" for name, version in settings.packages.items())
    return (
        f"We measured {model.name} (revision {model.revision}){adapter} in {settings.weights}, "
        f"with compute dtype {settings.arithmetic}, on {questions} "
        f"of {settings.dataset.name} (seed {settings.seed}, hash {settings.dataset.digest}). "
        f"Following {published.CREDIT}, each was asked with the question before and after the "
        f"options{shots * bool(settings.dataset.shots)}, "
        f"{'in the model’s chat template' if settings.chat else 'as plain text'}, with "
        f"{format_list(quoted)}. The answer is the label with the highest next-token logit"
        f"{reasoning}. A "
        "head’s direct effect is its contribution at the last token to the right label’s logit, "
        "less the mean over the labels, with the final norm’s scale held fixed. We averaged it "
        f"over {_AVERAGES[over]}. The leading heads are the fewest whose effects reach "
        f"{100 * p:g}% of all positive head effects. Intervals are 95%, with the option set as the "
        f"unit. Software: {packages}."
    )


def build_app_command(settings: Settings) -> str:
    """The command that serves a run's model to the Ask page. An adapter's config names its base."""
    model = settings.model
    weights = format_pinned_name(
        model.adapter or model.name, model.adapter_revision or model.revision
    )
    return shlex.join(["mcqa-lens", "app", "--model", weights, "--precision", settings.precision])


def describe_missing_paths(model: ModelRecord, command: str) -> str:
    """Names the local paths that `command` lacks, as a record stores no directories."""
    weights = ((model.name, model.revision), (model.adapter, model.adapter_revision))
    directories = [name for name, revision in weights if is_directory_hash(revision)]
    local = [
        value
        for option, value in pairwise(shlex.split(command))
        if option in _FILE_OPTIONS or (option in _WEIGHT_OPTIONS and value in directories)
    ]
    return (
        f"Put the full path in place of {format_list(local)}, unless it runs there."
        if local
        else ""
    )


def describe_reproducibility(settings: Settings) -> str:
    """Whether a run's command would reproduce that run on this machine."""
    if settings.rounds_activations:
        return "8bit now leaves activations unrounded, so it makes a separate run."
    changes = "; ".join(machine.list_differences(settings))
    return (
        f"This run had compute dtype {settings.arithmetic} on {settings.device_type}. "
        + (f"This machine differs: {changes}. " if changes else "")
        + "Another compute dtype or other package versions make a separate run."
    )


def remove_source_option(command: str) -> str:
    """`command` without `--source`, so that it downloads the data set."""
    arguments = shlex.split(command) if " --source " in command else []
    if "--source" not in arguments:
        return command
    index = arguments.index("--source")
    return shlex.join(arguments[:index] + arguments[index + 2 :])


def explain_control(record: RunRecord, control: RunData | None) -> str:
    """Where the control-task overlap comes from, or why there is none."""
    missing = "There is no control-task overlap"
    if floor.is_control(record):
        return f"{missing}, as this run is itself the control."
    if len(record.settings.prompt.labels) < OPTION_COUNT:
        return f"{missing}, as {floor.CONTROL_DOMAIN} needs {OPTION_COUNT} labels."
    needs_repeat = record.settings.rounds_activations and not _is_matching(record, control)
    advice = " For one, repeat this run first." if needs_repeat else ""
    if control is None:
        return f"{missing}, as these weights have no {floor.CONTROL_DOMAIN} run.{advice}"
    if problem := floor.objection(record, control):
        return f"{missing}. The control, {control.record.name}, {problem}.{advice}"
    return f"The control-task overlap comes from the run {control.record.name}."


def build_control_command(record: RunRecord, control: RunData | None = None) -> str | None:
    """The command for a control with the run's weights and prompt, if missing and possible."""
    settings, model = record.settings, record.settings.model
    exists = floor.is_control(record) or _is_matching(record, control)
    if exists or settings.rounds_activations or len(settings.prompt.labels) < OPTION_COUNT:
        return None
    if settings.reasoning and not settings.reasoning.token_limit:
        return None  # the control's questions come with no reasoning
    defaults = floor.convert_to_options(PromptStyle().with_first_line(None))
    style = floor.convert_to_options(floor.get_control_style(settings))
    token_limit = settings.reasoning.token_limit if settings.reasoning else None
    prompt = {"shots": settings.dataset.shots or None, "reasoning_tokens": token_limit}
    prompt_options = prompt | {name: text for name, text in style.items() if text != defaults[name]}
    if model.revision.startswith(IN_MEMORY):
        keywords = "".join(f", {k}={v!r}" for k, v in prompt_options.items() if v is not None)
        return (
            f"lens.measure({floor.CONTROL_DOMAIN!r}{keywords}, chat={settings.chat})"
            "  # on the same Lens; save it beside this run"
        )
    options = {
        "model": model.name,
        "revision": get_hub_commit(model.revision),
        "adapter": format_pinned_name(model.adapter, model.adapter_revision)
        if model.adapter
        else None,
        "domain": floor.CONTROL_DOMAIN,
        "precision": settings.precision,
    }
    arguments = ["mcqa-lens", "run"]
    for name, value in (options | prompt_options).items():
        arguments += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join([*arguments, "--chat" if settings.chat else "--no-chat"])


def _is_matching(record: RunRecord, control: RunData | None) -> bool:
    return control is not None and not floor.list_mismatches(record, control.record)
