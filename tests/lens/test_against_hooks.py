"""Every call of an answer, against ordinary hooks on the stock model."""

from functools import partial

import pytest
import torch
from numpy.testing import assert_allclose

from precompute import Lens
from tests import frozen, hooks, reference, tiny
from tests.hooks import put

assert_close = partial(assert_allclose, atol=1e-4, rtol=0)
OPTIONS = ["cat", "dog", "red"]
LABELS = tiny.tokenizer().convert_tokens_to_ids(list("ABC"))


class Case:
    def __init__(self, family):
        model = tiny.random_model(family)
        self.stock = hooks.stock_copy(model)
        self.lens = Lens(model, tiny.tokenizer(), chat=False)
        self.a = self.lens.ask("Which is the cat?", OPTIONS, "A", "options-first")
        self.b = self.lens.ask("Which option is the dog?", OPTIONS, "B")
        self.a_sites, self.b_sites = (self.run_hooks(answer)[1] for answer in (self.a, self.b))

    def run_hooks(self, answer, *edits, hidden=()):
        logits, activations = hooks.run(
            self.stock, tiny.tokenizer().encode(answer.text), edits, hidden
        )
        return logits[LABELS], activations

    def check(self, answer, *edits, hidden=()):
        assert_close(answer.logits, self.run_hooks(answer, *edits, hidden=hidden)[0])
        assert (answer.logits - self.a.logits).abs().max() > 3e-4 or not (edits or hidden)


@pytest.fixture(scope="module", params=[*tiny.TEXT_FAMILIES, "gemma3"])
def case(request):
    return Case(request.param)


def find_tag(answer, tag):
    return [index for index, tags in enumerate(answer.tokens()["tags"]) if tag in tags]


def test_logits(case):
    case.check(case.a)
    case.check(case.b)
    assert case.a.predicted == "ABC"[case.run_hooks(case.a)[0].argmax()]
    both = case.lens.ask_both("Which is the cat?", OPTIONS)
    assert_close(both["options-first"].logits, case.a.logits)
    case.check(both["question-first"])


def test_the_logit_lens_is_the_model_cut_short(case):
    lens = case.a.logit_lens().pivot(index="layer", columns="label", values="logit")
    assert_close(lens.loc[3], case.a.logits)
    for layer in range(3):
        last = hooks.module(case.stock, "resid", 3)
        with last.register_forward_hook(lambda *_, i=layer: case.a_sites["resid", i + 1][None]):
            assert_close(lens.loc[layer], case.run_hooks(case.a)[0])


def test_effects_are_the_heads_writes_through_a_frozen_norm(case):
    expected = frozen.decompose(case.stock, tiny.tokenizer().encode(case.a.text), LABELS, 0)
    assert_close(case.a.effects()["effect"], expected.heads)
    assert_close(case.a.mlp_effects()["effect"], expected.mlps)
    assert_close(case.a.token_detail(2, 4)["effect"], expected.token_effects[2][4])


def test_a_measured_run_adds_up_and_agrees_with_an_answer(case, tmp_path):
    row = {"question": "Which is the cat?", "options": OPTIONS, "answer": "A"}
    run = case.lens.measure(tiny.write_questions(tmp_path / "q.jsonl", [row]))
    assert run.add_up()["remainder"].abs().max() < 1e-4
    options, answer = run.questions().loc[0, ["options", "answer"]]
    answer = case.lens.ask(row["question"], options, answer, "options-first")
    assert_close(
        run.head_effects("options-first")[0, run.model.head_mask], answer.effects()["effect"]
    )
    assert_close(run.logit_lens("options-first")["logit"], answer.logit_lens()["logit"])


def test_ablation(case):
    case.check(case.a.ablate("L1H2"), put("z", 1, (-1, 2), 0))
    case.check(case.a.ablate("L3MLP"), put("mlp", 3, -1, 0))
    ablated = case.a.ablate(["L2H0", "L0H5"], "L1MLP", at="all")
    all_tokens = slice(None)
    zeroed = put("z", 2, (all_tokens, 0), 0), put("z", 0, (all_tokens, 5), 0)
    case.check(ablated, *zeroed, put("mlp", 1, all_tokens, 0))


