"""The Ask page, with a model and without."""

import subprocess
import sys

import numpy as np
import pytest

from mcqa_core import open_run
from mcqa_core.analysis.answers import StoredAnswer, answer_heads, answer_probabilities
from mcqa_core.analysis.heads import format_head, parse_head
from mcqa_core.catalog import RESULTS_VARIABLE
from mcqa_core.dashboard import figures
from mcqa_core.dashboard.question_form import MODEL_VARIABLE, PRECISION_VARIABLE, QuestionInput
from mcqa_core.paths import APP_ROOT
from mcqa_core.prompts.formats import COMPARED_FORMATS
from precompute import Lens
from precompute.cli import main
from precompute.cli.serving import get_served_lens
from tests import tiny
from tests.pages.visiting import visit
from tests.synthetic import synthetic_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run of the tiny model, which is also the one that the dashboard serves."""
    directory = tmp_path_factory.mktemp("ask")
    questions = tiny.write_questions(directory / "words.jsonl", tiny.crossed_rows(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(MODEL_VARIABLE, str(tiny.save(tiny.random_model(), directory / "tiny")))
        patch.setenv(PRECISION_VARIABLE, "fp32")
        patch.setenv(RESULTS_VARIABLE, str(directory / "results"))
        yield open_run(get_served_lens().measure(questions, out=directory / "results").path)


@pytest.fixture
def passes(run, monkeypatch):
    """The questions that reach the model."""
    asked, ask_both = [], Lens.ask_both
    monkeypatch.setattr(Lens, "ask_both", lambda *given: asked.append(given[1]) or ask_both(*given))
    return asked


def test_without_a_model_neither_torch_nor_precompute_is_imported(monkeypatch):
    monkeypatch.delenv(MODEL_VARIABLE, raising=False)
    program = """
import sys
from tests.pages.visiting import visit
assert "mcqa-lens app --model" in visit("ask", model="gpt2", MCQA_LENS_MODEL="gpt2")
assert not {"torch", "transformers", "precompute"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=APP_ROOT, check=True)


def test_a_stored_answer_reads_as_the_live_one(run):
    stored = StoredAnswer(run, "1-2", "options-first")
    asked = QuestionInput.from_stored(stored)
    live = get_served_lens().ask(asked.text, asked.options, asked.answer_index, "options-first")
    assert (live.text, live.answer) == (stored.text, stored.answer)
    shown = answer_probabilities(stored, stored)["probability"]
    assert list(shown) == pytest.approx(list(live.probabilities), abs=1e-4)
    heads = answer_heads(stored, live)
    assert list(heads["effect"]) == pytest.approx(list(heads["before"]), abs=1e-4)
    assert list(stored.logit_lens()["logit"]) == pytest.approx(
        list(live.logit_lens()["logit"]), abs=1e-2
    )


def test_a_stored_question_is_asked_again_and_a_link_names_no_model(run, passes):
    words = visit("ask", run=run.record.id, question="1-2", source="model", model="gpt2")
    assert passes == [StoredAnswer(run, "1-2", "question-first").question]
    assert "tiny answers" in words and "another prompt" not in words
    assert "model = “gpt2”, which this view does not use" in words


@pytest.mark.parametrize("plan", [{"has_text": False}, {"model": "lab/other"}])
def test_a_link_to_a_question_shows_its_stored_heads_although_a_model_is_loaded(
    run, passes, plan, monkeypatch
):
    other, tables = synthetic_run(run.path.parent, detailed=0, **plan), {}
    monkeypatch.setattr(
        figures, "show_save_menu", lambda title, *rest: tables.update({title: rest[2]})
    )
    assert "the run’s stored answer" in visit("ask", run=other.record.id, question="q5")
    for format in COMPARED_FORMATS:
        effects, shown = other.head_effects(format)[5], tables[f"Heads under {format}"]
        assert list(shown["effect"]) == [effects[parse_head(name)] for name in shown["name"]]
        assert shown["effect"].iloc[0] == effects.max()
    assert not passes


def test_a_question_without_text_is_not_replaced_by_the_example(run, passes):
    other = synthetic_run(run.path.parent, detailed=0, has_text=False)
    words = visit("ask", run=other.record.id, question="q5", source="model")
    assert "source = “model”, which is not available" in words and "no text to ask" in words
    assert not passes


def test_switching_heads_off_leaves_the_first_rows_in_order(run):
    before = get_served_lens().ask("Which?", ["cat", "dog", "tree"])
    expected = list(answer_heads(before, before)["name"])
    for name in (format_head(*head) for head in np.ndindex(get_served_lens().shape)):
        names = list(answer_heads(before.ablate(name), before, [name])["name"])
        assert names[: len(expected)] == expected and name in names


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("a" * 1999, "b\nc", "2,001 bytes"),
        ("北" * 667, "b\nc", "2,003 bytes"),
        ("Which?", "\n".join("abcdefghi"), "9 options"),
        ("Which?", "only\n \n", "two or more options"),
        (" ", "b\nc", "Type a question"),
    ],
)
def test_a_question_beyond_the_limits_never_reaches_the_model(passes, text, options, words):
    assert words in visit("ask", text=text, options=options)
    assert not passes


def test_a_head_that_the_model_lacks_is_named_and_one_named_twice_is_on_again(run):
    words = visit("ask", off=["L1H1", "L99H0", "L2H2", "L1H1"])
    assert "off = “L99H0”" in words and "Without L2H2, it" in words


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("+ 2\n\n * 2 \n*.py", ("+ 2", "* 2", "*.py")),
        ("* cat\n* dog", ("* cat", "* dog")),
        ("cat\r\ndog", ("cat", "dog")),
    ],
)
def test_an_option_keeps_its_text_through_the_form(lines, options):
    asked = QuestionInput.from_form("Which?", lines, "B")
    assert asked == QuestionInput("Which?", options, 1)
    assert QuestionInput.from_form(asked.text, asked.lines, asked.answer_label) == asked


def test_a_right_option_beyond_the_last_is_refused(passes):
    assert "is C, but the last is B" in visit("ask", text="Which?", options="a\nb", right="C")
    assert not passes


def test_the_command_refuses_a_bad_model_before_it_serves(tmp_path, monkeypatch):
    for variable in (MODEL_VARIABLE, PRECISION_VARIABLE):
        monkeypatch.setenv(variable, "")
    with pytest.raises(SystemExit, match="--precision goes with --model"):
        main(["app", "--precision=bf16"])
    with pytest.raises(SystemExit, match=r"config\.json"):
        main(["app", f"--model={tmp_path}"])
