"""A model that answers every question, with one known fault; and a random model."""

import pandas as pd
import pytest
import torch

from mcqa_core.diagnosis.summaries import summarize_readings, summarize_recovery
from mcqa_core.reports.diagnosis import describe_errors, describe_recovery
from precompute.lens import Lens
from tests import reference, tiny
from tests.causal import built

QUESTIONS = pd.DataFrame(built.generate_rows(16))


@pytest.fixture
def model(tmp_path):
    return reference.load(built.save_model("match", tmp_path)).requires_grad_(False)


def diagnose(model, questions=QUESTIONS, **options):
    return Lens(model, built.create_tokenizer()).measure(questions, diagnose=True, **options)


def test_without_a_fault_nothing_has_a_cause(model):
    run = diagnose(model)
    rows = run.get_diagnosis()
    assert (
        rows[["label_pick", "rotation_pick", "probe_pick"]]
        .eq(rows["answer"], axis=0)
        .all(axis=None)
    )
    assert rows["cause"].isna().all() and not rows["recoverable"].any()
    assert describe_errors(run) == "Of 64 answers under question-first, none is wrong."


@pytest.mark.parametrize("options", [{}, {"rotate": True, "text": False}])
def test_a_bias_added_to_one_label_is_label_bias_and_recoverable(model, options):
    model.lm_head.weight[built.create_tokenizer().convert_tokens_to_ids("B"), built.ONE] += 10
    run = diagnose(model, **options)
    rows = run.get_diagnosis()
    wrong = rows.query("answer != 'B'")
    assert len(rows) == 64 and set(rows["label_pick"]) == {"B"}
    assert set(wrong["cause"]) == {"label bias"} and wrong["recoverable"].all()
    assert summarize_readings(run).set_index("reading")["value"]["Mean over rotations"] == 0.75


def test_a_model_that_cannot_see_the_question_has_no_knowledge(model):
    model.model.layers[0].self_attn.o_proj.weight[built.ASKED] = 0
    # Its favourite words win in every rotation, as a misconception's would.
    embedding = model.model.embed_tokens.weight
    embedding[:, built.FEATURE] = torch.linspace(0, 1, len(embedding))
    run = diagnose(model)
    wrong = run.get_diagnosis().dropna(subset="cause")
    assert len(wrong) == 48 and wrong["rotation_pick"].equals(wrong["label_pick"])
    assert set(wrong["cause"]) == {"no knowledge"}
    assert "not clearly above chance" in describe_recovery(run)


def test_wrong_keys_are_misconceptions_and_the_other_readings_give_the_true_key(model):
    true_keys = QUESTIONS["answer"][::7]
    questions = QUESTIONS.assign(id=QUESTIONS.index)
    questions.loc[true_keys.index, "answer"] = true_keys.map(dict(zip("ABCD", "BCDA", strict=True)))
    wrong = diagnose(model, questions).get_diagnosis().dropna(subset="cause")
    assert set(wrong["cause"]) == {"misconception"} and not wrong["recoverable"].any()
    for column in ("rotation_pick", "probe_pick"):
        assert wrong.set_index(wrong["question_id"].astype(int))[column].to_dict() == dict(
            true_keys
        )


def test_a_random_model_shows_no_knowledge_above_chance():
    # Each question has its own options, so a probe that saw its key could memorize it.
    questions = pd.DataFrame(
        {"question": "Which?", "options": [f"{index}{x}" for x in "wxyz"], "answer": "ABCD"[key]}
        for index, key in enumerate(pd.Series(range(160)).sample(frac=1, random_state=0) % 4)
    )
    run = Lens(tiny.random_model(), tiny.tokenizer()).measure(questions, diagnose=True)
    assert summarize_readings(run)["accuracy"].max() < 0.35
    excess = summarize_recovery(run).set_index("measure").loc["excess"]
    assert excess["low"] < 0 < excess["high"]
