"""User actions, and waits for their results.

During a rerun an element can stand beside its successor. So expect text as a list, which waits for
the page, and not as one string, which fails at once on two elements.
"""

from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from mcqa_core.dashboard.browser import STACKED_WIDTH


def wait_until_rendered(page, title):
    """Wait until a page is wholly drawn, and check that it shows no error."""
    expect(page.locator(".st-key-top .eyebrow")).to_have_text([title])
    expect(page.locator('[data-test-script-state="notRunning"]')).to_be_attached()
    expect(page.locator('[data-stale="true"]')).to_have_count(0)
    # The code that draws charts loads late, and until then a figure holds no chart to wait for.
    expect(page.locator('[class*="st-key-figure-"]:not(:has(svg.marks))')).to_have_count(0)
    expect(page.get_by_test_id("stException")).to_have_count(0)


def resize_window(page, width):
    """Change the window, and wait for the server to send the style of that width."""
    page.set_viewport_size({"width": width, "height": 900})
    page.wait_for_function(
        """narrow => narrow === [...document.querySelectorAll("style")].some(
            style => style.textContent.includes("too narrow for columns"))""",
        arg=width < STACKED_WIDTH,
    )


def open_on_phone(page, url, title):
    page.goto(url)
    wait_until_rendered(page, title)
    resize_window(page, 390)
    wait_until_rendered(page, title)
    expect_to_fit(page)


def toggle_expander(page, name):
    page.locator(f".st-key-expander-{name} summary").first.click()


def expect_to_fit(page):
    """Nothing runs off the page, and no chart's text is cut off or smaller than 9 px."""
    page.wait_for_function(
        """() => [...document.querySelectorAll("svg.marks text")].every(text =>
            getComputedStyle(text).opacity === "0" || text.getBoundingClientRect().right
                <= text.ownerSVGElement.getBoundingClientRect().right + 2)"""
    )
    page.wait_for_function(
        """() => [...document.querySelectorAll("svg.marks text")].every(text =>
            parseFloat(getComputedStyle(text).fontSize)
                * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b) >= 9)"""
    )
    page.wait_for_function(
        """() => [...document.querySelectorAll("html, .stMain")].every(
            page => page.scrollWidth <= page.clientWidth)"""
    )


def find_mark(page, figure, **fields):
    """The topmost mark of a figure that stands for a row with these fields."""
    marks = page.locator(f".st-key-figure-{figure} .role-mark > *")
    index = page.wait_for_function(
        """([figure, fields]) => 1 + [...document.querySelectorAll(figure)].findLastIndex(mark =>
            Object.entries(fields).every(([key, value]) => mark.__data__.datum[key] === value))""",
        arg=[f".st-key-figure-{figure} .role-mark > *", fields],
    )
    return marks.nth(index.json_value() - 1)


def read_query(page):
    url = page.evaluate("location.href")
    return {key: values[-1] for key, values in parse_qs(urlsplit(url).query).items()}
