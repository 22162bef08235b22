"""The layout and navigation in a window 390 px wide."""

import re

import pytest
from playwright.sync_api import expect

from mcqa_core.causal.claims import CLAIMS
from tests.browser.actions import find_mark, open_on_phone, toggle_expander, wait_until_rendered


def wait_for_scroll_offset(page, offset):
    page.wait_for_function(
        "offset => Math.abs(document.querySelector('.stMain').scrollTop - offset) <= 1", arg=offset
    )


def test_no_table_on_the_overview_hides_a_column(server, page):
    open_on_phone(page, server, "Overview")
    expect(page.locator(".table tr").nth(1).locator(".outcome")).to_have_count(len(CLAIMS))
    page.wait_for_function(
        """() => [...document.querySelectorAll(".stMain td")].every(cell =>
            cell.getBoundingClientRect().right
                <= cell.closest(".stHtml").getBoundingClientRect().right + 1)"""
    )


@pytest.mark.parametrize("link_kind", ["page link", "chart mark"])
def test_back_restores_the_scroll_offset(server, page, link_kind):
    if link_kind == "page link":
        source, target = "Overview", "Head ordering"
        open_on_phone(page, server, source)
        link = page.get_by_role("link", name="The heads, in order")
    else:
        source, target = "Head map", "Head"
        open_on_phone(page, f"{server}/map", source)
        link = find_mark(page, "difference", name="L2H2")
    # Recorded at the click, as Playwright may scroll again before it clicks.
    page.evaluate(
        """addEventListener("click", () => {
            window.clickOffset = document.querySelector(".stMain").scrollTop }, true)"""
    )
    link.click()
    wait_until_rendered(page, target)
    offset = page.evaluate("clickOffset")
    assert offset > 500
    wait_for_scroll_offset(page, 0)
    page.go_back()
    wait_until_rendered(page, source)
    wait_for_scroll_offset(page, offset)
    page.mouse.move(200, 400)
    page.mouse.wheel(0, -offset)
    wait_for_scroll_offset(page, 0)


def test_an_expander_is_part_of_the_url_and_closing_it_drops_its_parameters(server, page):
    open_on_phone(page, f"{server}/ordering", "Head ordering")
    figure = page.locator(".st-key-figure-attention-by-tag")
    expect(figure).to_have_count(0)
    toggle_expander(page, "attention")
    expect(page).to_have_url(re.compile("(?=.*open=attention).*by_label=False"))
    wait_until_rendered(page, "Head ordering")
    expect(figure).to_be_visible()
    toggle_expander(page, "attention")
    expect(page).not_to_have_url(re.compile("open=|by_label="))
    expect(figure).to_have_count(0)
    page.go_back()
    expect(figure).to_be_visible()
    expect(page.locator(".notice.warning")).to_have_count(0)
