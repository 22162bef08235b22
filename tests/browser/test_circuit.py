import pytest
from playwright.sync_api import expect

from precompute.cli import main
from tests.browser.actions import (
    expect_to_fit,
    find_mark,
    read_query,
    wait_until_rendered,
)
from tests.browser.conftest import serving
from tests.circuits.planted import ASKED, MARKER, READER, Circuit
from tests.synthetic import write_synthetic

DIAGRAM = "how-the-answer-is-found"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_synthetic(tmp_path_factory.mktemp("circuit"), detailed=0, circuit=Circuit())


@pytest.fixture(scope="module")
def server(browser, path):
    with serving(path.parent, path.with_name("log")) as url:
        yield url


def test_the_slider_removes_nodes_and_a_click_leads_from_head_to_head(server, page):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"{server}/circuit")
    wait_until_rendered(page, "Circuit")
    diagram = page.locator(f".st-key-figure-{DIAGRAM} svg.marks")
    expect(find_mark(page, DIAGRAM, name=ASKED.name)).to_be_in_viewport()  # in the lowest layer
    expect(diagram).to_contain_text(["The 60 drawn restore 95 ± 1% (option swap)"])
    page.get_by_role("slider").press("ArrowLeft")
    expect(diagram).to_contain_text(["The 48 drawn restore 76 ± 1% (option swap)"])
    wait_until_rendered(page, "Circuit")
    for dash in ("5,4", "1,3.5"):  # two edges not confirmed and two not patched, and the legend
        expect(diagram.locator(f'path[stroke-dasharray="{dash}"]')).to_have_count(3)
    find_mark(page, DIAGRAM, name=MARKER.name).hover()
    expect(diagram.locator('.mark-line path[opacity="0.08"]')).to_have_count(8)  # of ten edges
    assert read_query(page)["nodes"] == "48"
    find_mark(page, DIAGRAM, name=READER.name).click()
    wait_until_rendered(page, "Head")
    expect(page.locator("h1.finding")).to_contain_text([READER.component])
    page.locator(".edges").get_by_role("link", name=MARKER.component).click()
    expect(page.locator("h1.finding")).to_contain_text([MARKER.component])


def test_it_fits_a_phone(server, page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(f"{server}/circuit")
    wait_until_rendered(page, "Circuit")
    expect_to_fit(page)


def test_the_export_has_the_diagram(page, path, tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(path), f"--out={tmp_path / 'sent.html'}"])
    page.goto((tmp_path / "sent.html").as_uri())
    expect(page.locator("svg.marks", has_text="60 nodes, faithful")).to_be_visible()
    expect(page.get_by_text("Is it one circuit? (supported)")).to_be_visible()
