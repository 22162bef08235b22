"""A circuit's steps: their heads, what patching them costs, and which later steps they feed."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st
from markupsafe import Markup

from mcqa_core.circuits.diagram import extract_head_names
from mcqa_core.circuits.route import describe_step
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.downloads import show_csv_button
from mcqa_core.reports.captions import describe_questions
from mcqa_core.reports.route import describe_links, format_share
from mcqa_core.run import Run

_MAX_LISTED_HEADS = 8


def show_steps(run: Run, formats: Sequence[str]) -> None:
    blocks.show_prose(
        "A [step]’s cost is the share of the [logit difference] that is lost when only its nodes "
        "are [patched], with a 95% interval for each [counterfactual]. It feeds a later step if "
        "patching only the path between them clearly loses some, given in brackets."
    )
    for format in formats:
        steps, caption = run.get_circuit_steps(format), describe_questions(run, None, format)
        with st.container(border=True, gap="xsmall"):
            with blocks.create_row():
                title = '<h3 class="figure" style="color: var(--{})">{}</h3>'
                blocks.show_html(title, format, format.capitalize())
                show_csv_button("Steps, as CSV", steps, f"steps-{format}", caption)
                paths = run.get_circuit_links(format)
                show_csv_button("Links, as CSV", paths, f"links-{format}", caption)
            rows = [_build_row(run, format, rows) for _, rows in steps.groupby("step")]
            blocks.show_table(pd.DataFrame(rows, dtype=object))  # str would lose the `Markup` type


def _build_row(run: Run, format: str, rows: pd.DataFrame) -> dict[str, str]:
    """`rows` are one step's, for each counterfactual."""
    number, reader, read, nodes = rows[["step", "reader", "read", "nodes"]].iloc[0]
    heads = extract_head_names(pd.Series(nodes)).unique()
    anchors = [
        Markup('<a class="inner" href="{}">{}</a>').format(links.build_url("head", head=head), head)
        for head in heads[:_MAX_LISTED_HEADS]
    ]
    rest = f" and {len(heads) - len(anchors)} more" * (len(heads) > len(anchors))
    return {
        "Step": f"{number}. {describe_step(reader, read).capitalize()}",
        "Heads": Markup(", ").join(anchors) + rest,
        **{
            f"Cost, {kind}": format_share(row, "loss")
            for kind, row in rows.groupby("counterfactual")
        },
        "Feeds": describe_links(run, format, number) or "–",
    }
