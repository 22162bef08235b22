"""Logs that lm-evaluation-harness and Inspect wrote from `items.json`, with scripted models."""

import json
from pathlib import Path
from zipfile import ZipFile

import pytest

from mcqa_core.errors import UserError
from mcqa_core.questions.files import load_file
from mcqa_core.questions.reading.logs.inspect import read_archive
from mcqa_core.questions.reading.logs.options import find_listed_options
from mcqa_core.questions.reading.logs.samples import extract_reasoning

FIXTURES = Path(__file__).parent / "fixtures"
ITEMS = json.loads((FIXTURES / "items.json").read_text())
PICKED, THOUGHTS = ([item[name] for item in ITEMS] for name in ("picked", "thought"))
LONGEST = [max(item["options"], key=len) for item in ITEMS]


def load_log(path, answer_is=None, **columns):
    return load_file(FIXTURES / path, limit=None, seed=0, columns=columns, answer_is=answer_is)


def list_logged_texts(dataset):
    texts = {}
    for question in dataset.questions:
        for source, option in question.logged_answers:
            texts.setdefault(source, []).append(
                None if option is None else question.options[option]
            )
    return texts


def write_edited(name, directory, edit):
    """`edit` changes the list of a log's JSON values in place."""
    text = (FIXTURES / name).read_text()
    rows = [*map(json.loads, text.splitlines() if name.endswith(".jsonl") else [text])]
    edit(rows)
    (directory / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return directory / name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("harness_cloze.jsonl", {"acc": PICKED, "acc_norm": LONGEST, "acc_mutual_info": PICKED}),
        ("harness_labels.jsonl", {"acc": PICKED}),
        ("harness_passage.jsonl", {"acc": PICKED}),
        (
            "harness_filters.jsonl",
            {"strict-match": ["iron", "1", None, "bat"], "flexible-extract": PICKED},
        ),
        (
            "harness_chat_api.jsonl",
            {"strict-match": ["iron", "1", None, "bat"], "flexible-extract": PICKED},
        ),
        ("inspect_plain.json", {"choice": PICKED}),
        ("inspect_epochs.eval", {"choice, epoch 1": PICKED, "choice, epoch 2": PICKED}),
        ("inspect_thinking.eval", {"choice": ["iron", "1", None, "bat"]}),
    ],
)
def test_a_log_gives_its_questions_keys_and_answers(name, expected):
    dataset = load_log(name)
    assert list_logged_texts(dataset) == expected
    for question, item in zip(dataset.questions, ITEMS, strict=True):
        assert (question.text, question.options[question.answer]) == (
            item["question"],
            item["right"],
        )
        assert sorted(question.options) == sorted(item["options"])
        assert question.passage == (item["thought"] if "passage" in name else None)
        assert question.group == (
            item["subject"] if "labels" in name or "inspect" in name else None
        )


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("harness_filters.jsonl", "({}) {}"),
        ("inspect_plain.json", "{}) {}"),
        ("inspect_epochs.eval", "{}) {}"),
    ],
)
def test_shuffled_options_have_the_order_that_the_model_saw(name, line):
    dataset = load_log(name)
    assert [[*q.options] for q in dataset.questions] != [item["options"] for item in ITEMS]
    for question in dataset.questions:
        assert (
            "\n".join(map(line.format, "ABCD", question.options, strict=True))
            in dataset.log.prompts[question.id]
        )


