"""A run is a set of tables: what is absent is empty, and what is unknown is kept."""

import json
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from mcqa_core import open_run
from mcqa_core.errors import UserError
from mcqa_core.run import Run
from mcqa_core.store import schema
from mcqa_core.store.reader import RunReader, read_record
from mcqa_core.store.record import LLM_INT8
from mcqa_core.store.schema import LOGITS, PROMPT_KEY, Table
from mcqa_core.store.writer import rewrite_run, write_run
from tests.running import read_stored_rows
from tests.synthetic import write_synthetic

NEW = Table("new", {**PROMPT_KEY, "k": "INTEGER", **LOGITS})
NEW_ROWS = pa.table({"question_id": ["q1", "q0"], "k": [7, 8], "logits": [[0.0, 1], [1.0, 0]]})
FORMAT_1 = Path(__file__).with_name("format-1.duckdb")


def sql(path, statement, *parameters):
    with duckdb.connect(path) as connection:
        return connection.execute(statement, parameters).fetchall()


def stored_record(path):
    return json.loads(sql(path, "SELECT record FROM run")[0][0])


@pytest.fixture
def path(tmp_path):
    return write_synthetic(tmp_path, questions=8, detailed=1, options=(4, 2))


def test_an_absent_table_is_empty_with_the_types_of_a_stored_one(path):
    absent = open_run(path)
    rewrite_run(path, absent.record, {NEW: [NEW_ROWS]})
    present = open_run(path)
    assert_frame_equal(absent.read_table(NEW), present.read_table(NEW)[:0])
    assert_frame_equal(absent.read_trials(NEW), present.read_trials(NEW)[:0])
    trials = present.read_trials(NEW)[["k", "set_id", "answer", "predicted"]]
    assert trials.to_numpy().tolist() == [[7, "s0", 1, 1], [8, "s0", 0, 0]]


def test_an_absent_column_is_null(path):
    before = open_run(path).prompts()
    sql(path, "ALTER TABLE prompts DROP label_probability; ALTER TABLE prompts ADD later INTEGER")
    after = open_run(path).prompts()
    assert after.pop("label_probability").isna().all()
    assert_frame_equal(after, before.drop(columns="label_probability"))


def test_an_experiment_never_reads_a_view(path):
    sql(path, "CREATE VIEW new AS SELECT current_setting('home_directory') AS format")
    with pytest.raises(UserError, match="new has been altered"):
        open_run(path).read_table(NEW)


@pytest.mark.parametrize("change", ["rename", "add", "save"])
def test_what_a_later_release_wrote_is_kept(path, change):
    known, later = read_record(path), stored_record(path)
    settings = later["settings"]
    for part in (later, settings, settings["model"], settings["prompt"]):
        part["later"] = {"field": 1}
    sql(path, "UPDATE run SET record = ?", json.dumps(later))
    sql(path, """CREATE TABLE "a ""b""; c" AS SELECT [{'x y': 1.5}] AS "d""e", true AS f""")
    sql(path, "ALTER TABLE prompts ADD later INTEGER DEFAULT 3; CREATE VIEW shown AS SELECT 1")
    rows = read_stored_rows(path)
    assert rows['a "b"; c'] == [{'d"e': [{"x y": 1.5}], "f": True}]
    assert rows["prompts"][0]["later"] == 3
    assert read_record(path) == known
    if change == "rename":
        rewrite_run(path, known.model_copy(update={"name": "Mine"}))
        later["name"] = "Mine"
    elif change == "add":
        rewrite_run(path, known, {NEW: [NEW_ROWS]})
        rewrite_run(path, known, {NEW: [NEW_ROWS[:1]]})
        rows["new"] = [{"question_id": "q1", "format": None, "k": 7, "logits": [0, 1]}]
    else:
        path = open_run(path).save(path.parent / "copy")
    assert (stored_record(path), read_stored_rows(path)) == (later, rows)


def test_a_file_is_closed_before_it_is_replaced(path, monkeypatch):
    events, record = [], read_record(path)
    monkeypatch.setattr(RunReader, "close", lambda self: events.append("close"))
    monkeypatch.setattr(Path, "replace", lambda self, target: events.append("replace"))
    rewrite_run(path, record)
    assert events == ["close", "replace"]


def test_a_failed_rewrite_leaves_the_old_file_alone(path):
    before = path.read_bytes()
    with pytest.raises(duckdb.Error):
        rewrite_run(path, read_record(path), {NEW: [pa.table({"k": ["not a number"]})]})
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_run_in_memory_saves_what_it_holds(path, tmp_path):
    stored = RunReader.open(path)
    run = Run.from_tables(stored.record, stored.read_stored_tables())
    assert run.path is None
    assert_frame_equal(run.top_heads("options-first"), open_run(path).top_heads("options-first"))
    saved = run.save(str(tmp_path / "new" / "folder"))
    assert saved == tmp_path / "new" / "folder" / f"toy-token-match-8bit-{run.record.id}.duckdb"
    assert (read_record(saved), read_stored_rows(saved)) == (run.record, read_stored_rows(path))
    assert run.save(tmp_path / "a.duckdb") == open_run(tmp_path / "a.duckdb").save(
        tmp_path / "a.duckdb"
    )
    for bad in (tmp_path / "a.csv", path / "inside.duckdb"):
        with pytest.raises(UserError, match="Cannot"):
            run.save(bad)


