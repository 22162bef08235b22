"""One prompt, token by token."""

import altair as alt
import numpy as np
import pandas as pd
import regex
from rich.cells import cell_len, chop_cells

from mcqa_core.charts.encodings import (
    create_condition,
    create_tooltips,
    encode_format,
    encode_pixels,
)
from mcqa_core.charts.palette import FORMAT_COLOURS, GREY, fade_colour
from mcqa_core.charts.scales import create_heat_scale
from mcqa_core.charts.sizing import make_resizable
from mcqa_core.charts.style import FULL_WIDTH, HALF_WIDTH, MONO, AnyChart, apply_style
from mcqa_core.prompts.tags import TEMPLATE

_LEGEND_TITLES = {"attention": "Attention × value norm", "effect": "Direct effect, logits"}
_FONT_SIZE = 12.5
_CHARACTER_WIDTH, _LINE_HEIGHT, _PADDING = 0.6 * _FONT_SIZE, 25, 2
WHITESPACE_SYMBOLS = str.maketrans({"\n": "↵", "\r": "", "\t": "→", " ": "·"})
_SECTION_TAGS = ("preamble", "examples", "passage", "question", "reasoning")


def compute_colour_limit(details: list[pd.DataFrame], measure: str) -> float:
    """One colour limit for several prompts. The template's attention sink does not set it."""
    tokens = pd.concat(map(_merge_graphemes, details))
    return float(tokens.loc[tokens["tags"] != TEMPLATE, measure].abs().max())


@make_resizable
def token_chart(
    detail: pd.DataFrame,
    format: str,
    measure: str,
    limit: float,
    width: int = HALF_WIDTH,
    max_rows: int | None = None,
) -> AnyChart:
    """Draw `Run.token_detail`, shaded by `attention` or `effect`. Without text, draws tags."""
    tokens = _wrap_lines(_merge_graphemes(detail), width - 10)
    note, line_count = "", int(tokens["y"].max() // _LINE_HEIGHT) + 1
    if max_rows and line_count > max_rows:  # the question and the options end a prompt
        note = f"The last {max_rows} of {line_count:,} lines."
        tokens = tokens.assign(y=tokens["y"] - _LINE_HEIGHT * (line_count - max_rows))
        tokens = tokens[tokens["y"] > 0]
    scale = create_heat_scale(limit, FORMAT_COLOURS[format], GREY if measure == "effect" else "")
    legend = alt.Legend(title=_LEGEND_TITLES[measure], tickCount=3)
    base = alt.Chart()
    box = {**encode_pixels(), "x2": alt.X2("end:Q")}
    chart = alt.layer(
        base.mark_rect(height=_LINE_HEIGHT - 4, cornerRadius=3, opacity=0.85).encode(
            **box, fill=alt.Fill(f"{measure}:Q", scale=scale, legend=legend)
        ),
        base.mark_text(font=MONO, fontSize=_FONT_SIZE, align="left", dx=_PADDING).encode(
            **encode_pixels(),
            text=alt.Text("token:N"),
            opacity=alt.OpacityValue(**create_condition(f"datum.tags == {TEMPLATE!r}", 0.45, 1)),
        ),
        base.mark_rect(
            height=_LINE_HEIGHT - 4,
            cornerRadius=3,
            fill="transparent",
            stroke=fade_colour(GREY, 0.25),
            strokeWidth=0.6,
            aria=False,
        ).encode(
            **box, tooltip=create_tooltips("token", "tags", "tokens", attention=".3f", effect=".3f")
        ),
        data=tokens,
    )
    return apply_style(chart, (width - 10, tokens["y"].max() + _LINE_HEIGHT / 2), notes=[note])


@make_resizable
def probability_chart(probabilities: pd.DataFrame, width: int = FULL_WIDTH) -> AnyChart:
    """Draw `label_probabilities`."""
    labels = probabilities["label"] + probabilities["correct"].map({True: " (right)", False: ""})
    scale = alt.Scale(domain=list(dict.fromkeys(labels)), paddingInner=0.35)
    axis = alt.Axis(format=".0%", tickCount=2)
    base = alt.Chart().encode(
        x=alt.X("label:N", title=None, scale=scale, axis=alt.Axis(labelAngle=0)),
        xOffset=alt.XOffset("format:N", sort=None),
        y=alt.Y("probability:Q", title="Probability", scale=alt.Scale(domain=[0, 1]), axis=axis),
        tooltip=create_tooltips("format", "label", probability=".2%"),
    )
    layers = [base.mark_bar(cornerRadiusEnd=3).encode(color=encode_format(probabilities["format"]))]
    if width / len(labels) > 48:
        text = alt.Text("probability:Q", format=".0%")
        layers.append(base.mark_text(dy=-8, fontSize=11).encode(text=text))
    chart = alt.layer(*layers, data=probabilities.assign(label=labels))
    return apply_style(chart, (width, 120), fit=True)


def _merge_graphemes(detail: pd.DataFrame) -> pd.DataFrame:
    """token, tags, tokens, attention, effect: tokens that share a character are summed into one.

    The first token of a character holds its text, and the others hold none.
    """
    has_text = detail["token"].notna().all()
    pieces = list(detail["token"]) if has_text else _build_placeholders(detail["tags"])
    lengths = np.array([len(piece) for piece in pieces])
    characters = [match.start() for match in regex.finditer(r"\X", "".join(pieces))]
    is_start = np.isin(lengths.cumsum() - lengths, characters) & (lengths > 0)
    units = detail.assign(token=pieces, tokens=1).groupby(is_start.cumsum())
    tags = units["tags"].agg(lambda rows: ", ".join(dict.fromkeys(np.concatenate(rows.to_list()))))
    return units[["token", "tokens", "attention", "effect"]].sum().assign(tags=tags)


def _wrap_lines(units: pd.DataFrame, width: int) -> pd.DataFrame:
    """Position the units in lines, which end at a newline or at `width`."""
    rows, x, line, max_length = [], 0.0, 0, int(width / _CHARACTER_WIDTH) - 1
    for unit in units.to_dict("records"):
        # One token may hold the end of a line and the indentation of the next.
        for piece in regex.findall(r".*\n|.+", unit["token"]):
            space = 4 if x and regex.match(r" \S", piece) else 0
            symbols = piece[bool(space) :].translate(WHITESPACE_SYMBOLS)
            for text in chop_cells(symbols, max_length) or [""]:
                length = cell_len(text) * _CHARACTER_WIDTH + 2 * _PADDING
                if x + space + length > width:
                    x, line, space = 0, line + 1, 0
                box = {"x": x + space, "end": x + space + length, "y": _LINE_HEIGHT * (line + 0.5)}
                rows.append(unit | box | {"token": text})
                x = box["end"] + 1
            if piece.endswith("\n"):
                x, line = 0, line + 1
    return pd.DataFrame(rows)


def _build_placeholders(tags: pd.Series) -> list[str]:
    """A symbol for each token's role. Each part of the prompt, and each option, ends a line."""
    roles = [token_tags[0].partition(":") for token_tags in tags]
    following = [kind for kind, _, _ in roles[1:]] + [None]
    symbols = []
    for (kind, _, suffix), after in zip(roles, following, strict=True):
        ends_line = kind == "newline" or (kind in _SECTION_TAGS and kind != after)
        symbol = {"label": suffix, "question": "?", "answer": "»"}.get(kind, "·")
        symbols.append("\n" if ends_line else symbol)
    return symbols