def test_ablation_to_a_mean(case):
    rotations = [
        case.lens.ask("Which is the cat?", OPTIONS[i:] + OPTIONS[:i], format="options-first")
        for i in range(3)
    ]
    mean = sum(case.run_hooks(answer)[1]["z", 2][-1, 3] for answer in rotations) / 3
    case.check(case.a.ablate("L2H3", to="mean"), put("z", 2, (-1, 3), mean))
    case.check(case.a.ablate("L2H3", to=rotations), put("z", 2, (-1, 3), mean))


def test_patching(case):
    a, b, b_sites = case.a, case.b, case.b_sites
    case.check(a.patch("L2H1", source=b), put("z", 2, (-1, 1), b_sites["z", 2][-1, 1]))
    indices, source_indices = find_tag(a, "content:B"), find_tag(b, "content:B")
    edits = (
        put("z", 1, (indices, 4), b_sites["z", 1][source_indices, 4]),
        put("resid", 3, indices, b_sites["resid", 3][source_indices]),
    )
    case.check(a.patch("L1H4", "L3resid", source=b, at="content:B"), *edits)
    assert_close(a.activation("L3MLP", "content:B"), case.a_sites["mlp", 3][indices])


def test_patching_each_head(case):
    def compute_centred_logit(*edits):
        logits = case.run_hooks(case.a, *edits)[0]
        return logits[0] - logits.mean()

    actual = case.a.patch_each_head(source=case.b)
    expected = [
        compute_centred_logit(put("z", layer, (-1, head), case.b_sites["z", layer][-1, head]))
        for layer, head in zip(actual["layer"], actual["head"], strict=True)
    ]
    assert_close(actual["change"], torch.stack(expected) - compute_centred_logit())


def test_steering_and_hiding_chain(case):
    a, vector = case.a, torch.linspace(-1, 1, 48)
    (newline,), question = find_tag(a, "newline:C"), find_tag(a, "question")
    steer = ("resid", 2, lambda resid: resid[newline].add_(2 * vector))
    steered = a.steer(vector, 2, at="newline:C", scale=2)
    case.check(steered, steer)
    hidden = [(range(1, 3), question, find_tag(a, "content:C"))]
    chained = steered.hide("content:C", from_="question", layers=range(1, 3)).ablate("L0H0")
    case.check(chained, steer, put("z", 0, (-1, 0), 0), hidden=hidden)
    all_indices = range(len(a.tokens()))
    case.check(a.hide("question"), hidden=[(range(4), all_indices, question)])
    restored = a.ablate("L1H1").patch("L1H1", source=a)
    assert_close(restored.logits, a.logits)


def test_hiding_in_any_order():
    case = Case("llama")
    a, all_indices = case.a, range(len(case.a.tokens()))
    hidden = [(range(4), all_indices, find_tag(a, tag)) for tag in ("question", "label:B")]
    case.check(a.hide("question", from_="last").hide("label:B").hide("question"), hidden=hidden)


def test_patching_each_head_after_edits_of_several_tokens():
    case, indices = Case("llama"), [-3, -1]
    vectors = torch.linspace(-1, 1, 96).view(2, 48)
    a = case.a.patch("L2H1", source=case.b, at=indices).steer(vectors, 1, at=indices)
    steer = (
        "resid",
        1,
        lambda resid: [resid[p].add_(v) for p, v in zip(indices, vectors, strict=True)],
    )
    case.check(a, steer, put("z", 2, (indices, 1), case.b_sites["z", 2][indices, 1]))
    for layer, head, change in a.patch_each_head(case.b, at=indices).to_numpy()[::5]:
        patched = a.patch((layer, head), source=case.b, at=indices)
        assert_close(change, patched.centred_logit - a.centred_logit)


def test_token_detail_of_any_head_follows_interventions():
    case = Case("llama")
    answer = case.a.hide("question", from_="last")
    question = find_tag(answer, "question")
    ids = tiny.tokenizer().encode(answer.text)
    mask = torch.full((len(ids),) * 2, -torch.inf).triu(1)
    mask[-1, question] = -torch.inf
    activations = reference.trace(case.stock, ids, attention_mask=mask[None, None])
    assert_close(
        answer.token_detail("L3H5")["attention"],
        reference.weighted_attention(case.stock, activations)[3, 5],
    )
    assert_close(
        answer.effects()["effect"],
        reference.head_effects(case.stock, activations, LABELS, 0).ravel(),
    )
    assert_close(
        answer.mlp_effects()["effect"], reference.mlp_effects(case.stock, activations, LABELS, 0)
    )


