"""Compare the engine with the stock forward pass, once for each loaded model.

Both run a few prompts. After each layer, the engine continues from the stock pass's stream, so
rounding errors do not accumulate, and a mismatch names its layer. One more stock row has each
layer's input perturbed by a rounding error, which measures how much that layer amplifies one.
"""

from contextlib import ExitStack
from typing import Any, Self
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Question
from precompute.engine.activations import Layer
from precompute.engine.batch import Batch
from precompute.engine.decoder import Decoder
from precompute.engine.direct_effects import DirectEffects
from precompute.engine.forward import forward
from precompute.engine.model_patching import MODEL_LOCK, patch_model, reset_torch_modes
from precompute.engine.readout import Readout
from precompute.engine.sequences import Intervention, Targets, TokenSequence, Update
from precompute.models.devices import is_out_of_memory

_TEXT = "Which of these animals can fly over a river, and is small? Answer with one letter."
_PROMPT_COUNT, _SHARED_LENGTH, _LABEL_COUNT = 8, 5, 4
_MIN_ROUNDING_ERROR = 2e-5  # a long sum in fp32 errs by far more than one rounding
_TOLERANCE_FACTOR = 4

_checked_models: WeakSet[Any] = WeakSet()


class _Mismatch(Exception):
    """Its message is a clause that names the cause."""


@reset_torch_modes()
def check_decoder(decoder: Decoder, tokenizer: PreTrainedTokenizerBase) -> None:
    """Raises `UserError` if the engine would give wrong numbers for this model."""
    with MODEL_LOCK:
        if decoder.model in _checked_models:
            return
        try:
            _compare_passes(decoder, _create_prompts(tokenizer))
        except Exception as error:  # an unknown architecture can fail in any way
            if isinstance(error, UserError) or is_out_of_memory(error):
                raise
            raise _create_error(decoder, error) from error
        _checked_models.add(decoder.model)


def _create_error(decoder: Decoder, error: Exception) -> UserError:
    is_clause = isinstance(error, _Mismatch | NotImplementedError)
    cause = error if is_clause else f"a pass raised {type(error).__name__}: {error}"
    explanation = "A field of its config, or this release of transformers, is not supported."
    if matched_type := decoder.family.matched_type:
        explanation = f"Its modules match those of {matched_type!r}, but it computes differently."
    return UserError(
        f"This {decoder.model.config.model_type!r} model failed the self-check against the stock "
        f"forward pass: {cause}. {explanation}"
    )


def _create_prompts(tokenizer: PreTrainedTokenizerBase) -> np.ndarray:
    """[prompt, index]: one shared prefix, and a different last token in each.

    So in the packed row each last token is away from its parent, where most faults would show.
    """
    ids = np.resize(tokenizer.encode(_TEXT), _SHARED_LENGTH + _PROMPT_COUNT)
    return np.column_stack(
        [np.tile(ids[:_SHARED_LENGTH], (_PROMPT_COUNT, 1)), ids[_SHARED_LENGTH:]]
    )


