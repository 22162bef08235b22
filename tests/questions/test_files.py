"""Files as benchmarks are published and as people save them."""

import json
import unicodedata

import pandas as pd
import pyarrow as pa
import pytest

from mcqa_core.errors import UserError
from mcqa_core.questions.files import load_frame

EXPECTED = [
    ("Which café is open, today?", ("Zoë’s", "None", "NA"), 1),
    ('Who said "hi"?', ("007", "1.50"), 0),
]
HEADER = "question,A,B,C,answer\n"
BODY = '"Which café is open, today?",Zoë’s,None,NA,B\n"Who said ""hi""?",007,1.50,,A\n'
CLEAN = HEADER + BODY


def understood(dataset):
    return [(q.text, q.options, q.answer) for q in dataset.questions]


def separated_by(separator):
    return CLEAN.replace(", ", "\0").replace(",", separator).replace("\0", ", ")


SAVED_AS = {
    "clean": CLEAN,
    "no header": BODY,
    "semicolons": separated_by(";"),
    "tabs": separated_by("\t"),
    "spaces after commas": separated_by(", "),
    "capitals": HEADER.upper() + BODY,
    "long names": "Question Text,Option A,Option B,Option C,Correct Answer\n" + BODY,
    "numbered options": "prompt,choice_1,choice_2,choice_3,key\n" + BODY,
    "title": "My quiz\n\n" + CLEAN,
    "title and no header": "My quiz,,,,\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n  \n") + ",,,,\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "no-break spaces": CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
}
LAYOUTS = {
    "ours": lambda text, options, answer: {
        "id": len(text),
        "question": text,
        "options": options,
        "answer": answer,
    },
    "hub mmlu": lambda text, options, answer: {
        "question": text,
        "subject": "misc",
        "choices": options,
        "answer": answer,
    },
    "ai2": lambda text, options, answer: {
        "question": {
            "stem": text,
            "choices": [{"text": o, "label": "ABC"[i]} for i, o in enumerate(options)],
        },
        "answerKey": "ABC"[answer],
    },
    "hub arc, labelled 1-4": lambda text, options, answer: {
        "question": text,
        "choices": {"text": options, "label": list("123"[: len(options)])},
        "answerKey": str(answer + 1),
    },
    "options by label": lambda text, options, answer: {
        "question": text,
        "options": dict(zip("ABC", options, strict=False)),
        "answer": options[answer],
    },
}


def rows_in(layout):
    return [LAYOUTS[layout](text, list(options), answer) for text, options, answer in EXPECTED]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_gives_the_same_questions_however_it_was_saved(load, form):
    assert understood(load(SAVED_AS[form])) == EXPECTED


@pytest.mark.parametrize("layout", LAYOUTS)
def test_published_layouts_read_from_json_lines_and_parquet(load, layout):
    rows = rows_in(layout)
    assert understood(load(rows)) == EXPECTED
    assert understood(load(pd.DataFrame(rows).to_parquet(), "quiz.parquet")) == EXPECTED


@pytest.mark.parametrize("new_writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow_streams_and_files_read(load, new_writer):
    table, sink = pa.Table.from_pylist(rows_in("hub mmlu")), pa.BufferOutputStream()
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table)
    assert understood(load(sink.getvalue().to_pybytes(), "quiz.arrow")) == EXPECTED


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        lambda rows: {"key": 1, "data": rows},
        lambda rows: {"by": [{"name": "x"}], "round": rows},
    ],
)
def test_json_reads_as_an_array_bare_or_wrapped(load, wrap):
    assert understood(load(json.dumps(wrap(rows_in("ours")), indent=2), "QUIZ.JSON")) == EXPECTED


def test_lists_that_pandas_wrote_into_a_csv_read(load):
    assert understood(load(pd.DataFrame(rows_in("hub mmlu")).to_csv())) == EXPECTED


def test_apostrophes_do_not_hide_the_separator(load):
    dataset = load(HEADER + "\"a,b;c\",it's,it's not,,B\n")
    assert understood(dataset) == [("a,b;c", ("it's", "it's not"), 1)]


def test_json_numbers_stay_as_typed(load):
    line = '{"question": "Price?", "options": [1.50, 20], "answer": "B"}'
    assert load(line, "quiz.jsonl").questions[0].options == ("1.50", "20")


