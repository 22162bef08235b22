"""Turn weights into bitsandbytes' 8 or 4 bits as they load."""

import logging
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig
from transformers.core_model_loading import ConversionOps
from transformers.pytorch_utils import Conv1D
from transformers.quantizers import register_quantizer
from transformers.quantizers.quantizer_bnb_4bit import Bnb4BitHfQuantizer
from transformers.quantizers.quantizer_bnb_8bit import Bnb8BitHfQuantizer

# Of normally distributed weights, int8 rounds 1.3% to zero.
_MAX_UNDERFLOW_FRACTION = 0.05
_BLOCK, _CACHED_BLOCKS = 64, 2048
_METHOD = "mcqa_lens_"


def import_bitsandbytes() -> None:
    """Call before anything else imports it, as transformers' quantizers and PEFT do.

    On some CPUs, its import asks the Hub, with the user's token, for the code of a kernel that is
    not used here. It does without, if it cannot import `kernels`.
    """
    if "bitsandbytes" in sys.modules:
        return
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # it would ask for that package
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import bitsandbytes  # noqa: F401
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels


def create_quantization_config(
    precision: str, compute_dtype: torch.dtype
) -> BitsAndBytesConfig | None:
    """What `from_pretrained` takes to store weights in this precision."""
    if precision not in ("8bit", "4bit"):
        return None
    import_bitsandbytes()
    config = BitsAndBytesConfig(
        load_in_8bit=precision == "8bit",
        load_in_4bit=precision == "4bit",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=compute_dtype,
    )
    config.quant_method = _METHOD + precision
    return config


def has_outliers(weight: Tensor) -> bool:
    """Whether a few huge weights stretch their rows' scales until the rest round to zero.

    The first layers of Llama 3 70B are like that (arXiv:2408.15301).
    """
    sizes = weight.abs()
    half_step = sizes.amax(dim=1, keepdim=True) / 254
    sample = sizes[:, :: max(sizes.shape[1] // 64, 1)]
    underflows = (sample < half_step) & (sample > 0)
    return bool(underflows.float().mean() > _MAX_UNDERFLOW_FRACTION)


def find_sparse_int8_matrices(model: nn.Module) -> list[str]:
    """The int8 matrices that have lost much to outliers, unless they were pruned."""
    return [
        name
        for name, weight in model.named_parameters()
        if weight.dtype == torch.int8 and (weight.data[::16] == 0).float().mean() > 0.25
    ]


def _quantize_to_int8(weight: Tensor) -> Tensor | None:
    """bitsandbytes' format and rounding, but on the weight's own device and not through fp16."""
    from bitsandbytes.nn import Int8Params

    if has_outliers(weight):
        return None
    largest = weight.abs().amax(dim=1).float()
    steps = weight * (127 / largest.clamp(min=1e-30))[:, None]
    integers = steps.round_().to(torch.int8)
    return Int8Params(integers, requires_grad=False, CB=integers, SCB=largest)


def _quantize_to_nf4(weight: Tensor) -> Tensor:
    """bitsandbytes' own result. On a CPU, its search for a weight's level is far slower."""
    from bitsandbytes.functional import QuantState, get_4bit_type
    from bitsandbytes.nn import Params4bit

    settings = {"blocksize": _BLOCK, "quant_type": "nf4"}
    if weight.device.type != "cpu" or weight.numel() % _BLOCK:
        return Params4bit(weight, compress_statistics=False, **settings).to(weight.device)
    levels = get_4bit_type("nf4", device="cpu")
    bounds = ((levels[:-1] + levels[1:]) / 2).tolist()
    parts = [
        _quantize_nf4_blocks(blocks, bounds)
        for blocks in weight.view(-1, _BLOCK).split(_CACHED_BLOCKS)
    ]
    packed, largest = map(torch.cat, zip(*parts, strict=True))
    state = QuantState(largest, weight.shape, levels, dtype=weight.dtype, **settings)
    return Params4bit(
        packed[:, None],
        quant_state=state,
        bnb_quantized=True,
        compress_statistics=False,
        **settings,
    )


def _quantize_nf4_blocks(blocks: Tensor, bounds: list[float]) -> tuple[Tensor, Tensor]:
    """Two weights' levels to a byte, and each block's largest size."""
    largest = blocks.abs().amax(dim=1).float()
    scaled = (blocks * (1 / largest.clamp(min=1e-38))[:, None]).flatten()
    level, above = torch.zeros_like(scaled), torch.empty_like(scaled)
    for bound in bounds:
        level += torch.gt(scaled, bound, out=above)
    return (16 * level[::2] + level[1::2]).to(torch.uint8), largest


class _Quantize(ConversionOps):
    def __init__(self, quantize: Callable[[Tensor], Tensor | None]) -> None:
        self._quantize = quantize

    def convert(self, input_dict: dict[str, Any], model: Any = None, **_: Any) -> dict[str, Tensor]:
        return {
            name: self._convert_weight(model, name, value[0] if isinstance(value, list) else value)
            for name, value in input_dict.items()
        }

    def _convert_weight(self, model: nn.Module, name: str, weight: Tensor) -> Tensor:
        path = name.removesuffix(".weight")
        layer: Any = model.get_submodule(path)
        weight = (weight.T if layer.source_cls is Conv1D else weight).contiguous()
        if weight.shape != (layer.out_features, layer.in_features):  # transformers does not check
            raise ValueError(f"{name} has another shape than the configuration gives it")
        if (quantized := self._quantize(weight)) is not None:
            layer._is_hf_initialized = True
            return quantized
        plain = nn.Linear(layer.in_features, layer.out_features, device="meta")
        plain.bias = layer.bias
        model.set_submodule(path, plain)
        return weight


def _register_quantizer(
    precision: str, base_class: Any, quantize: Callable[[Tensor], Tensor | None]
) -> None:
    @register_quantizer(_METHOD + precision)
    class Quantizer(base_class):
        """transformers' own, with our rounding. The model that it makes is bitsandbytes'."""

        def __init__(self, config: BitsAndBytesConfig, **options: Any) -> None:
            config.quant_method = BitsAndBytesConfig().quant_method
            super().__init__(config, **options)

        def get_quantize_ops(self) -> ConversionOps:
            return _Quantize(quantize)


_register_quantizer("8bit", Bnb8BitHfQuantizer, _quantize_to_int8)
_register_quantizer("4bit", Bnb4BitHfQuantizer, _quantize_to_nf4)
