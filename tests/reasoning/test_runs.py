"""Runs with reasoning, against the stock model's forward pass and ordinary hooks."""

from copy import deepcopy
from unittest.mock import Mock

import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from mcqa_core import catalog
from mcqa_core.errors import UserError
from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_FIRST
from mcqa_core.questions.files import load_file
from mcqa_core.store.reasoning_schema import REASONING_KNOCKOUT
from precompute import Lens
from precompute.engine.prefix_cache import MIN_CACHED_TOKENS
from precompute.passes.reasoning import generation
from tests import hooks, tiny
from tests.pages.visiting import visit
from tests.running import create_job, measure_run, read_stored_rows, run_command, set_tuning

TOKEN_LIMIT = 12
SENTENCES = ["", "The secret is <b>ice</b>.", " Or is it the river?", "\nSo the answer is B."]
ROWS = [*tiny.crossed_rows(1)]
GIVEN_ROWS = [row | {"reasoning": "".join(SENTENCES)} for row in ROWS]


def create_tokenizer(stop_text="</think>"):
    """Its chat template has a reasoning block that ends with `stop_text`."""
    tokenizer = deepcopy(tiny.tokenizer())
    tokenizer.chat_template = tiny.CHAT_TEMPLATE.replace(
        "{{ m.content",
        "{% if m.thinking %}[{{ m.thinking }}" + stop_text + "{% endif %}{{ m.content",
    )
    return tokenizer


def generate_naively(model, text):
    """The greedy continuation of one prompt, without a cache or padding."""
    ids = tiny.tokenizer().encode(text, add_special_tokens=False)
    for _ in range(TOKEN_LIMIT):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[-TOKEN_LIMIT:]


def create_model(family="llama"):
    """It writes only ASCII text, so that its tokens survive decoding."""
    model = tiny.random_model(family, tie_word_embeddings=False).requires_grad_(False)
    for token_id in range(model.config.vocab_size):
        text = tiny.tokenizer().decode(token_id, skip_special_tokens=True)
        model.lm_head.weight[token_id] *= text.isascii() and text.strip().isalpha()
    return model


def list_openings(run):
    prompts = run.prompts().query("format in @COMPARED_FORMATS")
    return [text.partition("assistant\n[")[0] + "assistant\n[" for text in prompts["text"]]


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
def test_batched_generation_is_greedy_whatever_the_models_settings(family):
    model = create_model(family)
    expected_config = model.generation_config
    expected_config.update(do_sample=True, repetition_penalty=5.0, no_repeat_ngram_size=1)
    lens = Lens(model, create_tokenizer())
    run = lens.measure(pd.DataFrame(ROWS), reasoning_tokens=TOKEN_LIMIT, answer_is="index0")
    expected = [lens.tokenizer.decode(generate_naively(model, x)) for x in list_openings(run)]
    assert [*run.get_reasoning()["text"]] == [text.strip() for text in expected]
    assert run.get_reasoning()["is_truncated"].all()
    assert "In 8 of 8 prompts the reasoning hit its token limit" in " ".join(run.record.notes)
    assert model.generation_config is expected_config
    replayed = lens.replay_question(run, "0-1", OPTIONS_FIRST)
    stored = run.prompts().set_index(["question_id", "format"]).loc["0-1", OPTIONS_FIRST]
    assert replayed.text == stored["text"]
    assert_allclose(replayed.logits, stored["logits"], atol=1e-4)


@pytest.mark.parametrize("ending", ["eos", "block"])
def test_generation_stops_at_the_end_of_the_turn_or_of_the_block(ending):
    model, frame = create_model(), pd.DataFrame(ROWS)
    options = {"reasoning_tokens": TOKEN_LIMIT, "answer_is": "index0"}
    openings = list_openings(Lens(model, create_tokenizer()).measure(frame, **options))
    generated = [generate_naively(model, text) for text in openings]
    decode, stop_id = tiny.tokenizer().decode, generated[0][5]
    if ending == "eos":
        model.generation_config.eos_token_id, tokenizer = [0, stop_id], create_tokenizer()
        expected = [decode(ids[: [*ids, stop_id].index(stop_id)]) for ids in generated]
    else:
        tokenizer = create_tokenizer(stop_text := decode(generated[0][5:7]).strip())
        expected = [decode(ids).partition(stop_text)[0] for ids in generated]
    actual = Lens(model, tokenizer).measure(frame, **options).get_reasoning()
    assert [*actual["text"]] == [text.strip() for text in expected]
    is_complete = [text == decode(ids) for text, ids in zip(expected, generated, strict=True)]
    assert [*actual["is_truncated"]] == is_complete
    assert not is_complete[0]


