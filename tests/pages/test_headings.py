"""The sentence that opens a page."""

import pandas as pd
import pytest

from mcqa_core.dashboard import blocks
from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.reports import heads


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It scores 99.2%.", ["It scores 99.2%."]),
        ("One. Two. Three.", ["One.", "Two. Three."]),
        ("On “St. Louis” it guesses. Two.", ["On “St. Louis” it guesses.", "Two."]),
    ],
)
def test_only_the_first_sentence_is_the_heading(monkeypatch, text, expected):
    actual = []
    monkeypatch.setattr(blocks, "show_html", lambda _, value, *rest: actual.append(value))
    blocks.show_finding(text)
    assert actual == expected


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (("late", "late"), "L1H2 attends to the last two tokens, and moves"),
        (("other", "untyped"), "L1H2 moves"),
        (("other", "late"), "L1H2 attends to the last two tokens with the options first. It moves"),
        (
            ("single-answer", "late"),
            "L1H2 attends to one fixed option with the question first, and to the last two tokens "
            "with the options first. It moves",
        ),
    ],
)
def test_a_heads_sentence_names_only_the_attention_that_has_a_type(monkeypatch, types, expected):
    summary = pd.DataFrame({"format": COMPARED_FORMATS, "type": types, "value": (1.5, -0.25)})
    monkeypatch.setattr(heads, "summarize_head", lambda *_: summary)
    assert heads.describe_head(None, "L1H2") == (
        f"{expected} the right label by +1.50 logits with the question first and -0.25 logits with "
        "the options first."
    )
