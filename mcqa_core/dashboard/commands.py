"""Commands on a page. Each runs as shown, or has a note that says what it needs."""

import shlex

from mcqa_core import catalog
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.view import View
from mcqa_core.reports.provenance import (
    describe_missing_paths,
    describe_reproducibility,
    remove_source_option,
)
from mcqa_core.run import Run

_PASS_OPTIONS = {
    "causal": ("causal", "causal"),
    "circuit": ("circuit", "circuit"),
    "diagnose": ("diagnosis", "errors"),
}
"""For each option that adds a pass: its field in `RunRecord`, and its page."""


def show_command(run: Run, command: str, same_directory: bool = False) -> None:
    """A command for the model of `run`. With `same_directory`, its `--out` is that of `run`."""
    if not _is_shell_command(command):
        blocks.show_command(command)
        return
    directory = run.path.parent.resolve() if run.path else None
    if directory == catalog.SHIPPED.resolve():
        command = remove_source_option(command)  # users lack the local copy of the data set
    elif directory and same_directory:
        command += f" --out {shlex.quote(str(directory))}"
    blocks.show_command(command)
    paths_note = describe_missing_paths(run.model, command)
    blocks.show_note(f"{paths_note} {describe_reproducibility(run.record.settings)}")


def suggest_option(view: View, option: str, link_label: str) -> None:
    """The command that adds `option` to the run, and a link to a run that already has it."""
    command = view.run.record.command
    if not _is_shell_command(command):
        command = f"lens.measure(..., {option}=True)"
    elif f"--{option}" not in command.split():
        command += f" --{option}"
    show_command(view.run, command, same_directory=True)
    field, page = _PASS_OPTIONS[option]
    if ids := [id for id, entry in view.catalog.entries.items() if getattr(entry.record, field)]:
        links.show_page_link(page, link_label, run=ids[0])


def _is_shell_command(command: str) -> bool:
    """A run from Python has a line of Python instead."""
    return command.startswith("mcqa-lens ")