class _StockPass:
    """Its tensors are [row, index, ...]. The last row is the perturbed copy of the first."""

    def __init__(self, decoder: Decoder, prompts: np.ndarray, rounding_error: float) -> None:
        self.streams: list[Tensor] = []
        """The input of each layer, and then of the last norm."""
        self.attention_outputs: list[Tensor] = []
        shape = (prompts.shape[1], decoder.config.hidden_size)
        signs = np.random.default_rng(0).choice([-1, 1], shape)
        self._factors = torch.tensor(1 + rounding_error * signs, dtype=torch.float32)
        # Eager attention rounds its scores to the compute dtype, but SDPA ignores a soft cap.
        has_softcap = getattr(decoder.config, "attn_logit_softcapping", None)
        attention = "sdpa" if decoder.body._supports_sdpa and not has_softcap else "eager"
        ids = torch.tensor(prompts[[*range(len(prompts)), 0]], device=decoder.device)
        with patch_model(decoder, attention), torch.no_grad(), ExitStack() as stack:
            for block in decoder.blocks:
                stack.enter_context(block.module.register_forward_pre_hook(self._record_stream))
                hook = block.output_projection.register_forward_hook(self._record_attention)
                stack.enter_context(hook)
            stack.enter_context(decoder.last_norm.register_forward_pre_hook(self._record_stream))
            self.logits = decoder.model(ids, use_cache=False).logits[:-1, -1]

    def _record_stream(self, _module: object, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        self.streams.append(stream := inputs[0])
        perturbed = (stream[:1] * self._factors.to(stream.device)).to(stream.dtype)
        return torch.cat([stream[:-1], perturbed]), *inputs[1:]

    def _record_attention(self, _module: object, _inputs: object, output: Tensor) -> None:
        self.attention_outputs.append(output.clone())


class _ResetStream(Intervention):
    """Sets each layer's output to the stock pass's, and keeps the values that it replaces."""

    site = "out"

    def __init__(self, streams: list[Tensor]) -> None:
        self.layers, self.indices = range(len(streams) - 1), range(streams[0].shape[1])
        self.streams = streams
        self.replaced: Tensor
        """[token of the batch, model], in the latest layer."""
        self.cells: np.ndarray
        """[token of the batch]: its index in the flattened [row, index] of `streams`."""

    @classmethod
    def prepare_update(cls, targets: Targets[Self]) -> Update:
        (item,) = targets.interventions

        def reset_stream(layer: Layer, current: Tensor) -> Tensor:
            item.replaced = current.new_zeros(len(item.cells), current.shape[1])
            item.replaced[targets.tokens] = current
            stream = item.streams[layer.index + 1].flatten(0, 1)
            return stream[item.cells[targets.tokens]].to(current.device)

        return reset_stream


def _compare_passes(decoder: Decoder, prompts: np.ndarray) -> None:
    rounding_error = max(torch.finfo(decoder.dtype).eps, _MIN_ROUNDING_ERROR)
    stock = _StockPass(decoder, prompts, rounding_error)
    if len(stock.streams) != len(decoder.blocks) + 1:
        raise _Mismatch("it does not call each layer exactly once")
    label_tokens = stock.logits[0].topk(_LABEL_COUNT).indices.tolist()
    readout = Readout(decoder, label_tokens)
    expected_logits = stock.logits[:, label_tokens].float().cpu()
    readout.check_finite(expected_logits.numpy(), "logits")

    batch, reset = Batch(), _ResetStream(stock.streams)
    tokens = np.stack([batch.add(TokenSequence(ids, 0, (reset,))) for ids in prompts])
    distinct_tokens, first_cells = np.unique(tokens, return_index=True)
    reset.cells = np.zeros(len(batch), dtype=np.int64)
    reset.cells[distinct_tokens] = first_cells
    comparison = _LayerComparison(readout, stock, reset, tokens[:, -1], rounding_error)
    output = forward(decoder, batch, tokens.ravel(), [comparison])
    comparison.check_errors()

    logits = readout.compute_logits(output.normed.unflatten(0, tokens.shape)[:, -1])
    for name, actual in (
        ("the logits", logits),
        ("the last layer's logit lens", readout.apply_logit_lens(stock.streams[-1][:-1, -1])),
    ):
        error = _compute_errors(actual.cpu().flatten(), expected_logits.flatten())
        _check_error(f"{name} and the stock logits", error.item(), rounding_error)


class _LayerComparison:
    """A hook that collects each layer's relative errors at the prompts' last `tokens`."""

    def __init__(
        self,
        readout: Readout,
        stock: _StockPass,
        reset: _ResetStream,
        tokens: np.ndarray,
        rounding_error: float,
    ) -> None:
        self._readout, self._stock, self._reset = readout, stock, reset
        self._tokens, self._rounding_error = tokens, rounding_error
        questions = [
            Question("", "", ("",) * _LABEL_COUNT, index % _LABEL_COUNT, "")
            for index in range(tokens.size)
        ]
        self._effects = DirectEffects(readout, tokens, questions)
        self._errors: dict[str, list[Tensor]] = {}
        """By the two compared values: the error, and the error that one rounding causes."""

    def __call__(self, layer: Layer) -> dict[str, Tensor]:
        index, stock = layer.index, self._stock
        _check_heads(self._readout.decoder, layer)
        tokens = torch.as_tensor(self._tokens, device=layer.device)
        attention_out, out = layer.attention_out.select(tokens), self._reset.replaced[tokens]
        for name, actual, expected in (
            (f"the heads' output in layer {index}", attention_out, stock.attention_outputs[index]),
            (f"the output of layer {index}", out, stock.streams[index + 1]),
        ):
            expected = expected.to(layer.device)
            # A fault affects every later prompt, while rounding sends only some to other experts.
            self._errors[f"{name} and its stock value"] = [
                _compute_errors(actual[1:], expected[1:-1, -1]).min(),
                _compute_errors(expected[-1, 1:], expected[0, 1:]).median(),
            ]
        error = self._compute_remainder(layer, layer.resid.select(tokens), out)
        # Both the activations and the directions that are pulled back to the heads are rounded.
        name = f"the summed effects of layer {index} and its change of the logit"
        self._errors[name] = [error, torch.tensor(2 * self._rounding_error)]
        return {}

    def check_errors(self) -> None:
        for name, errors in self._errors.items():
            error, *noise = (value.item() for value in errors)
            _check_error(name, error, max([self._rounding_error, *noise]))

    def _compute_remainder(self, layer: Layer, resid: Tensor, out: Tensor) -> Tensor:
        """Of the layer's effects, relative to the size of the terms whose rounding it sums."""
        readings, readout = self._effects(layer), self._readout
        directions = self._effects.weights(layer.device) @ readout.directions(layer.device)
        scales = [item.stream_scale for item in readout.layers[layer.index : layer.index + 2]]
        scale_before, scale_after = (
            torch.as_tensor(scale, device=layer.device) for scale in [*scales, 1.0][:2]
        )
        before = resid * directions * scale_before
        after = out * directions * scale_after
        explained = readings["heads"].sum(dim=1) + readings["biases"] + readings["mlps"]
        # In layer 0, the embedding's effect stands for the input.
        explained += readings.get("embedding", 0) + (before.sum(dim=1) if layer.index else 0)
        terms = torch.cat([before, after, readings["heads"]], dim=1)
        return (after.sum(dim=1) - explained).norm() / terms.norm().clamp(min=1e-30)


def _check_heads(decoder: Decoder, layer: Layer) -> None:
    block = decoder.blocks[layer.index]
    if block.is_recurrent:
        return
    if not layer.has_attention:
        raise _Mismatch(f"layer {layer.index} does not use transformers' attention interface")
    shape = (layer.q.values.shape[1], *layer.k.values.shape[1:], layer.v.values.shape[2])
    if shape != block.heads:
        raise _Mismatch(
            f"layer {layer.index} has (heads, key-value groups, key size, value size) = {shape}, "
            f"and its config gives {tuple(block.heads)}"
        )
    if hasattr(layer, "gate") and ((layer.gate.values < 0) | (layer.gate.values > 1)).any():
        raise _Mismatch(f"layer {layer.index} transforms the attention's output, not by a gate")


def _compute_errors(actual: Tensor, expected: Tensor) -> Tensor:
    """Relative errors along the last axis. Two zero vectors have an error of 0."""
    sizes = expected.float().norm(dim=-1).clamp(min=1e-30)
    return (actual.float() - expected).norm(dim=-1) / sizes


def _check_error(name: str, error: float, rounding_error: float) -> None:
    if not error <= (tolerance := _TOLERANCE_FACTOR * rounding_error):
        raise _Mismatch(
            f"{name} have a relative difference of {error:.2g}, where rounding explains at most "
            f"{tolerance:.2g}"
        )
