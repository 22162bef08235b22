"""The documented API of `precompute`, on a tiny random model."""

import pandas as pd
import pytest
import torch

from mcqa_core.charts.patching import draw_token_patching
from precompute import Lens
from tests import tiny

OPTIONS = ["cat", "dog", "red", "blue"]


@pytest.fixture(scope="module")
def lens(llama):
    return Lens.load(str(llama), precision="fp32", device="cpu", revision=None, adapter=None)


@pytest.fixture(scope="module")
def answer(lens):
    return lens.ask(
        question="Which is a dog?",
        options=OPTIONS,
        answer="B",
        format="options-first",
        passage="Hi",
    )


@pytest.fixture(scope="module")
def source(lens):
    return lens.ask_both("Which is a red cat?", OPTIONS)["options-first"]


def test_a_lens_takes_a_model_and_prompt_options(lens):
    wrapped = Lens(model=tiny.random_model(), tokenizer=tiny.tokenizer(), chat=False, labels="WXYZ")
    assert "W) cat" in wrapped.ask("Which?", OPTIONS).text and wrapped.labels == tuple("WXYZ")
    assert (lens.name, lens.shape) == ("tiny-llama", (4, 6))
    assert lens.model.config.vocab_size >= len(lens.tokenizer)


def test_an_answer_describes_its_prompt_and_logits(answer):
    assert answer.text.index("Hi") < answer.text.index("cat") < answer.text.index("Which is a dog")
    assert (answer.format, list(answer.options), answer.answer) == ("options-first", OPTIONS, "B")
    assert answer.predicted == answer.logits.idxmax() == answer.probabilities.idxmax()
    assert answer.probabilities.sum() == pytest.approx(1) and 0 < answer.label_probability < 1
    assert answer.centred_logit == pytest.approx(answer.logits["B"] - answer.logits.mean())
    assert not answer.interventions


def test_an_answers_frames_have_their_columns(answer, source):
    token_count = len(answer.tokens())
    for frame, columns, row_count in [
        (answer.effects(), "layer head effect", 24),
        (answer.mlp_effects(), "layer effect", 4),
        (answer.logit_lens(), "layer label logit", 16),
        (answer.tokens(), "token tags", token_count),
        (answer.token_detail(layer=1, head=2), "token tags attention effect", token_count),
        (answer.patch_each_head(source=source, at="last"), "layer head change", 24),
    ]:
        assert set(columns.split()) <= set(frame) and len(frame) == row_count
    assert answer.activation(name="L1resid", at="all").shape == (token_count, 48)


def test_each_intervention_changes_the_logits(answer, source):
    names = ["L1H2", "L2MLP"]
    ablated = answer.ablate(*names, to="zero", at="last")
    patched = answer.patch(*names, source=source, at="last")
    steered = answer.steer(vector=torch.ones(48), layer=1, at="last", scale=2)
    hidden = answer.hide(tag="question", from_="all", layers=range(2))
    for edited in (ablated, patched, steered, hidden):
        assert edited.interventions and (edited.logits != answer.logits).any()
    assert not ablated.activation("L1H2").any()
    assert torch.allclose(patched.activation("L1H2"), source.activation("L1H2"), atol=1e-5)


def test_measure_takes_a_domain_or_a_frame(lens, tmp_path):
    run = lens.measure(questions="definitions", limit=8, diagnose=True)
    assert run.path is None and len(run.questions()) == len(run.get_diagnosis()) == 8
    assert run.save(tmp_path).exists()
    frame = pd.DataFrame(tiny.crossed_rows(4))
    run = lens.measure(frame, causal=True, circuit=True, circuit_limit=4, out=tmp_path)
    assert run.path.parent == tmp_path and len(run.probe()) and len(run.faithfulness())


def test_patching_each_token_draws_a_heat_map(answer):
    changes = answer.patch_each_token(source=answer.reorder_options("BACD"), at="all")
    assert list(changes) == ["layer", "position", "token", "change"]
    heat_map = draw_token_patching(changes)
    assert heat_map.data["3"].iloc[-1] == changes["change"].iloc[-1] != 0


def test_further_component_names_have_their_widths(answer):
    names = ["L1H2q", "L1H2k", "L1H2v", "L1attn", "final"]
    assert [answer.activation(name).shape[1] for name in names] == [32, 32, 32, 48, 48]


def test_the_calls_over_many_questions_agree_with_a_run(lens):
    run = lens.measure("sums", limit=16, causal=True, shots=0, rotate=False)
    result = lens.evaluate_intervention(
        "sums", intervene=lambda answer: answer.ablate("L1H2"), formats=["options-first"], limit=16
    )
    trial_columns = "question_id format set_id group answer clean_predicted predicted logit_change"
    summary_columns = "format questions accuracy_before accuracy_after change low high logit_change"
    assert list(result.trials) == trial_columns.split()
    assert list(result.summary) == [*summary_columns.split(), "logit_low", "logit_high"]
    index, tensor = lens.collect_activations("sums", name="L2resid", at="newline", limit=16)
    assert len(index) == len(tensor) == 16 * 2 * 4 and set(index["option"]) == set("ABCD")
    trial = result.trials.iloc[0]
    replayed = lens.replay_question(run, question_id=trial["question_id"], format="options-first")
    assert replayed.question_id == trial["question_id"]
    assert replayed.predicted == trial["clean_predicted"]
    clean = replayed.change_format("question-first")
    assert (clean.apply_direction(run, option="A", scale=2).logits != clean.logits).any()
