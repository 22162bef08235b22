"""Decode a file's bytes, in the encoding that the user or chardet names."""

import io

import chardet

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.table import quoted

# What editors and spreadsheets save. In rarer ones signs decode as words, as °C does in CP949.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (850, 874, 932, *range(1250, 1259))),
    *("gb18030", "big5", "euc-jp", "euc-kr", "mac-roman", "iso-8859-2"),
)
MIN_CONFIDENCE = 0.08
"""chardet reaches this with a sentence, not with a sign or two. Windows-1252 is exempt."""
MIN_CONFIDENCE_RATIO = 1.01


def decode(data: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """The text, with `\\n` line ends, and a note if a legacy encoding was detected."""
    selected = encoding or _detect_encoding(data)
    try:
        content = io.TextIOWrapper(io.BytesIO(data), selected).read().removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        fix = "Correct --encoding, as in cp1252" if encoding else "Save it as UTF-8"
        raise UserError(f"it cannot be decoded as {selected} ({error}). {fix}.") from error
    if encoding or data.isascii() or selected.lower().startswith("utf"):
        return content, ()
    return content, (f"The encoding was guessed to be {selected}; --encoding overrides it.",)


def _detect_encoding(data: bytes) -> str:
    # ASCII lines would outweigh the few that distinguish encodings. UTF-16's hold zero bytes.
    lines = data.splitlines(keepends=True)
    sample = b"".join(line for line in lines if not line.isascii() or line.count(0) > 1) or data
    candidates: dict[str, tuple[str, float]] = {}  # by decoded sample, best first
    for result in chardet.detect_all(sample, ignore_threshold=True, include_encodings=ENCODINGS):
        if name := result["encoding"]:
            candidates.setdefault(sample.decode(name, "replace"), (name, result["confidence"]))
    if not candidates:
        raise UserError("it is not a text file, or holds control codes. Save it as UTF-8 text.")
    (best, confidence), *others = candidates.values()
    is_western = sample.decode(best, "replace") == sample.decode("cp1252", "replace")
    is_tied = bool(others) and confidence < MIN_CONFIDENCE_RATIO * others[0][1]
    if not is_tied and (is_western or confidence >= MIN_CONFIDENCE):
        return best
    start = max(next((index for index, byte in enumerate(sample) if byte > 127), 0) - 25, 0)
    names = [best, *(name for name, _ in others[:6])]
    examples = {sample.decode(name, "replace")[start:]: name for name in [*names, "cp1252"]}
    raise UserError(
        "it is not Unicode, and its encoding is ambiguous. Save it as UTF-8, or name the encoding "
        "that shows this text correctly:"
        + "".join(f"\n  --encoding {name:13} {quoted(text)}" for text, name in examples.items())
    )
