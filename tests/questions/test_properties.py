"""Any questions, saved in any format, read back as they were; any damage gives a message."""

import csv
import io
import json
import unicodedata
from contextlib import suppress

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mcqa_core.errors import UserError

# The `load` fixture overwrites its one file, so examples can share it.
quick = settings(
    max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)

AWKWARD = [
    "None",
    "NA",
    "007",
    "1.50",
    "A",
    "0",
    'a "b"',
    "it's",
    "a,b;c",
    "a\nb",
    "a\tb",
    "$\\pi$",
]
texts = st.sampled_from(AWKWARD) | st.text(
    st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(" ,;\"'"),
    min_size=1,
    max_size=12,
).map(lambda text: unicodedata.normalize("NFC", text).strip() or "blank")


@st.composite
def quizzes(draw):
    quiz = []
    for number in range(draw(st.integers(1, 5))):
        options = tuple(draw(st.lists(texts, min_size=2, max_size=6)))
        # The first answer is never the first option, which could set off the shuffle.
        answer = draw(st.integers(0 if number else 1, len(options) - 1))
        quiz.append((draw(texts), options, answer))
    return quiz


def as_objects(quiz):
    return [
        {"id": f"id-{number}", "question": text, "options": options, "answer": answer}
        for number, (text, options, answer) in enumerate(quiz)
    ]


def as_grid(quiz):
    rows = [[text, *(*options, *[""] * 4)[:6], "ABCDEF"[answer]] for text, options, answer in quiz]
    return [["question", *"ABCDEF", "answer"], *rows]


def delimited(quiz, delimiter=","):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(as_grid(quiz))
    return file.getvalue().encode()


def json_lines(quiz):
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in as_objects(quiz)).encode()


def parquet(quiz):
    pq.write_table(pa.Table.from_pylist(as_objects(quiz)), file := io.BytesIO())
    return file.getvalue()


def xlsx(quiz):
    book = openpyxl.Workbook()
    for row in as_grid(quiz):
        book.active.append(row)
    for row in book.active:
        for cell in row:
            cell.data_type = "s"  # or openpyxl would save `=1` as a formula
    book.save(file := io.BytesIO())
    return file.getvalue()


WRITERS = {
    "commas.csv": delimited,
    "semicolons.csv": lambda quiz: delimited(quiz, ";"),
    "tabs.tsv": lambda quiz: delimited(quiz, "\t"),
    "lines.jsonl": json_lines,
    "table.parquet": parquet,
    "book.xlsx": xlsx,
}


@pytest.mark.parametrize("name", WRITERS)
@quick
@given(quiz=quizzes())
def test_saved_questions_read_back_unchanged(load, name, quiz):
    answer_is = "index0" if name.endswith(("jsonl", "parquet")) else "label"
    dataset = load(WRITERS[name](quiz), name, answer_is=answer_is)
    assert [(q.text, q.options, q.answer) for q in dataset.questions] == quiz


@pytest.mark.parametrize("name", ["commas.csv", "lines.jsonl", "table.parquet", "book.xlsx"])
@quick
@given(quiz=quizzes(), where=st.floats(0, 1), lost=st.integers(0, 9), noise=st.binary(max_size=4))
def test_a_damaged_file_never_ends_in_a_traceback(load, name, quiz, where, lost, noise):
    data = WRITERS[name](quiz)
    cut = int(where * len(data))
    with suppress(UserError):
        load(data[:cut] + noise + data[cut + lost :], name)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | texts,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "label", "stem", "A"]), inner, max_size=3)
    ),
    max_leaves=6,
)


@quick
@given(
    quiz=quizzes(), field=st.sampled_from(["id", "question", "options", "answer"]), v=json_values
)
def test_any_value_in_any_field_gives_all_the_rows_or_a_message(load, quiz, field, v):
    rows = as_objects(quiz)
    rows[-1][field] = v
    with suppress(UserError):
        questions = load(rows).questions
        assert len(questions) == len(rows)
        assert all(0 <= q.answer < len(q.options) for q in questions)
