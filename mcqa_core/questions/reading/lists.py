"""Find the list of options in a text, such as a question that ends with `(A) wood (B) iron`."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple
from unicodedata import normalize

from mcqa_core.errors import UserError
from mcqa_core.questions.model import group_by
from mcqa_core.questions.reading.labels import CLOSE, LABEL, MARK, OPEN, SERIES
from mcqa_core.questions.reading.table import quoted

# A label follows a space, a separator or a CJK character, or else ends in CJK punctuation.
LIST_LABEL = re.compile(
    r"(?:(?<![^\s,;:?\u3000-\uffef])|(?=.[\uff0e\u3001]))"
    rf"(?P<line>(?m:^)[ \t]*(?:[-*•] )?)?{LABEL.pattern}"
)
_HEADING = r"(?:(?:answer|possible)\ )?(?:options|choices|answers)(?:\ are)?|选项"
HEADING = re.compile(rf"(?:(?<!\w)(?:{_HEADING})\ ?[:\uff1a]|^(?:{_HEADING}))\s*\Z", re.I | re.M)
# A heading and a label; or, unless A names something, a final list in any form, as in `A wood`.
UNSPLIT_LIST = re.compile(
    rf"(?s).*(?i:{_HEADING}):\s*{LABEL.pattern}|(?!.*[a-z] \(?A\b)"
    rf"(?>.*?(?:\n|(?i:{_HEADING}):)[^\w\n]*[Aa\uff21①\u0410](?![a-z]|\W*(?:or )?B\b))"
    r"(?>.*?(?:\bb|[B\uff22②Б])(?![a-z]))[^?]*\Z"
)
BULLETED = re.compile(rf"(?:{_HEADING}):((?:\s*\n\s*[-*•]\ .+){{2,}})", re.IGNORECASE)
_BULLET = rf"(?:{OPEN}{MARK}{CLOSE}|[-*•]\ |(?m:^[A-Z]\ )|(?i:choice|option)(?:\ {MARK})?:)"
QUESTION_CUE = re.compile(r"\A(?:Question|Q|问题) ?[:\uff1a]\s*")
ANSWER_CUE = re.compile(
    r"^\s*(?:(?:Correct )?Answer|A|答案) ?[:\uff1a].*\Z|(?:The answer is:?|\bAnswer:)[ (]*\Z",
    re.I | re.M,
)
INSTRUCTION = re.compile(r"(?s)\s*+(?![a-z]).*\b(?i:answer|option|choice|letter|please|step by)")
LAST_SEPARATOR = re.compile(r"[,;]? or\Z")
ADVICE = "Put each option on one line after a label such as `A.`, or in a column of its own."

Labels = list[re.Match[str]]


class LabelRun(NamedTuple):
    """Consecutive labels of one form, such as `(A)`, `(B)`, `(C)`."""

    rank: tuple[bool, ...]
    labels: Labels
    end: int
    starts_lines: bool
    is_unique: bool


def has_list(text: object) -> bool:
    return isinstance(text, str) and bool(any(_find_runs(text)) or BULLETED.search(text))


def split_list(text: str, letter_count: int = 0) -> tuple[str, str, list[str], list[str]] | None:
    """The text before and after its list, the options and their labels. Ambiguity is refused."""
    runs = sorted(_find_runs(text), key=lambda run: run.rank, reverse=True)
    # Beside options that are bare letters, a numbered list must match them and end the text.
    if runs and letter_count and not runs[0].rank[0]:
        is_last = not ANSWER_CUE.sub("", text[runs[0].end :].partition("\n")[2]).strip()
        runs = runs if is_last and len(runs[0].labels) == letter_count else []
    if not runs:
        if not (bullets := BULLETED.search(text)):
            return None
        before, after = text[: bullets.start()], ANSWER_CUE.sub("", text[bullets.end() :])
        return before, _check_after(before, after), re.findall(r"\n\s*. (.+)", bullets[1]), []
    _check_unique(*runs)
    labels = runs[0].labels
    if cue := ANSWER_CUE.search(text, labels[-1].end()):
        text = text[: cue.start()]
    before = text[: labels[0].start()]
    options = [text[one.end() : following.start()].strip() for one, following in pairwise(labels)]
    # The last option ends as the others do: with its line, unless they have several.
    terminator = "\n\n" if any("\n" in option for option in options) else "\n"
    last, _, after = text[labels[-1].end() :].lstrip().partition(terminator)
    options, after = [*options, last.rstrip()], _check_after(before, after)
    if any(label["line"] is None for label in labels[1:]):
        options = _strip_separators(options)
        # In "Is it (A) wood or (B) iron?", the only question mark is the question's.
        if text.count("?") == 1 and last.endswith("?") and re.search(r"[^.\s]\s*\Z", before):
            options[-1], after = last[:-1].rstrip(), f"?\n{after}"
    if "" in options and not runs[0].starts_lines:
        raise UserError(f"one of its labels has no text: {quoted(options)}. {ADVICE}")
    return before, after, options, [label["mark"] for label in labels]


def _find_runs(text: str) -> Iterator[LabelRun]:
    """For each form of label: those at line starts if they are consecutive, else the most."""
    by_form = group_by(
        LIST_LABEL.finditer(text),
        lambda label: (normalize("NFKC", label["open"] + label["close"]), label["mark"].isupper()),
    )
    for candidates, series in product(by_form.values(), SERIES):
        if len(run := _take_consecutive(candidates, series)) < 2:
            continue
        candidates = candidates[candidates.index(run[0]) :]
        lines = [label for label in candidates if label["line"] is not None]
        starts_lines = lines == run or 1 < len(lines) == len(_take_consecutive(lines, series))
        run = lines if starts_lines else run
        # Another choice of labels would show from the end, and a gap as a label beyond the last.
        is_unique = starts_lines or (
            run[::-1] == _take_consecutive(candidates[::-1], series[len(run) - 1 :: -1])
            and all(label["mark"].lower() not in series[len(run) :][:2] for label in candidates)
        )
        # Statements are often numbered or in lower case, and `A:` or `A、` may be prose.
        mark, close, line = run[0].group("mark", "close", "line")
        rank = mark in "Aa", mark == "A", close not in ":\u3001", line is not None
        end = f"{text}\n".index("\n", run[-1].end()) if starts_lines else run[-1].end()
        yield LabelRun(rank, run, end, starts_lines, is_unique)


def _take_consecutive(labels: Labels, series: Sequence[str]) -> Labels:
    run: Labels = []
    for label in labels:
        if len(run) < len(series) and label["mark"].lower() == series[len(run)]:
            run.append(label)
    return run


def _check_unique(best: LabelRun, *others: LabelRun) -> None:
    """Each other run must have a lower rank, and precede `best` or start inside its options."""
    start, end = best.labels[0].start(), best.labels[-1].end() + 1
    if not best.is_unique or not all(
        run.rank < best.rank and (run.end <= start or start < run.labels[0].start() <= end)
        for run in others
        if run.starts_lines or not best.starts_lines
    ):
        marks = " ".join(label["mark"] for label in LIST_LABEL.finditer(best.labels[0].string))
        raise UserError(f"its labels, {quoted(marks)}, do not form exactly one list. {ADVICE}")


def _strip_separators(options: list[str]) -> list[str]:
    """Remove a comma or semicolon that ends every option but the last, and a final `or`."""
    *leading, last = options
    stripped = [*leading[:-1], LAST_SEPARATOR.sub("", leading[-1])]
    ends = {text[-1:] for text in leading if text in stripped}  # not that of the option before `or`
    if len(ends) > 1 or not ends <= set(",;\uff0c\uff1b") or last[-1:] in ends:
        return options
    stripped = [text.removesuffix("".join(ends)).rstrip() for text in stripped]
    return options if ends == {";"} and last in stripped else [*stripped, last]


def _check_after(before: str, after: str) -> str:
    """Text below a list must be the question or an instruction, or it may continue an option."""
    is_prompt = INSTRUCTION.match(after) or ("?" in after and "?" not in before)
    if after.strip() and (not is_prompt or re.search(r"(?im)^answer ?:", after)):
        raise UserError(f"it is unclear what {quoted(after.strip())} belongs to. {ADVICE}")
    return after


def join_around(before: str, after: str) -> str:
    """The text around a list, without the list's heading and the cues of a prompt."""
    before = QUESTION_CUE.sub("", HEADING.sub("", before)).strip()
    after = ANSWER_CUE.sub("", after).strip()
    if after and not any(map(str.isalnum, after)):  # the end of the sentence that held the list
        return before.rstrip(",:") + after
    return f"{before}\n{after}".strip()


