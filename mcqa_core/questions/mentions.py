"""Detect text by which an option may refer to other options. The word lists are model-written."""

import re
import unicodedata
from collections.abc import Sequence

_NOUN = "(?:option|answer|choice|statement)s?"
_TRUTH_VALUE = "correct|incorrect|true|false|right|wrong"
_PARTICIPLE = "listed|mentioned|given|stated"
_VERDICT = rf"(?: (?:is|are) (?:{_TRUTH_VALUE}))? ?\.?"
DIRECTION_FORM = re.compile(
    rf"(?:all|none|any|(?P<pair>both|n?either))(?: of)?(?: the)?(?: {_NOUN})?"
    rf"(?: (?:{_PARTICIPLE}))? (?:above|foregoing|preceding|these)"
    rf"(?: {_NOUN})?{_VERDICT}|(?:以上|上述)[都均皆全]不?(?:是|对|正确)。?",
    re.IGNORECASE,
)
# It has a single conjunction, so sorting its letters keeps its meaning.
LETTERS_FORM = re.compile(
    rf"(?P<lead>(?:both |n?either )?(?:{_NOUN} )?)\(?[a-z]\)?(?:, ?\(?[a-z]\)?)*,? "
    rf"(?:and|n?or|&) \(?[a-z]\)?(?: only| above)?{_VERDICT}",
    re.IGNORECASE,
)
_ORDINAL = "first|second|third|fourth|fifth|last|1st|2nd|3rd|4th|other|previous"
_QUANTIFIER = "all|any|both|each|every|n?either|no|none"
_CLAUSE_END = r"(?! \w)"
_REFERENCE_PHRASES = (
    # "above" as a noun or an adverb. In "above the core" it is a preposition.
    rf"(?:the|of|as|{_QUANTIFIER}|two|three|four|{_NOUN}|{_PARTICIPLE}) (?:above|below)",
    rf"(?:above|below)(?:{_CLAUSE_END}| (?:is|are|and|n?or|but|except|{_NOUN}))",
    # "both" as a pronoun. In "both hands" or "both ants and bees" it has its own referent.
    r"^(?:both|n?either)(?!.* (?:and|n?or) )",
    rf"(?:both|n?either)(?:{_CLAUSE_END}| (?:of|(?:is |are )?(?:{_TRUTH_VALUE})))",
    rf"options|choices|{_NOUN} #?\d|(?:{_QUANTIFIER}|{_ORDINAL})(?: \w+)? (?:option|choice)",
    r"foregoing|preceding|aforementioned|former|latter",
    r"of (?:these|them|the (?:following|previous|others))",
    rf"^all (?:three |four |{_NOUN} )?are",
    rf"(?:^|(?:the|both|n?either) )(?:{_ORDINAL})"
    r" (?:two|three|four|[2-4]|ones?|and|n?or|is|answers?)",
    rf"(?:only|as|except) (?:the (?:{_ORDINAL})|previous)",
    r"dessus|précédente?s?|anteriores|precedenti|acima|oben|obigen?|выше\w*",
)
REFERENCE_PHRASE = re.compile(rf"\b(?:{'|'.join(_REFERENCE_PHRASES)})\b|以上|上述|上記", re.I)
NUMERAL = re.compile(r"(?<![\w.])(?:[1-9]|(?i:[ivx]{1,4}))(?![.,]?\w)")
NUMERAL_LIST = re.compile(rf"{NUMERAL.pattern}\)?,? (?:(?:and|n?or|&) \(?{NUMERAL.pattern}|only)")
# `B` or `AB`, also between CJK characters. After a number or a degree sign, a letter is a unit.
LETTERS = re.compile(
    r"(?<![\dA-Za-zÀ-ɏ°])(?<!\w['’]|\d[ -])(?:[A-E]{2,5}|[A-Za-z])(?![\dA-Za-zÀ-ɏ])"
)
ARTICLE_OR_PRONOUN = re.compile(
    r"(?:(?:^|(?<=[.?!:] ))A|\b[aI]) (?!(?:is|and|n?or|only|alone|but)\b)(?=[\w$\"'])", re.MULTILINE
)
ARTICLE = re.compile(r"\AA |\b(?i:an|the) ")  # in joined options: the first cannot name itself


def find_letters(text: str) -> set[str]:
    """The letters that stand alone in `text`, and so may be labels."""
    text = ARTICLE_OR_PRONOUN.sub("", unicodedata.normalize("NFKC", text))
    return set("".join(LETTERS.findall(text)))


def find_worded_references(options: Sequence[str], stem: str) -> set[int]:
    """The indices of options such as "Either of the first two", or "1 and 3" unless `stem` has
    those numerals.

    A phrase that every option has refers to the stem, as in four options that start with "Both".
    """
    phrases = [_find_reference_phrases(option) for option in options]
    shared_phrases, stem_numerals = set.intersection(*phrases), set(NUMERAL.findall(stem))
    return {
        index
        for index, option in enumerate(options)
        if phrases[index] - shared_phrases
        or (NUMERAL_LIST.search(option) and set(NUMERAL.findall(option)) - stem_numerals)
    }


def _find_reference_phrases(option: str) -> set[str]:
    # A single word, as in a vocabulary question, is no reference unless it is "both" or the like.
    is_word = re.fullmatch("(?!both|n?either)[a-z]+", option, re.IGNORECASE)
    return set() if is_word else set(REFERENCE_PHRASE.findall(option.lower()))


def parse_letters(option: str, index: int, labels: str) -> list[int]:
    """The indices that a known form names. Without "both" or the like, they must precede it."""
    if not (form := LETTERS_FORM.fullmatch(option)):
        return []
    candidates = labels if form["lead"] else labels[:index]
    named = [candidates.find(letter.upper()) for letter in re.findall(r"\b\w\b", option)]
    return [] if -1 in named else named


def replace_letters(option: str, labels: list[str]) -> str:
    return re.sub(r"\b\w\b", lambda _: labels.pop(0), option)