def test_option_columns_are_ordered_by_name(load):
    dataset = load("answer,C,B,A,question\nA,three,two,one,Least?\n")
    assert understood(dataset) == [("Least?", ("one", "two", "three"), 0)]


def test_a_right_answer_beside_distractors_is_an_option(load):
    dataset = load("question,distractor1,distractor2,correct_answer\nLeast?,2,3,1\n")
    assert understood(dataset) == [("Least?", ("1", "2", "3"), 0)]


def test_columns_can_be_named(load):
    dataset = load(
        "Ein Quiz\nNr,Fach,Frage,Eins,Zwei,Lösung\n7,Zahlen,Mehr?,wenig,viel,B\n",
        id="Nr",
        group="fach",
        question="Frage",
        options="Eins,Zwei",
        answer="Lösung",
    )
    assert understood(dataset) == [("Mehr?", ("wenig", "viel"), 1)]
    assert (dataset.name, dataset.questions[0].id, dataset.questions[0].group) == (
        "quiz",
        "7",
        "Zahlen",
    )


def test_ids_never_hold_the_question(load):
    assert [q.id for q in load(CLEAN).questions] == ["q0001", "q0002"]
    assert [q.id for q in load(CLEAN, id="question").questions] == ["q0001", "q0002"]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("My quiz\n" + CLEAN, "above line 2 was taken as a title"),
        (BODY, "There is no header"),
        (CLEAN.encode("cp1252"), "guessed to be Windows-1252"),
        ("hint,question,A,B,answer\nOnce...,Who?,x,y,B\n", "not used: 'hint'"),
        ("question,A,B,,answer\nWho?,x,y,z,B\n", "not used: 'column 4'"),
        (HEADER + "Who?,x,y,z,3\n", "read as an index from 1"),
        (HEADER + "Who?,x,y,x,B\n", "repeat an option: 1 of 1"),
        (HEADER + "Who?,x,y,z,B\n" * 2, "repeat an earlier question and its options: 1 of 2"),
        (HEADER + "Who?,x,y,N/A,B\n", "taken as padding in 1"),
    ],
)
def test_whatever_was_assumed_or_left_out_is_noted(load, content, note):
    (only_note,) = load(content).notes
    assert note in only_note


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_frame_reads_as_its_file_does(load, layout):
    saved = pd.DataFrame(rows_in(layout)).to_parquet()
    frame = pd.read_parquet(pa.BufferReader(saved))  # whose lists are NumPy arrays
    dataset = load_frame(frame, name="quiz", limit=None, seed=0, columns={}, answer_is=None)
    assert dataset == load(saved, "quiz.parquet")


def test_quotes_are_text_in_a_tsv_that_does_not_pair_them(load):
    dataset = load('question\tA\tB\tanswer\n"Tiny" is?\t6" long\tsmall\tB\n', "quiz.tsv")
    assert understood(dataset) == [('"Tiny" is?', ('6" long', "small"), 1)]


def test_a_table_with_no_header_takes_its_columns_by_number(load):
    content = "zoo,A young dog is called a,pup,kid,cub,A\nzoo,A young goat is a,pup,kid,cub,B\n"
    with pytest.raises(UserError, match="--column question=2"):
        load(content)
    dataset = load(content, question="2", group="1")
    assert understood(dataset)[1] == ("A young goat is a", ("pup", "kid", "cub"), 1)
    assert dataset.questions[1].group == "zoo"


def test_a_one_word_question_needs_no_header(load):
    assert understood(load("Owl,a fish,a bird,a tree,B\n"))[0][0] == "Owl"


@pytest.mark.parametrize("name", ["quiz.txt", "quiz.csv"])
def test_json_is_recognised_under_another_suffix(load, name):
    for content in (rows_in("ours"), json.dumps(rows_in("ours"), indent=1)):
        assert understood(load(content, name)) == EXPECTED


def test_the_only_list_of_records_takes_named_columns(load):
    rows = [{"Frage": text, "Wahl": options, "Nr": answer} for text, options, answer in EXPECTED]
    assert (
        understood(load([{"Teil": rows}], question="Frage", options="Wahl", answer="Nr"))
        == EXPECTED
    )
    with pytest.raises(UserError, match=r"several lists of records, \['dev', 'test'\]"):
        load([{"dev": rows_in("ours"), "test": rows_in("ours")}])