def remove_list(text: str, options: Sequence[str], *, is_passage: bool = False) -> str:
    """The text, less any list of these options that it holds."""
    folded, texts = text.lower(), []
    for option in options:
        texts.append(option.lower().removesuffix(".") or option)
        if texts[-1] not in folded:
            return text
    one = f"(?i:{'|'.join(map(re.escape, sorted(texts, key=len, reverse=True)))})(?![a-z\\d])\\.?"
    more = f"{{{len(options) - 1}}}"
    item = rf"{_BULLET}\s*(?:{_BULLET}\s*)??{one}"
    listings = (
        rf"(?<![A-Za-z\d]){item}(?:[\s,;]*(?:or\ )?{item}){more}",
        rf"(?<!\w)(?i:{_HEADING}):[\s\['\"]*{one}(?:[\s,;/|'\"]+(?:or\ )?{one}){more}['\"\]]*",
        rf"(?m:^{one}(?:\s*\n{one}){more}$)",
    )
    for match in reversed(list(re.finditer("|".join(listings), text))):
        # In "Steps: 1. mix 2. bake. Which is first?", the list is what the question is about.
        is_subject = match[0].startswith("1") and "?" in text[match.end() :].partition("\n")[0][1:]
        if is_passage:  # a passage may list anything: only letters or a heading make them options
            is_lettered = re.match(rf"\W?[Aa]\W|(?i:{_HEADING}):", match[0])
            is_subject = not (is_lettered or HEADING.search(text[: match.start()]))
        if not is_subject and all(option in match[0].lower() for option in texts):
            return join_around(text[: match.start()], text[match.end() :])
    return text
