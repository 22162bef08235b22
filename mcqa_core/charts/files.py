"""Charts and their data as files."""

import re
import sys
import threading
from bisect import bisect
from functools import cache
from os import PathLike
from pathlib import Path
from textwrap import wrap
from typing import Any

import altair as alt
import pandas as pd
import vl_convert

from mcqa_core.charts.sizing import get_chart_width, resized
from mcqa_core.charts.style import MIN_FONT_SIZE, AnyChart
from mcqa_core.errors import UserError

_MIN_INCHES, _MIN_POINTS = 3, 7
_PAGE_HEIGHT_INCHES = 8.5
_MAX_PAGE_ROWS = 63
_SVG_SIZE = re.compile(r'width="([\d.]+)" height="([\d.]+)"')
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_RENDERER_ADDRESS_SPACE = 72 * 2**30
_ROW_LIMIT_LOCK = threading.Lock()  # Altair's limit of 5,000 rows is one setting for all threads


def to_spec(chart: AnyChart) -> dict[str, Any]:
    """The Vega-Lite specification. The tests validate it, which takes longer than drawing."""
    with _ROW_LIMIT_LOCK, alt.data_transformers.disable_max_rows():
        return chart.to_dict(validate=False)


def to_image(
    chart: AnyChart, kind: str, width: float | None = None, title: str = "", subtitle: str = ""
) -> bytes:
    """The chart on white, as `svg`, `png` or `pdf`. Needs no browser and no network.

    With a `width` in inches, it is laid out for a column of a paper: with text of 7 pt or more,
    and at most 8.5 inches tall, or square if it is wider. It states any rows that this omits.
    """
    if kind not in ("svg", "png", "pdf"):
        raise UserError(f"A chart saves as .svg, .png or .pdf, not .{kind}.")
    _check_address_space()
    if width is None:
        svg = _render_svg(chart, get_chart_width(chart), title, subtitle, padding=12)
    else:
        svg = _render_column_svg(chart, width, title, subtitle, "pt" if kind == "svg" else "")
    if kind == "png":
        return vl_convert.svg_to_png(svg, ppi=300 if width else 144)
    return vl_convert.svg_to_pdf(svg) if kind == "pdf" else svg.encode()


def bundle_vega() -> str:
    """The JavaScript that draws charts, for a page that works offline."""
    # Without a snippet it would start the renderer, which can exceed `ulimit -v`.
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")


def save(
    chart: AnyChart,
    path: str | PathLike[str],
    width: float | None = None,
    title: str = "",
    subtitle: str = "",
) -> None:
    """Write a chart in the format of the path's suffix. The other arguments are `to_image`'s."""
    kind = Path(path).suffix.lstrip(".").lower()
    Path(path).write_bytes(to_image(chart, kind, width, title, subtitle))


def add_title(spec: dict[str, Any], pixels: int, title: str, subtitle: str) -> dict[str, Any]:
    """`spec` with `title` and `subtitle` above the chart, wrapped to a width of `pixels`.

    The chart's notes of what it omits follow the subtitle.
    """
    if not (title or subtitle):
        return spec
    line_length = pixels // 7
    subtitle_lines = wrap(subtitle, line_length)
    match spec.get("title"):
        case {"text": [*notes]}:
            subtitle_lines += notes
    lines = {"text": wrap(title, line_length - 4) or "", "subtitle": subtitle_lines}
    return spec | {"title": lines | {"frame": "bounds", "offset": 12}}


def _render_svg(chart: AnyChart, pixels: int, title: str, subtitle: str, padding: int) -> str:
    spec = to_spec(chart) | {"background": "white", "padding": padding}
    return vl_convert.vegalite_to_svg(add_title(spec, pixels, title, subtitle))


def _render_column_svg(chart: AnyChart, inches: float, title: str, subtitle: str, unit: str) -> str:
    """vl-convert takes a size without a `unit` as points, and other programs as pixels."""
    if inches < _MIN_INCHES:
        raise UserError(f"`width` is in inches, and a chart needs {_MIN_INCHES} or more.")
    points = 72 * inches
    max_width = int(points * MIN_FONT_SIZE / _MIN_POINTS)
    max_inches = max(_PAGE_HEIGHT_INCHES, inches)

    @cache
    def render_rows(max_rows: int | None) -> tuple[str, float, float]:
        """The SVG, its width in pixels, and its printed height in points."""
        # A margin for labels that overflow the edge.
        layout = resized(chart, max_width - 14, max_rows)
        svg = _render_svg(layout, max_width, title, subtitle, padding=2)
        pixel_width, pixel_height = map(float, _SVG_SIZE.findall(svg)[0])
        return svg, pixel_width, points * pixel_height / pixel_width

    svg, pixel_width, height = render_rows(None)
    if height > 72 * max_inches:
        row_counts = range(1, _MAX_PAGE_ROWS + 1)
        max_rows = bisect(row_counts, 72 * max_inches, key=lambda count: render_rows(count)[2])
        svg, pixel_width, height = render_rows(max(1, max_rows))
    if pixel_width > max_width or height > 72 * max_inches:
        raise UserError(
            f"This chart does not fit {inches:g} x {max_inches:g} inches with text of "
            f"{_MIN_POINTS} pt. Increase `width`, or omit it."
        )
    return _SVG_SIZE.sub(f'width="{points:g}{unit}" height="{height:g}{unit}"', svg, count=1)


def to_csv(frame: pd.DataFrame) -> bytes:
    """A CSV in which a spreadsheet takes no text for a formula: such text gets a leading `'`."""
    # The byte order mark tells Excel that the text is UTF-8.
    return frame.map(_escape_formula).to_csv(index=False).encode("utf-8-sig")


def _check_address_space() -> None:
    """The renderer's V8 reserves 64 GB that it never uses, and kills the process if it cannot."""
    if sys.platform != "win32":
        import resource

        if 0 <= (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) < _RENDERER_ADDRESS_SPACE:
            raise UserError(
                f"Saving a figure needs {_RENDERER_ADDRESS_SPACE >> 30} GB of virtual addresses, "
                f"though little memory, and `ulimit -v` allows {limit / 2**30:.0f} GB. Do it "
                "where there is no such limit: on a compute node, or on your own computer."
            )


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
