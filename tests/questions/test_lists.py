"""Options listed in one text are read back as they were written, or the row is refused."""

import random
from contextlib import suppress
from itertools import product
from unicodedata import normalize

import pytest

from mcqa_core.errors import UserError

QUESTION = "Which is it?"
FORMS = {
    "{}. ": "ABCDE",
    "{}.": "ABCDE",
    "{}) ": "abcde",
    "({}) ": "ABCDE",
    "{}.) ": "ABCDE",
    "{}: ": "ABCDE",
    "{} ) ": "abcde",
    "[{}] ": "12345",
    "{}\uff0e": "ABCDE",
}
JOINERS = ["\n", " ", ", "]
LAYOUTS = [*product(FORMS, JOINERS), ("{}\uff0e", "")]
CONTAINERS = {
    "question": lambda listing, count: {"question": f"{QUESTION}\n{listing}"},
    "prompt": lambda listing, count: {
        "query": f"Question: {QUESTION}\nChoices:\n{listing}\nAnswer:",
        "choices": [*"ABCDE"[:count]],
    },
    "cell": lambda listing, count: {"question": QUESTION, "options": listing},
}
FRAGMENTS = [
    *("tin", "Anna", "50", "1.5", "木头", "x = 1", "or", "and", "é", "A", "B", "C", "b"),
    *("A.", "B.", "C.", "D.", "E.K.", "a)", "b)", "(A)", "(B)", "(C)", "1.", "2.", "[2]", "B:"),
    *".,;:?!)(-\"'\n",
]


def generate_option(rng):
    fragments = rng.choices(FRAGMENTS, k=rng.randint(1, 3))
    return "".join(x + rng.choice(["", " ", " "]) for x in fragments).strip() or "blank"


def write_list(options, form, joiner):
    return joiner.join(form.format(FORMS[form][i]) + option for i, option in enumerate(options))


def is_another_list(options, form, joiner):
    """Whether other options give the very same text, so that no reader can tell them apart."""
    *leading, last = options
    labels = [normalize("NFKC", form.format(mark)).strip() for mark in FORMS[form]]
    if form == "{}." and any(option[0] == ")" for option in options):
        return True
    if joiner == "\n":
        return f"\n{labels[len(options)]}" in last.replace("\n ", "\n")
    return (
        labels[len(options)] in last
        or any(f"\n{labels[1]}" in option.replace("\n ", "\n") for option in options)
        or leading[-1].endswith("or")
        or all(option[-1] in ",;" for option in leading)
        or (joiner == ", " and last.endswith(","))
    )


def read_options(load, *rows):
    dataset = load([row | {"answer": "B"} for row in rows], answer_is="label")
    return [(question.text, list(question.options)) for question in dataset.questions]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("form", "joiner"), LAYOUTS)