def test_a_usual_list_key_does_not_hide_another_list_of_questions(load):
    with pytest.raises(UserError, match=r"several lists of records, \['examples', 'test'\]"):
        load([{"examples": rows_in("ours")[:1], "test": rows_in("ours")}])
    content = {"data": [], "sections": [{"text": "Part 1"}], "test": rows_in("ours")}
    assert understood(load([content])) == EXPECTED


AIKEN = "Which is a gas?\nA) tin\nB) neon\nANSWER: B\n\nWet, or dry?\nA. wet;\nB. dry\nAnswer: a\n"


@pytest.mark.parametrize("content", [AIKEN, AIKEN.replace("\n\n", "\n").replace("\n", "\r\n")])
def test_aiken_reads(load, content):
    assert understood(load(content, "quiz.txt")) == [
        ("Which is a gas?", ("tin", "neon"), 1),
        ("Wet, or dry?", ("wet;", "dry"), 0),
    ]


@pytest.mark.parametrize(
    ("block", "message"),
    [("", "line 11: the answer .* is empty"), (AIKEN, "line 11: this paragraph has no ANSWER")],
)
def test_an_aiken_question_without_its_answer_is_refused(load, block, message):
    with pytest.raises(UserError, match=message):
        load(f"{AIKEN}\nOdd?\nA) one\nB) two\n\n{block}", "quiz.txt")


@pytest.mark.parametrize(
    ("content", "line"), [(f"My quiz\n\n{AIKEN}", 1), (AIKEN.replace("B\n", "B\nIt glows.\n"), 5)]
)
def test_a_title_or_explanation_does_not_join_an_aiken_question(load, content, line):
    with pytest.raises(UserError, match=f"line {line}: this paragraph has no ANSWER"):
        load(content, "quiz.txt")


@pytest.mark.parametrize(
    "cell", ["tin, ash, or neon", "Oslo, Norway / Rome, Italy", "- tin\n- ash"]
)
def test_a_cell_that_its_separator_would_split_wrongly_is_refused(load, cell):
    with pytest.raises(UserError, match="not a list"):
        load([{"input": "So?", "choices": cell, "target": "B"}])


@pytest.mark.parametrize("separator", [",", ", ", ";", " | ", "\n"])
def test_a_cell_of_options_splits_at_its_only_separator(load, separator):
    options = [("tin", "neon", "salt"), ("1", "2", "3")]
    rows = [{"input": "So?", "choices": separator.join(x), "target": "B"} for x in options]
    assert [question.options for question in load(rows).questions] == options


APART = "question,correct_answer,choice1,choice2\nGas?,{},tin,salt\nWet?,{},ash,dust\n"


def test_an_answer_that_is_never_an_option_joins_the_options(load):
    questions = load(APART.format("neon", "A puddle")).questions
    assert [(q.options[q.answer], sorted(q.options)) for q in questions] == [
        ("neon", ["neon", "salt", "tin"]),
        ("A puddle", ["A puddle", "ash", "dust"]),
    ]


@pytest.mark.parametrize(
    "answers", [("neon", "ash"), ("C", "D"), ("tin.", "ash."), ("choice1", "choice2"), ("1 2", "7")]
)
def test_a_mistyped_answer_does_not_join_the_options(load, answers):
    with pytest.raises(UserError, match="Correct the answer"):
        load(APART.format(*answers))


@pytest.mark.parametrize("answers", [("first", "second"), ("TRUE", "FALSE"), ("hidden", "hidden")])
def test_labels_in_an_unknown_notation_do_not_join_the_options(load, answers):
    with pytest.raises(UserError, match="Correct the answer"):
        load(APART.format(*answers) + f"Soft?,{answers[0]},wool,rock\n")


@pytest.mark.parametrize("distractors", [["R&amp;D", "it&#039;s"], "R&amp;D; it&#039;s"])
def test_html_escaped_text_is_decoded(load, distractors):
    row = {"question": "&quot;Zo&euml;&quot;?", "answer": "1 &lt; 2", "distractors": distractors}
    assert understood(load([row])) == [('"Zoë"?', ("1 < 2", "R&D", "it's"), 0)]


@pytest.mark.parametrize(
    "text",
    [
        "Which is an ampersand in HTML?",
        "And in a web page?",
        "Which stands for <?",
        "Which stands for &?",
    ],
)
def test_entities_that_a_question_is_about_stay(load, text):
    row = {"question": text, "options": ["&lt;", "&amp;"], "answer": "B"}
    assert understood(load([row])) == [(text, ("&lt;", "&amp;"), 1)]
