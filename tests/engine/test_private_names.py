"""Contracts for the libraries' private names, which a release may change without notice.

tests/models/test_hub_kernels.py covers `_kernel_funcs` and `_kernel_repo`, and
tests/models/test_quantized_linear.py the 4-bit layout that bitsandbytes uses on some CPUs.
"""

import pytest
import torch
from accelerate.hooks import ModelHook, add_hook_to_module
from torch import nn

from tests import tiny


@pytest.mark.parametrize(
    ("register", "registry"),
    [
        ("forward_pre_hook", "_forward_pre_hooks"),
        ("forward_hook", "_forward_hooks"),
        ("full_backward_pre_hook", "_backward_pre_hooks"),
        ("backward_hook", "_backward_hooks"),
    ],
)
def test_torch_keeps_hooks_in_these_registries(register, registry):
    module, torch_module = nn.Identity(), nn.modules.module
    with getattr(module, f"register_{register}")(print) as handle:
        assert handle.id in module.__dict__[registry]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch_module, "_global_is_full_backward_hook", None)
        with getattr(torch_module, f"register_module_{register}")(print) as handle:
            assert handle.id in getattr(torch_module, f"_global{registry}")


def test_torch_keeps_a_modules_own_weights_in_parameters():
    module = nn.Linear(2, 2, bias=False)
    assert module._parameters == {"weight": module.weight, "bias": None}


def test_torch_compile_keeps_the_module_as_orig_mod():
    module = nn.Identity()
    assert torch.compile(module, backend="eager")._orig_mod is module


def test_torch_has_a_product_with_int8_weights():
    weights = torch.arange(32, dtype=torch.int8).view(2, 16)
    x, scales = torch.ones(1, 16).bfloat16(), torch.tensor([1, 0.5]).bfloat16()
    assert torch._weight_int8pack_mm(x, weights, scales).tolist() == [[120, 188]]


def test_accelerate_calls_old_forward_from_its_hook():
    module = add_hook_to_module(nn.Identity(), ModelHook())
    module._old_forward = lambda x: x + 1
    assert "_hf_hook" in module.__dict__ and module(1) == 2


def test_transformers_reads_the_attention_implementation_in_each_pass():
    model, ids = tiny.random_model(), torch.arange(4)[None]
    model.config._attn_implementation = "eager"
    assert model(ids, output_attentions=True).attentions[0].shape == (1, 6, 4, 4)
