"""Programs that follow the docs keep working."""

import inspect
import pkgutil
import re
import runpy
from annotationlib import Format
from importlib import import_module

import duckdb
import numpy as np
import pytest

from mcqa_core import charts
from mcqa_core.analysis.balance import compute_balanced_weights
from mcqa_core.analysis.heads import Rankings
from mcqa_core.analysis.intervals import estimate_rate
from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.diagnosis.causes import classify_causes
from mcqa_core.paths import APP_ROOT
from precompute.engine.batch import Batch
from precompute.engine.decoder import Decoder
from precompute.engine.forward import forward
from precompute.engine.interventions import AddVector
from precompute.engine.schedule import Schedule
from precompute.engine.sequences import TokenSequence
from precompute.jobs.studies.study import read_study
from tests import tiny

DOCS = APP_ROOT / "docs"


def list_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), flags=re.S)


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(list_code_blocks("python.md", "python")), {})
    assert (tmp_path / "ordering.pdf").read_bytes().startswith(b"%PDF")


def test_the_lens_example_runs(llama):
    (example,) = list_code_blocks("lens.md", "python")
    exec(example.replace("HuggingFaceTB/SmolLM2-1.7B-Instruct", str(llama)), names := {})
    assert len(names["run"].questions()) == 16


def test_the_readmes_example_runs(llama):
    (example,) = list_code_blocks("../README.md", "python")
    example = example.replace("HuggingFaceTB/SmolLM2-1.7B-Instruct", str(llama))
    exec(example.replace("L17H19", "L1H1"), names := {})
    assert names["a"].predicted in "ABCD"


def test_the_packed_batch_is_computed_as_the_architecture_says():
    (example,) = list_code_blocks("architecture.md", "python")
    names = {item.__name__: item for item in (Batch, AddVector, TokenSequence, forward)}
    names |= {"np": np, "vectors": np.ones((1, 48)), "decoder": Decoder(tiny.random_model())}
    exec(example, names)
    schedule = Schedule(names["batch"], np.array([4, 6]), layer_count=4)
    live = [item.tokens.tolist() for item in schedule.live]
    assert live == [[0, 1, 2, 3, 4]] * 2 + [[0, 1, 4, 5, 6]] * 2
    assert schedule.live[3].tokens[schedule.find_mlp_inputs(3)].tolist() == [4, 6]


def test_the_sql_examples_agree_with_the_api():
    entry = next(iter(read_catalog([SHIPPED]).entries.values()))
    with duckdb.connect(entry.signature.path, read_only=True) as file:
        accuracy, heads, command = (
            file.sql(q).fetchall() for q in list_code_blocks("results.md", "sql")
        )
    assert dict(accuracy)["options-first"] == pytest.approx(entry.accuracy["options-first"])
    expected = entry.open().top_heads("options-first", 1, "correct")[["layer", "head"]][:10]
    assert [row[:2] for row in heads] == list(expected.itertuples(index=False, name=None))
    assert command == [(entry.record.command,)]


def test_the_methods_examples_agree_with_the_code():
    assert Rankings(np.array([[5, 3, 2, -1]])).count_top_p(0.8).tolist() == [2]
    weights = compute_balanced_weights(["A"] * 90 + ["B"] * 30, [4] * 120)
    assert weights @ ([1] * 90 + [-1] * 30) == pytest.approx(0)
    assert [*estimate_rate([True] * 8, range(8))] == pytest.approx([1, 0.63, 1], abs=0.005)


def test_each_example_of_a_cause_gets_that_cause():
    options, page = ["wood", "iron", "clay", "wool"], (DOCS / "diagnosis.md").read_text()
    orders = np.array([np.roll(range(4), -shift) for shift in range(4)])
    rows = re.findall(r"^\| `([a-z ]+)` \|.*\| (\w+(?:, \w+){3}) \|$", page, flags=re.M)
    assert len(rows) == 4
    for expected, picks in rows:
        labels = [
            "ABCD".index(pick) if pick in "ABCD" else order.tolist().index(options.index(pick))
            for pick, order in zip(picks.split(", "), orders, strict=True)
        ]
        assert classify_causes(orders, np.array([labels]), options.index("iron")) == [expected]


def test_the_example_study_is_valid(tmp_path):
    (tmp_path / "study.toml").write_text(list_code_blocks("studies.md", "toml")[0])
    cells, slurm = read_study(tmp_path / "study.toml", tmp_path, {})
    assert (len(cells), slurm.sbatch) == (20, {"constraint": "a40"})


def test_every_chart_is_documented():
    modules = pkgutil.iter_modules(charts.__path__, "mcqa_core.charts.")
    drawn = {
        name
        for module in modules
        for name, function in inspect.getmembers(import_module(module.name), inspect.isfunction)
        if inspect.get_annotations(function, format=Format.STRING).get("return") == "AnyChart"
    }
    public = {name for name in drawn if not name.startswith("_")} - {"apply_style"}
    assert len(public) > 20
    assert not public - set(re.findall(r"\w+", (DOCS / "python.md").read_text()))


def test_the_findings_are_those_of_the_shipped_files():
    script = runpy.run_path(APP_ROOT / "examples" / "findings.py")
    tables = "\n".join(script["build_tables"](read_catalog([SHIPPED])))
    findings, readme = (page.read_text() for page in (DOCS / "findings.md", APP_ROOT / "README.md"))
    assert re.findall(r"^\|.*", findings, flags=re.M) == tables.splitlines()
    quoted = re.findall(r"[\d.]+%? \([\d.]+–[\d.]+\)|L\d+H\d+", findings + readme)
    assert not [figure for figure in quoted if figure.replace("%", "") not in tables]


def test_the_shipped_files_are_the_cells_of_their_study_and_stay_small(tmp_path):
    cells, _ = read_study(APP_ROOT / "data" / "studies" / "shipped.toml", tmp_path, {})
    expected = [
        (c.model, c.domain, c.precision, c.limit, c.causal, c.circuit, c.diagnose) for c in cells
    ]
    actual = []
    for entry in read_catalog([SHIPPED]).entries.values():
        record, settings = entry.record, entry.record.settings
        cell = (settings.model.name, entry.domain, settings.precision, settings.dataset.questions)
        actual.append((*cell, *map(bool, (record.causal, record.circuit, record.diagnosis))))
    assert sorted(actual) == sorted(expected)
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 30e6


def list_anchors(page):
    """The fragments that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_its_file_and_heading():
    links = [
        (page.parent / (file or page.name), anchor)
        for page in (APP_ROOT / "README.md", APP_ROOT / "CHANGELOG.md", *DOCS.glob("*.md"))
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links and [path for path, _ in links if not path.exists()] == []
    assert [
        (p.name, anchor) for p, anchor in links if anchor and anchor not in list_anchors(p)
    ] == []
