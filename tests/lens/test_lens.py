"""A `Lens` on the models that users have, and what it does with bad input."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from transformers import AutoModel, AutoModelForCausalLM, BitsAndBytesConfig

from mcqa_core import open_run
from mcqa_core.analysis.floor import is_control, list_mismatches
from mcqa_core.errors import UserError
from mcqa_core.reports.provenance import build_control_command
from precompute import Lens
from precompute.engine.model_patching import patch_attribute
from precompute.models.quantizing import import_bitsandbytes
from tests import tiny
from tests.circuits import built
from tests.running import measure_run, read_stored_rows, set_tuning

QUESTION = ("Which is a metal?", ["wood", "iron"])
FRAME = pd.DataFrame(built.rows(4))


@pytest.fixture(scope="module")
def lens():
    return Lens(tiny.random_model(), tiny.tokenizer())


def add_lora(model):
    import_bitsandbytes()
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    settings = {"target_modules": "all-linear", "init_lora_weights": False, "lora_dropout": 0.5}
    return get_peft_model(model, LoraConfig(r=4, **settings))


def load_quantized(directory, bits):
    import_bitsandbytes()
    config = BitsAndBytesConfig(**{f"load_in_{bits}bit": True})
    return AutoModelForCausalLM.from_pretrained(directory, quantization_config=config)


def get_state(model):
    return (
        model.config._attn_implementation,
        [(m.training, {*vars(m)}, len(m._forward_hooks)) for m in model.modules()],
        [weight.requires_grad for weight in model.parameters()],
    )


@pytest.mark.parametrize("kind", ["plain", "lora", "8bit", "4bit", "lora on 8bit"])
def test_a_model_is_left_as_it_was(kind, wide_llama):
    bits = kind[-4] if kind.endswith("bit") else None
    model = (
        load_quantized(wide_llama, bits)
        if bits
        else AutoModelForCausalLM.from_pretrained(wide_llama)
    )
    model = add_lora(model) if "lora" in kind else model
    ids = torch.tensor([[0, 5, 9, 11]])
    written = model.eval().generate(input_ids=ids, max_new_tokens=4, do_sample=False)
    before = get_state(model.train())

    lens = Lens(model, tiny.tokenizer())
    answer = lens.ask(*QUESTION)
    assert lens.ask(*QUESTION).logits.equals(answer.logits)  # so dropout was off
    assert answer.effects()["effect"][18] != answer.ablate("L3H0").effects()["effect"][18] == 0
    run = lens.measure(FRAME, circuit=kind in ("4bit", "lora on 8bit"))
    assert run.add_up()["remainder"].abs().max() < 0.05

    assert get_state(model) == before
    assert all(weight.grad is None for weight in model.parameters())
    assert model.eval().generate(input_ids=ids, max_new_tokens=4, do_sample=False).equal(written)
    if kind in ("plain", "lora", "lora on 8bit"):
        model.train()(input_ids=ids, labels=ids).loss.backward()
        assert all(w.grad.abs().sum() > 0 for w in model.parameters() if w.requires_grad)


def test_a_failed_pass_leaves_it_as_it_was_too():
    model = tiny.random_model().train()
    lens = Lens(model, tiny.tokenizer())
    model.model.layers[2].mlp.forward = lambda _: 1 / 0
    before = get_state(model)
    with pytest.raises(ZeroDivisionError):
        lens.ask(*QUESTION)
    assert get_state(model) == before


def test_a_users_hooks_are_set_aside_and_put_back(lens):
    model, calls = tiny.random_model(), []
    model.model.layers[0].register_forward_pre_hook(lambda _, x: (x[0] + 1,))
    model.model.layers[1].mlp.register_forward_hook(lambda *_: calls.append(1))
    with pytest.warns(UserWarning, match="hooks do not run"):
        assert (
            Lens(model, tiny.tokenizer()).ask(*QUESTION).logits.equals(lens.ask(*QUESTION).logits)
        )
    model(torch.tensor([[0, 5]]))
    assert calls == [1]


@pytest.mark.filterwarnings("error::UserWarning", "ignore::FutureWarning")
def test_a_model_in_training_keeps_the_hooks_of_its_library(lens):
    model = tiny.random_model().train()
    model(torch.tensor([[0, 5]]), output_hidden_states=True)
    model.gradient_checkpointing_enable()
    assert (
        Lens(model, tiny.tokenizer()).ask(*QUESTION).effects().equals(lens.ask(*QUESTION).effects())
    )


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_callers_mode_changes_no_number(lens, mode):
    def compute_frames():
        a = lens.ask(*QUESTION)
        intervened, run = a.ablate("L1H1", to="mean"), lens.measure(FRAME, circuit=True)
        frames = [
            intervened.effects(),
            a.logit_lens(),
            a.token_detail(2, 1),
            a.patch_each_head(intervened),
        ]
        return [*frames, run.circuit("options-first"), run.faithfulness()]

    with mode():
        actual_frames = compute_frames()
    assert all(
        actual.equals(expected)
        for actual, expected in zip(actual_frames, compute_frames(), strict=True)
    )


def test_a_model_made_in_inference_mode_is_refused_unless_the_lens_loads_it(llama):
    with torch.inference_mode():
        assert len(Lens.load(llama, "fp32", device="cpu").ask(*QUESTION).effects()) == 24
        with pytest.raises(UserError, match=r"outside torch\.inference_mode"):
            Lens(tiny.random_model(), tiny.tokenizer())


@pytest.mark.parametrize("change", [add_lora, torch.nn.Module.bfloat16])
def test_a_lens_follows_a_model_that_is_changed_in_place(change):
    first_lens = Lens(tiny.random_model(), tiny.tokenizer())
    second_lens = Lens(change(first_lens.model), tiny.tokenizer())
    assert first_lens.ask(*QUESTION).effects().equals(second_lens.ask(*QUESTION).effects())
    assert first_lens.measure(FRAME).record.settings == second_lens.measure(FRAME).record.settings


def test_a_row_of_a_frame_names_its_head_though_it_holds_floats():
    model = tiny.random_model(num_hidden_layers=11, num_attention_heads=12)
    a = Lens(model, tiny.tokenizer()).ask(*QUESTION)
    layer, head, _ = a.effects().iloc[13]
    assert a.token_detail(layer, head).equals(a.token_detail("L1H1"))
    assert a.ablate((layer, head)).interventions == ("L1H1 set to zero at last",)
    assert a.steer(torch.ones(48), layer).interventions == ("L1resid steered at last",)


def test_examples_with_more_options_than_the_question_keep_their_labels(lens, tmp_path):
    shots = [{"question": "Which is ice?", "options": tiny.WORDS[:6], "answer": "F"}]
    file = tiny.write_questions(tmp_path / "shots.jsonl", shots)
    run = lens.measure(FRAME, shots=1, shots_from=file, circuit=True)
    assert run.circuit("question-first")["in_circuit"].any()


def test_an_adapter_counts_only_while_it_is_on(lens):
    adapted = add_lora(tiny.random_model())
    adapted_lens = Lens(adapted, tiny.tokenizer())
    answer, run = adapted_lens.ask(*QUESTION), adapted_lens.measure(FRAME)
    with adapted.disable_adapter():
        assert_allclose(
            adapted_lens.ask(*QUESTION).effects(), lens.ask(*QUESTION).effects(), atol=1e-5
        )
        assert adapted_lens.measure(FRAME).record.id != run.record.id
        with pytest.raises(UserError, match="has changed since"):
            answer.ablate("L0H0").effects()
    effects = answer.effects()
    merged = Lens(adapted.merge_and_unload(), tiny.tokenizer())
    assert_allclose(effects, merged.ask(*QUESTION).effects(), atol=1e-4)


def test_a_trained_model_gives_new_answers_under_a_new_name(llama):
    lens = Lens.load(llama, "fp32", device="cpu")
    answer, run = lens.ask(*QUESTION), lens.measure(FRAME)
    weight = lens.model.model.layers[3].self_attn.o_proj.weight
    weight.data[:, :32] = 0  # which torch does not count as a change
    assert lens.measure(FRAME).model.revision != run.model.revision
    with torch.no_grad():
        weight.mul_(-1)
    fresh = Lens(lens.model, lens.tokenizer).ask(*QUESTION)
    assert lens.ask(*QUESTION).effects().equals(fresh.effects())
    trained = lens.measure(FRAME).model
    assert (trained.name, run.model.name) == ("tiny-llama",) * 2
    assert trained.revision != run.model.revision
    with pytest.raises(UserError, match="has changed since"):
        answer.ablate("L0H0").effects()


def test_measuring_gives_what_the_command_writes(llama, crossed_file, tmp_path):
    options = {"causal": True, "circuit": True, "seed": 2, "labels": "WXYZ"}
    job, _ = measure_run(llama, crossed_file, tmp_path / "command", **options)
    lens = Lens.load(llama, "fp32", device="cpu", labels=list(options.pop("labels")))
    saved = lens.measure(str(crossed_file), **options).save(tmp_path / "saved")
    assert saved.name == job.path.name
    assert read_stored_rows(saved) == read_stored_rows(job.path)
    assert open_run(saved).record.command.endswith("--causal --circuit")


def test_it_measures_a_domain_into_a_directory(lens, tmp_path):
    run = lens.measure("sums", limit=8, out=str(tmp_path))
    assert (run.path.parent, len(run.questions())) == (tmp_path, 8)
    assert lens.measure("sums", limit=8, out=tmp_path).record.created == run.record.created


def test_the_control_offered_for_a_model_in_memory_runs_and_matches(lens):
    record = lens.measure("sums", limit=8, labels="QZRX", system="It's $5", shots=1).record
    control = eval(build_control_command(record), {"lens": lens})
    assert is_control(control.record) and list_mismatches(record, control.record) == []


def test_a_long_first_line_is_computed_once_and_changes_no_number(lens, monkeypatch):
    set_tuning(monkeypatch, batch_tokens=1)
    long_prefix_lens, lengths = Lens(lens.model, lens.tokenizer, first_line="xy " * 60), []
    mlp = lens.model.model.layers[0].mlp
    with patch_attribute(
        mlp, "forward", lambda x, run_mlp=mlp.forward: lengths.append(x.shape[1]) or run_mlp(x)
    ):
        run = long_prefix_lens.measure(FRAME)
    prefix_length, *batches = lengths
    assert prefix_length > 128 and len(batches) == 4
    row = run.questions().iloc[-1]
    answer = long_prefix_lens.ask(row["question"], row["options"], row["answer"])
    assert_allclose(
        run.head_effects("question-first")[-1].ravel(), answer.effects()["effect"], atol=1e-4
    )


def test_threads_get_their_own_answers(lens):
    def compute_result(word):
        return lens.ask(f"Which is {word}?", ["wood", word]).ablate("L1H1").logits.tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(compute_result, tiny.WORDS)) == list(
            map(compute_result, tiny.WORDS)
        )


def test_effects_point_to_the_given_answer_or_else_the_models_own(lens):
    without_key = lens.ask(*QUESTION)
    assert (without_key.answer, without_key.format) == (without_key.predicted, "question-first")
    first, second = (lens.ask(*QUESTION, answer) for answer in ("A", "iron"))
    assert (first.answer, second.answer, lens.ask(*QUESTION, 1).answer) == ("A", "B", "B")
    assert_allclose(first.effects()["effect"], -second.effects()["effect"], atol=1e-6)


def test_a_notebook_shows_text_as_typed(lens):
    page = lens.ask("<b>$2 and $5</b>", ["<script>", "b"]).ablate("L0H1")._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "L0H1 set to zero" in page


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lens, a: lens.ask("Which?", "ab"), "as a list"),
        (lambda lens, a: lens.ask("Which?", ["a"]), "two or more"),
        (lambda lens, a: lens.ask(" ", ["a", "b"]), "not empty"),
        (lambda lens, a: lens.ask(*QUESTION, "C"), "not the label or the text"),
        (lambda lens, a: lens.ask("1 + 0?", [1, 2], 1), "could be an index"),
        (lambda lens, a: lens.ask(*QUESTION, format="last"), "no format 'last'"),
        (lambda lens, a: lens.ask("word " * 600, ["a", "b"]), "limit for this model is 512"),
        (lambda lens, a: lens.measure(FRAME, casual=True), "no option 'casual'"),
        (lambda lens, a: lens.measure(FRAME[:4], circuit=True), "needs 4 option sets"),
        (lambda lens, a: Lens(lens.model, lens.tokenizer, cue="A:"), "no option 'cue'"),
        (lambda lens, a: Lens("gpt2", lens.tokenizer), "cannot be split"),
        (lambda lens, a: Lens(AutoModel.from_config(lens.model.config), lens.tokenizer), "no next"),
        (lambda lens, a: Lens.load("any", precision="int8"), "precision is one of"),
        (lambda lens, a: a.ablate("L4H0"), "layers count from 0 to 3"),
        (lambda lens, a: a.ablate("head 3"), "as L17H19"),
        (lambda lens, a: a.ablate("L1H0", to="noise"), "Ablate to"),
        (lambda lens, a: a.ablate("L1H0", at="newline:C"), "No token of this prompt"),
        (lambda lens, a: a.patch("L1H0", source=a.logits), "must come from answers"),
        (
            lambda lens, a: a.patch("L1H0", source=lens.ask("?", ["a", "b"]), at="question"),
            "paired",
        ),
        (lambda lens, a: a.steer([1.0, 2.0], 1), "needs 48 numbers"),
        (lambda lens, a: a.hide("question", layers=range(9)), "within range"),
        (lambda lens, a: a.token_detail("L1MLP"), "Only a head"),
    ],
)
def test_bad_input_gets_the_fix(lens, call, message):
    with pytest.raises(UserError, match=message):
        call(lens, lens.ask(*QUESTION))


def test_importing_the_package_does_not_import_torch():
    program = "import sys, precompute; sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
