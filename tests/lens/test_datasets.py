"""Interventions and activations over many questions, against hooks on the stock model."""

from copy import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from mcqa_core.analysis.intervals import estimate_gap
from mcqa_core.errors import UserError
from mcqa_core.store.causal_schema import STEERING
from precompute import Lens
from precompute.engine import forward
from tests import hooks, tiny
from tests.hooks import put
from tests.running import set_tuning

assert_close = partial(assert_allclose, atol=1e-4, rtol=0)
LABELS = tiny.tokenizer().convert_tokens_to_ids(list("ABCD"))
QUESTIONS = pd.DataFrame(
    [*tiny.crossed_rows(2), {"id": "x", "question": "Ice?", "options": ["cat", "ice"], "answer": 1}]
)
LONG_PREFIX = {"first_line": "xy " * 60}
VECTOR = torch.linspace(-1, 1, 48)


@pytest.fixture(scope="module")
def lens():
    return Lens(tiny.random_model("gemma2"), tiny.tokenizer())


@pytest.fixture(scope="module")
def run_hooks(lens):
    stock = hooks.stock_copy(lens.model)

    def run(text, *edits):
        ids = tiny.tokenizer().encode(text, add_special_tokens=False)
        logits, sites = hooks.run(stock, ids, edits)
        return logits[LABELS].numpy(), sites

    return run


@pytest.fixture
def passes(monkeypatch):
    """The batch of each forward pass."""
    batches, initialize = [], forward._ForwardPass.__init__

    def record_batch(self, decoder, batch, *arguments):
        batches.append(batch)
        initialize(self, decoder, batch, *arguments)

    monkeypatch.setattr(forward._ForwardPass, "__init__", record_batch)
    return batches


@pytest.mark.parametrize("options", [{}, LONG_PREFIX, {"shots": 1, "labels": "ABCD"}], ids=str)
@pytest.mark.parametrize("at", ["last", "all"])
def test_trials_match_hooks_on_the_prompts_of_measure(lens, run_hooks, options, at, monkeypatch):
    set_tuning(monkeypatch, batch_tokens=200)
    prompts = lens.measure(QUESTIONS, **options).prompts().set_index(["question_id", "format"])
    result = lens.evaluate_intervention(QUESTIONS, lambda a: a.ablate("L1H2", at=at), **options)
    assert len(result.trials) == len(prompts) * 2 // 3
    for row in result.trials.itertuples():
        prompt = prompts.loc[row.question_id, row.format]
        edit = put("z", 1, (-1 if at == "last" else slice(None), 2), 0)
        logits = run_hooks(prompt["text"], edit)[0][: prompt["n_options"]]
        change = logits - prompt["logits"]
        assert (row.answer, row.clean_predicted) == (prompt["answer"], prompt["predicted"])
        assert row.predicted == "ABCD"[logits.argmax()]
        assert_close(row.logit_change, change["ABCD".index(row.answer)] - change.mean())


def reverse_options(answer):
    return answer.reorder_options(answer.options.index[::-1])


INTERVENTIONS = {
    "mean": lambda a: a.ablate("L1H2", "L1H3k", "L2MLP", to="mean", at="newline"),
    "vector": lambda a: a.ablate("L2attn", to=VECTOR).steer(VECTOR, 1, "label:correct"),
    "other format": lambda a: a.patch(
        "L2resid", source=a.change_format("options-only"), at="label"
    ),
    "reordered": lambda a: a.patch("L2H1", "final", source=reverse_options(a)),
    "chained source": lambda a: a.patch("L1H1", source=a.patch("L1H1", source=a.ablate("L1H1"))),
    "prefix source": lambda a: a.patch("L1H1", source=reverse_options(a), at=[2, -1]),
    "knockout": lambda a: a.hide("question", from_="last", layers=range(1, 3)),
}


@pytest.mark.parametrize("name", INTERVENTIONS)
def test_lazy_interventions_run_in_one_batch_and_equal_single_ones(lens, name, passes):
    run = lens.measure(QUESTIONS, **LONG_PREFIX)
    passes.clear()
    result = lens.evaluate_intervention(QUESTIONS, INTERVENTIONS[name], **LONG_PREFIX)
    assert len(passes) <= 4  # with the prefix's, and not one for each of 18 prompts
    assert result.trials["logit_change"].abs().max() > 1e-3
    for row in result.trials[::4].itertuples():
        answer = lens.replay_question(run, row.question_id, row.format)
        expected = INTERVENTIONS[name](answer)
        assert_close(row.logit_change, expected.centred_logit - answer.centred_logit)


