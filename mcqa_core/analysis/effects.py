"""Direct effects across a whole model, and the check that they sum to the logit."""

import numpy as np
import pandas as pd

from mcqa_core.analysis.attention import classify_heads
from mcqa_core.analysis.averages import compute_mean_effects, compute_weights
from mcqa_core.analysis.heads import add_head_names, create_head_grid, drop_padding
from mcqa_core.analysis.lists import DEFAULT_SCOPE, Scope
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.store.run_data import RunData

DIFFERENCE = "difference"
MLP = "MLP"
_MAX_SCATTER_POINTS = 200  # the other heads would all lie on the origin


def tabulate_prompt_effects(run: RunData, question_id: str, format: str) -> pd.DataFrame:
    """layer, head, effect: the direct effects on one prompt."""
    effects = run.head_effects(format)[run.get_question_index(question_id)]
    cells = create_head_grid(*run.shape).assign(effect=effects.ravel())
    return drop_padding(cells, run.model.head_counts)


@memoize_per_run
def effect_maps(run: RunData, scope: Scope = DEFAULT_SCOPE) -> dict[str, pd.DataFrame]:
    """For each format and their `difference`: columns layer, H0, H1, ..., MLP.

    A head that its layer lacks is NaN.
    """
    grids = {}
    for format in scope.formats:
        heads = compute_mean_effects(run, format, scope.over, scope.group)
        mlps = compute_weights(run, format, scope.over, scope.group) @ run.mlp_effects(format)
        grids[format] = np.column_stack([np.where(run.model.head_mask, heads, np.nan), mlps])
    if scope.formats == COMPARED_FORMATS:
        grids[DIFFERENCE] = grids[QUESTION_FIRST] - grids[OPTIONS_FIRST]
    columns = [*(f"H{head}" for head in range(run.shape[1])), MLP]
    return {
        name: pd.DataFrame(grid, columns=columns).reset_index(names="layer")
        for name, grid in grids.items()
    }


def map_limits(maps: dict[str, pd.DataFrame]) -> tuple[float, float]:
    """The largest absolute effect of a head and of an MLP, so that maps can share their scales."""
    magnitudes = np.abs(np.concatenate([frame.to_numpy()[:, 1:] for frame in maps.values()]))
    return float(np.nanmax(magnitudes[:, :-1])), float(magnitudes[:, -1].max())


def format_effects(run: RunData, scope: Scope = DEFAULT_SCOPE) -> pd.DataFrame:
    """name, type, x, y: question-first against options-first effects of the largest heads."""
    x, y = (compute_mean_effects(run, f, scope.over, scope.group) for f in COMPARED_FORMATS)
    return _pair_effects(run, x, y, QUESTION_FIRST)


def run_effects(
    run: RunData, other: RunData, format: str, scope: Scope = DEFAULT_SCOPE
) -> pd.DataFrame:
    """name, type, x, y: the effects of the largest heads in two runs of one shape."""
    x, y = (compute_mean_effects(item, format, scope.over, scope.group) for item in (run, other))
    return _pair_effects(run, x, y, format)


@memoize_per_run
def add_up_check(run: RunData) -> pd.DataFrame:
    """format, logit, remainder, largest, share: the error of the decomposition of the logit.

    `logit` and `remainder` are mean absolute values over the prompts, and `share` is their ratio.
    """
    magnitudes = run.add_up().set_index("format")[["centred_logit", "remainder"]].abs()
    table = magnitudes.groupby("format", sort=False).agg(
        logit=("centred_logit", "mean"),
        remainder=("remainder", "mean"),
        largest=("remainder", "max"),
    )
    return table.assign(share=table["remainder"] / table["logit"]).reset_index()


def _pair_effects(run: RunData, x: np.ndarray, y: np.ndarray, format: str) -> pd.DataFrame:
    """`format` gives the types."""
    types = classify_heads(run, format)
    heads = create_head_grid(*x.shape).assign(type=types.ravel(), x=x.ravel(), y=y.ravel())
    largest = np.argsort(-np.maximum(abs(x), abs(y)).ravel(), kind="stable")[:_MAX_SCATTER_POINTS]
    heads = drop_padding(heads.iloc[largest], run.model.head_counts)
    return add_head_names(heads)[["name", "type", "x", "y"]]