def test_patching_each_token(case):
    source = case.lens.ask("Which is the dog?", OPTIONS, format="options-first")
    clean, source_sites = case.run_hooks(case.a)[0], case.run_hooks(source)[1]
    actual = case.a.patch_each_token(source=source)
    assert actual["token"].tolist() == case.a.tokens()["token"].tolist() * 4
    assert actual["change"].abs().max() > 1e-3
    for row in actual[actual["position"] > find_tag(case.a, "question")[0]].itertuples():
        patch = put(
            "resid", row.layer, row.position, source_sites["resid", row.layer][row.position]
        )
        change = case.run_hooks(case.a, patch)[0] - clean
        assert_close(row.change, change[0] - change.mean())
    assert not actual["change"][actual["position"] <= find_tag(case.a, "question")[0]].any()


def test_each_token_of_a_shared_prefix_is_patched_from_other_weights():
    case, other = Case("llama"), Lens(tiny.random_model(seed=1), tiny.tokenizer(), chat=False)
    source = other.ask("Which is the cat?", OPTIONS, format="options-first")
    for row in case.a.patch_each_token(source, at="label").itertuples():
        patched = case.a.patch(f"L{row.layer}resid", source=source, at=row.position)
        assert_close(row.change, patched.centred_logit - case.a.centred_logit)
        assert row.change != 0


@pytest.mark.parametrize(
    ("name", "path", "columns"),
    [
        ("L1H4q", "layers.1.self_attn.q_proj", slice(128, 160)),
        ("L1H4k", "layers.1.self_attn.k_proj", slice(32, 64)),
        ("L1H2v", "layers.1.self_attn.v_proj", slice(32)),
        ("L1attn", "layers.1.self_attn.o_proj", slice(None)),
        ("final", "layers.3", slice(None)),
    ],
)
def test_queries_keys_values_attention_outputs_and_the_final_residual(name, path, columns):
    """Both prompts have the same positions, so patching commutes with the rotary embedding."""
    case, outputs = Case("llama"), []
    source = case.lens.ask("Which is the dog?", OPTIONS[::-1], format="options-first")

    def patch_output(_module, _inputs, output):
        outputs.append(output.clone())
        output[..., columns] = outputs[0][..., columns]

    with case.stock.model.get_submodule(path).register_forward_hook(patch_output):
        case.run_hooks(source)
        expected = case.run_hooks(case.a)[0]
    patched = case.a.patch(name, source=source, at="all")
    assert_close(patched.logits, expected)
    assert (patched.logits - case.a.logits).abs().max() > 1e-3
    if name[-1] not in "qk":
        assert_close(source.activation(name, "all"), outputs[0][0, :, columns])
    if name == "L1attn":
        assert not patched.effects().query("layer == 1")["effect"].any()


def test_zeros_and_vectors_at_one_site_share_a_batch():
    case = Case("llama")
    answer = case.a.ablate("L1H1", at=3).patch("L1H2", source=case.b)
    source_z = case.b_sites["z", 1][-1, 2]
    case.check(answer, put("z", 1, (3, 1), 0), put("z", 1, (-1, 2), source_z))


@pytest.mark.parametrize("family", ["llama", "olmo2"])
@pytest.mark.parametrize(("name", "first_layer"), [("L2resid", 2), ("final", 4)])
def test_overwritten_components_have_no_direct_effect(family, name, first_layer):
    """These models have no bias, so the effects after a zeroed stream sum to the whole logit."""
    model = tiny.random_model(family, attention_bias=False)
    clean = Lens(model, tiny.tokenizer()).ask("Which is the cat?", OPTIONS)
    answer = clean.ablate(name)
    for effects in (answer.effects(), answer.mlp_effects()):
        assert (effects["effect"] != 0).equals(effects["layer"] >= first_layer)
    total = answer.effects()["effect"].sum() + answer.mlp_effects()["effect"].sum()
    assert_close(total, answer.centred_logit)
    detail = answer.token_detail("L1H1")
    assert not detail["effect"].any()
    assert_close(detail["attention"], clean.token_detail("L1H1")["attention"])
    assert clean.ablate(name, at=-2).steer(torch.ones(48), 2).effects()["effect"].all()
