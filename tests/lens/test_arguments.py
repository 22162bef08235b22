"""Each argument of the Python API has its obvious meaning, or raises `UserError`."""

import inspect
import math
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import torch

from mcqa_core.errors import UserError
from precompute import Answer, Lens
from precompute.cli import main
from precompute.jobs.studies.study import read_study
from tests import tiny

QUESTION = ("Which is a metal?", ["wood", "iron"])
FRAME = pd.DataFrame(tiny.crossed_rows(3))
SURROGATE = "a\ud800"


@pytest.fixture(scope="module")
def lens():
    return Lens(tiny.random_model(), tiny.tokenizer())


@pytest.fixture(scope="module")
def answer(lens):
    return lens.ask(*QUESTION)


@pytest.mark.parametrize("convert", [bool, np.bool_, torch.tensor])
@pytest.mark.parametrize("options", [["True", "False"], ["false", "true"], [True, False]], ids=str)
@pytest.mark.parametrize("key", [True, False])
def test_boolean_answer_is_option_text(key, options, convert, lens):
    answer = lens.ask("Is iron a metal?", options, convert(key))
    assert answer.options[answer.answer].lower() == str(key).lower()


@pytest.mark.parametrize("index", [1, np.int64(1), torch.tensor(1)], ids=repr)
def test_integer_answer_is_an_index(index, lens):
    assert lens.ask(*QUESTION, index).answer == "B"


@pytest.mark.parametrize("missing", [math.nan, pd.NA, None, " "], ids=repr)
def test_missing_passage_is_omitted(missing, lens, answer):
    assert lens.ask(*QUESTION, passage=missing).text == answer.text


@pytest.mark.parametrize(
    "convert", [tuple, np.array, pd.Series, iter, lambda x: dict.fromkeys(x).keys()]
)
def test_options_may_be_any_ordered_iterable(convert, lens, answer):
    assert lens.ask(QUESTION[0], convert(QUESTION[1])).text == answer.text


@pytest.mark.parametrize(
    "convert",
    [
        lambda mask: mask,
        lambda mask: mask.tolist(),
        lambda mask: torch.tensor(mask),
        lambda mask: torch.tensor(mask)[None],
        lambda mask: pd.Series(mask)[::-1],
        lambda mask: torch.tensor(mask).nonzero(),
        np.nonzero,
        lambda _: torch.tensor([3, 4]),
        lambda _: [torch.tensor(3), np.float64(4)],
        lambda _: iter([3, 4]),
    ],
)
def test_masks_and_tensors_select_their_tokens(convert, answer):
    mask = np.isin(np.arange(len(answer.tokens())), [3, 4])
    expected = answer.activation("L1resid", "all")[3:5]
    assert answer.activation("L1resid", convert(mask)).equal(expected)
    edited = answer.ablate("L1H1", to="mean", at=convert(mask))
    assert edited.logits.equals(answer.ablate("L1H1", to="mean", at=[3, 4]).logits)


def test_equivalent_intervention_arguments_give_equal_logits(answer):
    vector = torch.linspace(-1, 1, 48).bfloat16().requires_grad_()
    expected = answer.steer(2 * vector.float(), 1).logits
    for value in (vector, [vector], vector.tolist(), pd.Series(vector.tolist())):
        assert answer.steer(value, torch.tensor(1), scale=torch.tensor(2)).logits.equals(expected)
    expected = answer.ablate("L1H2", to=[answer]).logits
    for target in (answer, iter([answer]), {"key": answer}.values()):
        assert answer.ablate((torch.tensor(1), np.int64(2)), to=target).logits.equals(expected)


def test_equivalent_run_options_give_the_same_run(lens):
    expected = lens.measure(FRAME, limit=8, seed=1, rotate=False, labels="1234").record
    actual = lens.measure(FRAME, limit="8", seed=1.0, rotate=np.False_, labels=range(1, 5)).record
    assert actual.id == expected.id


