"""The page of each test, on a new run, an old one and one without the tests."""

from pathlib import Path

import pytest

from mcqa_core import catalog, open_run
from mcqa_core.causal.registry import CAUSAL_TESTS
from tests.pages.visiting import visit
from tests.running import measure_run
from tests.synthetic import synthetic_run

OLD = Path(__file__).parents[1] / "store" / "format-1.duckdb"
NEWER_TESTS = ("negation", "negation patching", "necessity", "transplant", "conflict", "transfer")


@pytest.fixture(scope="module")
def runs(llama, crossed_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    options = {"causal": True, "limit": 16}
    _, source = measure_run(
        llama, None, directory, domain="sums", name="<b>[Sums]{0}</b>", **options
    )
    _, new = measure_run(llama, crossed_file, directory, direction_from=source.path, **options)
    found = {
        "new": new,
        "old": open_run(open_run(OLD).save(directory)),
        "plain": synthetic_run(directory),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(catalog.RESULTS_VARIABLE, str(directory))
        patch.setattr(catalog, "SHIPPED", directory / "none")
        yield {kind: run.record.id for kind, run in found.items()}


@pytest.mark.parametrize("test", [experiment.name for experiment in CAUSAL_TESTS])
def test_each_test_is_shown_or_said_to_be_missing(runs, test):
    new, old, plain = (visit("causal", run=runs[kind], test=test, open=[]) for kind in runs)
    assert "This run has no" not in new and "Left out" not in new and "nan" not in new.split()
    assert ("This run has no" in old) == (test in NEWER_TESTS)
    assert "have not been run here" in plain


def test_the_page_leads_with_steering_and_keeps_names_as_text(runs):
    words = visit("causal", run=runs["new"])
    assert "&lt;b&gt;[Sums]{0}&lt;/b&gt;" in words
    assert '<h1 class="finding">When the answer direction is moved' in words
    assert "Accuracy with the transplant" in words and "Ablation, under" in words
