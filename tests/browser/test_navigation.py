"""Clicks, links and Back."""

import re

from playwright.sync_api import expect

from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.published import published_lists
from tests.browser.actions import find_mark, read_query, toggle_expander, wait_until_rendered
from tests.synthetic import Plan, write_synthetic

HEAD = Plan().names("question-first")[1]


def test_a_click_leads_from_the_map_to_a_head_to_a_question(server, page):
    page.goto(f"{server}/map")
    find_mark(page, "question-first", name=HEAD).click()
    wait_until_rendered(page, "Head")
    expect(page.locator("h1.finding")).to_contain_text([f"{HEAD} attends to the end of the right"])
    toggle_expander(page, "questions")
    page.get_by_role("link", name="Tokens").first.click()
    wait_until_rendered(page, "Questions")
    assert read_query(page)["head"] == HEAD
    expect(page.locator(".st-key-opened h3").first).to_be_in_viewport()
    expect(page.locator("svg.marks text", has_text="secretword").first).to_be_visible()


def test_a_click_counts_in_the_instant_that_a_chart_appears(server, page):
    page.add_init_script(
        """new MutationObserver((_, observer) => {
            const cell = document.querySelector(".mark-rect.role-mark path");
            if (!cell) return;
            observer.disconnect();
            cell.dispatchEvent(new MouseEvent("click", { bubbles: true }));
        }).observe(document, { childList: true, subtree: true })"""
    )
    page.goto(f"{server}/map")
    expect(page.locator("h1.finding")).to_contain_text(["L0H0 "])


def test_each_action_is_one_step_back_and_a_double_click_is_one_action(server, page):
    page.goto(f"{server}/map")
    wait_until_rendered(page, "Head map")
    maps = page.locator("h3.figure", has_text=re.compile("-first|Difference"))
    page.get_by_role("radio", name="Difference").click()
    expect(maps).to_have_text(["Difference"])
    find_mark(page, "difference", name=HEAD).dblclick()
    wait_until_rendered(page, "Head")
    page.go_back()
    expect(maps).to_have_text(["Difference"])
    page.go_back()
    expect(maps).to_have_count(3)
    page.go_back()
    assert page.url == "about:blank"


def test_a_published_head_leads_nowhere_and_another_runs_head_leads_there_and_back(server, page):
    other = next(iter(read_catalog([SHIPPED]).entries))
    page.goto(f"{server}/ordering?with={next(iter(published_lists()))}&with={other}")
    wait_until_rendered(page, "Head ordering")
    before = read_query(page)
    find_mark(page, "leading-heads", run_id=None, rank=1).click()
    assert read_query(page) == before
    find_mark(page, "leading-heads", run_id=other, rank=1).click()
    wait_until_rendered(page, "Head")
    assert read_query(page)["run"] == other
    page.go_back()
    wait_until_rendered(page, "Head ordering")
    assert read_query(page) == before


def test_adding_a_published_list_selects_its_average(server, page):
    page.goto(f"{server}/ordering")
    wait_until_rendered(page, "Head ordering")
    selector = page.get_by_role("combobox", name="Beside it")
    selector.evaluate("element => element.scrollIntoView({ block: 'center' })")
    selector.click()  # waits for the scrolling, which would close an open list
    selector.fill("(published)")
    page.get_by_role("option", name="(published)").first.click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("radio", name="Right in this format")).to_be_checked()


def test_a_run_deleted_while_it_is_open_gets_a_notice(server, page, awkward):
    path = write_synthetic(awkward[0].parent, name="short-lived", detailed=0)
    page.goto(f"{server}/ordering?run={path.stem}&open=attention")
    wait_until_rendered(page, "Head ordering")
    path.unlink()
    page.get_by_role("radio", name="Share").click()  # below the first screen
    expect(page.locator(".notice.warning")).to_contain_text(["short-lived was deleted"])
    wait_until_rendered(page, "Head ordering")
    expect(page.locator(".notice.warning")).to_be_in_viewport()
    page.get_by_text("Right in both").click()
    expect(page.locator(".notice.warning")).to_have_count(0)


def test_a_link_to_a_question_does_not_scroll_past_a_notice(server, page):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"{server}/questions?run=gone&question=q1")
    wait_until_rendered(page, "Questions")
    expect(page.get_by_text("asks for run = “gone”")).to_be_in_viewport()


def test_the_url_holds_the_defaults_too(server, page):
    run = next(iter(read_catalog([SHIPPED]).entries))
    page.goto(f"{server}/overlap?run={run}&open=runs")
    wait_until_rendered(page, "Overlap")
    assert {"p", "over", "second", "third"} <= set(read_query(page))
    page.get_by_test_id("stSidebar").get_by_role("link", name="Compare").click()
    wait_until_rendered(page, "Compare")
    assert read_query(page)["other"] in read_catalog([SHIPPED]).entries


def test_a_link_restores_its_view_as_the_first_visit(server, fresh_server, page):
    page.goto(f"{server}/ordering")
    wait_until_rendered(page, "Head ordering")
    page.get_by_text("Right in both").click()
    expect(page).to_have_url(re.compile("over=both"))
    wait_until_rendered(page, "Head ordering")
    page.get_by_role("slider").press("ArrowLeft")
    expect(page.locator("h1.finding")).to_contain_text(["79% of the positive effect"])
    page.goto(page.url.replace(server, fresh_server))
    wait_until_rendered(page, "Head ordering")
    expect(page.locator("h1.finding")).to_contain_text(["79% of the positive effect"])
    expect(page.locator(".sizes")).to_contain_text(["n = 60 question-first"])
    expect(page.get_by_test_id("stSidebar")).to_contain_text("Causal tests")


def test_the_same_row_of_another_search_opens_and_comes_onto_the_screen(server, page):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"{server}/questions")
    for search, second in (("q2", "q20"), (" q3 ", "q30")):
        wait_until_rendered(page, "Questions")
        page.get_by_role("textbox").fill(search)
        page.get_by_role("textbox").press("Enter")
        expect(page.locator(".st-key-opened h2")).to_have_text([f"Question {search.strip()}"])
        wait_until_rendered(page, "Questions")
        expect(page.locator(".notice.warning")).to_have_count(0)
        page.get_by_test_id("stDataFrame").click(position={"x": 200, "y": 80})
        expect(page.locator(".st-key-opened h2")).to_have_text([f"Question {second}"])
        expect(page.locator(".st-key-opened h3").first).to_be_in_viewport()


def test_a_run_is_chosen_from_the_list_or_from_a_cell(server, page):
    page.goto(f"{server}/errors")
    wait_until_rendered(page, "Errors")
    first = read_query(page)["run"]
    page.get_by_role("combobox", name="Run").click()
    page.get_by_role("option").nth(1).click()
    expect(page).not_to_have_url(re.compile(first))
    wait_until_rendered(page, "Errors")
    find_mark(page, "measured-runs", run_id=first).click()
    expect(page).to_have_url(re.compile(rf"^(?!.*run=.*run=).*run={first}"))
