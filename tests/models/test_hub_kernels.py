"""On a GPU, `from_pretrained` fetches kernels from the Hub. Mocks provide some for the CPU."""

from unittest.mock import Mock

import pandas as pd
import pytest
import torch
from kernels import LayerRepository, use_kernel_mapping
from pandas.testing import assert_frame_equal
from torch import nn
from transformers import AutoModelForCausalLM

from precompute import Lens
from tests import tiny
from tests.circuits import built


class Silu(nn.Module):
    """Correct, but with no backward pass, as a kernel for inference may be."""

    def forward(self, input):
        return nn.functional.silu(input).detach()


class Unrotated(nn.Module):
    def forward(self, q, k, cos, sin, unsqueeze_dim=1):
        return q, k


@pytest.fixture
def kernel_repositories():
    repositories = {
        name: Mock(spec=LayerRepository, load=Mock(return_value=layer))
        for name, layer in {"SiLU": Silu, "rotary_pos_emb": Unrotated}.items()
    }
    with use_kernel_mapping({name: {"cpu": mock} for name, mock in repositories.items()}):
        yield repositories.values()


def test_loading_fetches_none(kernel_repositories, llama):
    Lens.load(llama, "fp32", device="cpu")
    assert not any(repository.load.called for repository in kernel_repositories)


def test_a_users_model_is_measured_without_them_and_keeps_them(
    kernel_repositories, llama, monkeypatch
):
    monkeypatch.setattr("precompute.passes.circuits.edges._TARGET_COUNT", 2)
    stock, patched = (
        AutoModelForCausalLM.from_pretrained(llama, use_kernels=flag) for flag in (False, True)
    )
    ids, questions = torch.arange(9)[None], pd.DataFrame(built.rows(4))
    before = patched(ids).logits
    assert not torch.allclose(before, stock(ids).logits)
    expected, actual = (
        Lens(model, tiny.tokenizer()).measure(questions, circuit=True, circuit_limit=4)
        for model in (stock, patched)
    )
    assert_frame_equal(actual.circuit("question-first"), expected.circuit("question-first"))
    assert torch.equal(patched(ids).logits, before)