def test_load_accepts_a_torch_device(llama):
    assert Lens.load(llama, "fp32", device=torch.device("cpu")).decoder.device.type == "cpu"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lens, _: lens.ask("Which?", ["a", math.nan]), "options=.*not nan"),
        (lambda lens, _: lens.ask("Which?", ["a", pd.NA]), "options=.*not <NA>"),
        (lambda lens, _: lens.ask("Which?", [["a"], ["b"]]), "options="),
        (lambda lens, _: lens.ask("Which?", b"ab"), "options="),
        (lambda lens, _: lens.ask("Which?", frozenset("ab")), "options="),
        (lambda lens, _: lens.ask("Which?", ["a", SURROGATE]), "options="),
        (lambda lens, _: lens.ask(SURROGATE, ["a", "b"]), "question="),
        (lambda lens, _: lens.ask(*QUESTION, True), "'True' is not the label or the text"),
        (lambda lens, _: lens.ask_both(*QUESTION, passage=SURROGATE), "passage="),
        (lambda lens, _: lens.ask_both(*QUESTION, format="options-first"), "'format'"),
        (lambda lens, _: Lens(lens.model, lens.tokenizer, chat="no"), "chat='no'.*boolean"),
        (lambda lens, _: Lens(lens.model, lens.tokenizer, system=SURROGATE), "system="),
        (lambda lens, _: Lens(lens.model, lens.tokenizer, labels=["a,b", "c"]), "labels="),
        (lambda lens, _: Lens(lens.model, "gpt2"), "tokenizer="),
        (lambda lens, _: Lens.load(None), "model=None"),
        (lambda lens, _: Lens.load("unused", revision=1000), "revision=1000"),
        (lambda lens, _: lens.measure(FRAME, causal="no"), "causal='no'"),
        (lambda lens, _: lens.measure(FRAME, out=SURROGATE), "out="),
        (lambda lens, _: lens.measure(FRAME, seed=1.5), "seed=1.5"),
        (lambda lens, _: lens.measure(FRAME, limit=True), "limit=True"),
        (lambda lens, _: lens.measure(FRAME, column="question=q"), "column="),
        (lambda lens, _: lens.measure([{"question": "Which?"}]), "questions="),
        (lambda _, answer: answer.ablate("L1H1", at=True), "at=True"),
        (lambda _, answer: answer.ablate("L1H1", at=[True, 3]), "at="),
        (lambda _, answer: answer.ablate("L1H1", at=[True, False]), "mask has 2 values"),
        (lambda _, answer: answer.hide([False] * len(answer.tokens())), "selects no token"),
        (lambda _, answer: answer.hide([0] * (len(answer.tokens()) - 1) + [1]), "could be a mask"),
        (lambda _, answer: answer.steer("happy", 1), "vector='happy'"),
        (lambda _, answer: answer.steer([math.nan] * 48, 1), "finite"),
        (lambda _, answer: answer.steer([1] * 48, True), "layer=True"),
        (lambda _, answer: answer.steer([1] * 48, 1, scale=math.inf), "scale=inf"),
        (lambda _, answer: answer.activation(["L1H1", "L1H2"]), "2 components"),
    ],
)
def test_invalid_argument_is_named(call, message, lens, answer):
    with pytest.raises(UserError, match=message):
        call(lens, answer)


def test_source_of_another_hidden_size_is_refused(answer):
    source = Lens(tiny.random_model(hidden_size=96), tiny.tokenizer()).ask(*QUESTION)
    with pytest.raises(UserError, match=r"2, 32, 32, 96\); expected \(4, 6, 2, 32, 32, 48\)"):
        answer.patch("L1resid", source=source)


def test_no_argument_value_raises_a_raw_error(lens, answer):
    values = [None, True, -1, 1.5, math.nan, "", "text", SURROGATE, b"1", [], [None], [[1], [1, 2]]]
    values += [(1, 2, 3), {}, {"a": 1}, FRAME, object(), torch.tensor(1.5), torch.ones(2, 2), 2**70]
    question = {"question": QUESTION[0], "options": QUESTION[1]}
    run = lens.measure("sums", limit=16, causal=True)
    valid_arguments = {
        lens.ask: question,
        lens.ask_both: question,
        answer.token_detail: {"layer": 1, "head": 1},
        answer.activation: {"name": "L1H1"},
        answer.ablate: {},
        answer.patch: {"source": answer},
        answer.patch_each_head: {"source": answer},
        answer.patch_each_token: {"source": answer},
        answer.apply_direction: {"run": run, "option": "A"},
        answer.change_format: {"format": "options-only"},
        answer.reorder_options: {"order": "BA"},
        lens.replay_question: {"run": run, "question_id": run.questions()["question_id"][0]},
        answer.steer: {"vector": [1] * 48, "layer": 1},
        answer.hide: {"tag": "question"},
    }
    methods_with_arguments = {
        name
        for name, method in inspect.getmembers(Answer, inspect.isfunction)
        if not name.startswith("_") and len(inspect.signature(method).parameters) > 1
    }
    assert methods_with_arguments <= {method.__name__ for method in valid_arguments}
    for method, arguments in valid_arguments.items():
        for name in inspect.signature(method).parameters:
            for value in values:
                with suppress(UserError):
                    if name == "names":
                        method(value, **arguments)
                    else:
                        method(**arguments | {name: value})


def test_study_and_command_share_the_validation(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text('[[grid]]\nmodels = ["unused"]\ndomains = ["sums"]\nlimit = true')
    with pytest.raises(UserError, match="limit=True"):
        read_study(study, tmp_path, {})
    with pytest.raises(SystemExit, match="Invalid system="):
        main(["run", "--model=unused", "--domain=sums", f"--system={SURROGATE}"])


def test_cli_import_loads_no_validation_library():
    script = "import sys, precompute.cli.run; exit(bool({'pydantic', 'pandas'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_answer_shows_the_probability_on_its_labels():
    tokenizer, model = tiny.tokenizer(), tiny.random_model()
    model.lm_head.weight.data *= 2
    answer = Lens(model, tokenizer, chat=False).ask("Which is a metal?", tiny.WORDS)
    logits = model(torch.tensor([tokenizer.encode(answer.text)])).logits[0, -1]
    label_ids = tokenizer.convert_tokens_to_ids(list(answer.options.index))
    expected = logits.softmax(dim=0)[label_ids].sum().item()
    assert answer.label_probability == pytest.approx(expected, rel=1e-4)
    for text in (repr(answer), answer._repr_html_()):
        assert f"labels hold {expected:.0%} of the next-token probability" in text
    assert answer.ablate("L3MLP").label_probability != answer.label_probability