@pytest.mark.parametrize(
    "name", ["harness_filters.jsonl", "inspect_epochs.eval", "inspect_thinking.eval"]
)
def test_a_response_gives_the_reasoning_without_its_answer(name):
    reasonings = [question.reasoning[0] for question in load_log(name).questions]
    expected = [*THOUGHTS]
    expected[2] += " So I pick (B)" * ("harness" in name)
    assert [item.text for item in reasonings] == expected
    assert [item.is_truncated for item in reasonings] == [False, False, "thinking" in name, False]
    assert not load_log(name, reasoning="").questions[0].reasoning


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("ANSWER: B", ""),
        ("B. It melts in the sun.", ""),
        (" B\n\nIt melts in the sun.", ""),
        ("ANSWER: B\nIt melts in the sun.", ""),
        ("It melts. So the answer is **B**.", "It melts."),
        ("The answer is A? No, it melts.\nAnswer: $B$", "The answer is A? No, it melts."),
        ("It melts. The answer is B because it is warm.", "It melts."),
        ("It is warm. The answer is a liquid.", "It is warm. The answer is a liquid."),
        ("**B**. It melts in the sun.", ""),
        ("B, because it melts in the sun.", ""),
        ("A, B and C do not melt.", "A, B and C do not melt."),
        ("It melts.\n\\boxed{B}", "It melts."),
        ("It melts.\n**Answer**: B", "It melts."),
        ("It melts. The correct option is (B).", "It melts."),
        ("It melts. The answer is \\boxed{B}", "It melts."),
        ("<think>\nHmm.\n</think>\nIt melts. ANSWER: B", "Hmm."),
    ],
)
def test_reasoning_ends_before_the_stated_answer(response, expected):
    assert extract_reasoning(response) == expected


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("A. yes\nB. no\nAnswer: A\n\nQ\nA. no\nB. yes\nAnswer:", ["no", "yes"]),
        ("Q\n(A) no (B) no way (C) yes\nA:", ["no", "no way", "yes"]),
        ("Q\nA. two\nlines\nB. A yes<|im_end|>", ["two\nlines", "A yes"]),
        ("Q\nA. yes\nB. no\nC. reworded\nAnswer:", []),
        ("A. yes\nB. no\nAnswer: A\n\nQ\nA. reworded\nB. yes\nAnswer:", []),
    ],
)
def test_the_listed_options_are_the_prompts_last_whole_list(prompt, expected):
    candidates = ["yes", "no", "no way", "two\nlines", "two", "A yes"]
    assert find_listed_options(prompt, candidates) == expected


def test_logged_answers_follow_their_options_in_our_own_shuffle(tmp_path):
    def put_key_first(rows):
        for row, item in zip(rows, ITEMS, strict=True):
            row.update(target="0", acc=float(item["picked"] == item["options"][0]))

    dataset = load_log(write_edited("harness_passage.jsonl", tmp_path, put_key_first))
    assert len({question.answer for question in dataset.questions}) == 4
    assert list_logged_texts(dataset) == {"acc": PICKED}


def test_only_a_field_that_the_prompt_shows_is_a_passage(tmp_path):
    def add_fields(rows):
        rows[0]["doc"] |= {"hint": "It is not in the prompt.", "others": ["Which animal can fly?"]}

    path = write_edited("harness_labels.jsonl", tmp_path, add_fields)
    assert load_log(path).questions[0].passage is None
    assert load_log(path, passage="subject").questions[0].passage == "materials"


def test_the_order_of_json_keys_does_not_matter(tmp_path):
    def reverse_requests(rows):
        for row in rows:
            row["arguments"] = dict(reversed(row["arguments"].items()))

    actual = load_log(write_edited("harness_cloze.jsonl", tmp_path, reverse_requests))
    assert actual.questions == load_log("harness_cloze.jsonl").questions


def test_an_older_harness_log_has_lists_and_numbers(tmp_path):
    def convert_rows(rows):
        for row in rows:
            row["arguments"] = [[*request.values()] for request in row["arguments"].values()]
            row["filtered_resps"] = [[float(score), False] for score, _ in row["filtered_resps"]]
            row["target"] = int(row["target"])
            del row["filter"]

    actual = load_log(write_edited("harness_labels.jsonl", tmp_path, convert_rows))
    assert actual.questions == load_log("harness_labels.jsonl").questions


