"""The Altair channels and layers that several charts use.

Two rules halve the time to build a chart. Channels are classes, like `alt.X2("end:Q")`, as Altair
searches its whole schema for each plain string. A frame that layers share is passed once, to
`alt.layer`, as Altair converts it again for each layer that holds it.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import altair as alt
import pandas as pd

from mcqa_core.charts.palette import FORMAT_COLOURS, TYPE_COLOURS, TYPE_SHAPES
from mcqa_core.charts.scales import create_scale

Label = tuple[float, float, str, str, int]
"""x and y in pixels, text, colour and font weight."""


def encode_pixels(x: str = "x", y: str = "y") -> dict[str, Any]:
    """For fields that already hold positions in pixels."""
    return {"x": alt.X(f"{x}:Q", scale=None), "y": alt.Y(f"{y}:Q", scale=None)}


def draw_labels(labels: Sequence[Label], **mark: Any) -> alt.Chart:
    table = pd.DataFrame(labels, columns=["x", "y", "text", "colour", "weight"])
    texts = alt.Chart(table).mark_text(fontWeight={"expr": "datum.weight"}, **mark)
    fill = alt.Fill("colour:N", scale=None)
    return texts.encode(**encode_pixels(), text=alt.Text("text:N"), fill=fill)


def encode_format(formats: Iterable[str], has_legend: bool = True) -> alt.Color:
    """Colour by the field `format`, whose values are `formats`."""
    legend = alt.Legend(symbolOpacity=1) if has_legend else None
    scale = create_scale(FORMAT_COLOURS, formats)
    return alt.Color("format:N", scale=scale, legend=legend, title=None)


def encode_type(types: Iterable[str], legend_columns: int | None = None) -> dict[str, Any]:
    """Colour and shape by the field `type`, so that it is legible without colour vision."""
    legend = alt.Legend(columns=legend_columns or alt.Undefined, symbolOpacity=1)
    colours, shapes = create_scale(TYPE_COLOURS, types), create_scale(TYPE_SHAPES, types)
    return {
        "color": alt.Color("type:N", scale=colours, legend=legend, title=None),
        "shape": alt.Shape("type:N", scale=shapes, title=None),
    }


def create_tooltips(*nominal: str, **quantitative: str) -> list[alt.Tooltip]:
    """`quantitative` maps fields to formats. Avoid `+`: Vega then writes a tiny negative as −0."""
    return [
        *(alt.Tooltip(f"{field}:N") for field in nominal),
        *(alt.Tooltip(f"{field}:Q", format=number) for field, number in quantitative.items()),
    ]


def create_condition(test: str, if_true: object, if_false: object) -> dict[str, Any]:
    """The arguments of a value channel that depends on a Vega expression."""
    return {"condition": {"test": test, "value": if_true}, "value": if_false}
