"""Diagrams of the argument and of the causal tests. They use a fixed example, and no results."""

from collections.abc import Mapping, Sequence

from markupsafe import Markup

from mcqa_core.dashboard import blocks
from mcqa_core.prompts.formats import QUESTION_FIRST

_QUESTION = "Which of these is a fruit?"
_OPTIONS = {"A": "hammer", "B": "pear", "C": "violin", "D": "cloud"}


def show_visibility(format: str) -> None:
    """A prompt, with a column for each option that marks the lines its last token can see."""
    options = [f"{label}) {option}" for label, option in _OPTIONS.items()]
    sees_question = format == QUESTION_FIRST
    lines = [*([_QUESTION, *options] if sees_question else [*options, _QUESTION]), "Answer: ("]
    rows = []
    for index, line in enumerate(lines):
        is_visible = [index <= lines.index(option) for option in options]
        marks = [
            ("seen", "can see") if visible else ("unseen", "cannot see") for visible in is_visible
        ]
        cells = blocks.format_rows('<td><i class="{}" role="img" aria-label="{}"></i></td>', marks)
        rows.append(("asked" if line == _QUESTION else "", line, cells))
    blocks.show_html(
        """<div class="card prompt" style="--hue: var(--{})"><table>
           <tr><th>{}</th><th colspan="4" class="seen-by">Seen by option</th></tr>
           <tr><th></th>{}</tr>{}</table><p>{}</p></div>""",
        format,
        format.capitalize(),
        blocks.format_rows("<th>{}</th>", zip(_OPTIONS)),
        blocks.format_rows('<tr class="{}"><td>{}</td>{}</tr>', rows),
        Markup("Every option sees the question, so <b>each can be judged as it is read.</b>")
        if sees_question
        else Markup("No option sees the question, so <b>none can be judged as it is read.</b>"),
    )


def show_case(title: str, before: str, after: str, text: str) -> None:
    """A prompt whose first option depends on the line that comes `after` it."""
    content = '<h3 class="figure">{}</h3><pre>{}\n<mark>{}</mark></pre><p>{}</p>'
    blocks.show_html(f'<div class="card">{content}</div>', title, before, after, text)


def show_intervention(diagram: Mapping[str, Sequence[str]]) -> None:
    """Draw the `diagram` of a causal test's `Report`."""
    rows = []
    for caption, boxes in diagram.items():
        cells = (box.rpartition("|")[::2] for box in boxes)
        rows.append((caption, blocks.format_rows('<td class="{}">{}</td>', cells)))
    blocks.show_html(
        '<table class="strips">{}</table>', blocks.format_rows("<tr><th>{}</th>{}</tr>", rows)
    )
