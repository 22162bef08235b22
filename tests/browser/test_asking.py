"""The Ask page with a model, against the same model asked from Python."""

import re

import pytest
from playwright.sync_api import expect

from mcqa_core.analysis.heads import format_head
from mcqa_core.dashboard.question_form import MODEL_VARIABLE, PRECISION_VARIABLE
from mcqa_core.formatting import format_percent
from precompute import Lens
from tests import tiny
from tests.browser.actions import (
    expect_to_fit,
    find_mark,
    open_on_phone,
    read_query,
    resize_window,
    wait_until_rendered,
)
from tests.browser.conftest import AWKWARD, serving


@pytest.fixture(scope="module")
def live(browser, tmp_path_factory):
    directory = tmp_path_factory.mktemp("live")
    model = tiny.save(tiny.random_model(), directory / "tiny")
    variables = {MODEL_VARIABLE: str(model), PRECISION_VARIABLE: "fp32"}
    with serving(directory, directory / "log", **variables) as url:
        yield f"{url}/ask", Lens.load(model, "fp32")


def type_question(page, text, options):
    wait_until_rendered(page, "Ask")
    page.get_by_role("textbox", name="Question").fill(text)
    page.get_by_role("textbox", name="Options").fill("\n".join(options))


def ask(page):
    page.get_by_role("button", name="Ask", exact=True).click()


def expect_answer(page, answer):
    values = page.locator(f".st-key-figure-{answer.format} .role-mark text")
    expect(values).to_have_text([f"{share:.1%}" for share in answer.probabilities])


def test_a_visitor_asks_a_question_and_switches_a_head_off_and_on(live, page):
    url, lens = live
    options = ["* cat", "<b>b</b>", "tree"]
    answers = lens.ask_both(AWKWARD, options, "C")
    first = answers["question-first"]
    head = format_head(*first.effects().nlargest(1, "effect")[["layer", "head"]].iloc[0])
    assert abs(first.ablate(head).probabilities - first.probabilities).max() > 0.005

    page.goto(url)
    type_question(page, AWKWARD, options)
    page.get_by_role("combobox", name="Right option").click()
    page.get_by_role("option", name="Right option: C").click()
    ask(page)
    expect_answer(page, first)
    wait_until_rendered(page, "Ask")
    find_mark(page, "heads-under-question-first", name=head).click()
    for answer in answers.values():
        expect_answer(page, answer.ablate(head))
    expect(page.locator("h1.finding")).to_contain_text([f"Without {head}, it answers"])
    expect(page.locator("h1.finding")).to_contain_text([format_percent(first.probabilities.max())])
    wait_until_rendered(page, "Ask")
    assert (read_query(page)["text"], read_query(page)["right"]) == (AWKWARD, "C")
    expect(page.get_by_test_id("stMain").locator(".katex, img, b:text-is('b')")).to_have_count(0)

    page.get_by_role("radio", name="Its mean").click()
    expect_answer(page, first.ablate(head, to="mean"))
    wait_until_rendered(page, "Ask")
    find_mark(page, "heads-under-question-first", name=head).click()
    expect_answer(page, first)
    page.go_back()
    expect_answer(page, first.ablate(head, to="mean"))
    page.set_viewport_size({"width": 390, "height": 844})
    expect_to_fit(page)


@pytest.mark.parametrize("width", [390, 1000, 1280])
def test_a_click_moves_no_clickable_row(live, page, width):
    def get_row_positions():
        wait_until_rendered(page, "Ask")
        return page.locator('[class*="st-key-figure-heads-under"] .role-mark text').evaluate_all(
            """texts => texts.filter(text => text.textContent.startsWith("L")).map(text => [
                text.textContent,
                Math.round(text.getBoundingClientRect().top + text.closest(".stMain").scrollTop),
            ])"""
        )

    page.goto(live[0])
    wait_until_rendered(page, "Ask")
    resize_window(page, width)
    expect_to_fit(page)
    expected = get_row_positions()
    assert len(expected) == 20
    for count, (name, _) in enumerate(expected[:3], 1):
        find_mark(page, "heads-under-question-first", name=name).click()
        subject = name if count == 1 else f"{count} heads"
        expect(page.locator("h1.finding")).to_contain_text([f"Without {subject},"])
        assert get_row_positions() == expected


def test_the_ask_button_is_below_the_options_on_a_phone(live, page):
    open_on_phone(page, live[0], "Ask")
    options = page.get_by_role("textbox", name="Options").bounding_box()
    button = page.get_by_role("button", name="Ask", exact=True).bounding_box()
    assert button["y"] >= options["y"] + options["height"]


def test_a_questions_link_opens_its_stored_answer_and_offers_the_model(live, page):
    page.goto(live[0].replace("/ask", "/questions"))
    wait_until_rendered(page, "Questions")
    question_id = read_query(page)["question"]
    for link, model in (
        ("Its heads, on Ask", "SmolLM2"),
        ("Ask the loaded model", "tiny"),
        ("See the stored answer", "SmolLM2"),
    ):
        page.get_by_role("link", name=link).click()
        expect(page.locator("h1.finding")).to_contain_text([re.compile(f"^{model}.* answers")])
        wait_until_rendered(page, "Ask")
        assert read_query(page)["question"] == question_id
        expect(page.locator(".notice.warning")).to_have_count(0)


def test_two_visitors_at_once_get_their_own_answers(live, page, browser):
    url, lens = live
    with browser.new_page() as other:
        questions = {page: ("Which is red?", ["cat", "dog"]), other: ("Ice?", ["a", "b", "c"])}
        page.goto(f"{url}?off=L3H1")
        other.goto(url)
        for visitor, question in questions.items():
            type_question(visitor, *question)
        for visitor in questions:
            ask(visitor)
        expect_answer(page, lens.ask(*questions[page]).ablate("L3H1"))
        expect_answer(other, lens.ask(*questions[other]))
