"""The pages that show a circuit, on every kind of run that has one."""

import re
from pathlib import Path

import pyarrow as pa
import pytest

from mcqa_core import catalog, open_run
from mcqa_core.charts import files
from mcqa_core.circuits.nodes import OPTION_SWAP
from mcqa_core.dashboard import figures
from mcqa_core.reports.circuits import build_chart_guide
from mcqa_core.run import Run
from mcqa_core.store.schema import PROMPTS, QUESTIONS
from tests.circuits.planted import MARKER, READER, Circuit
from tests.pages.test_pages import visit
from tests.synthetic import synthetic_run, write_synthetic

PLANS = {
    "whole": {"circuit": Circuit(sizes=(200, 40))},
    "tiny": {"circuit": Circuit(sizes=(5, 5), pairs=2)},
    "short": {"circuit": Circuit(restores=0.5, counterfactuals=(OPTION_SWAP,), carried=False)},
    "unlinked": {"circuit": Circuit(link_losses=(0, 0.5))},
    "one format": {"circuit": Circuit(), "accuracy": (1, 0.25)},
    "guessing": {"circuit": Circuit(), "always": 0},
    "none": {},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(catalog.RESULTS_VARIABLE, str(directory))
        patch.setattr(catalog, "SHIPPED", directory / "none")
        yield {kind: write_synthetic(directory, detailed=0, **p).stem for kind, p in PLANS.items()}


@pytest.mark.parametrize(
    ("kind", "page", "query", "present", "absent"),
    [
        ("whole", "circuit", {}, ["faithful: 200 nodes", "✓ supported"], "incomplete:"),
        ("whole", "circuit", {}, ["the key of step 4 (60%)", "90% (89 to 91)"], "no link from"),
        ("whole", "circuit", {}, ["95% of the answer with the question first"], "unknown share"),
        ("unlinked", "circuit", {}, ["confirmed no link from step 3"], "the key of step 4"),
        ("whole", "head", {"head": MARKER.component}, ["It is in step 3"], "step 4"),
        ("whole", "circuit", {"nodes": "25"}, ["asks for nodes = “25”"], "incomplete:"),
        ("tiny", "circuit", {}, ["rough guide", "undecided"], "✓ supported"),
        (
            "short",
            "circuit",
            {},
            ["incomplete: 60", "only counterfactual", "Left out"],
            "faithful:",
        ),
        ("one format", "circuit", {}, ["With the question first"], "With the options first"),
        ("guessing", "circuit", {}, ["cannot compare the formats"], "With the question first"),
        ("guessing", "circuit", {"anyway": "True"}, ["How the answer"], "the options read"),
        ("none", "circuit", {}, ["--domain token-match --circuit"], 'class="figure"'),
        ("whole", "head", {"head": READER.component}, ["Fed by", "✓ +3.00", "≈ +0.60"], "not in"),
        ("tiny", "head", {"head": "L0H0"}, ["L0H0 is not in this circuit"], "Fed by"),
        ("whole", "overview", {}, ["the same circuit?", "One set of heads"], "with --circuit"),
        ("tiny", "overview", {}, ["too little evidence", "over 80% as much"], "One set of heads"),
    ],
)
def test_a_page_says_what_was_found_and_no_more(runs, kind, page, query, present, absent):
    words = visit(page, run=runs[kind], **query)
    assert not [text for text in present if text not in words]
    assert absent not in words


def test_the_guide_describes_step_losses_only_if_steps_were_patched(tmp_path):
    learned_run = synthetic_run(tmp_path, detailed=0, circuit=Circuit())
    gradient_run = open_run(Path(__file__).parents[1] / "circuits" / "release-0.2.0.duckdb")
    assert "[patched]" in build_chart_guide(learned_run)
    assert "[patched]" not in build_chart_guide(gradient_run)


def test_every_chart_is_valid_and_saves_for_a_narrow_column(runs, monkeypatch):
    menus = {}
    monkeypatch.setattr(figures, "show_save_menu", lambda title, *rest: menus.update({title: rest}))
    visit("circuit", run=runs["whole"])
    assert len(menus) == 7
    for title, (subject, draw, data) in menus.items():
        assert draw(data).to_dict(validate=True)
        svg = files.to_image(draw(data), "svg", 3.3, title, subject).decode()
        assert re.search(r'width="237.6pt"', svg)


def test_a_run_from_python_is_offered_python(runs, tmp_path, monkeypatch):
    run = synthetic_run(tmp_path / "made", detailed=0)
    run = Run.from_tables(
        run.record.model_copy(update={"command": "# Measured from Python"}),
        {table: [pa.Table.from_pandas(run.read_table(table))] for table in (QUESTIONS, PROMPTS)},
    )
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(run.save(tmp_path / "saved")))
    assert "lens.measure(..., circuit=True)" in visit("circuit")
