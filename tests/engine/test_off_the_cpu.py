"""Whole runs on a device that is not the CPU, and takes a GPU's branches.

torch's `lazy` device holds real values. Like a GPU, it refuses `.numpy()` and the host's tensors.
"""

from copy import deepcopy

import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from torch import Tensor
from torch._lazy import ts_backend

from mcqa_core.prompts.formats import COMPARED_FORMATS
from precompute import Lens
from precompute.engine.tuning import TUNING
from tests import tiny
from tests.circuits import built


def patch_lazy_device(patch):
    """Unlike on a GPU, a tensor's pieces and what host indices select of it end up on the host."""
    index = Tensor.__getitem__
    patch.setattr(Tensor, "__getitem__", lambda x, at: index(x, at).to(x.device))
    for name in ("unbind", "split"):

        def split_on_host(x, *arguments, split=getattr(Tensor, name), **keywords):  # noqa: B008
            return tuple(piece.to(x.device) for piece in split(x.cpu(), *arguments, **keywords))

        patch.setattr(Tensor, name, split_on_host)


@pytest.fixture(scope="module")
def lenses():
    """One model on the CPU and on the other device. OLMo 2 has a norm on its heads' path."""
    ts_backend.init()
    model = tiny.random_model("olmo2", num_hidden_layers=2)
    with pytest.MonkeyPatch.context() as patch, torch.jit.optimized_execution(False):
        patch_lazy_device(patch)
        patch.setitem(TUNING, "lazy", TUNING["cuda"])
        patch.setattr("precompute.jobs.assembly.describe_device", str)
        yield [Lens(item, tiny.tokenizer()) for item in (model, deepcopy(model).to("lazy"))]


def test_the_device_is_as_strict_as_a_gpu(lenses):
    tensor = torch.ones(2, device=lenses[1].decoder.device)
    with pytest.raises(TypeError, match="convert lazy"):
        tensor.numpy()
    with pytest.raises(RuntimeError):
        tensor + torch.ones(2)


def assert_same_answers(*lenses):
    def compute_frames(lens):
        a, b = (lens.ask(f"Which is {word}?", ["cat", "dog"], "A") for word in ("cat", "dog"))
        intervened = a.ablate("L0H1", to="mean").patch("L0MLP", source=b).steer(torch.ones(48), 1)
        intervened = intervened.hide("question")
        frames = [intervened.effects(), intervened.logit_lens(), intervened.token_detail("L1H2")]
        return [*frames, a.patch_each_head(b), pd.DataFrame(a.activation("L1resid").numpy())]

    for expected, actual in zip(*map(compute_frames, lenses), strict=True):
        assert_frame_equal(actual, expected, atol=1e-4)


def test_an_answer_and_its_interventions_are_the_cpus(lenses):
    assert_same_answers(*lenses)


def test_a_run_and_its_circuits_are_the_cpus(lenses, monkeypatch):
    monkeypatch.setattr(
        "precompute.passes.circuits.edges._TARGET_COUNT", 2
    )  # each is slow on this device
    questions = pd.DataFrame(built.rows(4))
    expected, actual = (lens.measure(questions, circuit=True, circuit_limit=4) for lens in lenses)
    assert actual.record.settings.device_type == "lazy"
    assert_frame_equal(actual.faithfulness(), expected.faithfulness(), atol=1e-3)
    for format in COMPARED_FORMATS:
        assert_allclose(actual.head_effects(format), expected.head_effects(format), atol=2e-4)
        assert_frame_equal(actual.circuit(format)[:10], expected.circuit(format)[:10], atol=1e-4)


def test_a_diagnosis_is_the_cpus(lenses):
    questions = pd.DataFrame(built.rows(4))
    expected, actual = (lens.measure(questions, diagnose=True, detail_mb=0) for lens in lenses)
    assert_frame_equal(actual.get_diagnosis(), expected.get_diagnosis())
