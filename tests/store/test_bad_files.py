"""Damage is found wherever it is, and a healthy file is never called damaged."""

import errno
import subprocess
import sys
from pathlib import Path
from random import Random

import duckdb
import pytest

from mcqa_core import open_run
from mcqa_core.catalog import read_catalog
from mcqa_core.errors import UserError
from tests.running import read_stored_rows
from tests.synthetic import write_synthetic


@pytest.fixture
def path(tmp_path):
    return write_synthetic(tmp_path, questions=512, detailed=8)


def test_bad_bytes_anywhere_are_found_unless_no_row_depends_on_them(path, tmp_path):
    healthy, rows = path.read_bytes(), read_stored_rows(path)
    (directory := tmp_path / "bad").mkdir()
    for start in range(0, len(healthy) - 64, 10_692):
        spoilt = healthy[:start] + Random(start).randbytes(64) + healthy[start + 64 :]
        (directory / f"{start}.duckdb").write_bytes(spoilt)
    skipped = read_catalog([directory]).skipped
    assert len(skipped) > 20 and all("is damaged" in reason for reason in skipped)
    for file in set(directory.iterdir()) - {directory / reason.split()[0] for reason in skipped}:
        assert read_stored_rows(file) == rows
    with pytest.raises(UserError, match="is damaged"):
        open_run(directory / skipped[len(skipped) // 2].split()[0])


def test_a_file_with_other_blocks_opens(path, tmp_path):
    copy = tmp_path / "copy.duckdb"
    duckdb.connect().execute(
        f"ATTACH '{path}' AS a (READ_ONLY); ATTACH '{copy}' AS b; COPY FROM DATABASE a TO b"
    ).close()
    assert read_stored_rows(copy) == read_stored_rows(path)


def test_damage_after_opening_is_a_user_error(path):
    run = open_run(path)
    with path.open("r+b") as file:
        file.write(b"\xa5" * path.stat().st_size)
    with pytest.raises(UserError, match="is damaged"):
        run.head_effects("options-first")
    with pytest.raises(UserError, match="is damaged"):
        run.save(path.parent / "copy")


def test_missing_rows_are_damage(path):
    duckdb.connect(path).execute("DELETE FROM prompts WHERE question_id = 'q3'").close()
    assert "prompts are missing" in read_catalog(path).skipped[0]


@pytest.mark.parametrize("method", ["open", "iterdir"])
def test_an_unreadable_file_or_folder_is_not_damaged_and_comes_back(path, monkeypatch, method):
    def refuse(*arguments, **options):  # a mode would not stop root
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(Path, method, refuse)
        (reason,) = read_catalog([path.parent]).skipped
    assert "Permission denied" in reason and "damaged" not in reason and "delete" not in reason
    assert list(read_catalog([path.parent]).entries) == [path.stem]


def test_a_file_that_a_notebook_holds_is_not_damaged_and_comes_back(path):
    script = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as notebook:
        notebook.stdout.readline()
        skipped = read_catalog([path.parent]).skipped
        notebook.communicate(b"\n")
    assert len(skipped) == 1 and "open for writing in another program" in skipped[0]
    assert list(read_catalog([path.parent]).entries) == [path.stem]
