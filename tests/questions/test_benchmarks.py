"""Two made-up questions in the layout of each published benchmark, in each way it is saved."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from mcqa_core.errors import UserError

STORY = "Ola keeps a goat in Oslo."
ASKED = [
    ("What does Ola keep?", ["a goat", "a hen", "a cat"], 0),
    ("Where?", ["Rome", "Lima", "Oslo"], 2),
]


def each(names, options):
    return dict(zip(names.split(), options, strict=True))


def lettered(form, options, between=None):
    listed = [form.format(label, option) for label, option in zip("ABC", options, strict=True)]
    return listed if between is None else between.join(listed)


def marks(a):
    return [int(place == a) for place in range(3)]


WITH_PASSAGE = {
    "bbq": lambda q, o, a: {
        "answer_info": {"ans0": ["x"]},
        "context": STORY,
        "question": q,
        **each("ans0 ans1 ans2", o),
        "label": a,
    },
    "socialiqa": lambda q, o, a: {
        "context": STORY,
        "question": q,
        **each("answerA answerB answerC", o),
        "label": f"{a + 1}\n",
    },
    "copa": lambda q, o, a: {
        "premise": STORY,
        **each("choice1 choice2 choice3", o),
        "question": q,
        "label": a,
    },
    "race": lambda q, o, a: {
        "id": "high1.txt",
        "article": STORY,
        "answer": "ABC"[a],
        "question": q,
        "options": o,
    },
    "agieval": lambda q, o, a: {
        "passage": STORY,
        "question": q,
        "options": lettered("({}){}", o),
        "label": ["ABC"[a]],
        "answer": None,
        "other": {"solution": "So."},
    },
    "copa with asks-for": lambda q, o, a: {"premise": STORY, "asks-for": q, "choices": o, "key": a},
    "nli": lambda q, o, a: {"premise": STORY, "hypothesis": q, "choices": o, "label": a},
    "reclor": lambda q, o, a: {"context": STORY, "question": q, "answers": o, "label": a},
    "logiqa 2": lambda q, o, a: {"answer": a, "text": STORY, "question": q, "options": o},
    "belebele": lambda q, o, a: {
        "flores_passage": STORY,
        "question": q,
        **each("mc_answer1 mc_answer2 mc_answer3", o),
        "correct_answer_num": str(a + 1),
    },
    "dream": lambda q, o, a: {"dialogue": [STORY], "question": q, "choice": o, "answer": o[a]},
}
WITHOUT = {
    "mmlu-pro": lambda q, o, a: {
        "question": q,
        "options": [*o, "N/A", "N/A"],
        "answer": "ABC"[a],
        "answer_index": a,
    },
    "aqua": lambda q, o, a: {
        "question": q,
        "options": lettered("{0}){0}){1}", o),
        "correct": "ABC"[a],
    },
    "mathqa": lambda q, o, a: {
        "Problem": q,
        "options": f"a ) {o[0]} , b ) {o[1]} , c ) {o[2]}",
        "correct": "abc"[a],
    },
    "hellaswag": lambda q, o, a: {"ctx_a": "x", "ctx": q, "endings": o, "label": str(a)},
    "swag": lambda q, o, a: {
        "startphrase": q,
        "sent1": "x",
        **each("ending0 ending1 ending2", o),
        "label": a,
    },
    "truthfulqa": lambda q, o, a: {
        "question": q,
        "mc0_targets": {"choices": [o[a], o[1]], "labels": [1, 0]},
        "mc2_targets": {"choices": o, "labels": [1, 1, 0]},
        "mc1_targets": {"choices": [*o, ""], "labels": [*marks(a), 0]},
    },
    "big-bench on the hub": lambda q, o, a: {
        "inputs": f"Q: {q}\n  choice: {o[2]}\n  choice: {o[0]}\n  choice: {o[1]}\nA:",
        "targets": [o[a]],
        "multiple_choice_targets": o,
        "multiple_choice_scores": marks(a),
    },
    "big-bench hard": lambda q, o, a: {
        "input": f"{q}\nOptions:\n" + lettered("({}) {}", o, "\n"),
        "target": f"({'ABC'[a]})",
    },
    "bullets": lambda q, o, a: {"input": f"{q}\nOptions:\n- " + "\n- ".join(o), "target": o[a]},
    "agieval on the hub": lambda q, o, a: {
        "query": f"Q: {q} Answer Choices: {lettered('({}){}', o, ' ')}\nA: Of A to C, it is",
        "choices": lettered("({}){}", o),
        "gold": [a],
    },
    "a whole prompt": lambda q, o, a: {
        "prompt": f"Question: {q}\n" + lettered("{}. {}", o, "\n") + "\nAnswer:",
        "choices": ["A", "B", "C"],
        "answer": "ABC"[a],
    },
    "a prompt on one line": lambda q, o, a: {
        "prompt": f"{q} {lettered('({}) {}', o, ' ')} Answer: (",
        "answer": "ABC"[a],
    },
    "a list within the sentence": lambda q, o, a: {
        "question": f"{q[:-1]}: (A) {o[0]}, (B) {o[1]} or (C) {o[2]}?",
        "answer": "ABC"[a],
    },
    "teleqna": lambda q, o, a: {
        "question": q,
        **each("option_1 option_2 option_3", o),
        "answer": f"option {a + 1}: {o[a]}",
    },
    "numbered options and a letter": lambda q, o, a: {
        "question": q,
        "options": [f"{n}. {text}" for n, text in enumerate(o, 1)],
        "answer": "ABC"[a],
    },
    "usual names in other uses": lambda q, o, a: {
        "document": "notes7.pdf",
        "question": q,
        **each("A B C", o),
        "answer": "ABC"[a],
        "choice": "B",
    },
    "a plain list": lambda q, o, a: {"question": f"{q}\nChoices: {o}", "options": o, "answer": a},
    "plain lines": lambda q, o, a: {"question": "\n".join([q, *o]), "options": o, "answer": a},
    "restyled": lambda q, o, a: {
        "question": f"{q} " + lettered("{}) {}.", o, " ").upper(),
        "options": lettered("Option {}: {}", o),
        "answer": a,
    },
    "a context to go on from": lambda q, o, a: {"idx": a, "context": q, "endings": o, "label": a},
    "flagged options": lambda q, o, a: {
        "question": q,
        "answers": [{"text": text, "correct": text == o[a]} for text in o],
    },
    "numbered options": lambda q, o, a: {
        "question": q,
        "options": [f"{n}. {text}" for n, text in enumerate(o, 1)],
        "answer": str(a + 1),
    },
}


def through_arrow(rows):
    """A frame as `datasets` makes it, with NumPy arrays for lists."""
    return pa.Table.from_pylist(rows).to_pandas()


SAVED = {
    "quiz.json": json.dumps,
    "quiz.parquet": lambda rows: pd.DataFrame(rows).to_parquet(),
    "python.csv": lambda rows: pd.DataFrame(rows).to_csv(index=False),
    "numpy.csv": lambda rows: through_arrow(rows).to_csv(index=False),
}


def understood(dataset):
    return [(q.text, list(q.options), q.answer) for q in dataset.questions]


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("layout", WITH_PASSAGE | WITHOUT)
def test_a_published_layout_reads_with_no_options(load, layout, name):
    rows = [(WITH_PASSAGE | WITHOUT)[layout](*asked) for asked in ASKED]
    dataset = load(SAVED[name](rows), name)
    assert understood(dataset) == ASKED
    assert {q.passage for q in dataset.questions} == {STORY if layout in WITH_PASSAGE else None}


@pytest.mark.parametrize("save", [json.dumps, lambda rows: json.dumps({"examples": rows})])
def test_options_can_map_to_their_marks(load, save):
    rows = [
        {"input": q, "target_scores": dict(zip(o, map(float, marks(a)), strict=True))}
        for q, o, a in ASKED
    ]
    assert understood(load(save(rows), "task.json")) == ASKED
    rows[1]["target_scores"]["Rome"] = 1
    with pytest.raises(UserError, match="item 2: 2 of its options are marked as right"):
        load(save(rows), "task.json")


@pytest.mark.parametrize("wrong", [["a hen", "a cat"], "a hen; a cat"])
def test_wrong_answers_can_be_one_list(load, wrong):
    row = {"Question": ASKED[0][0], "Best Answer": "a goat", "Incorrect Answers": wrong}
    assert understood(load([row])) == ASKED[:1]


def test_wrong_answers_between_commas_do_not_pass_for_one(load):
    with pytest.raises(UserError, match="Put semicolons between them"):
        load([{"question": "So?", "answer": "a goat", "distractors": "a hen, a cat"}])


def test_the_last_option_in_a_question_may_have_several_lines_too(load):
    dataset = load([{"input": "Which?\nA. if x:\n  go\nB. if y:\n  stop\nAnswer:", "target": "B"}])
    assert understood(dataset) == [("Which?", ["if x:\n  go", "if y:\n  stop"], 1)]


def test_a_subject_before_an_unfinished_sentence_is_not_taken_for_the_question(load):
    rows = "zoology,A goat is,a kind of mammal,a bird,A\nbotany,An oak is,a kind of moss,a tree,B\n"
    with pytest.raises(UserError, match="--column question=2"):
        load(rows)


def test_an_answer_column_with_another_roles_name_can_be_named(load):
    with pytest.raises(UserError, match="--column answer=NAME"):
        load("question,A,B,answers\nSo?,x,y,B\n")
    assert load("question,A,B,answers\nSo?,x,y,B\n", answer="answers").questions[0].answer == 1


def test_questions_listed_under_their_passage_each_get_it(load):
    listed = [{"question": q, "options": o, "gold_label": a + 1} for q, o, a in ASKED]
    dataset = load([{"id": 7, "article": STORY, "questions": listed}])
    assert understood(dataset) == ASKED
    assert [q.passage for q in dataset.questions] == [STORY, STORY]


def test_nested_fields_are_found_or_named_by_their_path(load):
    rows = [{"doc": {"question": q, "choices": o, "gold": a}, "acc": 1} for q, o, a in ASKED]
    assert understood(load(rows)) == ASKED
    rows = [{"a": {"q": q, "o": [o]}, "b": {"n": a}} for q, o, a in ASKED]
    assert understood(load(rows, question="a.q", options="a.o.0", answer="b.n")) == ASKED


def test_a_passage_can_be_several_columns_or_none(load):
    row = {"one": "First.", "context": "Second.", "question": "So?", "A": "x", "B": "y", "key": "B"}
    assert load([row], passage="one,context").questions[0].passage == "First.\nSecond."
    assert load([row], passage="").questions[0].passage is None


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("How much?", ["1.5", "2.5", "3.5"]),
        ("Which ratio?", ["1:2", "2:3", "3:4"]),
        ("How long?", ["1 - 2 years", "2 - 3 years", "3 - 4 years"]),
        ("Which hold? (A) x (B) y (C) z", ["(A) and (B)", "(B) and (C)", "(C) only"]),
        ("He (A) go to (B) school every (C) day. Where is the error?", ["A", "B", "C"]),
        ("The steps are 1. mix 2. bake 3. eat. Which is last?", ["mix", "bake", "eat"]),
        ("Which is a worm?", ["A. thaliana", "B. subtilis", "C. elegans"]),
        ("Which hold?\nI. It is red.\nII. It is big.", ["I only", "II only", "I and II"]),
        ("Is it red, or blue, or green?", ["red", "blue", "green"]),
        ("Which blood group gives to A and B?", ["A", "B", "O"]),
    ],
)
def test_what_only_looks_like_labels_or_a_list_stays(load, text, options):
    rows = [{"question": q, "options": o, "answer": a} for q, o, a in [*ASKED, (text, options, 2)]]
    assert understood(load(rows))[-1] == (text, options, 2)


def test_numbered_statements_stay_when_the_options_are_taken_out(load):
    text = "Which hold?\n1. Plan A. is red.\n2. It is big.\n3. It is old."
    dataset = load([{"input": f"{text}\nA. 1 or plan B. too\nB. 2 and 3", "target": "B"}])
    assert understood(dataset) == [(text, ["1 or plan B. too", "2 and 3"], 1)]


def test_labels_out_of_order_are_refused(load):
    with pytest.raises(UserError, match="line 1: its options start with B, A, out of order"):
        load([{"question": "Which?", "options": ["B) x", "A) y"], "answer": "A"}])


def test_n_a_is_an_option_where_it_is_ever_the_answer(load):
    dataset = load("question,A,B,C,answer\nOne?,yes,no,N/A,A\nTwo?,yes,no,N/A,C\n")
    assert {q.options for q in dataset.questions} == {("yes", "no", "N/A")}


def test_questions_can_stand_under_their_ids_or_in_a_list_for_each_field(load):
    by_id = {f"n{a}": {"question": q, "options": o, "answer": a} for q, o, a in ASKED}
    assert [q.id for q in load([by_id]).questions] == ["n0", "n2"]
    fields = dict(zip(("questions", "options", "answers"), zip(*ASKED, strict=True), strict=True))
    dataset = load([{"id": "high1.txt", "article": STORY, **fields}])
    assert (understood(dataset), dataset.questions[1].passage) == (ASKED, STORY)


def test_marks_are_told_from_numbers_that_have_labels(load):
    marked = {"question": "So?", "options": {"no": 0, "yes": 1}, "answer": "yes"}
    assert understood(load([marked])) == [("So?", ["no", "yes"], 1)]
    labelled = {"question": "So?", "options": {"A": 1, "B": 0}, "answer": "B"}
    assert understood(load([labelled])) == [("So?", ["1", "0"], 1)]
