"""The selected run and scope of a page, with their controls and caveats."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

import pandas as pd
import streamlit as st

from mcqa_core.analysis.accuracy import THRESHOLD, list_answered_formats
from mcqa_core.analysis.averages import Over
from mcqa_core.analysis.heads import DEFAULT_P
from mcqa_core.analysis.lists import Scope, count_questions, head_lists
from mcqa_core.catalog import RESULTS_VARIABLE, Catalog
from mcqa_core.charts.style import HALF_WIDTH
from mcqa_core.dashboard import blocks, links, shell
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.published import published_lists
from mcqa_core.reports.accuracy import describe_caveats, describe_guessing, describe_low_accuracy
from mcqa_core.reports.captions import AVERAGE_NAMES, describe_lists, describe_published_lists
from mcqa_core.reports.glossary import TERMS
from mcqa_core.reports.logged_answers import describe_log_agreement
from mcqa_core.run import Run

FORMAT_CHOICES = {format: format.capitalize() for format in COMPARED_FORMATS}
THRESHOLD_BOUNDS = (0.25, 1.0)
_P_BOUNDS = (0.05, 1.0)
_EXAMPLE_COMMAND = "mcqa-lens run --model HuggingFaceTB/SmolLM2-1.7B-Instruct --domain token-match"


@dataclass(frozen=True)
class View:
    catalog: Catalog
    run: Run
    scope: Scope
    threshold: float

    def list_other_sources(self) -> dict[str, str]:
        """Names by id: the other runs, most similar first, then the published lists."""
        names = self.catalog.get_names()
        runs = {id: names[id] for id in self.catalog.sort_by_similarity(self.run.record)}
        return runs | {id: item.name for id, item in published_lists().items()}

    def load_lists(self, id: str) -> pd.DataFrame:
        """The head lists of a run or a publication, with a notice if the run has caveats."""
        if id not in self.catalog.entries:
            lists = published_lists()[id].head_lists()
            return lists[lists["format"].isin(self.scope.formats)]
        run = self.catalog.entries[id].open()
        scope = self.get_scope(run)
        if run is not self.run and (problem := describe_caveats(run, scope.group, self.threshold)):
            blocks.show_notice(f"{run.record.name}. {problem}")
        if scope.group != self.scope.group:
            blocks.show_notice(
                f"{run.record.name} has no group “{self.scope.group}”, so its lists cover all "
                "its questions.",
                "info",
            )
        return head_lists(run, scope)

    def describe_lists(self, *ids: str) -> str:
        """The caption of a figure that draws `load_lists` of each of `ids`."""
        captions = []
        for id in ids:
            if id in self.catalog.entries:
                run = self.catalog.entries[id].open()
                captions.append(describe_lists(run, self.get_scope(run)))
            else:
                captions.append(describe_published_lists(published_lists()[id]))
        return " | ".join(captions)

    def get_scope(self, run: Run) -> Scope:
        """The selected scope, without its group if the run has none of that name."""
        has_group = self.scope.group in run.list_groups()
        return self.scope if has_group else replace(self.scope, group=None)

    def show_caveats(self) -> None:
        """A warning about low accuracy, agreement with a log, and the notes in the record."""
        if warning := describe_low_accuracy(self.run, self.scope.group, self.threshold):
            blocks.show_notice(warning)
        self.show_notes()

    def show_notes(self) -> None:
        if agreement := describe_log_agreement(self.run, self.scope.group):
            blocks.show_notice(agreement, "info")
        if self.run.record.notes:
            blocks.show_notice(" ".join(self.run.record.notes), "info")

    def show_scope_controls(self, has_p: bool = True) -> None:
        """The controls of p, the average and the group, with the resulting sample sizes."""
        with blocks.create_row("bottom", gap="medium", key="controls"):
            if has_p:
                label, tooltip = "Top-p", TERMS["top-p"]
                links.show_slider(label, "p", self.scope.p, _P_BOUNDS, help=tooltip, width=200)
            links.show_segments(
                "Average", "over", AVERAGE_NAMES, default=self.scope.over, help=TERMS["average"]
            )
            self.show_group_control()
            formats = self.scope.formats
            sizes = zip(formats, count_questions(self.run, self.scope), formats, strict=True)
            blocks.show_html(
                '<div class="sizes">{}</div>',
                blocks.format_rows('<p><b style="color: var(--{})">n = {:,}</b> {}</p>', sizes),
            )

    def show_group_control(self) -> None:
        if names := self.run.list_groups():
            options = {"": "All groups"} | {name: name for name in names}
            width = max(150, 40 + estimate_text_width(names))
            links.show_select("Group", "group", options, width=width)

    def require_heads(self, needs_both: bool = False) -> View:
        """The view without the formats in which the model guesses, unless the user asks for them.

        The page stops if no format is left, or with `needs_both` if only one is.
        """
        view, answered = self, list_answered_formats(self.run, self.scope.group)
        if problem := describe_guessing(view.run, view.scope.group):
            reason = "Heads ranked on guesses show noise, and not how the task is done."
            can_continue = bool(answered) and not needs_both
            if can_continue:
                blocks.show_notice(f"{problem} {reason}")
            else:
                blocks.show_finding(problem)
                blocks.show_notice(
                    f"{reason} Choose another {'group' if view.scope.group else 'run'}, or measure "
                    "a larger model, an easier domain or more questions."
                )
            label = "Draw both formats anyway" if answered else "Draw the heads anyway"
            if not links.show_toggle(label, "anyway"):
                view = replace(view, scope=replace(view.scope, formats=answered))
                if not can_continue:
                    view.show_caveats()
                    view.show_group_control()
                    if answered:
                        links.show_page_link("ordering", f"See the heads under {answered[0]}")
                    links.show_page_link("errors", "See the accuracy and the errors")
                    st.stop()
        if head_lists(view.run, view.scope)["format"].nunique() < len(view.scope.formats):
            blocks.show_notice(
                "In one format, no head has a positive effect on these questions. Choose another "
                "average."
            )
            view.show_scope_controls()
            st.stop()
        return view


def open_view(title: str, *, uses_group: bool = True, default_over: Over = "balanced") -> View:
    """Draw the top of a page. Without any run, say what to do and stop the page.

    With `uses_group=False`, a selected group gets a notice and is removed from the view's scope.
    """
    view = open_optional_view(title, uses_group=uses_group, default_over=default_over)
    if view is None:
        st.stop()
    return view


def open_optional_view(
    title: str, *, uses_group: bool = True, default_over: Over = "balanced"
) -> View | None:
    catalog = shell.get_catalog()
    with blocks.create_row(key="top"):
        blocks.show_html('<div class="eyebrow">{}</div>', title)
        if catalog.entries:
            names = catalog.get_names()
            id = links.show_select("Run", "run", names, label_visibility="collapsed", width=440)
    if catalog.skipped and title != "Runs":
        blocks.show_note(
            f"Files skipped: {len(catalog.skipped)}. The Runs page says which, and why."
        )
    if not catalog.entries:
        blocks.show_finding("There are no results to show yet.")
        blocks.show_prose(
            f"Make a run with this command, or set {RESULTS_VARIABLE} to a directory of results "
            "files. Then reload this page."
        )
        blocks.show_command(_EXAMPLE_COMMAND)
        return None
    run = catalog.entries[id].open()
    scope = Scope(
        links.read_number("p", DEFAULT_P, _P_BOUNDS),
        cast(Over, links.read_choice("over", [default_over, *AVERAGE_NAMES])),
        links.read_choice("group", ["", *run.list_groups()]) or None,
    )
    if scope.group and not uses_group:
        blocks.show_notice(f"This page covers all groups, not “{scope.group}” alone.", "info")
        scope = replace(scope, group=None)
    return View(catalog, run, scope, links.read_number("threshold", THRESHOLD, THRESHOLD_BOUNDS))


def estimate_text_width(names: Iterable[str]) -> int:
    """The width in pixels of the longest of `names`, up to half of the page."""
    return min(20 + 8 * max(map(len, names), default=0), HALF_WIDTH)
