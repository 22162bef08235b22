"""Decode questions that are HTML-escaped throughout, as quiz sites export them."""

import html
import re
from collections.abc import Sequence

from mcqa_core.questions.reading.rows import Row
from mcqa_core.questions.reading.table import cell_text

ESCAPED = re.compile(r"&(?:amp|quot|apos|[lg]t|#\w+);|\w&\w+;|&\w+;\w")
UNESCAPED = re.compile(r"[<>]|&(?!#?\w+;)")
ABOUT_MARKUP = re.compile(r"html|xml|markup|web ?page|\bentit[yi]|escap", re.IGNORECASE)


def unescape_rows(rows: Sequence[Row]) -> bool:
    """Decode in place if a row that is not about markup has an entity, and none has a raw `<>&`."""
    texts = [" ".join((row.passage, row.text, *row.options)) for row in rows]
    has_entity = any("&" in x and ESCAPED.search(x) and not ABOUT_MARKUP.search(x) for x in texts)
    is_escaped = has_entity and not any(map(UNESCAPED.search, texts))
    for row in rows if is_escaped else ():
        row.passage, row.text, row.group = map(html.unescape, (row.passage, row.text, row.group))
        row.options = tuple(cell_text(html.unescape(option)) for option in row.options)
    return is_escaped