@pytest.mark.parametrize("system", [None, "x" * MIN_CACHED_TOKENS], ids=["short", "cached prefix"])
def test_forced_answers_and_knockouts_match_the_stock_model(system):
    model, tokenizer = tiny.random_model(), create_tokenizer()
    lens, stock = Lens(model, tokenizer, system=system), hooks.stock_copy(model)
    run = lens.measure(pd.DataFrame(GIVEN_ROWS), answer_is="index0")
    label_ids, row = tokenizer.convert_tokens_to_ids([*"ABCD"]), GIVEN_ROWS[2]
    for format in COMPARED_FORMATS:
        selection = f"question_id == '0-2' and format == '{format}'"
        answer = lens.ask(row["question"], row["options"], "C", format, reasoning=row["reasoning"])
        assert run.prompts().query(selection)["text"].item() == answer.text
        forced = run.get_forced_answers().query(selection)["logits"]
        assert len(forced) == len(SENTENCES)
        for count, actual in enumerate(forced, 1):
            text = answer.text.replace(row["reasoning"], "".join(SENTENCES[:count]))
            ids = tokenizer.encode(text, add_special_tokens=False)
            assert_allclose(actual, hooks.run(stock, ids)[0][label_ids], atol=1e-4)

        def find_tokens(first, last, text=answer.text):
            spans = text[: text.index(first)], text[: text.index(last) + len(last)]
            return [*range(*(len(tokenizer.tokenize(span)) for span in spans))]

        reasoning = find_tokens(row["reasoning"], row["reasoning"])
        options = find_tokens("A) ", f"D) {row['options'][3]}\n")
        keys = {"reasoning": reasoning, "options": options, "both": options + reasoning}
        trials = run.read_table(REASONING_KNOCKOUT).query(selection).set_index("hidden")
        for name, hidden in keys.items():
            knockout = range(4), range(reasoning[-1] + 1, len(ids)), hidden
            expected = hooks.run(stock, ids, hidden=[knockout])[0][label_ids]
            assert_allclose(trials["logits"][name], expected, atol=1e-4)


def test_each_rotation_has_its_own_reasoning():
    lens = Lens(model := create_model(), create_tokenizer())
    frame = pd.DataFrame(ROWS[1:2])
    run = lens.measure(frame, reasoning_tokens=TOKEN_LIMIT, rotate=True, answer_is="index0")
    expected = [lens.tokenizer.decode(generate_naively(model, x)) for x in list_openings(run)]
    assert len(expected) == 8
    assert [*run.get_reasoning()["text"]] == [text.strip() for text in expected]


def test_an_answer_with_reasoning_keeps_its_option_order():
    answer = Lens(tiny.random_model(), create_tokenizer()).ask(
        "Which?", ["ice", "dog"], reasoning="<think>\nIt is B.\n</think>\nB"
    )
    assert answer.text.endswith("[It is B.</think>Answer: (")
    assert answer.hide("reasoning", from_="answer").centred_logit != answer.centred_logit
    with pytest.raises(UserError, match="reorder_options moves the options"):
        answer.reorder_options("BA")
    with pytest.raises(UserError, match='"mean" moves the options'):
        answer.ablate("L1H1", to="mean")


