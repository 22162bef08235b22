"""Every page on every kind of run, without a browser."""

import re
import shutil
from pathlib import Path

import pytest
import streamlit as st

from mcqa_core import catalog, open_run
from mcqa_core.charts import files
from mcqa_core.dashboard import figures
from mcqa_core.dashboard.downloads import select_drawn_data
from mcqa_core.dashboard.shell import PAGES
from mcqa_core.published import SOURCE
from mcqa_core.reports.export import export_html
from tests.diagnosis.planted import add_diagnosis
from tests.pages.visiting import drawn, visit
from tests.synthetic import write_checkpoints, write_synthetic

NAMES = [name for section in PAGES.values() for name in section]
MISWORDED = r"(?<![\w.,])(?:1 (?:carry|(?:question|head|set|pair)s)\b|-0(?:\.0+)?(?![\d.]))"
PRIVATE_TERMS = (
    r"\b(?:p = \d|top-\d|ceiling|floor|blind options|worked example|arithmetic|the mark\b)"
)
PUBLISHED = "published-llama-3.2-3b-token-match"
PLANS = {
    "plain": {"groups": ("maths", "art"), "rotated": True},
    "control": {"domain": "line-label", "shift": 3},
    "mixed options": {"options": (2, 5, 3), "crossed": False, "labels": "12345", "layers": 5},
    "below the threshold": {"accuracy": (0.8, 0.6)},
    "no text": {"has_text": False},
    "one question": {"questions": 1},
    "nothing right": {"accuracy": (0, 0)},
    "always A": {"always": 0},
    "one format": {"accuracy": (1, 0.25), "model": "lab/one-way", "decides": None},
    "one weak format": {"accuracy": (0.6, 0.25), "model": "lab/one-way"},
    "weak group": {"accuracy": (0.5, 0.5), "groups": ("easy",) * 8 + ("hard",) * 8},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The id of each kind of run, all of which are on show in place of the shipped ones."""
    directory = tmp_path_factory.mktemp("results")
    ids = {
        name: write_synthetic(directory, detailed=2, **plan).stem for name, plan in PLANS.items()
    }
    for name in PLANS.keys() - {"plain", "control"}:
        add_diagnosis(directory / f"{ids[name]}.duckdb")
    causal = shutil.copy(Path(__file__).parents[1] / "store" / "format-1.duckdb", directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(catalog.RESULTS_VARIABLE, str(directory))
        patch.setattr(catalog, "SHIPPED", directory / "none")
        yield ids | {"causal": open_run(causal).record.id}


@pytest.mark.parametrize("kind", [*PLANS, "causal"])
def test_every_page_opens_with_a_finding(runs, kind):
    for page in NAMES:
        words = visit(page, run=runs[kind], anyway="True")
        assert '<h1 class="finding">' in words
        assert not re.findall(MISWORDED, words), page


def test_every_chart_is_valid_and_saves_for_a_narrow_column_with_its_own_data(runs, monkeypatch):
    menus = {}
    monkeypatch.setattr(figures, "show_save_menu", lambda title, *rest: menus.update({title: rest}))
    for page in NAMES:
        visit(page, run=runs["causal" if page == "causal" else "plain"], published="True")
    visit("causal", run=runs["causal"], test="ablation")
    visit("errors", run=runs["weak group"])
    assert len(menus) > 30
    for title, (subject, draw, data) in menus.items():
        chart = draw(data)
        assert "'+." not in str(chart.to_dict(validate=True)), "Vega would write −0"
        svg = files.to_image(chart, "svg", 3.3, title, subject).decode()
        points = 3.3 * 72 / float(re.search(r'viewBox="0 0 (\S+)', svg)[1])
        assert points * min(map(float, re.findall(r'font-size="(\S+)px', svg))) >= 7, title

    def saved(title):
        return select_drawn_data(*menus[title][1:])

    assert "token-match" in menus["Effect in each format"][0]
    assert {"question-first", "options-first"} <= set(saved("Effect in each format"))
    assert set(saved("Ablation, under options-first")["format"]) == {"options-first"}


@pytest.mark.parametrize(
    ("kind", "page", "query", "words"),
    [
        ("plain", "overview", {}, "5 of their 7 leading heads, which is more than they share"),
        ("mixed options", "overview", {}, "share 5 of their 7 leading heads.</p>"),
        ("plain", "ordering", {"group": "art", "over": "all"}, "n = 32"),
        ("plain", "errors", {"threshold": "0.95"}, "Below the 95% threshold"),
        ("plain", "ordering", {"p": "nonsense", "over": "?"}, "80% of the positive effect"),
        ("plain", "questions", {"search": "(", "show": "flips"}, "No question matches"),
        ("plain", "head", {"head": "L99H1"}, "asks for head = “L99H1”"),
        ("plain", "questions", {"question": "gone"}, "asks for question = “gone”"),
        ("plain", "questions", {"question": "q0"}, "<pre>A highly knowledgeable"),
        ("plain", "map", {"open": "gone"}, "asks for open = “gone”"),
        ("plain", "overlap", {}, "5 of their 7 leading heads, which is more than they share"),
        ("mixed options", "overlap", {}, "share 5 of their 7 leading heads.</h1>"),
        ("plain", "runs", {}, "@misc{lewis"),
        ("plain", "compare", {"other": "gone"}, "asks for other = “gone”"),
        ("plain", "ordering", {"with": "gone"}, "asks for with = “gone”"),
        ("plain", "ask", {"text": "Mine?"}, "mcqa-lens app --model"),
        ("plain", "ask", {"text": "Mine?", "off": "L1H1"}, "off = “L1H1”, but no model is loaded"),
        ("plain", "questions", {"head": "L0H0"}, "no token detail for L0H0, so L"),
        ("plain", "ask", {"head": "L0H0"}, "no token detail for L0H0, so L"),
        ("plain", "head", {"head": "L0H0"}, "head=L0H0"),
        ("plain", "errors", {"published": "yes"}, "asks for published = “yes”"),
        ("plain", "circuit", {"nodes": "24"}, "nodes = “24”, which this view does not use"),
        ("plain", "causal", {"group": "art"}, "all groups, not “art” alone"),
        ("plain", "circuit", {"group": "art"}, "all groups, not “art” alone"),
        ("plain", "runs", {"group": "art"}, "all groups, not “art” alone"),
        ("plain", "compare", {"group": "art", "other": PUBLISHED}, "all groups, not “art” alone"),
        ("plain", "overlap", {"group": "art"}, "has no group “art”"),
        ("plain", "overlap", {"lists": PUBLISHED}, "at 0.73 for Llama-3.2-3B (published)"),
        ("plain", "ordering", {"with": PUBLISHED, "over": "all"}, "use another average"),
        ("plain", "causal", {}, "--domain token-match --causal --out /"),
        ("plain", "errors", {}, "--domain token-match --diagnose --out /"),
        ("always A", "errors", {}, "Of 64 answers under question-first, 48 are wrong,"),
        ("no text", "errors", {}, "none is wrong"),
        ("no text", "compare", {"subject": "answers"}, "no question in common"),
        ("plain", "runs", {}, "torch was 0 and is "),
        ("plain", "runs", {"p": "0.9", "over": "both"}, "both formats. The leading heads are the"),
        ("plain", "compare", {"other": PUBLISHED}, "not measured here"),
        ("mixed options", "overlap", {}, "--domain line-label"),
        ("plain", "overlap", {}, "The control-task overlap comes from"),
        ("plain", "ordering", {"with": PUBLISHED}, "stay at top-p 0.8"),
        ("one weak format", "ordering", {}, "threshold: question-first scores 59.4%"),
        ("one format", "overlap", {}, "cannot compare the formats"),
        ("weak group", "ordering", {"group": "hard"}, "On “hard” the model answers nothing"),
        ("weak group", "compare", {"group": "easy"}, "It has no group “easy”"),
        ("always A", "questions", {}, "a right answer is luck"),
        ("below the threshold", "ordering", {}, "Below the 90% threshold"),
        ("no text", "questions", {}, "This run holds no text"),
        ("plain", "map", {}, "decides at layer 2 under question-first and at layer 4 under"),
        ("causal", "map", {"anyway": "True"}, "This run has no logit lens"),
        ("causal", "overview", {}, "No verdict"),
    ],
)
def test_a_page_says_what_is_the_matter(runs, kind, page, query, words):
    assert words in visit(page, run=runs[kind], **query)


@pytest.mark.parametrize("page", NAMES[1:])
def test_a_page_opens_with_one_sentence_and_computes_no_collapsed_section(runs, page):
    app = drawn(page, run=runs["causal" if page == "causal" else "plain"], open=[])
    html = " ".join(element.proto.body for element in app.get("html"))
    (heading,) = re.findall(r'<h1 class="finding">(.*?)</h1>', html)
    assert heading.endswith(".") and ". " not in heading
    assert not [expander.label for expander in app.expander if expander.children]
    assert len(app.get("vega_lite_chart")) <= 4  # at most two figures, with a panel per format


@pytest.mark.parametrize("query", [{"open": "attention"}, {"open": [], "measure": "share"}])
def test_a_link_opens_the_section_that_it_names_or_whose_parameter_it_sets(runs, query):
    text = visit("ordering", run=runs["plain"], **query)
    assert "Attention by tag" in text and "Difference and stability" not in text
    assert "asks for" not in text


@pytest.mark.parametrize("page", NAMES)
def test_no_page_uses_a_private_term(runs, page):
    text = visit(page, run=runs["causal" if page == "causal" else "plain"])
    assert not re.findall(PRIVATE_TERMS, text, re.IGNORECASE)


@pytest.mark.parametrize(("options", "expected"), [((4,), 0.25), ((2, 4), None)])
def test_rows_share_a_chance_line_only_if_their_chance_levels_agree(
    runs, options, expected, tmp_path, monkeypatch
):
    path = write_synthetic(tmp_path, detailed=0, options=options, groups=("first", "second"))
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(tmp_path))
    draws = {}
    monkeypatch.setattr(
        figures, "show_save_menu", lambda title, _, draw, data: draws.update({title: draw})
    )
    visit("errors", run=path.stem)
    for title in ("Accuracy by group", "Recall for each label"):
        assert draws[title].keywords["marks"].get("chance") == expected


def test_a_link_to_a_missing_run_says_so(runs, tmp_path, monkeypatch):
    assert "asks for run = “gone”" in visit("errors", run="gone")
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(tmp_path))
    assert "asks for run = “gone”" in visit("errors", run="gone")


@pytest.mark.parametrize("page", NAMES)
def test_a_completed_url_gets_no_notice_and_an_unknown_parameter_gets_one(runs, page):
    view = drawn(page, run=runs["plain"]).session_state["page_state"].params
    words = visit(page, **view, colour="red")
    assert re.findall("asks for (.*?),", words) == ["colour = “red”"]


@pytest.mark.parametrize("kind", ["nothing right", "always A"])
@pytest.mark.parametrize("page", ["ordering", "overlap", "map", "head", "compare"])
def test_a_guessing_model_shows_no_heads_unasked(runs, kind, page):
    words = visit(page, run=runs[kind])
    assert "cannot compare the formats" in words and 'class="figure"' not in words


@pytest.mark.parametrize("page", ["ordering", "map", "head", "compare"])
def test_a_model_that_fails_one_format_shows_the_heads_of_the_other(runs, page, monkeypatch):
    specs = []
    st.cache_data.clear()
    monkeypatch.setattr(figures, "to_spec", lambda c: specs.append(files.to_spec(c)) or specs[-1])
    words = visit(page, run=runs["one format"])
    assert "scores 100% under question-first but" in words
    measured = [str(spec) for spec in specs if SOURCE not in str(spec)]
    assert measured and not [spec for spec in measured if "options-first" in spec]


@pytest.mark.parametrize("page", ["overview", "ordering", "overlap", "map", "head", "compare"])
def test_a_weak_group_leaves_the_way_to_another(runs, page):
    app = drawn(page, run=runs["weak group"], group="hard")
    assert app.selectbox(key="group").value == "hard"


@pytest.mark.parametrize("page", NAMES)
def test_an_empty_directory_says_how_to_make_a_run(runs, page, tmp_path, monkeypatch):
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(tmp_path))
    assert "mcqa-lens run --model" in visit(page)


def test_compare_lists_the_answers_of_a_model_that_guesses(runs):
    words = visit("compare", run=runs["always A"], subject="answers", other=runs["nothing right"])
    assert "differ on 48 of 64 questions: 0 right only in the other, 16 right only here" in words
    assert words.count('<a class="inner" href="questions?') == 48 and ">no knowledge</td>" in words


def test_compare_draws_a_series_only_for_checkpoints(runs, tmp_path, monkeypatch):
    assert "Accuracy over checkpoints" not in visit("compare", run=runs["plain"])
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(tmp_path))
    words = visit("compare", run=write_checkpoints(tmp_path)[-1].stem)
    assert "Between step-5 and step-100, accuracy goes from 25% to 100%" in words
    verdicts = words.partition("Leading heads over checkpoints, options-first")[2]
    assert re.findall(r"step-\d+", verdicts) == ["step-5", "step-20", "step-100"]


def test_the_overview_judges_only_the_first_of_many_runs_unasked(runs, monkeypatch):
    monkeypatch.setattr("mcqa_core.dashboard.verdicts._INITIAL_RUN_COUNT", 2)
    first, everything = (
        visit("overview", **query).partition("Across models")[2].count("<tr>")
        for query in ({}, {"all": "True"})
    )
    assert (first, everything) == (1 + 2, 1 + len(PLANS))


def test_the_export_has_the_causes_of_a_diagnosed_run(runs):
    entries = catalog.read_catalog().entries
    plain, diagnosed = (entries[runs[kind]] for kind in ("plain", "nothing right"))
    count = diagnosed.record.settings.dataset.questions
    assert "Wrong answers by cause" not in export_html([plain.signature.path])
    page = export_html([diagnosed.signature.path])
    assert f"Of {count} answers under question-first, {count} are wrong" in page
    assert "Wrong answers by cause" in page
