"""Summaries are cached until their file or the code changes."""

import os
import pickle
import shutil
from pathlib import Path

import pytest

from mcqa_core import summaries, summary_cache
from mcqa_core.catalog import read_catalog
from mcqa_core.summaries import VerdictSummary
from tests.synthetic import write_synthetic


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "get_cache_directory", lambda: tmp_path / "cache")
    write_synthetic(tmp_path)
    return tmp_path / "cache"


def read_overlap_after_restart(directory):
    summary_cache.open_summary_cache.cache_clear()
    return read_catalog(directory).verdicts()["overlap"].item()


def test_a_verdict_is_cached_until_any_code_changes(cache, tmp_path, monkeypatch):
    assert read_overlap_after_restart(tmp_path) == pytest.approx(5 / 7)
    rule = VerdictSummary.from_reader
    monkeypatch.setattr(
        VerdictSummary, "from_reader", lambda reader: rule(reader).model_copy(update={"overlap": 0})
    )
    assert read_overlap_after_restart(tmp_path) == pytest.approx(5 / 7)
    package = shutil.copytree(Path(summaries.__file__).parent, tmp_path / "package")
    assert summary_cache.hash_source_code(package) == summary_cache.CODE_DIGEST
    (package / "analysis" / "heads.py").write_text("DEFAULT_P = 0.5")
    monkeypatch.setattr(summary_cache, "CODE_DIGEST", summary_cache.hash_source_code(package))
    assert read_overlap_after_restart(tmp_path) == 0


def test_nothing_in_the_cache_is_unpickled(cache, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "unpickled",)

    read_overlap_after_restart(tmp_path)
    files = list(cache.glob("*/*"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:4] + pickle.dumps(Planted()))
    assert read_overlap_after_restart(tmp_path) == pytest.approx(5 / 7)
    assert not (tmp_path / "unpickled").exists()


def test_a_cache_that_cannot_be_written_is_done_without(cache, tmp_path):
    cache.write_text("a file in the folder's place")
    assert read_overlap_after_restart(tmp_path) == pytest.approx(5 / 7)
