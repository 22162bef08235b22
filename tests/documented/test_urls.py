"""Every URL parameter of the dashboard, as saved links depend on them."""

import re
import shutil

import duckdb
import pytest

from mcqa_core import catalog
from tests.diagnosis.planted import add_diagnosis
from tests.pages.visiting import drawn

RUN_ID, CONTROL_ID, OTHER_IDS = "a86c2c0af2cf", "9040dfaec432", ("c423722d728e", "8aff9756b591")
GUESSING_ID, PUBLISHED_ID = "312c4fd95e82", "published-llama-3.2-3b-token-match"
PARAMETERS = [
    ("overview", "run", CONTROL_ID, {}),
    ("overview", "p", "0.5", {}),
    ("overview", "over", "both", {}),
    ("overview", "group", "odd", {}),
    ("accuracy", "threshold", "0.5", {}),
    ("accuracy", "published", "True", {}),
    ("errors", "cause", "misconception", {"run": GUESSING_ID}),
    ("ordering", "anyway", "True", {"run": GUESSING_ID}),
    ("ordering", "with", PUBLISHED_ID, {}),
    ("ordering", "open", "attention", {}),
    ("ordering", "format", "options-first", {}),
    ("ordering", "measure", "share", {}),
    ("ordering", "by_label", "True", {}),
    ("overlap", "lists", PUBLISHED_ID, {}),
    ("overlap", "second", CONTROL_ID, {"third": OTHER_IDS[0]}),
    ("overlap", "third", CONTROL_ID, {"second": OTHER_IDS[1]}),
    ("causal", "test", "option swap", {}),
    ("circuit", "nodes", "48", {}),
    ("map", "map", "difference", {}),
    ("head", "head", "L0H0", {}),
    ("questions", "search", "s0002-q2", {}),
    ("questions", "show", "flips", {}),
    ("questions", "detailed", "True", {"run": CONTROL_ID}),
    ("questions", "question", "s0002-q2", {}),
    ("questions", "shade", "effect", {}),
    ("compare", "other", PUBLISHED_ID, {}),
    ("compare", "subject", "answers", {}),
    ("ask", "source", "model", {"question": "s0002-q2"}),
    ("ask", "text", "Which is a cat?", {"options": "cat\ndog"}),
    ("ask", "options", "cat\nice", {"text": "Which?"}),
    ("ask", "right", "D", {}),
    ("ask", "off", "L1H1", {}),
    ("ask", "to", "mean", {"off": "L1H1"}),
]
"""Page, parameter, a value other than its default, and the rest of the query."""


@pytest.fixture(scope="module", autouse=True)
def results_directory(tmp_path_factory, llama):
    directory = tmp_path_factory.mktemp("results")
    for run_id in (GUESSING_ID, CONTROL_ID, *OTHER_IDS, RUN_ID):
        path = shutil.copy(next(catalog.SHIPPED.glob(f"*{run_id}.duckdb")), directory)
    add_diagnosis(next(directory.glob(f"*{GUESSING_ID}.duckdb")))
    with duckdb.connect(path) as connection:
        connection.execute("UPDATE questions SET group_name = if(rowid % 2, 'odd', 'even')")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MCQA_LENS_RESULTS", str(directory))
        patch.setenv("MCQA_LENS_MODEL", str(llama))
        patch.setenv("MCQA_LENS_PRECISION", "fp32")
        patch.setattr(catalog, "SHIPPED", directory / "none")
        yield


def read_page(page, query):
    """The visible text and the charts, without links, which echo the query."""
    app = drawn(page, **{"run": RUN_ID} | query)
    text = re.sub("<.*?>", "", "".join(element.proto.body for element in app.get("html")))
    return text, [str(chart.proto) for chart in app.get("vega_lite_chart")]


@pytest.mark.parametrize(("page", "key", "value", "query"), PARAMETERS)
def test_a_parameter_is_accepted_and_changes_its_page(page, key, value, query):
    text, charts = read_page(page, query | {key: value})
    assert "This link asks for" not in text
    assert (text, charts) != read_page(page, query)
