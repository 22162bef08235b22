"""Random models in the shapes of Llama 3, so that a check needs no download."""

from collections.abc import Mapping
from functools import cache
from tempfile import TemporaryDirectory

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedModel, PreTrainedTokenizerFast

from mcqa_core.prompts.style import DEFAULT_FIRST_LINE
from mcqa_core.questions.domains import load_domain
from precompute.models.checkpoint import Checkpoint
from precompute.models.loading import load_model, prepare_for_inference
from precompute.models.quantizing import create_quantization_config

DOMAIN = "token-match"

_SMALLEST_VOCABULARY = 2048
_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {
    "tiny": (_SMALLEST_VOCABULARY, 256, 512, 4, 8),
    "3B": (128256, 3072, 8192, 28, 24),
    "8B": (128256, 4096, 14336, 32, 32),
    "70B": (128256, 8192, 28672, 80, 64),
}


def create_config(shape: str) -> LlamaConfig:
    vocabulary, *sizes = SHAPES[shape]
    size_fields = dict(zip(_SIZES, sizes, strict=True))
    return LlamaConfig(vocab_size=vocabulary, num_key_value_heads=8, **size_fields)


@cache
def create_tokenizer() -> PreTrainedTokenizerFast:
    """It knows the domain's words, so that prompts are as long as under a real one."""
    dataset = load_domain(DOMAIN, limit=256, seed=0, source=None, select_single_tokens=list)
    lines = [f"{question.text} {' '.join(question.options)}" for question in dataset.questions]
    backend = ByteLevelBPETokenizer()
    backend.train_from_iterator(
        [f"{DEFAULT_FIRST_LINE}\nAnswer:", *lines], _SMALLEST_VOCABULARY, 1, show_progress=False
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer)


def create_random_model(
    shape: str, precision: str, dtype: torch.dtype, device_map: Mapping[str, str]
) -> PreTrainedModel:
    """The tiny one is saved, and loaded as a user's directory is. The others would fill a disk."""
    config = create_config(shape)
    weights = _create_random_weights(config, dtype, next(iter(device_map.values())))
    if shape == "tiny":
        with TemporaryDirectory() as directory:
            model = LlamaForCausalLM(config)
            model.load_state_dict(weights)
            model.save_pretrained(directory)
            checkpoint = Checkpoint.find(directory)
            return load_model(checkpoint, precision, dtype, device_map)
    model = LlamaForCausalLM.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype,
        device_map=dict(device_map),
        quantization_config=create_quantization_config(precision, dtype),
        use_kernels=False,
    )
    return prepare_for_inference(model)


def _create_random_weights(
    config: LlamaConfig, dtype: torch.dtype, device: str
) -> dict[str, torch.Tensor]:
    """All layers share one set of matrices, so the host never holds the whole model."""
    torch.manual_seed(0)

    @cache
    def create_matrix(_kind: str, shape: torch.Size) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device=device).mul_(shape[1] ** -0.5).cpu()

    with torch.device("meta"):
        skeleton = LlamaForCausalLM(config).state_dict()
    return {
        name: create_matrix(name.split(".")[-2], weight.shape)
        if weight.ndim == 2
        else 1 + 0.3 * torch.randn(weight.shape, dtype=dtype)
        for name, weight in skeleton.items()
    }
