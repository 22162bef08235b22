"""Each saved file states the scope of its own data, and each heading that of its figure."""

import io
import re
import shutil

import duckdb
import pandas as pd
import pytest

from mcqa_core import catalog
from mcqa_core.dashboard import downloads
from tests.pages.test_pages import NAMES, PUBLISHED
from tests.pages.visiting import visit

# Real runs, in which every parameter matters. The first has causal tests and circuits.
RUN_ID, OTHER_RUN_ID, LOW_ACCURACY_RUN_ID = "b1348d1269f4", "a86c2c0af2cf", "42a4f88b5f8c"
CHANGES = {"p": "0.5", "over": "both", "group": "odd"}


@pytest.fixture(scope="module", autouse=True)
def results_directory(tmp_path_factory):
    """Copies of shipped runs, with their questions divided into two groups."""
    directory = tmp_path_factory.mktemp("results")
    for run_id in (RUN_ID, OTHER_RUN_ID, LOW_ACCURACY_RUN_ID):
        path = shutil.copy(next(catalog.SHIPPED.glob(f"*{run_id}.duckdb")), directory)
        with duckdb.connect(path) as connection:
            connection.execute("UPDATE questions SET group_name = if(rowid % 2, 'odd', 'even')")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(catalog.RESULTS_VARIABLE, str(directory))
        patch.setattr(catalog, "SHIPPED", directory / "none")
        yield directory


def download_tables(page, **query):
    """The page's text, and each CSV that it offers as {file name: (scope, data)}."""
    tables = {}

    def download(label, make, file_name, mime):
        if mime == "text/csv" and len(table := pd.read_csv(io.BytesIO(make()))):
            (scope,) = table.pop("scope").unique()
            tables[file_name.removesuffix(".csv")] = scope, table

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(downloads, "_show_button", download)
        return visit(page, **{"run": RUN_ID, "anyway": "True"} | query), tables


@pytest.mark.parametrize("page", NAMES)
def test_a_caption_changes_with_a_parameter_exactly_if_the_data_does(page):
    _, defaults = download_tables(page)
    assert defaults
    for name, (scope, data) in defaults.items():
        assert RUN_ID in scope or RUN_ID in set(data["run_id"]), name
    for key, value in CHANGES.items():
        _, changed = download_tables(page, **{key: value})
        for name in defaults.keys() & changed.keys():
            (scope, data), (new_scope, new_data) = defaults[name], changed[name]
            assert (scope == new_scope) == data.equals(new_data), (name, key, new_scope)


@pytest.mark.parametrize(
    ("page", "query", "name", "expected"),
    [
        ("map", {"over": "both"}, "accuracy-after-each-layer", "all groups; all questions, with"),
        (
            "ordering",
            {"group": "odd", "format": "options-first"},
            "attention-by-tag",
            "under options-first, in all groups; heads selected with top-p 0.8, average: balanced, "
            "group odd",
        ),
        (
            "overlap",
            {"format": "options-first"},
            "the-heads-of-several-runs",
            "Under options-first",
        ),
        ("compare", {"other": PUBLISHED, "p": "0.5"}, "depth-of-the-leading-heads", "0.8 | Llama"),
        ("causal", {}, "the-direction-against-the-question", "held-out split; options-first"),
        ("causal", {"test": "steering"}, "steering-by-site-and-layer", "training split; question"),
        ("questions", {"show": "flips"}, "questions", "outcomes: flips"),
    ],
)
def test_a_caption_names_what_the_title_omits(page, query, name, expected):
    scope, _ = download_tables(page, **query)[1][name]
    assert expected in scope


@pytest.mark.parametrize(("query", "expected"), [({}, [5, 12]), ({"over": "balanced"}, [4, 5])])
def test_the_heading_counts_the_lists_that_stand_beside_a_published_one(query, expected):
    query = {"run": LOW_ACCURACY_RUN_ID, "with": PUBLISHED, **query}
    words, tables = download_tables("ordering", **query)
    measured = tables["leading-heads"][1].query("source == 'Measured'")
    counts = re.search(r"heads, (\d+) carry .*? and (\d+) with the options first", words).groups()
    assert list(map(int, counts)) == list(measured.groupby("format", sort=False).size()) == expected
