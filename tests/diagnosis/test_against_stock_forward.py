"""Each reading of `--diagnose`, against one prompt at a time through the model's own forward."""

import numpy as np
import pytest
import torch

from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.questions.references import reordered
from mcqa_core.store.diagnosis_schema import CLOZE, PROBE, ROTATIONS
from precompute.lens import Lens
from precompute.passes.attribution.leading_heads import compute_question_weights
from precompute.passes.diagnosis.probe import Folds
from tests import reference, tiny
from tests.running import measure_run, set_tuning

OPTION_LISTS = [
    ["cat", "old house"],
    ["cat dog", "cat", "cat dog tree"],
    ["red", "blue", "ice <|end|>", "stone"],
    ["river", "bread", "tree", "None of the above"],
    ["dog", "red", "A is better than B here", "ice"],
    tiny.WORDS[:7],
]


def generate_rows(count):
    for index in range(count):
        options = OPTION_LISTS[index % len(OPTION_LISTS)]
        yield {
            "question": f"Which is word {index}?",
            "options": [f"{options[0]} {index}", *options[1:]],
            "answer": "ABCDEFG"[(index + index // 6) % len(options)],
            "passage": "The old house is red." if index % 5 == 0 else None,
        }


@pytest.fixture(scope="module")
def question_file(tmp_path_factory):
    return tiny.write_questions(tmp_path_factory.mktemp("mixed") / "q.jsonl", generate_rows(24))


@pytest.fixture(scope="module", params=[0, 5], ids=["zero-shot", "few-shot"])
def measured(request, llama, question_file, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        set_tuning(patch, batch_tokens=400)
        output_directory = tmp_path_factory.mktemp("results")
        options = {"diagnose": True, "shots": request.param}
        return *measure_run(llama, question_file, output_directory, **options), reference.load(
            llama
        )


@torch.no_grad()
def compute_log_likelihood(model, context, option):
    context_ids, ids = (
        tiny.tokenizer().encode(text, split_special_tokens=True)
        for text in (context, f"{context} {option}")
    )
    log_probabilities = model(torch.tensor([ids])).logits[0].log_softmax(dim=-1)
    return sum(log_probabilities[i - 1, ids[i]].item() for i in range(len(context_ids), len(ids)))


def format_cloze(question):
    passage = f"{question.passage}\n" if question.passage else ""
    return f"{passage}Question: {question.text}\nAnswer:"


def test_cloze_log_likelihoods(measured):
    job, run, model = measured
    stored = run.read_table(CLOZE).set_index("question_id")
    assert len(stored) == len(job.dataset.questions)
    for question in job.dataset.questions:
        examples = [f"{format_cloze(q)} {q.options[q.answer]}" for q in question.examples]
        context = "\n\n".join([*examples, format_cloze(question)])
        expected = np.array([compute_log_likelihood(model, context, o) for o in question.options])
        row = stored.loc[question.id]
        assert row["log_likelihoods"] == pytest.approx(expected, abs=1e-3)
        lengths = [*map(len, question.options)]
        assert row["per_character"] == pytest.approx(expected / lengths, abs=1e-3)


@pytest.mark.parametrize("family", ["gemma2", "granite", "cohere2", "qwen3_5_text", "gemma4_text"])
def test_cloze_applies_the_logit_cap_and_scale(family, question_file):
    model = tiny.random_model(family)
    model.set_attn_implementation("eager")
    run = Lens(model, tiny.tokenizer()).measure(question_file, limit=1, diagnose=True)
    (question,) = run.questions().fillna("").rename(columns={"question": "text"}).itertuples()
    expected = [compute_log_likelihood(model, format_cloze(question), o) for o in question.options]
    assert run.read_table(CLOZE)["log_likelihoods"][0] == pytest.approx(expected, abs=1e-3)


@torch.no_grad()
def run_order(job, model, question, order):
    """The label logits, and the residual at each option's last two tokens [option, layer, dim]."""
    prompt = job.encoder.encode(reordered(question, list(order)), QUESTION_FIRST)
    output = model(torch.tensor(prompt.ids[None]), output_hidden_states=True)
    resid = torch.cat(output.hidden_states[:-1]).numpy()
    sites = [resid[:, end - 1 : end + 1].reshape(len(resid), -1) for end in prompt.newline_indices]
    return output.logits[0, -1, job.label_tokens[: len(order)]].numpy(), np.array(sites)


def test_rotations_and_the_cross_fitted_probe(measured):
    job, run, model = measured
    questions, folds = job.main_input.questions, Folds.draw(job.main_input.questions, seed=0)
    rotations, picks = run.read_table(ROTATIONS), run.get_diagnosis().set_index("question_id")
    contrasts, features = {}, {}
    for question in questions:
        rows = rotations[rotations["question_id"] == question.id]
        log_probabilities, sites = [], []
        for order, actual in zip(rows["option_order"], rows["logits"], strict=True):
            logits, resid = run_order(job, model, question, order)
            assert actual == pytest.approx(logits, abs=1e-3)
            log_probabilities.append((logits - np.logaddexp.reduce(logits))[np.argsort(order)])
            sites.append(resid[np.argsort(order)])
        best = np.mean(log_probabilities, axis=0).argmax()
        assert picks["rotation_pick"][question.id] == "ABCDEFG"[best]
        wrong_mean = np.delete(sites[0], question.answer, axis=0).mean(axis=0)
        contrasts[question] = sites[0][question.answer] - wrong_mean
        features[question] = np.mean(sites, axis=0)

    members = [[q for q in questions if folds.by_set[q.set_id] == fold] for fold in range(4)]
    directions = [
        sum(compute_question_weights(fold)[q.id] * contrasts[q] for q in fold) for fold in members
    ]

    def score_options(question, *excluded_folds):
        excluded = {folds.by_set[question.set_id], *excluded_folds}
        direction = sum(d for fold, d in enumerate(directions) if fold not in excluded)
        return np.sum(features[question] * direction, axis=-1)

    stored = run.read_table(PROBE).set_index("question_id")
    for fold, held_out in enumerate(members):
        scores = {q: score_options(q, fold) for q in questions if q not in held_out}
        wins = sum(np.sign(s[q.answer] - s).sum(axis=0) for q, s in scores.items())
        for question in held_out:
            layer, actual = stored.loc[question.id]
            # In layer 0, options that end in the same token tie up to rounding.
            assert wins[layer] >= wins[1:].max()
            assert actual == pytest.approx(score_options(question)[:, layer], rel=1e-3, abs=1e-2)


def test_options_rotate_only_where_their_meaning_allows(measured):
    _, run, _ = measured
    orders = run.read_table(ROTATIONS).groupby("question_id")["option_order"].agg(list)
    for question in run.questions().itertuples():
        actual = np.array(orders[question.question_id]).tolist()
        if "None of the above" in question.options:
            assert actual == [[0, 1, 2, 3], [1, 2, 0, 3], [2, 0, 1, 3]]
        elif "A is better than B here" in question.options:
            assert actual == [[0, 1, 2, 3]]
        else:
            indices = range(question.n_options)
            assert actual == [np.roll(indices, -shift).tolist() for shift in indices]
