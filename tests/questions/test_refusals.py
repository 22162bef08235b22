"""Bad input is refused with its place, its cause and a fix."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mcqa_core.errors import UserError
from mcqa_core.questions.files import load_file
from mcqa_core.questions.reading import table

GOOD = "question,A,B,C,answer\nFine?,x,y,z,B\n"
HEADERLESS = "Is it fine?,x,y,z,B\n"
JSON_LINE = '{"id": "a", "question": "Fine?", "options": ["x", "y"], "answer": "B"}\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD + ",x,y,z,A\n", "line 3: the question .* is empty"),
        (GOOD + "\n\nWhich?,x,y,z,\n", "line 5: the answer .* is empty"),
        (GOOD + '"Two\nlines?",x,y,z,A\nWhich?,x,,z,A\n', "line 5: option 2 is empty"),
        (GOOD + "Which?,x,,,A\n", "line 3: a question needs 2 to 26 options, and this has 1"),
        (GOOD + "Which?,x,y,,C\n", "line 3: the answer 'C' .* its 2 options"),
        (GOOD + "Well, which?,x,y,z,A\n", "line 3: it has 6 cells, but the header has 5"),
        (GOOD + '"Which?,x,y,z,A\nNext?,x,y,z,B\n', "line 3: .* quotes do not pair up"),
        (GOOD * 9 + "Which\0?,x,y,z,A\n", "line 19: .* not a character"),
        (GOOD + ",x,y,z,A\n" * 7, r"(?s)7 rows cannot be read.*line 7.*and 2 more"),
        (HEADERLESS + "Well, which?,x,y,z,A\n", "line 2: it has 6 cells, but line 1 has 5"),
        ("Which one?,x,y,z,?\n" + HEADERLESS, "line 1: .* neither a header"),
        ("17," + HEADERLESS, "--column question=2  .Is it fine"),
        (HEADERLESS + GOOD, "line 2: the header is below a question"),
        ("Frage,A,B,answer\nWas?,x,y,B\n", "--column question=NAME"),
        ("question,A,B,D,answer\nWhich?,x,y,z,B\n", "missing between 'B' and 'D'"),
        ("question,A,B,answer,answer\nWhich?,x,y,A,B\n", "2 columns are named 'answer'"),
        ("question,A,B,opt1,opt2,answer\nWhich?,x,y,v,w,B\n", "--column options=opt1,opt2"),
        ('question,options,answer\nWhich?,"1,000",A\n', "line 2: the options are '1,000', not a"),
        ('question,options,answer\nOne?,"x,y",A\nTwo?,"x,y,z",B\n', "'x,y', not a list"),
        ('question,options,answer\nOne?,"[x, y]",A\n', "not a list"),
        ('question,options,answer\nOne?,"f(x, y)",A\n', "not a list"),
        ('question,options,answer\nOne?,"x, y; z, w",A\n', "not a list"),
        ("question,A,B\nWhich?,x,y\n", r"as the answer.* Add one\.$"),
        ("context,Frage,A,B,answer\nOnce.,Was?,x,y,B\n", "--column question=NAME"),
        ("word,pos,definition_en\nring,noun,A band.\n", "--domain vocab"),
        ("question,A,B,answer\n", "holds no questions"),
        (" \n", "it is empty"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_a_bad_table_is_refused(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSON_LINE + '\n{"id": "b", "question": \n', "line 3: the JSON .* is not valid"),
        (JSON_LINE + "[1, 2]\n", r"line 2: \[1, 2\] is not an object"),
        (JSON_LINE.replace('["x", "y"]', '{"F": "x", "G": "Not F"}'), "may name its labels"),
        (JSON_LINE * 2, "line 2: the id 'a' is also at line 1"),
        (JSON_LINE.replace('"x"', '["x"]'), "line 1: expected text but found the list"),
        (JSON_LINE.replace('"x"', '"x",' * 25 + '"x"'), "2 to 26 options, and this has 27"),
        (JSON_LINE.replace("Fine", r"\ud83d"), "line 1: .* not a character"),
        (JSON_LINE.replace("Fine", "?" * 100_000), "longer than 100,000 characters"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_json_is_refused(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content, "quiz.jsonl")


def test_repeated_ids_can_be_set_aside(load):
    assert [q.id for q in load(JSON_LINE * 2, "quiz.jsonl", id="").questions] == ["q0001", "q0002"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("quiz.xlsx", "not a readable xlsx"),
        ("quiz.parquet", "not a readable Parquet"),
        ("quiz.arrow", "not a readable Arrow"),
        ("quiz.xls", "Save it as one of .csv"),
    ],
)
def test_a_file_that_is_not_what_its_name_says_is_refused(load, name, message):
    with pytest.raises(UserError, match=f"^{name}: .*{message}"):
        load(GOOD, name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"question": "stem"}, "no column 'stem'. Its columns are 'question', 'A'"),
        ({"hint": "A"}, "no role 'hint'"),
        ({"sheet": "one"}, "Leave out --sheet"),
        ({"encoding": "klingon"}, "unknown encoding: klingon"),
        ({"answer_is": "number"}, "Choose from: label, index0, index1, text"),
    ],
)
def test_a_wrong_option_lists_the_right_ones(load, arguments, message):
    with pytest.raises(UserError, match=message):
        load(GOOD, **arguments)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="there is no file at"):
        load_file(tmp_path / "quiz.csv", limit=None, seed=0, columns={}, answer_is=None)


def test_files_beyond_the_limits_are_refused(load, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 1)
    assert len(load("A title\n" + GOOD).questions) == 1
    with pytest.raises(UserError, match="more than 1 rows"):
        load(GOOD + "Next?,x,y,z,A\n")
    monkeypatch.setattr(table, "MAX_MEGABYTES", 0)
    with pytest.raises(UserError, match="larger than 0 MB"):
        load(GOOD)


def repeat_text(kind, text, count):
    """An array that holds `text` `count` times, and stores it once."""
    if kind == "dictionary":
        return pa.DictionaryArray.from_arrays([0] * count, [text])
    if kind == "run ends":
        return pa.RunEndEncodedArray.from_arrays([count], [text])
    if kind == "list view":
        return pa.ListViewArray.from_arrays([0] * count, [1] * count, [text])
    if kind == "union":
        zeros = [pa.array([0] * count, type) for type in (pa.int8(), pa.int32())]
        return pa.UnionArray.from_dense(*zeros, [pa.array([text])])
    _, view, data = pa.array([text], pa.string_view()).buffers()
    views = pa.py_buffer(view.to_pybytes()[:16] * count)
    return pa.Array.from_buffers(pa.string_view(), count, [None, views, data])


def write_arrow(**columns):
    rows, file = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_file(file, rows.schema) as writer:
        writer.write_table(rows)
    return file.getvalue().to_pybytes()


NESTINGS = {
    "flat": lambda array: array,
    "list": lambda array: pa.ListArray.from_arrays([0, len(array)], array),
    "fixed list": lambda array: pa.FixedSizeListArray.from_arrays(array, len(array)),
    "struct": lambda array: pa.StructArray.from_arrays([array], ["stem"]),
}


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("kind", ["dictionary", "run ends", "string view", "list view", "union"])
def test_the_size_limit_is_on_what_an_arrow_file_expands_to(load, monkeypatch, kind, nesting):
    monkeypatch.setattr(table, "MAX_MEGABYTES", 1)
    content = write_arrow(question=NESTINGS[nesting](repeat_text(kind, "x" * 2000, 1000)))
    assert len(content) < 100_000
    with pytest.raises(UserError, match="larger than 1 MB"):
        load(content, "quiz.arrow")


@pytest.mark.parametrize("kind", ["dictionary", "run ends", "string view", "union"])
def test_columns_that_share_storage_read_within_the_limit(load, kind):
    text = "Which of these is a metal?"
    options = pa.array([["wood", "iron"]] * 2, pa.list_view(pa.string_view()))
    content = write_arrow(question=repeat_text(kind, text, 2), options=options, answer=["B", "A"])
    questions = load(content, "quiz.arrow").questions
    assert [(q.text, q.options) for q in questions] == [(text, ("wood", "iron"))] * 2


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
@pytest.mark.parametrize("create_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_compressed_arrow_file_is_measured_before_decompression(
    load, monkeypatch, codec, create_writer
):
    row = {"question": "So?", "options": ["tin", "neon"], "answer": "B", "meta": "x" * 2_000_000}
    rows, file = pa.Table.from_pylist([row]), pa.BufferOutputStream()
    with create_writer(file, rows.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as out:
        out.write(rows)
    content = file.getvalue().to_pybytes()
    assert load(content, "quiz.arrow").questions[0].options == ("tin", "neon")
    monkeypatch.setattr(table, "MAX_MEGABYTES", 1)
    for name in ("open_file", "open_stream"):
        monkeypatch.setattr(pa.ipc, name, lambda _: pytest.fail("The file was decompressed."))
    with pytest.raises(UserError, match="larger than 1 MB"):
        load(content, "quiz.arrow")


@pytest.mark.parametrize("nesting", ["flat", "list"])
def test_the_size_limit_is_on_what_a_parquet_file_expands_to(load, nesting):
    ten_gigabytes = repeat_text("dictionary", "x" * 100_000, 100_000)
    rows, file = pa.table({"question": NESTINGS[nesting](ten_gigabytes)}), pa.BufferOutputStream()
    pq.write_table(rows, file, compression="zstd", store_schema=False, write_statistics=False)
    with pytest.raises(UserError, match="larger than 500 MB"):
        load(file.getvalue().to_pybytes(), "quiz.parquet")


@pytest.mark.parametrize(
    "content",
    [
        "* Which is a gas?\n= neon\n- tin\n\n* Which is wet, mostly?\n= rain\n- ash\n",
        'a\n"Hot" means what?\nA.warm\nB.cold\n\nb\nIn June, what is up?\nA.snow\nB.sun\n',
        "Which is a gas?\nneon\ntin\n",
    ],
)
def test_text_that_is_not_a_table_is_refused_with_a_layout_to_convert_to(load, content):
    with pytest.raises(UserError, match=r"not a table.*question,A,B,C,D,answer.*JSON Lines"):
        load(content, "quiz.txt")