def test_a_target_that_is_an_index_or_an_option_needs_answer_is(tmp_path):
    def keep_hen(rows):
        rows[:] = [rows[1] | {"target": "3"}]
        del rows[0]["acc"]

    path = write_edited("harness_passage.jsonl", tmp_path, keep_hen)
    with pytest.raises(UserError, match="--answer-is index0 or --answer-is text"):
        load_log(path)
    assert [load_log(path, kind).questions[0].answer for kind in ("index0", "text")] == [3, 0]


def test_a_metric_that_contradicts_its_scores_is_omitted(tmp_path):
    path = write_edited("harness_cloze.jsonl", tmp_path, lambda rows: rows[0].update(acc_norm=1))
    assert [*list_logged_texts(dataset := load_log(path))] == ["acc", "acc_mutual_info"]
    assert "'acc_norm' are omitted" in dataset.notes[0]
    assert "in 1 of 4 samples" in dataset.notes[0]


def test_a_generated_answer_is_right_exactly_if_the_log_scores_it_so(tmp_path):
    def edit_responses(rows):
        rows[0].update(filtered_resps=["iron"], exact_match=0.0)
        rows[3].update(filtered_resps=["Option (A)"], exact_match=1.0)

    dataset = load_log(write_edited("harness_filters.jsonl", tmp_path, edit_responses))
    assert list_logged_texts(dataset)["strict-match"] == [None, "1", None, "bat"]


def test_an_unclosed_thinking_block_is_truncated(tmp_path):
    def add_blocks(rows):
        rows[0]["resps"] = [["<think>It shines.</think>(C)"]]
        rows[1]["resps"] = [["<think>A hen has"]]

    dataset = load_log(write_edited("harness_filters.jsonl", tmp_path, add_blocks))
    actual = [question.reasoning[0] for question in dataset.questions[:2]]
    assert actual == [("It shines.", False), ("A hen has", True)]


def test_a_scorer_that_logs_whole_responses_gives_their_stated_answers():
    dataset = load_log("inspect_listed.eval")
    # `includes` finds the target A in the word ANSWER.
    assert list_logged_texts(dataset) == {"match": [PICKED[index] for index in (1, 2, 3, 0)]}


def test_an_inspect_passage_may_be_a_message_or_metadata():
    actual = {question.passage for question in load_log("inspect_listed.eval").questions}
    assert actual == {thought.replace(". ", ".\n") for thought in THOUGHTS}
    assert load_log("inspect_listed.eval", passage="").questions[0].passage is None


def test_few_shot_turns_are_no_passage(tmp_path):
    turns = [("user", "Is ice cold?"), ("assistant", "Yes."), ("user", ITEMS[1]["question"])]
    edit = set_sample(input=[{"role": role, "content": text} for role, text in turns])
    question = load_log(write_edited("inspect_plain.json", tmp_path, edit)).questions[1]
    assert (question.passage, question.text) == (None, ITEMS[1]["question"])


def test_an_unfinished_inspect_log_says_so(tmp_path):
    def cancel_evaluation(logs):
        logs[0]["status"] = "cancelled"
        del logs[0]["samples"][3]["scores"]

    dataset = load_log(write_edited("inspect_plain.json", tmp_path, cancel_evaluation))
    assert list_logged_texts(dataset) == {"choice": PICKED[:3]}
    assert "'cancelled'" in dataset.notes[0]
    assert "1 of the log's 4 samples have no score" in dataset.notes[1]


def test_an_errored_first_epoch_is_skipped(tmp_path):
    log = read_archive((FIXTURES / "inspect_epochs.eval").read_bytes())
    for sample in log["samples"]:
        if sample["epoch"] == 1:
            sample.update(scores={}, output={"choices": []}, events=[], messages=[])
    (tmp_path / "log.json").write_text(json.dumps(log))
    dataset = load_log(tmp_path / "log.json")
    assert list_logged_texts(dataset) == {"choice, epoch 2": PICKED}
    assert [question.reasoning[0].text for question in dataset.questions] == THOUGHTS