def test_the_logit_lens_is_layer_major_over_each_questions_own_options(path):
    rows = [
        {"question_id": id, "format": "options-first", "logits": list(range(8 * options))}
        for id, options in (("q4", 2), ("q0", 4))
    ]
    rewrite_run(path, read_record(path), {schema.LOGIT_LENS: [pa.Table.from_pylist(rows)]})
    lens = open_run(path).logit_lens("options-first")
    assert list(lens["question_id"].unique()) == ["q0", "q4"]
    logit = lens.set_index(["question_id", "layer", "label"])["logit"]
    assert (len(logit), logit["q0", 2, "B"], logit["q4", 7, "A"]) == (48, 9, 14)
    assert_frame_equal(open_run(FORMAT_1).logit_lens("options-first"), lens[:0])


def test_an_old_8_bit_file_says_which_arithmetic_made_it(path):
    assert read_record(path).settings.quantization is None
    sql(path, "UPDATE run SET format_version = 1")
    assert LLM_INT8 in repr(open_run(path))
    rewrite_run(path, read_record(path))
    assert read_record(path).settings.quantization == LLM_INT8


def test_a_format_1_file_is_rewritten_whole(tmp_path):
    path = Path(shutil.copy(FORMAT_1, tmp_path))
    rewrite_run(path, read_record(path))
    assert (read_record(path), read_stored_rows(path)) == (
        read_record(FORMAT_1),
        read_stored_rows(FORMAT_1),
    )


@pytest.mark.parametrize("version", [1, 2])
def test_tables_are_added_to_a_released_file_that_its_duckdb_still_opens(version, tmp_path):
    original = FORMAT_1.with_name(f"format-{version}.duckdb")
    path = Path(shutil.copyfile(original, tmp_path / "it's.duckdb"))
    read_version = "SELECT tags['storage_version'] FROM duckdb_databases() WHERE path NOT NULL"
    storage_version = sql(path, read_version)
    rewrite_run(path, read_record(path), {NEW: [NEW_ROWS]})
    rows = read_stored_rows(path)
    assert len(rows.pop("new")) == len(NEW_ROWS)
    assert (read_record(path), rows) == (read_record(original), read_stored_rows(original))
    assert (sql(path, read_version), list(tmp_path.iterdir())) == (storage_version, [path])


def test_a_record_is_verified_again_after_its_file_changes(path):
    record = read_record(path)
    content = bytearray(path.read_bytes())
    content[20_000::1000] = bytes(len(content[20_000::1000]))
    path.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        read_record(path)
    with pytest.raises(UserError, match="damaged"):
        rewrite_run(path, record, {NEW: [NEW_ROWS]})


@pytest.mark.parametrize("tables", [{}, {NEW: [NEW_ROWS]}])
def test_rows_in_another_programs_write_ahead_log_survive_a_rewrite(path, tables):
    sql(path, "PRAGMA disable_checkpoint_on_shutdown; CREATE TABLE notes AS SELECT 1 AS note")
    assert Path(f"{path}.wal").exists()
    rewrite_run(path, read_record(path), tables)
    assert read_stored_rows(path)["notes"] == [{"note": 1}]


def test_an_added_table_has_small_row_groups(path):
    rewrite_run(path, read_record(path), {NEW: [pa.table({"k": range(5000)})]})
    assert sql(path, "SELECT max(row_group_id) FROM pragma_storage_info('new')") == [(2,)]


def test_chunks_of_different_columns_and_types_are_stored_in_order(path):
    variants = [{"k": None}, {"k": 7, "logits": []}, {"logits": [0.5]}, {"logits": [1], "k": 2**30}]
    rows = [{"question_id": f"q{index}"} | variants[index % 4] for index in range(21)]
    rewrite_run(path, read_record(path), {NEW: (pa.Table.from_pylist([row]) for row in rows)})
    expected = [(row["question_id"], row.get("k"), row.get("logits")) for row in rows]
    assert sql(path, "SELECT question_id, k, logits FROM new") == expected


@pytest.mark.parametrize(
    ("question_count", "block_size"), [(8, 2**14), (2376, 2**17), (10**6, 2**18)]
)
def test_the_block_size_grows_with_the_run(path, question_count, block_size):
    record, rows, reader = read_record(path), read_stored_rows(path), RunReader.open(path)
    dataset = record.settings.dataset.model_copy(update={"questions": question_count})
    settings = record.settings.model_copy(update={"dataset": dataset})
    copy = path.with_name("copy.duckdb")
    write_run(copy, record.model_copy(update={"settings": settings}), reader.read_stored_tables())
    assert sql(copy, "SELECT block_size FROM pragma_database_size()") == [(block_size,)]
    assert read_stored_rows(copy) == rows
