"""Compute with bitsandbytes' quantized weights, and leave the activations unrounded.

LLM.int8 rounds activations too, in a way that depends on the whole batch. That is three times as
far from fp32, and moves a question's logits with its batch mates. Here a quantized layer is an
ordinary matrix product, whose weights are unpacked for each use and never kept.
"""

import sys
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# On a CPU, weights are unpacked in slices that stay in the cache until they are multiplied.
_SLICE_WEIGHTS = 2**19
_FEW_TOKENS = 8


def create_quantized_forward(module: nn.Module) -> Callable[[Tensor], Tensor] | None:
    """The replacement for `module.forward`, or None if `module` is not quantized."""
    product = _find_product(module)
    return product and partial(_forward, module, product)


def replace_quantized_forwards(model: nn.Module) -> None:
    """Permanently, so that a stock pass of a model that we loaded computes as the engine does."""
    for module in model.modules():
        if forward := create_quantized_forward(module):
            setattr(module, get_forward_name(module), forward)


def get_forward_name(module: nn.Module) -> str:
    """accelerate puts its own `forward` on a module that it places, and moves the real one."""
    return "_old_forward" if "_hf_hook" in module.__dict__ else "forward"


def get_precision(model: nn.Module) -> str:
    """How the weights are stored: 8bit, 4bit, bf16, fp16 or fp32."""
    for _, product in _list_quantized_layers(model):
        return "8bit" if product is _Int8Product else "4bit"
    # PEFT keeps adapters in fp32, and some models their norms.
    dtype = max(model.parameters(), key=Tensor.numel).dtype
    return {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}[dtype]


def list_scales(model: nn.Module) -> Iterator[Tensor]:
    """The part of quantized weights that is neither a parameter nor a buffer."""
    for layer, product in _list_quantized_layers(model):
        if product is _Int8Product:
            yield _get_int8_parts(layer, torch.float32)[1]
        else:
            state = layer.weight.quant_state
            yield from (item.absmax for item in (state, state.state2) if item is not None)


def describe_quantization(precision: str) -> str | None:
    """For a run's record, which tells this arithmetic from LLM.int8."""
    weights = {"8bit": "int8", "4bit": "4-bit"}.get(precision)
    return f"{weights} weights, activations unrounded" if weights else None


def _list_quantized_layers(model: nn.Module) -> Iterator[tuple[Any, Any]]:
    return ((layer, product) for layer in model.modules() if (product := _find_product(layer)))


def _find_product(module: nn.Module) -> Any:
    # bitsandbytes is slow to import, and no module is quantized unless it has been imported.
    if bnb := sys.modules.get("bitsandbytes"):
        if isinstance(module, bnb.nn.Linear8bitLt):
            return _Int8Product
        if isinstance(module, bnb.nn.Linear4bit):
            return _FourBitProduct
    return None


def _forward(layer: Any, product: Any, x: Tensor) -> Tensor:
    rows = product.apply(x.reshape(-1, x.shape[-1]), layer)
    output = rows if layer.bias is None else rows + layer.bias.to(x.dtype)
    return output.view(*x.shape[:-1], layer.out_features)


class _Int8Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: Any) -> Tensor:
        context.layer = layer
        weights, scales = _get_int8_parts(layer, x.dtype)
        if x.device.type != "cpu" or x.dtype == torch.float16:  # which would overflow unscaled
            return x @ (weights * scales[:, None]).T
        if _can_use_fused_kernel(x, weights):
            return torch._weight_int8pack_mm(x.contiguous(), weights, scales)
        slices = [x @ part.to(x.dtype).T for part in weights.split(_get_slice_rows(weights, x))]
        return (torch.cat(slices, dim=1) if len(slices) > 1 else slices[0]).mul_(scales)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        weights, scales = _get_int8_parts(context.layer, gradient.dtype)
        if gradient.device.type != "cpu" or gradient.dtype == torch.float16:
            return gradient @ (weights * scales[:, None]), None
        row_count = _get_slice_rows(weights, gradient)
        factors = (gradient * scales).split(row_count, dim=1)
        total = gradient.new_zeros((len(gradient), weights.shape[1]), dtype=torch.float32)
        for factor, part in zip(factors, weights.split(row_count), strict=True):
            total += factor @ part.to(gradient.dtype)
        return total.to(gradient.dtype), None


def _get_slice_rows(weights: Tensor, tokens: Tensor) -> int:
    """With many tokens, multiplying outweighs unpacking, and is quicker in large slices."""
    return max(_SLICE_WEIGHTS // weights.shape[1], 2 * len(tokens), 1)


def _get_int8_parts(layer: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The integers, and each row's scale, which bitsandbytes moves at a layer's first use."""
    largest = layer.state.SCB if layer.weight.SCB is None else layer.weight.SCB
    return layer.weight.data, (largest / 127).to(dtype)


def _can_use_fused_kernel(x: Tensor, weights: Tensor) -> bool:
    """torch's kernel beats unpacking on a few bf16 tokens. It reads aligned runs of 16 weights."""
    aligned = weights.is_contiguous() and weights.shape[1] % 16 == weights.data_ptr() % 16 == 0
    return aligned and x.dtype == torch.bfloat16 and 0 < len(x) <= _FEW_TOKENS


class _FourBitProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: Any) -> Tensor:
        import bitsandbytes as bnb

        context.layer = layer
        weights, state = layer.weight.data, layer.weight.quant_state
        if x.dtype != torch.bfloat16:  # the kernel for repacked weights would round to it
            weights, state = _get_four_bit_parts(layer, x.dtype)
        return bnb.matmul_4bit(x.contiguous(), weights, state)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        from bitsandbytes.functional import dequantize_4bit

        return gradient @ dequantize_4bit(*_get_four_bit_parts(context.layer, gradient.dtype)), None


def _get_four_bit_parts(layer: Any, dtype: torch.dtype) -> tuple[Tensor, Any]:
    """The weights in their usual layout. A stock pass on some CPUs leaves them repacked."""
    from bitsandbytes.functional import _convert_weight_packed_for_cpu_inverse

    weights, state = layer.weight.data, copy(layer.weight.quant_state)
    if getattr(state, "packing_format_for_cpu", False):
        # Left to itself, the inverse rounds the scales again or leaves them transposed.
        state.original_nested = False
        weights, state = _convert_weight_packed_for_cpu_inverse(weights, state)
        state.absmax = state.absmax.T.flatten().float()
    state.dtype = dtype
    return weights, state