def test_a_missing_answer_does_not_name_the_option_none(tmp_path):
    edit = set_sample(choices=["2", "None"], target="A", scores={"choice": {"value": "I"}})
    question = load_log(write_edited("inspect_plain.json", tmp_path, edit)).questions[1]
    assert question.logged_answers == (("choice", None),)


def test_named_options_read_a_harness_log_as_a_plain_file():
    dataset = load_log("harness_contexts.jsonl", "index0", options="options", answer="key")
    assert (dataset.log, dataset.questions[0].answer) == (None, 1)
    assert "without its answers" in dataset.notes[0]


def set_sample(**fields):
    return lambda logs: logs[0]["samples"][1].update(fields)


IMAGE = [{"role": "user", "content": [{"type": "image", "image": "data:"}]}]


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("harness_free_form.jsonl", None, "line 1: .*not a multiple-choice question"),
        ("harness_contexts.jsonl", None, "each option has a prompt of its own"),
        ("harness_two_keys.jsonl", None, r"'\[0, 1\]', does not name exactly one option"),
        ("harness_filters.jsonl", list.pop, "doc_id 3 lacks the filter 'flexible-extract'"),
        ("harness_filters.jsonl", lambda x: x[4].update(target="(A)"), "different targets"),
        ("harness_cloze.jsonl", lambda x: x.append(x[0]), "doc_id 0 repeats"),
        ("harness_cloze.jsonl", lambda x: x[1].update(acc=0.4), "line 2: its acc is 0.4"),
        ("harness_cloze.jsonl", lambda x: x[1].update(target="7"), "names none of its 4"),
        ("harness_cloze.jsonl", lambda x: x[2].pop("arguments"), "line 3: .*'arguments'"),
        ("harness_cloze.jsonl", lambda x: x[2].pop("target"), "line 3: .*'target'"),
        ("harness_cloze.jsonl", lambda x: x[0]["doc"].pop("question"), "--column question="),
        ("harness_labels.jsonl", lambda x: x[0].update(acc=0), "'acc' contradicts"),
        (
            "harness_labels.jsonl",
            lambda x: x.insert(0, dict.fromkeys(("results", "configs", "n-shot"))),
            "--log_samples",
        ),
        ("inspect_free_form.eval", None, "sample 1: .*not a multiple-choice question"),
        ("inspect_plain.json", set_sample(target=["A", "B"]), "sample 2: .*exactly one option"),
        ("inspect_plain.json", set_sample(input=IMAGE), "sample 2: .*'image'"),
        ("inspect_plain.json", set_sample(id=1, epoch=2), "its epochs differ"),
        ("inspect_plain.json", lambda x: x[0].pop("samples"), "holds no samples"),
        ("inspect_plain.json", lambda x: x.append(x[0]), "a second log"),
    ],
)
def test_a_log_that_cannot_be_read_names_the_cause(tmp_path, name, edit, message):
    with pytest.raises(UserError, match=f"^{name}: .*{message}"):
        load_log(write_edited(name, tmp_path, edit) if edit else name)


@pytest.mark.parametrize(
    "name", ["harness_cloze.jsonl", "inspect_plain.json", "inspect_epochs.eval"]
)
def test_a_truncated_log_is_refused(tmp_path, name):
    data = (FIXTURES / name).read_bytes()
    for length in range(100, len(data) - 2, len(data) // 40):
        if b"}\n" not in data[length - 2 : length + 1] or name != "harness_cloze.jsonl":
            (tmp_path / name).write_bytes(data[:length])
            with pytest.raises(UserError, match="truncated"):
                load_log(tmp_path / name)


def test_an_archive_of_a_running_evaluation_is_refused(tmp_path):
    with (
        ZipFile(FIXTURES / "inspect_epochs.eval") as source,
        ZipFile(tmp_path / "a.eval", "w") as copy,
    ):
        for name in set(source.namelist()) - {"header.json"}:
            copy.writestr(name, source.read(name))
    with pytest.raises(UserError, match="has not ended"):
        load_log(tmp_path / "a.eval")
