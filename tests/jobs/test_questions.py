"""Passages, few-shot examples and rotations, through a whole run."""

from collections import Counter

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from mcqa_core.analysis.rotations import right_in_all_rotations
from mcqa_core.catalog import read_catalog
from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import FORMATS
from mcqa_core.prompts.layout import lay_out
from precompute.engine import forward, self_check
from tests.running import create_job, measure_run, set_tuning

WORDS = ["cat", "dog", "hen", "cow", "fox", "owl", "pig", "ant", "bee", "elk", "yak", "ram"]


@pytest.fixture
def quiz(tmp_path):
    """Twelve questions, which alternate between two passages and two groups."""
    passages = [("Rain falls. " * 6, "wet"), ("Snow melts. " * 6, "cold")] * 6
    rows = [
        f"{passage},Is it {word}?,{word},up,down,{answer},{group}\n"
        for (passage, group), word, answer in zip(passages, WORDS, "ABC" * 4, strict=True)
    ]
    path = tmp_path / "quiz.csv"
    path.write_text("passage,question,A,B,C,answer,subject\n" + "".join(rows))
    return path


@pytest.fixture
def token_counts(monkeypatch):
    """The number of tokens that each pass computes, in batches of about one question."""
    set_tuning(monkeypatch, batch_tokens=30)
    counts, original_init = [], forward._ForwardPass.__init__

    def record_token_count(self, decoder, batch, *arguments):
        counts.append(batch.uncached_count)
        original_init(self, decoder, batch, *arguments)

    monkeypatch.setattr(forward._ForwardPass, "__init__", record_token_count)
    monkeypatch.setattr(self_check, "_compare_passes", lambda *_: None)
    return counts


def count_distinct_tokens(job):
    prompts = [job.encoder.encode(q, f).ids for q in job.dataset.questions for f in FORMATS]
    return len({tuple(ids[: end + 1]) for ids in prompts for end in range(len(ids))})


def test_a_passage_is_computed_once_tagged_and_stored(llama, quiz, tmp_path, token_counts):
    job, run = measure_run(llama, quiz, tmp_path, first_line="", chat=False)
    assert len(token_counts) == 2
    assert sum(token_counts) <= count_distinct_tokens(job) + 1  # both batches may open with BOS
    assert "passage" in set(run.tag_attention("options-first")["tag"])
    assert set(run.questions()["passage"].str[:4]) == {"Rain", "Snow"}
    assert measure_run(llama, quiz, tmp_path, text=False)[1].questions()["passage"].isna().all()


def test_examples_are_computed_once_and_give_the_stock_logits(llama, quiz, tmp_path, token_counts):
    options = {"shots": 3, "first_line": "On {group}.", "column": {"passage": ""}, "chat": False}
    job, run = measure_run(
        llama, quiz, tmp_path, question_line="Q: {question}" + " and so on" * 12, **options
    )
    assert len(run.questions()) == 12 - 2 * 3
    assert sum(token_counts) < 1.5 * count_distinct_tokens(job)
    model, prompts = AutoModelForCausalLM.from_pretrained(llama), run.prompts()
    for question in job.dataset.questions[:2]:
        for row in prompts[prompts["question_id"] == question.id].itertuples():
            prompt = job.encoder.encode(question, row.format)
            assert ("examples",) in prompt.tags and row.text.startswith(f"On {question.group}.\n")
            with torch.no_grad():
                stock = model(torch.tensor(prompt.ids)[None]).logits[0, -1, job.label_tokens]
            np.testing.assert_allclose(row.logits, stock, atol=1e-3)


def test_a_domain_asks_the_same_questions_with_examples(llama, tmp_path):
    plain, few_shot = (
        create_job(llama, None, tmp_path, domain="sums", limit=8, shots=n) for n in (0, 2)
    )
    assert [q.text for q in few_shot.dataset.questions] == [q.text for q in plain.dataset.questions]
    assert {len(q.examples) for q in few_shot.dataset.questions} == {2}


def test_an_item_counts_only_if_all_its_rotations_are_right(llama, quiz, tmp_path):
    _, run = measure_run(llama, quiz, tmp_path, rotate=True, limit=4)
    questions = run.questions()
    assert questions.groupby("item_id")["answer"].sum().map(sorted).tolist() == [[*"ABC"]] * 4
    assert questions["set_id"].nunique() == 4
    assert right_in_all_rotations(run)["n"].tolist() == [4] * 3


def test_runs_that_differ_only_in_their_prompt_differ_in_name(llama, quiz, tmp_path):
    changes = [{}, {"shots": 2}, {"rotate": True}, {"labels": "XYZ"}, {"chat": False}]
    changes += [{"first_line": "Hi."}, {"first_line": "Ho."}, {"system": "Hi."}]
    assert len({create_job(llama, quiz, tmp_path, **change).name for change in changes}) == 8
    for change in changes[:2]:
        measure_run(llama, quiz, tmp_path, limit=2, **change)
    rows = sorted(read_catalog(tmp_path).accuracy()["model"])
    assert rows[1] == f"{rows[0]} · 2-shot"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots_from": "dev.csv"}, "--shots 5"),
        ({"shots": -1}, "--shots must be 0 or more"),
        ({"question_line": "Q:"}, "needs {question}"),
        ({"first_line": "{topic}"}, "no field {topic}"),
        ({"dataset": "zoo/quiz"}, "Give either"),
    ],
)
def test_options_that_cannot_work_are_refused(llama, quiz, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        create_job(llama, quiz, tmp_path, **options)


def test_each_prompt_is_tokenized_once(llama, crossed_file, tmp_path, monkeypatch):
    layout_counts = Counter()

    def count_layouts(question, formats, *rest):
        layout_counts.update((question.id, format) for format in formats)
        return lay_out(question, formats, *rest)

    monkeypatch.setattr("precompute.tokenizing.lay_out", count_layouts)
    measure_run(llama, crossed_file, tmp_path)
    assert list(layout_counts.values()) == [1] * 24 * 3
