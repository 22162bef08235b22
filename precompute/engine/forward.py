"""Run a batch through a model's own layers, with interventions and hooks.

Each layer is called on only the tokens that are live in it. Layers may be on different devices.
The host never waits for a device: every result stays there.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from precompute.engine.activations import (
    CONTEXT_SITES,
    ActivationHook,
    Activations,
    AttentionConfig,
    Indices,
    Layer,
    Site,
    TokenReader,
    select_rows,
    stack_layers,
)
from precompute.engine.attention import compute_packed_attention, select_attention_backends
from precompute.engine.batch import Batch, TokenArrays
from precompute.engine.decoder import Block, Decoder
from precompute.engine.interventions import get_heads
from precompute.engine.masks import MaskPlanner
from precompute.engine.model_patching import patch_attribute, patch_model
from precompute.engine.recurrence import (
    PathPlanner,
    compute_recurrent_heads,
    list_input_projections,
)
from precompute.engine.schedule import LiveTokens, Schedule
from precompute.engine.sequences import Targets
from precompute.engine.transfer import cache_per_device, move_to_device
from precompute.models.families import RECURRENT_LAYER_TYPE


@dataclass(frozen=True)
class Output:
    normed: Tensor
    """[output token, model]: the residual stream after the last norm."""
    readings: dict[str, Tensor]
    """What the hooks returned, each stacked as [layer, ...]."""


def forward(
    decoder: Decoder,
    batch: Batch,
    output_tokens: Sequence[int] | Indices,
    hooks: Sequence[ActivationHook] = (),
    *,
    cached_layers: Sequence[Layer] = (),
    layer_count: int | None = None,
    gradients: bool = False,
) -> Output:
    """Runs `batch` as far as the predictions at `output_tokens` need.

    `cached_layers` holds the activations of the first `batch.cached_count` tokens. `CONTEXT_SITES`
    suffice for tokens that are only attended to. `layer_count` stops the pass early. With
    `gradients`, autograd can differentiate the output with respect to `resid`, `q`, `k`, `v` and
    `z`. Do that inside `patch_model`, as it computes recurrent layers again.
    """
    tokens = np.asarray(output_tokens)
    with patch_model(decoder), select_attention_backends(), torch.set_grad_enabled(gradients):
        layers = _ForwardPass(decoder, batch, tokens, cached_layers, layer_count).run_layers()
        return run_hooks(decoder, layers, tokens, hooks)


def run_hooks(
    decoder: Decoder, layers: Iterable[Layer], tokens: Indices, hooks: Sequence[ActivationHook]
) -> Output:
    """Calls each hook on each layer, whether that is being computed or was cached."""
    readings = defaultdict(list)
    for layer in layers:
        for hook in hooks:
            for name, tensor in hook(layer).items():
                readings[name].append(tensor)
    resid = layer.out.select(move_to_device(tokens, layer.device))
    stacked = {name: stack_layers(readings.pop(name)) for name in [*readings]}
    return Output(decoder.last_norm(resid.to(decoder.last_norm_device)), stacked)


class _LayerCall(NamedTuple):
    """What the model's own loop passes to one layer, for all tokens of the batch."""

    hidden: Tensor
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def _record_layer_calls(decoder: Decoder, arrays: TokenArrays) -> list[_LayerCall]:
    """Runs the model with empty layers, so that it embeds tokens and positions in its own way."""
    calls = []

    def record_call(hidden: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        calls.append(_LayerCall(hidden, arguments, keywords))
        return hidden

    # With a padding mask, a hybrid would read it from the device. Without any, so would the others.
    mask: Any = torch.ones(1, len(arrays.ids), dtype=torch.bool, device=decoder.device)
    if decoder.has_recurrent_layers:
        mask = dict.fromkeys(("full_attention", RECURRENT_LAYER_TYPE))
    with ExitStack() as stack:
        for block in decoder.blocks:
            stack.enter_context(patch_attribute(block.module, "forward", record_call))
        stack.enter_context(patch_attribute(decoder.last_norm, "forward", lambda hidden: hidden))
        decoder.body(
            input_ids=move_to_device(arrays.ids[None], decoder.device),
            position_ids=move_to_device(arrays.positions[None], decoder.device),
            attention_mask=mask,
            use_cache=False,
        )
    return calls


class _ForwardPass:
    """Its module hooks fill in `_layer`, site by site."""

    _layer: Layer
    _live: LiveTokens
    _ungated_z: Tensor

    def __init__(
        self,
        decoder: Decoder,
        batch: Batch,
        output_tokens: Indices,
        cached_layers: Sequence[Layer],
        layer_count: int | None,
    ) -> None:
        self._blocks = decoder.blocks[:layer_count]
        self._has_output_gate = decoder.family.has_output_gate
        self._key_value_sources: dict[int, Layer] = {}
        self._cached_layers = cached_layers
        self._schedule = Schedule(batch, output_tokens, len(self._blocks))
        self._masks, self._paths = MaskPlanner(self._schedule), PathPlanner(self._schedule)
        self._calls = _record_layer_calls(decoder, self._schedule.arrays)
        # Consecutive layers mostly share these. They must not refer to `self`: a reference cycle
        # would keep the pass's tensors until the next garbage collection.
        get_tokens = lru_cache(2)(lambda live, device: move_to_device(live.tokens, device))
        self._get_tokens = get_tokens
        self._select_live = lru_cache(6)(lambda live, x: x[:, get_tokens(live, x.device)])
        self._get_rows = lru_cache(2)(
            lambda live, offset, device: move_to_device(live.rows - offset, device)
        )
        self._get_updater = cache(_create_updater)

    def run_layers(self) -> Iterator[Layer]:
        hidden = self._calls[0].hidden[0].detach().requires_grad_(torch.is_grad_enabled())
        stream = Activations(hidden, torch.arange(len(hidden), device=hidden.device))
        previous_live, sources = None, {block.key_value_source for block in self._blocks}
        for index, block in enumerate(self._blocks):
            self._layer, self._live = Layer(index, block.device), self._schedule.live[index]
            if not len(self._live.tokens):
                self._reuse_cached_layer(self._cached_layers[index])
            else:
                if self._live is not previous_live:
                    hidden = stream.select(self._get_tokens(self._live, stream.rows.device))
                hidden = self._compute_layer(block, self._calls[index], hidden)
            if index in sources:
                self._key_value_sources[index] = self._layer.map_sites(lambda x: x, ("k", "v"))
            stream, previous_live = self._layer.out, self._live
            yield self._layer

    def _compute_layer(self, block: Block, call: _LayerCall, hidden: Tensor) -> Tensor:
        arguments = self._select_live_inputs(call.arguments)
        keywords = {name: self._select_live_inputs(value) for name, value in call.keywords.items()}
        if "shared_kv_states" in keywords:  # they would be those of another layer's live tokens
            keywords["shared_kv_states"] = {getattr(block.mixer, "layer_type", ""): (None, None)}
        hidden = self._process_site("resid", move_to_device(hidden, self._layer.device))
        with ExitStack() as stack:
            self._attach_to_layer(block, stack)
            attend = partial(self._attend, block)
            output = block.module(hidden.unsqueeze(0), *arguments, **keywords, attend=attend)
        return self._process_site("out", output.squeeze(0))

    def _select_live_inputs(self, value: Any) -> Any:
        """A layer's argument, where each tensor [1, token, ...] has only the live tokens."""
        if isinstance(value, tuple):
            return tuple(map(self._select_live_inputs, value))
        if isinstance(value, Tensor) and value.shape[:2] == (1, len(self._schedule.preorder)):
            return self._select_live(self._live, value)
        return value

    def _attach_to_layer(self, block: Block, stack: ExitStack) -> None:
        """Patches the modules of `block` until `stack` closes."""
        mixer, mlp, projection = block.mixer, block.mlp, block.output_projection
        stack.enter_context(
            patch_attribute(mlp, "forward", partial(self._run_mlp, mlp, mlp.forward))
        )
        writers: dict[Site, nn.Module | None] = {
            "attention_out": mixer if block.is_recurrent else projection,
            "mlp_out": block.mlp_norm or mlp,
            "embedding": block.layer_embedding,
        }
        for site, module in writers.items():
            if module:
                stack.enter_context(module.register_forward_hook(partial(self._hook, site)))
        if block.is_recurrent:
            recur = partial(self._run_recurrence, block, mixer.forward)
            stack.enter_context(patch_attribute(mixer, "forward", recur))
        elif self._has_output_gate:
            stack.enter_context(projection.register_forward_pre_hook(self._process_gated_heads))
        if _has_temperature(mixer):
            stack.enter_context(patch_attribute(mixer, "attn_temperature_tuning", False))

    def _reuse_cached_layer(self, cached_layer: Layer) -> None:
        rows = self._get_rows(self._live, 0, self._layer.device)
        self._layer = cached_layer.map_sites(lambda site: Activations(site.values, rows))

    def _attend(
        self, block: Block, q: Tensor, k: Tensor, v: Tensor, config: AttentionConfig
    ) -> Tensor:
        self._layer.attention_config = config
        if block.key_value_source is not None:
            source = self._key_value_sources[block.key_value_source]
            tokens = self._get_tokens(self._live, source.device)
            k, v = (site.select(tokens).to(q.device) for site in (source.k, source.v))
        if _has_temperature(block.mixer):
            q = _apply_temperature(
                block.mixer, q, self._schedule.arrays.positions[self._live.tokens]
            )
        self._record_site("k", k)
        self._record_site("v", v)
        q = self._process_site("q", q)
        z = compute_packed_attention(self._layer, q, self._masks.get_stacks(self._layer))
        if not self._has_output_gate:
            return self._process_site("z", z)
        self._ungated_z = z
        return z

    def _process_gated_heads(self, _module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        ungated = self._ungated_z.detach()
        z = inputs[0].reshape(ungated.shape)
        self._record_site("gate", torch.where(ungated == 0, 1, z.detach() / ungated))
        return self._process_site("z", z).reshape(inputs[0].shape)

    def _run_recurrence(
        self,
        block: Block,
        mixer_forward: Callable[[Tensor], Tensor],
        hidden_states: Tensor,
        **_: Any,
    ) -> Tensor:
        layer = self._layer
        inputs = [projection(hidden_states[0]) for projection in list_input_projections(block)]
        self._record_site("state_input", torch.cat(inputs, dim=1))
        z = compute_recurrent_heads(block, mixer_forward, layer, self._paths.get_plan(layer))
        return block.output_projection(self._process_site("z", z).flatten(1)[None])

    def _run_mlp(self, mlp: nn.Module, mlp_forward: Callable[..., Any], hidden: Tensor) -> Any:
        indices = self._schedule.find_mlp_inputs(self._layer.index)
        if len(indices) == hidden.shape[1]:
            return mlp_forward(hidden)
        output = torch.zeros_like(hidden)
        if not len(indices):
            if not hasattr(mlp, "experts"):
                return output
            indices = np.arange(1)  # a mixture of experts may return a tuple
        selection = move_to_device(indices, hidden.device)

        def scatter_output(computed: Tensor) -> Tensor:
            output[:, selection] = computed.to(output)
            return output

        return _map_main_output(scatter_output, mlp_forward(hidden[:, selection]))

    def _hook(self, site: Site, _module: nn.Module, _inputs: object, output: Any) -> Any:
        def process_output(computed: Tensor) -> Tensor:
            values = self._process_site(site, by_token := computed.flatten(0, -2))
            return computed if values is by_token else values.view(computed.shape)

        return _map_main_output(process_output, output)

    def _process_site(self, site: Site, computed: Tensor) -> Tensor:
        """Records the live tokens' values at `site`, and returns them after its interventions."""
        values = self._record_site(site, computed)
        if values.shape[0] == computed.shape[0]:
            return values
        return values[self._schedule.cached_count :]

    def _record_site(self, site: Site, computed: Tensor) -> Tensor:
        """Returns the site's values after its interventions, with those of any cached tokens."""
        layer, all_targets = self._layer, self._schedule.get_targets(site, self._layer.index)
        cached = self._cached_layers and getattr(self._cached_layers[layer.index], site, None)
        assert cached or not self._schedule.cached_count or site not in CONTEXT_SITES, site
        if cached:
            values, offset = torch.cat([cached.values, computed]), 0
        else:
            values = computed.clone() if all_targets else computed
            offset = self._schedule.cached_count
        activations = Activations(values, self._get_rows(self._live, offset, layer.device))
        setattr(layer, site, activations)
        for targets in all_targets:
            self._get_updater(targets)(layer, activations)
        return values


def _map_main_output(function: Callable[[Tensor], Tensor], output: Any) -> Any:
    """Applies `function` to a module's output, or to the first element of a tuple."""
    return (function(output[0]), *output[1:]) if isinstance(output, tuple) else function(output)


def _has_temperature(attention: Any) -> bool:
    """Llama 4's, whose stock code takes a token's index in the row as its position."""
    return hasattr(attention, "floor_scale") and (
        attention.config.attn_temperature_tuning and not attention.use_rope
    )


def _apply_temperature(attention: Any, q: Tensor, positions: Indices) -> Tensor:
    factors = np.log1p((positions + 1) // attention.floor_scale) * attention.attn_scale + 1
    return (q * move_to_device(factors.astype(np.float32), q.device)[:, None, None]).to(q.dtype)


def _create_updater(targets: Targets[Any]) -> Callable[[Layer, Activations], None]:
    """Returns a function that applies the interventions of `targets` in place."""
    first = targets.interventions[0]
    update, tokens = first.prepare_update(targets), TokenReader(targets.tokens)
    heads = None if first.head is None else cache_per_device(get_heads(targets))

    def apply_update(layer: Layer, activations: Activations) -> None:
        values, rows = activations.values, tokens.get_rows(activations.rows)
        if heads is None:
            values[rows] = update(layer, select_rows(values, rows)).to(values.dtype)
        else:
            cells = (rows, heads(layer.device))
            values[cells] = update(layer, values[cells]).to(values.dtype)

    return apply_update
