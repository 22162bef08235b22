import re
import shutil
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.dashboard.shell import PAGES
from mcqa_core.store.progress import Progress, create_run_lock, get_work_directory, write_progress
from precompute.cli import main
from tests.browser.actions import expect_to_fit, resize_window, wait_until_rendered
from tests.browser.conftest import serving
from tests.synthetic import Plan

TITLES_BY_PAGE = {name: title for pages in PAGES.values() for name, (title, _) in pages.items()}


def visit_pages(page, server, query):
    for name, title in TITLES_BY_PAGE.items():
        page.goto(f"{server}/{name.removesuffix('overview')}?open=all&{query}")
        wait_until_rendered(page, title)
        yield title


def test_every_page_draws_the_shipped_results(server, page):
    run = next(iter(read_catalog([SHIPPED]).entries))
    for title in visit_pages(page, server, f"run={run}"):
        expect(page.locator("h1.finding")).to_have_count(1)
        for width in (390, 1280):
            resize_window(page, width)
            wait_until_rendered(page, title)
            expect_to_fit(page)


@pytest.mark.parametrize("width", [390, 1280])
def test_no_explanation_of_a_term_runs_off_the_page(server, page, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(server)
    wait_until_rendered(page, "Overview")
    terms = page.locator(".term").all()
    assert len(terms) > 5
    for term in terms:
        term.focus()
        expect_to_fit(page)


def test_a_laptops_first_screen_shows_each_pages_main_picture(server, page):
    run = next(iter(read_catalog([SHIPPED]).entries))
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"{server}/?run={run}")
    wait_until_rendered(page, "Overview")
    expect(page.locator(".answer")).to_be_in_viewport(ratio=1)
    for title in ("Errors", "Head ordering", "Overlap", "Head"):
        page.get_by_test_id("stSidebar").get_by_text(title, exact=True).click()
        wait_until_rendered(page, title)
        assert run in page.url
        expect(page.locator("svg.marks").first, title).to_be_in_viewport(ratio=0.65)


def test_users_text_stays_text_on_every_page(server, page, awkward):
    for title in visit_pages(page, server, f"run={awkward[0].stem}"):
        if title != "Causal tests":
            expect(page.locator(".notice.info").first).to_have_text(awkward[1])
        expect(
            page.get_by_test_id("stMain").locator(".katex, img, em, b:text-is('b')")
        ).to_have_count(0)


def test_a_chart_and_its_data_download(server, page):
    page.goto(f"{server}/ordering")
    wait_until_rendered(page, "Head ordering")
    page.get_by_role("button", name="Save").first.click()
    page.get_by_role("tab", name="3.3 in").click()
    saved = {}
    for kind in ("CSV", "LaTeX", "PNG", "SVG"):
        with page.expect_download() as download:
            page.get_by_test_id("stPopoverBody").get_by_role("button", name=kind).click()
        saved[kind] = download.value.path().read_bytes()
    assert Plan().names("options-first")[-1].encode() in saved["SVG"]
    assert b'width="237.6pt"' in saved["SVG"] and b">Leading heads<" in saved["SVG"]
    assert saved["PNG"].startswith(b"\x89PNG")
    assert rb"=\$2 and \$5" in saved["LaTeX"]
    assert saved["CSV"].splitlines()[1].startswith(b"'=$2 and $5")


def test_a_command_copies(server, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{server}/causal")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("code").inner_text()


def test_an_export_opens_from_disk_and_holds_no_question(page, awkward, tmp_path):
    path, name = awkward
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(path), f"--out={tmp_path / 'sent.html'}"])
    text = (tmp_path / "sent.html").read_text()
    assert "secretword" not in text and "private-folder" not in text
    page.context.set_offline(True)
    page.goto((tmp_path / "sent.html").as_uri())
    expect(page.locator("svg.marks")).to_have_count(7)
    expect(page.locator("section .eyebrow")).to_have_text(name)
    last = page.locator("[data-chart=ordering] text", has_text=Plan().names("options-first")[-1])
    expect(last).to_have_count(1)
    page.get_by_role("slider").fill("0")
    expect(page.locator("[data-text=ordering_finding]")).to_contain_text("50% of the positive")
    expect(last).to_have_count(0)
    # The caption is inside each chart, so an image saved from its menu has it.
    captions = page.locator("section svg.marks .role-title-subtitle")
    expect(captions).to_contain_text([path.stem] * 6)
    expect(captions.filter(has_text=re.compile(r"balanced;\s*top-p\s*0.5"))).to_have_count(3)
    page.set_viewport_size({"width": 390, "height": 844})
    expect_to_fit(page)


def test_progress_moves_by_itself_and_a_killed_run_says_that_it_stopped(page, tmp_path):
    directory = get_work_directory(tmp_path / "toy-abc123.duckdb")
    run = {"name": "toy", "command": "mcqa-lens run", "stage": "main pass", "total": 9}
    with serving(tmp_path, tmp_path / "log") as server:
        page.goto(f"{server}/runs")  # before the run starts
        expect(page.get_by_text("All runs", exact=True)).to_be_visible()
        directory.mkdir()
        with create_run_lock(tmp_path, "abc123"):
            for done in (1, 2):
                write_progress(directory, Progress(**run, done=done, updated=datetime.now(UTC)))
                expect(page.get_by_text(f"toy is running: main pass, {done} of 9")).to_be_visible()
        expect(page.get_by_text("toy stopped: main pass, 2 of 9")).to_be_visible()
        shutil.rmtree(directory)
        expect(page.get_by_text("Unfinished runs")).to_have_count(0)
        page.goto("about:blank")  # before its server goes
