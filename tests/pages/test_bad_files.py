"""No bad file puts a traceback on a page, whether it is the chosen run or stands beside it."""

from random import Random

import duckdb
import pytest

from mcqa_core import catalog
from tests.pages.test_pages import NAMES
from tests.pages.visiting import visit
from tests.synthetic import write_synthetic


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(tmp_path))
    monkeypatch.setattr(catalog, "SHIPPED", tmp_path / "none")
    return [write_synthetic(tmp_path, seed=seed, detailed=1) for seed in (0, 1)]


def test_a_file_with_bad_bytes_is_named_and_left_out(pair):
    good, bad = pair
    with bad.open("r+b") as file:
        file.seek(bad.stat().st_size // 2)
        file.write(Random(0).randbytes(64))
    assert f"{bad.name} is damaged" in visit("runs", run=good.stem)
    assert "Files skipped: 1" in visit("compare", run=good.stem)


@pytest.mark.parametrize(
    "change",
    [
        "DROP TABLE effects",
        "DROP TABLE tag_attention; DROP TABLE tokens; DROP TABLE logit_lens",
        "DROP TABLE token_detail; ALTER TABLE prompts DROP label_probability",
    ],
)
def test_every_page_opens_without_a_table(pair, change):
    good, bare = pair
    duckdb.connect(bare).execute(change).close()
    for page in NAMES:
        visit(page, run=bare.stem)
    assert 'class="finding"' in visit("overview", run=good.stem)
