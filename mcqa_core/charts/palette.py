"""The colours and shapes of all charts.

They are theme-independent: text is `currentColor` and heat maps fade to transparent, so one chart
suits a light page, a dark page and a PDF.
"""

from mcqa_core.analysis.attention import HEAD_TYPES, RECURRENT, UNTYPED
from mcqa_core.diagnosis.causes import CAUSES
from mcqa_core.prompts.formats import FORMATS

INK, GREY, ACCENT, PINK = "currentColor", "#8a909c", "#14a08c", "#c86bc0"
FORMAT_COLOURS = dict(zip(FORMATS, ("#2f80e0", "#e8702a", GREY), strict=True))
_TYPES = (*HEAD_TYPES, UNTYPED, RECURRENT)
_COLOURS = ("#7a5ce0", "#10a678", "#eeb422", "#b8324f", "#7fd0f2", "#b0b4bd", "#6b7078", PINK)
_SHAPES = (
    *("circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "triangle-left"),
    "triangle-right",
)
TYPE_COLOURS = dict(zip(_TYPES, _COLOURS, strict=True))
TYPE_SHAPES = dict(zip(_TYPES, _SHAPES, strict=True))
CAUSE_COLOURS = dict(zip(CAUSES, ("#7a5ce0", "#eeb422", "#b8324f", GREY, "#7fd0f2"), strict=True))


def fade_colour(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"
