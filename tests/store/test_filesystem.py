import os

import pytest

from mcqa_core.filesystem import read_file_signature, write_atomically


def test_a_file_is_replaced_only_when_the_block_succeeds(tmp_path):
    (path := tmp_path / "result").write_text("old")
    with pytest.raises(ZeroDivisionError), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise ZeroDivisionError
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        temporary_path.with_suffix(".wal").touch()
        assert path.read_text() == "old"
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")


def test_a_directory_is_written_without_what_a_killed_process_left(tmp_path):
    killed_writer = write_atomically(tmp_path / "batch")
    (temporary_path := killed_writer.__enter__()).mkdir()
    (temporary_path / "stale").touch()
    with write_atomically(tmp_path / "batch") as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "rows").touch()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "batch", tmp_path / "batch" / "rows"]


def test_a_signature_changes_with_the_size_or_the_modification_time(tmp_path):
    (path := tmp_path / "result").write_text("old")
    before = read_file_signature(path)
    assert read_file_signature(path) == before
    path.write_text("longer")
    os.utime(path, ns=(0, before.mtime_ns))
    assert (resized := read_file_signature(path)) != before
    os.utime(path, ns=(0, 0))
    assert read_file_signature(path) != resized