def test_a_source_is_read_after_its_own_intervention(lens):
    actual, expected = (
        lens.evaluate_intervention(QUESTIONS, intervene).trials["logit_change"]
        for intervene in (INTERVENTIONS["chained source"], lambda a: a.ablate("L1H1"))
    )
    assert_close(actual, expected)


def test_an_intervention_computes_nothing_until_it_is_read(lens, passes):
    answer = lens.ask("Ice?", ["a", "b"]).ablate("L0H0").hide("question").steer(VECTOR, 2)
    assert len(passes) == 1
    assert answer.predicted == answer.logits.idxmax() and len(passes) == 2


def test_the_summary_has_paired_intervals(lens):
    result = lens.evaluate_intervention("sums", lambda a: a.ablate("L3resid"), limit=40)
    for row in result.summary.itertuples():
        trials = result.trials[result.trials["format"] == row.format]
        before, after = (trials[c] == trials["answer"] for c in ("clean_predicted", "predicted"))
        expected = estimate_gap(after, before, trials["set_id"])
        assert (row.questions, row.accuracy_before) == (40, before.mean())
        assert row.accuracy_after == after.mean() != before.mean()
        assert (row.change, row.low, row.high) == (expected.value, expected.low, expected.high)
        assert row.logit_low < trials["logit_change"].mean() < row.logit_high
    assert "accuracy_after" in repr(result)


def test_formats_and_none_select_prompts(lens):
    def intervene(answer):
        return answer.ablate("L1H1") if answer.question_id.startswith("0-") else None

    trials = lens.evaluate_intervention(QUESTIONS, intervene, formats="options-only").trials
    assert trials["format"].tolist() == ["options-only"] * 4


@pytest.mark.parametrize(
    ("intervene", "options", "message"),
    [
        (lambda a: None, {}, "None for every prompt"),
        (lambda a: 1, {}, "another int"),
        (reverse_options, {}, "another Answer"),
        (lambda a: a.reorder_options("AA"), {}, "expected each of"),
        ("L1H1", {}, "Invalid intervene"),
        (lambda a: a, {"causal": True}, "no option 'causal'"),
        (lambda a: a, {"formats": ["first"]}, "no format"),
    ],
)
def test_bad_arguments_are_named(lens, intervene, options, message):
    with pytest.raises(UserError, match=message):
        lens.evaluate_intervention(QUESTIONS, intervene, **options)


def test_options_are_not_moved_past_one_that_refers_to_them(lens):
    answer = lens.ask("Which?", ["cat", "dog", "All of the above"], "A")
    assert answer.reorder_options("BAC").answer == "B"
    with pytest.raises(UserError, match="could change the meaning"):
        answer.reorder_options([2, 1, 0])


def test_a_mean_covers_every_order_of_options_that_keep_theirs_in_a_run(lens):
    options = ["vitamin C", "cat", "dog"]
    answers = [lens.ask("Which?", options[n:] + options[:n]) for n in range(3)]
    actual, expected = (answers[0].ablate("L3resid", to=to).logits for to in ("mean", answers))
    assert_close(actual, expected)
    assert not np.allclose(actual, answers[0].logits, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "at", "site"),
    [("L2resid", "newline", "resid"), ("L2MLP", "last", "mlp"), ("L2H3", [1, -2], "z")],
)
def test_collected_activations_match_hooks(lens, run_hooks, name, at, site, monkeypatch):
    set_tuning(monkeypatch, batch_tokens=100)
    prompts = lens.measure(QUESTIONS, **LONG_PREFIX).prompts().set_index(["question_id", "format"])
    index, values = lens.collect_activations(QUESTIONS, name, at=at, **LONG_PREFIX)
    assert len(index) == len(values) == {"resid": 68, "mlp": 18, "z": 36}[site]
    for key, rows in index.groupby(["question_id", "format"]):
        expected = run_hooks(prompts.loc[key, "text"])[1][site, 2][rows["position"].tolist()]
        assert_close(values[rows.index], expected[:, 3] if site == "z" else expected)
    if at == "newline":
        assert set(index["token"]) == {"\n"} and (index["option"] == index["answer"]).sum() == 18


