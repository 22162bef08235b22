"""Files that look like a usual layout and are not: each reads rightly, or asks."""

import re
import shlex

import pytest

from mcqa_core.errors import UserError

STORY = "Ola keeps a goat in Oslo."
ROW = {"question": "What does Ola keep?", "options": ["a hen", "a goat"], "answer": "B"}


def offered(load, content):
    """The passage and question under each line of options that the refusal offers."""
    with pytest.raises(UserError) as refusal:
        load(content)
    readings = []
    for line in re.findall(r"^  (--column .*?)  ", str(refusal.value), re.MULTILINE):
        columns = dict(word.split("=") for word in shlex.split(line)[1::2])
        question = load(content, **columns).questions[0]
        readings.append((question.passage, question.text))
    return readings


def test_an_instruction_beside_an_input_is_asked_about(load):
    row = {"instruction": "Name the animal", "input": STORY, "options": [*"xy"], "answer": "B"}
    assert offered(load, [row]) == [
        (STORY, "Name the animal"),
        ("Name the animal", STORY),
        (None, STORY),
    ]
    assert offered(load, [row | {"input": ""}, row]) == [(None, "Name the animal")]


@pytest.mark.parametrize("name", ["prompt", "hint", "case report", "source_text"])
def test_running_text_with_no_role_is_asked_about(load, name):
    rows = [ROW | {name: STORY}] + [ROW | {name: ""}] * 3
    assert offered(load, rows) == [(STORY, ROW["question"]), (None, ROW["question"])]


def test_a_known_passage_is_kept_whatever_becomes_of_other_text(load):
    readings = offered(load, [ROW | {"context": STORY, "setting": ["It is May."]}])
    assert [passage for passage, _ in readings] == [f"{STORY}\nIt is May.", STORY]


ASIDES = {
    "hellaswag": "activity_label",
    "sciq": "support",
    "medmcqa": "exp,topic_name",
    "mmlu-pro": "cot_content,src",
    "aqua and mathqa": "rationale,annotated_formula",
    "openbookqa and qasc": "fact1,fact2,combinedfact,formatted_question",
    "truthfulqa": "Correct Answers,Best Incorrect Answer,Source",
    "scienceqa": "lecture,solution,skill",
    "gpqa": "Pre-Revision Question,Extra Revised Incorrect Answer 1,Explanation,Canary String,"
    "Writer's Difficulty Estimate,Revision Comments (from Question Writer),Post hoc agreement_EV_1,"
    "Websites visited_NEV_2,Expert Validator Disagreement Category",
}


@pytest.mark.parametrize("layout", ASIDES)
def test_explanations_and_metadata_raise_no_doubt(load, layout):
    row = ROW | dict.fromkeys(ASIDES[layout].split(","), STORY)
    assert load([row]).questions[0].passage is None


def test_short_values_and_copies_of_the_question_raise_no_doubt(load):
    row = ROW | {"exam": "Grade 5 Science Test", "prompt": f"Be brief. {ROW['question']} A or B?"}
    assert load([row | {"ctx_b": "does Ola keep?"}]).questions[0].passage is None


@pytest.mark.parametrize(
    "start", [f"{STORY},Ola keeps", f"{STORY},Name the pet.", "Is that a goat?,What is meant?"]
)
def test_a_passage_with_no_header_is_not_taken_for_the_question(load, start):
    content = f"{start},A brown hen,A white goat,B\n"
    with pytest.raises(UserError, match=r"(?s)--column question=2.*--column passage=1"):
        load(content)
    question = load(content, question="2", passage="1").questions[0]
    assert f"{question.passage},{question.text}" == start


@pytest.mark.parametrize("rest", ["a hen,a cat,a goat,C", "hen,goat,cat,B"])
def test_a_question_with_a_full_stop_needs_no_header(load, rest):
    assert len(load(f"Name the pet.,{rest}\n").questions[0].options) == 3


def read(load, *changes):
    questions = load([ROW | change for change in changes]).questions
    return [(q.passage, q.text, list(q.options), q.answer) for q in questions]


@pytest.mark.parametrize("text", ["Which?", "Which?\nA wood\nB iron"])
@pytest.mark.parametrize("answer", ["B", "B iron"])
def test_a_label_may_have_only_a_space_after_it(load, text, answer):
    row = {"question": text, "options": ["A wood", "B iron"], "answer": answer}
    assert read(load, row) == [(None, "Which?", ["wood", "iron"], 1)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Which key?", ["A major", "B major"]),
        ("Which?", ["A hen", "A goat"]),
        ("Which pair?", ["A and C", "B and D"]),
        ("A races B. What happens?", ["A wins", "B falls"]),
        ("A. is red and B. is blue. Which is blue?", ["A", "B"]),
        ("There are two cups. A. is red and B. is blue. Which is blue?", ["A", "B"]),
        ("There are two cups: A. is red, B. is blue. Which is blue?", ["A", "B"]),
        ("Which is blue? A. is red and B. is blue.", ["A", "B"]),
    ],
)
def test_letters_that_name_things_stay(load, text, options):
    assert read(load, {"question": text, "options": options}) == [(None, text, options, 1)]


def test_letters_before_names_are_labels_only_if_most_rows_have_them(load):
    names = ["B. Obama", "A. Lincoln"]
    assert read(load, {"options": names}, {})[0][2] == names
    assert read(load, {"options": ["A. Rome", "B. A. Milne"]})[0][2] == ["Rome", "A. Milne"]
    with pytest.raises(UserError, match="start with B, A, out of order"):
        read(load, {"options": names})


@pytest.mark.parametrize(
    ("listed", "options"),
    [
        ("\nA. a hen\nB. a goat", ROW["options"]),
        (" Options: a hen, a goat", ROW["options"]),
        ("\nOptions:\n1. a hen\n2. a goat", ROW["options"]),
        (" (A) a hen (B) a goat", ["A", "B"]),
    ],
)
def test_options_leave_the_passage(load, listed, options):
    row = {"context": STORY + listed, "options": options}
    assert read(load, row) == [(STORY, ROW["question"], ROW["options"], 1)]


@pytest.mark.parametrize(
    ("passage", "options"),
    [("She bought:\n1. a hen\n2. a goat", ROW["options"]), ("A: Hello.\nB: Go.", ["A", "B"])],
)
def test_a_list_that_the_passage_is_about_stays(load, passage, options):
    assert read(load, {"context": passage, "options": options}) == [
        (passage, ROW["question"], options, 1)
    ]


def test_a_passage_can_be_the_only_place_that_lists_the_options(load):
    row = {"context": f"{STORY}\nA. a hen\nB. a goat", "question": "Which?", "answer": "B"}
    question = load([row]).questions[0]
    assert (question.passage, question.options) == (STORY, ("a hen", "a goat"))


def test_an_input_that_only_lists_the_options_leaves_the_instruction_as_the_question(load):
    row = {"instruction": "Name the pet.", "input": "A. a hen\nB. a goat", "answer": "B"}
    question = load([row], passage="instruction").questions[0]
    assert (question.passage, question.text) == (None, "Name the pet.")
