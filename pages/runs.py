"""Where the results came from, and whether they can be trusted."""

from functools import partial

import streamlit as st

from mcqa_core import published
from mcqa_core.analysis.effects import add_up_check
from mcqa_core.catalog import Catalog
from mcqa_core.dashboard import blocks, commands, links, shell
from mcqa_core.dashboard.downloads import show_table_buttons
from mcqa_core.dashboard.view import View, open_optional_view
from mcqa_core.formatting import format_count
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.reports.captions import ACCURACY_TABLE_CAPTION
from mcqa_core.reports.heads import describe_add_up
from mcqa_core.reports.provenance import (
    describe_measurement,
    describe_methods,
    describe_reproducibility,
)
from mcqa_core.run import Run


def show_provenance(run: Run) -> None:
    record, settings, model = run.record, run.record.settings, run.model
    style = settings.prompt
    lines = [style.first_line, style.question_line, style.option_line, style.answer_cue]
    head_counts = " or ".join(map(str, sorted(set(model.head_counts))))
    facts = {
        "Model": f"{model.name} ({model.family}, {model.layers} layers × {head_counts} heads)",
        "Checked as": model.matched_family and f"{model.matched_family}, whose modules it matches",
        "Recurrent layers": ", ".join(map(str, model.recurrent_layers)),
        "Revision": model.revision,
        "Requested revision": record.asked_revision,
        "Adapter": model.adapter and f"{model.adapter} at {model.adapter_revision}",
        "Precision": f"{settings.weights}, with compute dtype {settings.arithmetic}",
        "Questions": f"{settings.dataset.questions:,} of {settings.dataset.name}, seed "
        f"{settings.seed}, hash {settings.dataset.digest}",
        "System prompt": style.system,
        "Prompt": "\n".join(filter(None, lines)),
        "Few-shot examples": str(settings.dataset.shots or ""),
        "Chat template": "used" if settings.chat else "not used",
        "Text": "stored" if settings.has_text else "not stored",
        "Token detail": f"{format_count(len(run.detailed_heads()), 'head')} on "
        + format_count(len(run.detailed_questions()), "question"),
        "Measured": f"{record.created:%Y-%m-%d %H:%M %Z}, in {record.seconds:,.0f} s on "
        f"{record.device}",
        "Packages": ", ".join(f"{name} {version}" for name, version in settings.packages.items()),
        "Id": record.id,
        "File": run.path.name if run.path else None,
    }
    blocks.show_facts({name: value for name, value in facts.items() if value})
    blocks.show_prose("This command repeats it:")
    commands.show_command(run, record.command)


def show_methods(view: View) -> None:
    blocks.show_prose("The methods, with the [top-p] and the [average] that you chose last.")
    blocks.show_command(describe_methods(view.run.record, view.scope.p, view.scope.over))
    blocks.show_command(published.BIBTEX)


def show_add_up_check(run: Run) -> None:
    blocks.show_statement(
        describe_add_up(run),
        "The [direct effect] of all heads, MLPs, the embedding and biases should sum to the "
        "model’s own logit. The remainder is what rounding leaves.",
    )
    check = add_up_check(run)
    numbers = check[["logit", "remainder", "largest"]].map("{:.3g}".format)
    table = check.assign(**numbers, share=check["share"].map("{:.3%}".format))
    titles = ["Mean size of the logit", "Mean remainder", "Largest remainder", "Remainder / logit"]
    blocks.show_table(table.set_axis(["Format", *titles], axis=1))


def show_all_runs(catalog: Catalog) -> None:
    table = catalog.accuracy().drop(columns=["source", "model"])
    columns = {
        format: st.column_config.NumberColumn(format.capitalize(), format="percent")
        for format in COMPARED_FORMATS
    }
    titles = {"run_id": "Id", "name": "Run", "domain": "Domain", "n": "Questions"}
    st.dataframe(table, hide_index=True, column_config={**titles, **columns})
    with st.container(horizontal=True):
        show_table_buttons(table, "Accuracy of each run", ACCURACY_TABLE_CAPTION)


@st.fragment(run_every=2)
def show_unfinished_runs() -> None:
    latest = shell.reload_catalog()
    if latest.entries.keys() != shell.get_catalog().entries.keys():
        st.rerun()  # a run has finished or was deleted, which changes the rest of the page
    if latest.unfinished:
        blocks.show_section("Unfinished runs")
    for progress in latest.unfinished:
        blocks.show_note(
            f"{progress.name} {'stopped' if progress.stopped else 'is running'}: {progress.stage}, "
            f"{progress.done:,} of {progress.total:,}, as of {progress.updated:%Y-%m-%d %H:%M %Z}."
            + (" This command resumes it:" if progress.stopped else "")
        )
        if progress.stopped:
            blocks.show_command(progress.command)
            if progress.settings:
                blocks.show_note(describe_reproducibility(progress.settings))
        else:
            st.progress(min(max(progress.done / max(progress.total, 1), 0), 1.0))


view = open_optional_view("Runs", uses_group=False)
catalog = shell.get_catalog()
if view:
    blocks.show_finding(describe_measurement(view.run.record))
    view.show_caveats()
for reason in catalog.skipped:
    blocks.show_notice(f"Skipped: {reason}")
show_unfinished_runs()
if view:
    show_provenance(view.run)
    label = "Do the effects add up to the model’s logits?"
    links.show_expander("add-up", label, partial(show_add_up_check, view.run))
    links.show_expander("methods", "Methods and citation, for a paper", partial(show_methods, view))
    links.show_expander("runs", "All runs", partial(show_all_runs, catalog))
