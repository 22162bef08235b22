"""A run of an evaluation log says how it differs from the log, and how often they agree."""

import pytest

from mcqa_core import catalog
from mcqa_core.analysis.outcomes import find_questions
from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.reports.logged_answers import describe_log_agreement
from precompute.jobs.logs import format_prompt_diff
from precompute.jobs.summary import print_summary
from tests.logs.test_reading import FIXTURES, ITEMS, write_edited
from tests.pages.visiting import visit
from tests.running import create_job, measure_run, read_stored_rows, run_command


def test_the_differences_are_printed_without_the_model(llama, capsys):
    path = FIXTURES / "harness_cloze.jsonl"
    assert not run_command("run", "--model", llama, "--questions", path, "--dry-run")
    messages = capsys.readouterr().err
    assert "the likeliest option text (cloze scoring); this run takes the label" in messages
    assert "differs from question-first in 4 of 4 questions" in messages
    assert "- Question: Which of these is a metal?" in messages
    assert "+ B) iron" in messages


def test_the_logs_own_wording_has_no_difference(llama, tmp_path):
    def remove_examples(rows):
        for request in (request for row in rows for request in row["arguments"].values()):
            request["arg_0"] = request["arg_0"].rpartition("\n\n")[2]

    path = write_edited("harness_labels.jsonl", tmp_path, remove_examples)
    style = {"first_line": "", "option_line": "{label}. {option}", "answer_cue": "Answer:"}
    job = create_job(llama, path, tmp_path, chat=False, **style)
    assert "in 0 of 4 questions" in job.dataset.notes[-1]
    assert not format_prompt_diff(job.dataset, job.encoder)


def test_a_diagnosed_run_compares_its_cloze_picks_with_the_log(llama, tmp_path):
    _, run = measure_run(llama, FIXTURES / "harness_cloze.jsonl", tmp_path, diagnose=True)
    logged = run.get_logged_answers().query("source == 'acc'")["logged"].tolist()
    picks = run.get_diagnosis()["cloze_pick"].tolist()
    count = sum(a == b for a, b in zip(logged, picks, strict=True))
    assert f"Cloze agrees with it on {count}," in describe_log_agreement(run)


def test_sample_ids_that_are_text_stay_out_of_a_no_text_file(llama, tmp_path):
    _, run = measure_run(llama, FIXTURES / "inspect_listed.eval", tmp_path, text=False)
    assert any("'includes' are omitted" in note for note in run.record.notes)
    stored = repr(read_stored_rows(run.path)) + run.record.model_dump_json()
    assert not [item["question"] for item in ITEMS if item["question"] in stored]


def test_a_logs_reasoning_is_refused_under_other_labels(llama, tmp_path):
    arguments = llama, FIXTURES / "inspect_epochs.eval", tmp_path
    with pytest.raises(UserError, match="Omit --labels, or"):
        create_job(*arguments, labels="DCBA")
    assert create_job(*arguments, labels="DCBA", column={"reasoning": ""})


def test_agreement_is_counted_on_the_given_order(llama, tmp_path, monkeypatch, capsys):
    path = FIXTURES / "harness_filters.jsonl"
    options = {"rotate": True, "text": False, "column": {"reasoning": ""}}
    _, run = measure_run(llama, path, tmp_path, **options)
    prompts = run.prompts().set_index(["format", "question_id"])["predicted"][QUESTION_FIRST]
    logged = ["ABCD"[item["options"][::-1].index(item["picked"])] for item in ITEMS]
    agreements = [prompts[str(index)] == label for index, label in enumerate(logged)]
    strict, flexible = run.summarize_log_agreement().to_dict("records")
    assert (flexible["n"], flexible["logged_accuracy"], strict["unanswered"]) == (4, 0.5, 1)
    assert flexible["agreement"] == pytest.approx(sum(agreements) / 4)
    pair_count = sum(prompts[str(index)] == label for index in range(4) for label in logged)
    assert flexible["chance"] == pytest.approx(pair_count / 16)
    expected_ids = [str(index) for index in range(4) if index == 2 or not agreements[index]]
    assert [*find_questions(run, show="log")["question_id"]] == expected_ids
    assert "metal" not in repr(read_stored_rows(run.path))

    print_summary(run)
    sentence = f"agrees with the log (flexible-extract) on {sum(agreements)} of 4"
    assert sentence in " ".join(capsys.readouterr().out.split())
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(tmp_path))
    monkeypatch.setattr(catalog, "SHIPPED", tmp_path / "none")
    assert sentence in visit("overview")
    page = visit("questions", show="log", question="2")
    assert "The log has no option (strict-match) and B (flexible-extract)." in page
