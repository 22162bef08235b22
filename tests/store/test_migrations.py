"""A format 1 file reads as the current format, also after it has been saved again."""

from pathlib import Path

import duckdb
import pytest

from mcqa_core import open_run
from mcqa_core.catalog import SHIPPED
from mcqa_core.store.causal_schema import PROBE, STEERING
from mcqa_core.store.migrations import Migration

DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_format_1_causal_tables_are_migrated_and_stay_stored_as_they_were(is_saved_again, tmp_path):
    run = open_run(DIRECTORY / "format-1.duckdb")
    if is_saved_again:
        run = open_run(run.save(tmp_path))
    assert set(run.read_table(STEERING)["site"]) == {"newline"}
    assert set(run.read_table(PROBE)["half"]) == {"report"}
    assert (run.migration.scanned_all_sites, run.migration.max_patched_heads) == (False, 16)
    with duckdb.connect(run.path, read_only=True) as connection:
        assert "site" not in connection.table("steering").columns
        assert set(connection.table("probe").df()["half"]) == {"fit", "report"}


def test_tables_are_recognized_by_their_rows_and_not_by_their_columns():
    """This file has format 2's columns, but trials without a site and an empty `mark`."""
    run = open_run(DIRECTORY / "format-2.duckdb")
    assert set(run.steering()["site"]) == {"newline"} and not run.migration.scanned_all_sites


def test_a_current_run_needs_no_migration():
    run = open_run(next(SHIPPED.glob("smollm2-1.7b-instruct-token-match-*")))
    assert run.record.causal and run.migration == Migration()
