"""The heat map of residual stream patching, by token and layer."""

import altair as alt
import pandas as pd

from mcqa_core.charts.encodings import create_tooltips
from mcqa_core.charts.palette import ACCENT, GREY, PINK, fade_colour
from mcqa_core.charts.scales import compute_ticks, create_heat_scale
from mcqa_core.charts.sizing import make_resizable
from mcqa_core.charts.style import HALF_WIDTH, MONO, AnyChart, apply_style
from mcqa_core.charts.tokens import WHITESPACE_SYMBOLS
from mcqa_core.formatting import truncate_text

_ROW_HEIGHT = 14


@make_resizable
def draw_token_patching(
    changes: pd.DataFrame, width: int = HALF_WIDTH, max_rows: int | None = None
) -> AnyChart:
    """Draw `Answer.patch_each_token`, from the first position with a nonzero change."""
    changed_positions = changes.loc[changes["change"] != 0, "position"]
    changes = changes[changes["position"] >= min(changed_positions, default=0)]
    tokens = changes["token"].map(
        lambda token: truncate_text(token.translate(WHITESPACE_SYMBOLS), 14)
    )
    # One row per token, folded in the browser: Altair embeds at most 5,000 rows.
    grid = changes.assign(token=tokens + " " + changes["position"].astype(str)).pivot_table(
        values="change", index=["position", "token"], columns="layer"
    )
    note = ""
    if max_rows and len(grid) > max_rows:
        note = f"The {max_rows} of {len(grid):,} tokens with the largest change."
        grid = grid.loc[grid.abs().max(axis=1).nlargest(max_rows).index].sort_index()
    limit = float(changes["change"].abs().max())
    layer_axis = alt.Axis(values=compute_ticks(len(grid.columns), width - 130), labelAngle=0)
    token_axis = alt.Axis(labelFont=MONO, labelFontSize=11, labelOverlap=False)
    chart = (
        alt.Chart(
            grid.rename(columns=str).reset_index(),
            view=alt.ViewBackground(fill=fade_colour(GREY, 0.06)),
        )
        .transform_fold([str(layer) for layer in grid.columns], as_=["column", "change"])
        .transform_calculate(layer="toNumber(datum.column)")
        .mark_rect(aria=False)
        .encode(
            x=alt.X("layer:O", title="Layer", axis=layer_axis),
            y=alt.Y("token:O", title="Token and position", sort=None, axis=token_axis),
            color=alt.Color(
                "change:Q",
                title="Change in the centred logit",
                scale=create_heat_scale(limit, ACCENT, PINK),
                legend=alt.Legend(values=[-limit, 0, limit], format=".2~r"),
            ),
            tooltip=create_tooltips("token", "layer", change=".3f"),
        )
    )
    return apply_style(chart, (width, _ROW_HEIGHT * len(grid)), fit=True, notes=[note])
