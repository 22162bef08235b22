"""Lay a chart out again for another width or row count, so that its text keeps its size."""

import inspect
from collections.abc import Callable
from functools import partial, wraps

import pandas as pd

from mcqa_core.charts.style import FULL_WIDTH, NARROW_WIDTH, AnyChart


def make_resizable[**P](draw: Callable[P, AnyChart]) -> Callable[P, AnyChart]:
    """For a function whose layout depends on `width`: its charts get a `redraw` attribute.

    If its height grows with the data, it also takes `max_rows`, and its chart states what that
    omits. `files.to_image` lowers `max_rows` until the chart fits a page.
    """
    signature = inspect.signature(draw)

    @wraps(draw)
    def draw_resizable(*args: P.args, **kwargs: P.kwargs) -> AnyChart:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        chart = draw(*args, **kwargs)
        # Altair's `__setattr__` would add the attribute to the specification.
        object.__setattr__(chart, "redraw", partial(draw_resizable, **call.arguments))
        return chart

    return draw_resizable


def select_first_rows(
    frame: pd.DataFrame, field: str, max_rows: int | None, noun: str = "rows"
) -> tuple[pd.DataFrame, str]:
    """The records of the first `max_rows` distinct values of `field`, and a note if any remain."""
    values = frame[field].unique()
    if max_rows is None or len(values) <= max_rows:
        return frame, ""
    note = f"The first {max_rows} of {len(values):,} {noun}."
    return frame[frame[field].isin(values[:max_rows])], note


def get_chart_width(chart: AnyChart) -> int:
    """The width in pixels that a chart was laid out for."""
    if redraw := getattr(chart, "redraw", None):
        return redraw.keywords["width"]
    return chart["width"] if _is_fitted(chart) else FULL_WIDTH


def resized(chart: AnyChart, width: int, max_rows: int | None = None) -> AnyChart:
    """The same chart for another width, if it is resizable or was styled with `fit`.

    `max_rows` applies to a chart whose function has that parameter.
    """
    if redraw := getattr(chart, "redraw", None):
        changes = {"width": width}
        if max_rows and "max_rows" in redraw.keywords:
            changes["max_rows"] = max_rows
        if any(redraw.keywords[name] != value for name, value in changes.items()):
            chart = redraw(**changes)
    elif _is_fitted(chart):
        chart = chart.properties(width=width)
    else:
        return chart
    if width < NARROW_WIDTH:
        chart = chart.copy(deep=False)
        chart.config = chart.config | {"legend": chart.config["legend"] | {"columns": 2}}
    return chart


def _is_fitted(chart: AnyChart) -> bool:
    return isinstance(chart["autosize"], dict) and chart["autosize"]["type"] == "fit-x"
