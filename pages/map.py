"""Every head and MLP of the model at once."""

from functools import partial

import streamlit as st

from mcqa_core.analysis.effects import DIFFERENCE, effect_maps, map_limits
from mcqa_core.analysis.logit_lens import ACCURACY, CENTRED_LOGIT, lens_by_layer
from mcqa_core.charts.effects import head_map
from mcqa_core.charts.logit_lens import lens_chart
from mcqa_core.charts.style import FULL_WIDTH, THIRD_WIDTH
from mcqa_core.dashboard import blocks, links
from mcqa_core.dashboard.figures import show_figure, show_head_figure
from mcqa_core.dashboard.view import FORMAT_CHOICES, open_view
from mcqa_core.reports.captions import PAIRED_DIFFERENCE, describe_effects, describe_questions
from mcqa_core.reports.heads import describe_head_map, describe_logit_lens

TITLES = FORMAT_CHOICES | {DIFFERENCE: "Difference"}

view = open_view("Head map").require_heads()
run, group = view.run, view.scope.group
blocks.show_finding(
    describe_head_map(run, view.scope),
    "Each cell is one head’s mean [direct effect], and each bar an MLP’s. Colour raises the right "
    "label’s [logit] and grey lowers it. Click a cell to open its head.",
)
view.show_caveats()
view.show_scope_controls(has_p=False)

maps = effect_maps(run, view.scope)
choices = {name: TITLES[name] for name in maps}
if len(maps) > 1:
    choices = {"all": "Side by side"} | choices
selected = links.show_segments("Maps", "map", choices, label_visibility="collapsed")
names, width = (list(maps), THIRD_WIDTH) if selected == "all" else ([selected], FULL_WIDTH)
limits = map_limits(maps)
for column, name in zip(st.columns(len(names)), names, strict=True):
    draw = partial(head_map, name=name, limits=limits, width=width)
    caption = describe_effects(run, view.scope, PAIRED_DIFFERENCE * (name == DIFFERENCE))
    with column:
        show_head_figure(TITLES[name], draw, maps[name], caption=caption)
blocks.show_note(
    "The maps share one colour scale, a square root so that small effects show. The MLPs have "
    "their own scale."
    + " In the difference, blue is larger under question-first and orange under options-first."
    * (DIFFERENCE in maps)
)


def show_logit_lens() -> None:
    blocks.show_statement(
        describe_logit_lens(run, group),
        "The [logit lens] reads the answer as if the model stopped after each layer.",
    )
    if (curves := lens_by_layer(run, group)).empty:
        return
    questions = "all questions of the group" if group else "all questions"
    caption = describe_questions(run, group, f"{questions}, with each right label weighted equally")
    left, right = st.columns(2)
    with left:
        show_figure(
            "Accuracy after each layer",
            partial(lens_chart, measure=ACCURACY),
            curves,
            "A format decides where it gets halfway from chance to its final accuracy, and stays "
            "there.",
            caption=caption,
        )
    with right:
        show_figure(
            "The right label’s logit after each layer",
            partial(lens_chart, measure=CENTRED_LOGIT),
            curves,
            f"Minus the mean of the labels. Both charts cover {questions}, with each right "
            "label weighted equally.",
            caption=caption,
        )


links.show_expander("lens", "At which layer does the model decide?", show_logit_lens)