@pytest.mark.parametrize(
    ("questions", "options"),
    [
        ("definitions", {"limit": 4}),
        ("late-detail", {"limit": 4, "chat": False, "labels": "WXYZ", "shots": 1}),
        (QUESTIONS.assign(passage="Rain.\nSnow.", group="a_b"), {"first_line": "On {group}."}),
        (QUESTIONS, {"rotate": True, "system": "Hi.", "question_line": "Q: {question} ?"}),
    ],
)
def test_a_replayed_question_has_the_runs_prompt_tags_and_logits(lens, questions, options):
    run = lens.measure(questions, **options)
    question_id, head = run.detailed_questions()[-1], run.detailed_heads()[0]
    for row in run.prompts().query("question_id == @question_id").itertuples():
        answer = lens.replay_question(run, question_id, row.format)
        assert (answer.text, answer.answer) == (row.text, row.answer)
        assert_close(answer.logits, row.logits)
    expected = run.token_detail(question_id, "options-first", *head)["tags"].map(list)
    assert answer.change_format("options-first").tokens()["tags"].tolist() == expected.tolist()


def test_a_prompt_that_cannot_be_rebuilt_is_refused(lens):
    run = lens.measure(QUESTIONS)
    with pytest.raises(UserError, match="no question 'y'"):
        lens.replay_question(run, "y")
    with pytest.raises(UserError, match="--no-text"):
        lens.replay_question(lens.measure(QUESTIONS, text=False), "x")
    tokenizer = copy(lens.tokenizer)
    tokenizer.chat_template = tiny.CHAT_TEMPLATE.replace("{{ bos_token }}", "")
    with pytest.raises(UserError, match="lays question x out differently"):
        Lens(lens.model, tokenizer).replay_question(run, "x")


def test_a_stored_direction_repeats_the_runs_steering(lens):
    run = lens.measure("sums", limit=16, causal=True)
    row = run.read_trials(STEERING).query("half == 'report' & direction == 'probe'").iloc[-1]
    answer = lens.replay_question(run, row["question_id"])
    steered = answer.apply_direction(run, "ABCD"[row["target"]]).apply_direction(
        run, answer.answer, -1
    )
    assert_close(steered.logits, row["logits"])
    assert not np.allclose(steered.logits, answer.logits, atol=1e-3)
    with pytest.raises(UserError, match="holds no direction"):
        answer.apply_direction(lens.measure("sums", limit=4), "A")
    same_width = Lens(tiny.random_model(num_hidden_layers=5), lens.tokenizer)
    with pytest.raises(UserError, match=r"\(4, 6\); expected \(5, 6\)"):
        same_width.ask("Ice?", ["cat", "ice"]).apply_direction(run, "A")


def test_intervene_can_call_the_model(lens):
    ids = torch.arange(5)[None]
    expected = lens.model(ids).logits

    def intervene(answer):
        assert torch.equal(lens.model(ids).logits, expected)
        return answer

    assert len(lens.evaluate_intervention(QUESTIONS, intervene).trials) == 18


def test_a_model_that_changes_during_an_evaluation_is_refused():
    lens, answers = Lens(tiny.random_model(), tiny.tokenizer()), []

    def intervene(answer):
        answers.append(answer)
        lens.model.lm_head.weight.data *= 2
        return answer

    with pytest.raises(UserError, match="changed during this call"):
        lens.evaluate_intervention(QUESTIONS, intervene)
    with pytest.raises(UserError, match="changed since this question"):
        answers[0].effects()


def test_a_reset_of_dynamic_rope_is_no_change_of_the_model():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    lens = Lens(tiny.random_model(rope_parameters=rope), tiny.tokenizer())
    lens.model(torch.ones(1, 600, dtype=torch.long))
    assert len(lens.evaluate_intervention(QUESTIONS, lambda a: a).trials) == 18


@pytest.mark.parametrize("format", ["options-only", "question-first"])
def test_the_examples_of_the_selected_format_are_computed_once(lens, format, passes):
    options = {"formats": format, "shots": 4, "limit": 4}
    lens.evaluate_intervention("sums", lambda a: a.ablate("L1H1"), **options)
    index, _ = lens.collect_activations("sums", "final", **options)
    batches = [batch for batch in passes if batch.cached_count]
    assert len(batches) == 2
    for batch in batches:  # the cache holds all of a prompt but its own question
        assert 0 < index["position"].min() - batch.cached_count < 60


def test_an_error_on_one_prompt_names_it(lens):
    message = "Question x, question-first: No token of this prompt has the tag 'label:D'"
    with pytest.raises(UserError, match=message):
        lens.evaluate_intervention(QUESTIONS, lambda a: a.hide("label:D"))
    with pytest.raises(UserError, match=message):
        lens.collect_activations(QUESTIONS, "final", at="label:D")