def test_a_stopped_run_resumes_its_generation_and_leaves_no_text(tmp_path, monkeypatch):
    set_tuning(monkeypatch, batch_tokens=100)
    monkeypatch.setattr(generation, "MIN_CACHE_TOKENS", 0)
    model, questions = tiny.save(create_model(), tmp_path / "model"), tmp_path / "q.jsonl"
    arguments = model, tiny.write_questions(questions, ROWS)
    _, with_text = measure_run(*arguments, tmp_path / "text", reasoning_tokens=TOKEN_LIMIT)
    options = {"reasoning_tokens": TOKEN_LIMIT, "text": False}
    _, expected = measure_run(*arguments, tmp_path / "expected", **options)

    def assert_no_text():
        files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
        content = b"".join(path.read_bytes() for path in files)
        assert not any(text.encode() in content for text in with_text.get_reasoning()["text"])

    launch, steps = generation._GenerationStep.launch, []

    def launch_or_interrupt(step):
        steps.append(step)
        return Mock(side_effect=KeyboardInterrupt)() if len(steps) == 2 else launch(step)

    monkeypatch.setattr(generation._GenerationStep, "launch", launch_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        measure_run(*arguments, tmp_path / "out", **options)
    assert any((tmp_path / "out").rglob("generated.arrow"))
    assert_no_text()
    _, actual = measure_run(*arguments, tmp_path / "out", **options)
    assert [step._keys[0][0].id for step in steps] == ["0-0", "0-2", "0-2"]
    assert read_stored_rows(actual.path) == read_stored_rows(expected.path)
    assert actual.get_reasoning()["text"].isna().all()
    assert_no_text()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"reasoning_tokens": 8, "causal": True}, "--causal cannot run after reasoning"),
        (ROWS, {"reasoning_tokens": 8, "circuit": True}, "Omit --circuit, or omit --reasoning"),
        (ROWS, {"reasoning_tokens": 8, "diagnose": True}, "--diagnose cannot run after reasoning"),
        (ROWS, {"reasoning_tokens": 8, "chat": False}, "needs a chat template"),
        (ROWS, {"reasoning_tokens": 500}, r"512\. Lower --reasoning-tokens to \d+"),
        (GIVEN_ROWS, {"causal": True}, "Omit --causal, or .* --column reasoning="),
        (GIVEN_ROWS, {"rotate": True}, "--rotate moves the options"),
        (GIVEN_ROWS, {"reasoning_tokens": 8}, "The questions have reasoning"),
    ],
)
def test_conflicts_are_refused_before_the_model_loads(llama, tmp_path, rows, options, message):
    with pytest.raises(UserError, match=message):
        create_job(llama, tiny.write_questions(tmp_path / "q.jsonl", rows), tmp_path, **options)


def test_only_reasoning_changes_a_runs_id(llama, tmp_path):
    def plan_job(rows, **options):
        path = tiny.write_questions(tmp_path / "q.jsonl", rows)
        return create_job(llama, path, tmp_path, **options)

    plain = plan_job(ROWS)
    assert "reasoning" not in plain.settings.model_dump_json()
    # The digest of these questions before `Question` had a field for reasoning.
    assert plain.settings.dataset.digest.startswith("f731f19efc8a7bbb")
    assert plan_job(GIVEN_ROWS, column={"reasoning": ""}).id == plain.id
    assert plan_job([row | {"reasoning": "deductive"} for row in ROWS]).id == plain.id
    edited = [row | {"reasoning": "It is the cat."} for row in ROWS]
    others = [plan_job(GIVEN_ROWS), plan_job(edited)]
    others += [plan_job(ROWS, reasoning_tokens=count) for count in (8, 9)]
    assert len({job.id for job in (plain, *others)}) == 5


def test_options_are_not_shuffled_under_a_given_reasoning(tmp_path):
    path = tiny.write_questions(tmp_path / "q.jsonl", [x | {"answer": "A"} for x in GIVEN_ROWS])
    dataset = load_file(path, limit=None, seed=0, columns={}, answer_is=None)
    assert {question.answer for question in dataset.questions} == {0}
    assert "were not shuffled" in dataset.notes[-1]


@pytest.mark.parametrize("flag", ["--text", "--no-text"])
def test_the_terminal_and_the_pages_report_it(llama, tmp_path, monkeypatch, capsys, flag):
    path = tiny.write_questions(tmp_path / "q.jsonl", [*GIVEN_ROWS[:3], ROWS[3]])
    assert not run_command("run", "--model", llama, "--questions", path, "--out", tmp_path, flag)
    output = capsys.readouterr()
    assert "Questions that have no reasoning: 1 of 4" in output.err
    assert "Reasoning, question-first" in output.out
    monkeypatch.setenv(catalog.RESULTS_VARIABLE, str(tmp_path))
    monkeypatch.setattr(catalog, "SHIPPED", tmp_path / "none")
    page = visit("questions", question="0-1")
    assert "Forced answer under options-first" in page
    assert "of 3 prompts" in page
    assert ("The secret is &lt;b&gt;ice" in page) == (flag == "--text")
    assert "The reasoning is empty." in visit("questions", question="0-3")
    for name in ("overview", "ordering", "head", "overlap", "runs", "ask"):
        assert visit(name)