def test_arbitrary_options_read_back_or_are_refused(load, form, joiner, container):
    rng = random.Random(f"{form}{joiner}{container}")
    read_count = 0
    for _ in range(30):
        options = [generate_option(rng) for _ in range(rng.randint(2, 4))]
        if not is_another_list(options, form, joiner):
            row = CONTAINERS[container](write_list(options, form, joiner), len(options))
            with suppress(UserError):
                assert read_options(load, row) == [(QUESTION, options)]
                read_count += 1
    assert read_count >= 8


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("listing", "options"),
    [
        ("A.) tin\nB.) neon", ["tin", "neon"]),
        ("A. 20 C.\nB. 30 C.\nC. 40 C.", ["20 C.", "30 C.", "40 C."]),
        ("A. A. Milne\nB. Ida C. Wells", ["A. Milne", "Ida C. Wells"]),
        ("A. B. Kahn\nB. A. Roy", ["B. Kahn", "A. Roy"]),
        ("A. x++\nB. x++;\nC. ++x;", ["x++", "x++;", "++x;"]),
        ("A. x++; B. x++", ["x++;", "x++"]),
        ("a ) 5 , b ) 6 , c ) 5", ["5", "6", "5"]),
        ("A. tin B. neon\nC. ash D. salt", ["tin", "neon", "ash", "salt"]),
        ("A\uff0e锡B.CO2C\uff0e盐", ["锡", "CO2", "盐"]),
        (
            "(A) (1) and (2) (B) (2) (C) both (A) and (B)",
            ["(1) and (2)", "(2)", "both (A) and (B)"],
        ),
    ],
)
def test_a_list_with_one_reading_is_split(load, container, listing, options):
    row = CONTAINERS[container](listing, len(options))
    assert read_options(load, row) == [(QUESTION, options)]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("A. tin B. vitamin B. C. ash", "exactly one list"),
        ("A. tin\nB. neon\nD. ash", "exactly one list"),
        ("(A) red (B) big (1) A only (2) B only", "exactly one list"),
        ("A. 20 C B. 30 C.", "has no text"),
        ("A. tin\nB. neon\nand ash", "unclear what 'and ash' belongs to"),
        ("A. tin\nB. neon\nAnswer: B\nIt glows.", "unclear what 'Answer: B"),
    ],
)
def test_a_list_with_several_readings_is_refused(load, container, listing, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        read_options(load, CONTAINERS[container](listing, 3))


def test_a_label_inside_the_last_line_of_a_short_list_is_refused(load):
    rows = [{"question": f"So?\nA. tin\nB. neon{gap}C. ash"} for gap in "\n "]
    with pytest.raises(UserError, match=r"line 2: 'neon C\. ash' could be two options"):
        read_options(load, *rows)


def test_bare_letters_must_be_as_many_as_the_listed_options(load):
    with pytest.raises(UserError, match="it has 3 labels as its options"):
        read_options(load, CONTAINERS["prompt"]("A. tin\nB. neon", 3))


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("So?\nA. tin\nB. neon\n\nAnswer with a letter.", "So?\nAnswer with a letter."),
        ("A. tin\nB. neon\nWhich is a gas?", "Which is a gas?"),
        ("A: Hi.\nB: Bye.\nSo?\nA. tin\nB. neon", "A: Hi.\nB: Bye.\nSo?"),
        ("Is (A) or (B) it?\n(A) tin\n(B) neon", "Is (A) or (B) it?"),
    ],
)
def test_the_text_around_a_list_is_the_question(load, text, question):
    assert read_options(load, {"question": text}) == [(question, ["tin", "neon"])]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "listing",
    [
        "- A. tin\n- B. neon",
        "* (A) tin\n* (B) neon",
        "A \N{EN DASH} tin\nB \N{EN DASH} neon",
        "A\uff0etin\uff1bB\uff0eneon",
    ],
)
def test_bullets_dashes_and_fullwidth_separators_are_not_option_text(load, container, listing):
    assert read_options(load, CONTAINERS[container](listing, 2)) == [(QUESTION, ["tin", "neon"])]


def test_a_wrapped_last_option_is_not_taken_for_an_instruction(load):
    with pytest.raises(UserError, match="unclear what 'letter to the mayor' belongs to"):
        read_options(load, {"question": "So?\nA. wait\nB. write a\nletter to the mayor"})


@pytest.mark.parametrize("template", ["So?\n{}", "So? Choices: {}\nAnswer:"])
@pytest.mark.parametrize(
    "listing",
    ["A tin\nB neon", "a\ttin\nb\tneon", "A tin B neon", "**A.** tin\n**B.** neon", "① 锡\n② 氖"],
)
def test_bare_letters_beside_a_list_that_cannot_be_split_are_refused(load, template, listing):
    with pytest.raises(UserError, match="line 1: its question has no list with consecutive labels"):
        read_options(load, {"query": template.format(listing), "choices": ["A", "B"]})


@pytest.mark.parametrize(
    "text",
    [
        "Clues:\nA is older than B.\nWho is younger?",
        "Pick the better one.\nResponse A\nA cat sat.\nResponse B\nCat sat.",
        "Find the error.\nA man (A) go home (B) daily.",
        "Name the vitamin in carrots.",
    ],
)
def test_bare_letters_that_name_things_are_the_options(load, text):
    assert read_options(load, {"query": text, "choices": ["A", "B"]}) == [(text, ["A", "B"])]
