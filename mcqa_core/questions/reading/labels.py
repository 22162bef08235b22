"""Labels that a file writes before its options, as in `A) wood`."""

import re
import string
from collections.abc import Sequence

ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
SERIES = (tuple(string.ascii_lowercase), tuple(map(str, range(1, 27))), ROMAN)

MARK = r"(?:[A-Za-z]|\d\d?|[ivx]{2,4}|[IVX]{2,4})"
# 1.5, 1:2 and 1 - 2 have no labels.
CLOSE = (
    r"(?:[.\ ]?[)\]\uff09](?:[.:](?=\s))?|(?<!\d)(?:[.:\uff0e\uff1a\u3001]|\ [-\u2013](?=\ ))"
    r"|[.\uff0e\u3001](?!\d)|(?::|\ [-\u2013])(?=\ \D))"
)
OPEN = r"(?i:option\ |choice\ )?(?:[(\[\uff08](?!\w\uff0e|\w\.[^)]))?"
LABEL = re.compile(rf"(?P<open>{OPEN})(?P<mark>{MARK})(?P<close>{CLOSE})")
UNAMBIGUOUS_LABEL = re.compile(r"\(?[A-Z]\.?\)")
"""Other forms also start ordinary options, such as `B. subtilis`."""
BARE_LETTER = re.compile(r"(?P<mark>[A-Za-z])\s+")
COMBINATION = re.compile(r"(?:and|or|[&+<>=]) [A-Z]\b|only\Z")
CONTINUES_TO_A_LABEL = re.compile(rf"(?:and|or|[&,+])\s*[(\[]?{MARK}[)\]]")
"""In `(a) and (b)`, the first label is as much part of the option as the second."""


def split_labels(
    options: Sequence[str], passage: str, question: str
) -> tuple[Sequence[str], Sequence[str]] | None:
    """The texts and the labels, if each option starts with another label of one series."""
    texts, marks = [], []
    for option in options:
        if not (label := LABEL.match(option) or BARE_LETTER.match(option)):
            return None
        text = option[label.end() :].lstrip()
        # AQuA has options such as `A)A)5`. In `A. A. Milne`, the second is an initial.
        texts.append(text.removeprefix(label[0]).lstrip() if label[0][-1] == ")" else text)
        marks.append(label["mark"])
    if not any(set(map(str.lower, marks)) == set(series[: len(marks)]) for series in SERIES):
        return None
    is_text = not all(texts) or any(map(CONTINUES_TO_A_LABEL.match, texts))
    if not all(map(LABEL.match, options)):  # `A wood` has a label; `A major` and `A and C` do not
        stem = re.sub("|".join(map(re.escape, options)), "", f"{passage} {question}")
        is_text |= set(marks) <= set(re.findall(r"\w+", stem)) or len(set(texts)) < len(texts)
        is_text |= marks != sorted(marks) or all(map(COMBINATION.match, texts))
    return None if is_text else (texts, marks)
