"""A results file from someone else is data, and nothing more."""

import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from mcqa_core import open_run
from mcqa_core.catalog import read_catalog
from mcqa_core.errors import UserError
from mcqa_core.paths import APP_ROOT
from mcqa_core.store.reader import RunReader
from mcqa_core.store.schema import FORMAT_VERSION
from tests.synthetic import write_synthetic


@pytest.fixture
def altered(tmp_path):
    def alter(sql):
        path = write_synthetic(tmp_path, name="altered", questions=8, detailed=1)
        with duckdb.connect(path) as connection:
            connection.execute(sql)
        return path

    return alter


def test_a_view_in_place_of_a_table_is_refused(altered, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("secret")
    path = altered(
        f"""ALTER TABLE questions RENAME TO real; CREATE VIEW questions AS SELECT *
            REPLACE ((SELECT content FROM read_text('{secret}')) AS question) FROM real"""
    )
    with pytest.raises(UserError, match="questions has been altered"):
        open_run(path)


def test_a_computed_column_is_refused(altered):
    path = altered(
        """DROP TABLE tokens; CREATE TABLE tokens (question_id VARCHAR, pieces VARCHAR[],
           format VARCHAR GENERATED ALWAYS AS (current_setting('home_directory')))"""
    )
    with pytest.raises(UserError, match="tokens has been altered"):
        open_run(path)


def test_a_stored_macro_changes_no_query(altered):
    file = RunReader.open(altered("CREATE MACRO avg(x) AS 42; CREATE MACRO list_max(x) AS 42"))
    actual = file.query("SELECT avg(list_max(logits)) AS top FROM results.prompts")
    assert actual["top"].to_pylist() == [3]


def test_no_query_can_read_a_local_file(altered):
    with pytest.raises(duckdb.PermissionException):
        RunReader.open(altered("")).query(f"FROM read_text('{__file__}')")


def test_bad_files_are_named_and_the_rest_still_show(altered, tmp_path):
    newer = altered(f"UPDATE run SET format_version = {FORMAT_VERSION + 1}")
    good = write_synthetic(tmp_path, questions=8)
    (tmp_path / "cut.duckdb").write_bytes(good.read_bytes()[:20_000])
    (tmp_path / "empty.duckdb").touch()
    (tmp_path / "text.duckdb").write_text("a,b\n1,2\n")
    duckdb.connect(tmp_path / "other.duckdb").close()
    catalog = read_catalog([tmp_path])
    assert list(catalog.entries) == [good.stem]
    reasons = {reason.split()[0]: reason for reason in catalog.skipped}
    assert "Upgrade mcqa-lens" in reasons.pop(newer.name)
    assert reasons.keys() == {f"{name}.duckdb" for name in ("cut", "empty", "text", "other")}


def test_a_replaced_file_is_read_afresh(tmp_path):
    path = write_synthetic(tmp_path / "it's shown", name="before", questions=8)
    assert list(read_catalog([path.parent]).get_names().values()) == ["before"]
    write_synthetic(tmp_path, name="after", questions=12).replace(path)
    (entry,) = read_catalog([path.parent]).entries.values()
    assert (entry.record.name, len(entry.open().questions())) == ("after", 12)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("format-*.duckdb")), ids=lambda p: p.stem
)
def test_a_file_of_each_released_format_opens_whole(path):
    """These files were written by their releases. Never write them again."""
    run = open_run(path)
    assert len(run.prompts()) == 3 * len(run.questions()) == 72
    question = run.detailed_questions()[0]
    for format in ("question-first", "options-first"):
        parts = run.add_up().set_index(["question_id", "format"]).loc[question, format]
        total = run.prompt_effects(question, format)["effect"].sum()
        total += run.mlp_effects(format)[0].sum() + parts["embedding"] + parts["biases"]
        assert total == pytest.approx(parts["centred_logit"], abs=1e-3)
        detail = run.token_detail(question, format, *run.detailed_heads()[0])
        assert "".join(detail["token"]) in set(run.prompts()["text"])
        assert len(run.top_heads(format)) and len(run.tag_attention(format))
    tests = (
        "option_swap",
        "blind_options",
        "probe",
        "steering",
        "query_key",
        "ablation",
        "patching",
    )
    assert all(len(getattr(run, test)()) for test in tests)


def test_the_current_format_has_such_a_file():
    run = open_run(Path(__file__).with_name(f"format-{FORMAT_VERSION}.duckdb"))
    last = run.logit_lens("options-first").query("layer == layer.max()")["logit"]
    logits = run.prompts().query("format == 'options-first'")["logits"].explode()
    assert last.tolist() == pytest.approx(logits.tolist(), abs=1e-3)


def test_the_core_never_imports_torch():
    script = """
import importlib, pkgutil, sys, mcqa_core
for module in pkgutil.walk_packages(mcqa_core.__path__, "mcqa_core."):
    importlib.import_module(module.name)
import precompute.cli.run
sys.exit(bool({"torch", "transformers"} & sys.modules.keys()))"""
    assert subprocess.run([sys.executable, "-c", script], cwd=APP_ROOT).returncode == 0
