"""From a cause to its questions."""

from playwright.sync_api import expect

from mcqa_core import open_run
from tests.browser.actions import (
    expect_to_fit,
    find_mark,
    read_query,
    resize_window,
    wait_until_rendered,
)
from tests.browser.conftest import AWKWARD, serving
from tests.diagnosis.planted import add_diagnosis
from tests.synthetic import write_synthetic


def test_a_click_on_a_cause_opens_its_questions(page, tmp_path):
    plan = {"accuracy": (0.25, 1), "word": AWKWARD, "groups": (AWKWARD, "plain")}
    path = add_diagnosis(write_synthetic(tmp_path / "results", **plan))
    run = open_run(path)
    rows = run.get_diagnosis().merge(run.questions()).query("cause == 'no knowledge'")
    with serving(path.parent, tmp_path / "log") as url:
        page.goto(f"{url}/accuracy?open=groups")  # the former URL, as the server's first visit
        wait_until_rendered(page, "Errors")
        expect(page.get_by_role("dialog")).to_have_count(0)
        find_mark(page, "wrong-answers-by-cause", cause="no knowledge").click(force=True)
        links = page.locator(".st-key-wrong-answers a.inner")
        expect(links).to_have_text(list(rows["question"]))
        expect(links.first).to_be_in_viewport()
        wait_until_rendered(page, "Errors")
        find_mark(page, "causes-by-group", cause="no knowledge", group=AWKWARD).click()
        rows = rows[rows["group"] == AWKWARD]
        expect(links).to_have_text(list(rows["question"]))
        resize_window(page, 390)
        wait_until_rendered(page, "Errors")
        expect_to_fit(page)
        links.first.click()
        wait_until_rendered(page, "Questions")
        assert read_query(page)["question"] == rows["question_id"].iloc[0]
