"""The main pass as a careful researcher would write it, with hooks on a stock Llama-like model.

It is the reference for speed. It shares no code with the engine, and imports none of this project,
so that the benchmarks' peers can extend it in their own environment. It is given tokens and tags,
and writes no file.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

CONTROL_FORMAT = 2
"""The index of options-only, whose prompts need only their label probabilities."""
_MAX_LENGTH_RATIO = 1.15


class Workload(NamedTuple):
    """All but the last two fields are by prompt."""

    ids: list[np.ndarray]
    tag_codes: list[np.ndarray]
    """For each token, its index on the last axis of `membership`."""
    formats: np.ndarray
    answers: np.ndarray
    option_counts: np.ndarray
    membership: np.ndarray
    """[answer, tag, code]"""
    label_tokens: list[int]


class Captured(NamedTuple):
    """The lists are by layer."""

    z: list[Tensor]
    """[prompt, head × dim], at the last token."""
    patterns: list[Tensor]
    """[prompt, head, key], at the last token."""
    values: list[Tensor]
    """[prompt, key, group, dim], or with the last two axes flattened."""
    resid: Tensor
    """[prompt, model], before the last norm."""


class HookBaseline:
    """Length-sorted batches, and reductions on the device. The model must use eager attention."""

    @torch.no_grad()
    def __init__(self, model: Any, label_tokens: Sequence[int]) -> None:
        self.model, self.config, self.layers = model, model.config, model.model.layers
        self.device, self.labels = model.device, torch.tensor(label_tokens, device=model.device)
        self.directions = model.lm_head.weight[self.labels].float() * model.model.norm.weight
        pulled_back = []
        for projection in (layer.self_attn.o_proj for layer in self.layers):
            identity = torch.eye(projection.in_features, dtype=model.dtype, device=self.device)
            pulled_back.append((projection(identity).float() @ self.directions.T).T)
        head_count = self.config.num_attention_heads
        self.head_directions = torch.stack(pulled_back).unflatten(2, (head_count, -1))
        """[layer, label, head, dim]"""

    def time_best(
        self, workload: Workload, batch_sizes: Sequence[int]
    ) -> tuple[float, dict[str, np.ndarray]]:
        """The seconds and the results of the fastest of `batch_sizes` that fits in memory."""
        runs = []
        for batch_tokens in batch_sizes:
            with suppress(torch.OutOfMemoryError):
                started, results = perf_counter(), self.run(workload, batch_tokens)
                runs.append((perf_counter() - started, results))
        return min(runs, key=lambda run: run[0], default=(np.nan, {}))

    @torch.no_grad()
    def run(self, workload: Workload, batch_tokens: int) -> dict[str, np.ndarray]:
        """`probabilities` and `effects` by prompt, and `tag_sums` [format, answer, head, tag]."""
        prompt_count, head_count = len(workload.ids), self.config.num_attention_heads
        membership = torch.tensor(workload.membership, device=self.device).mT
        self._membership = torch.nn.functional.pad(membership, (0, 0, 0, 1))  # code -1 is padding
        shapes = {
            "probabilities": (prompt_count, len(self.labels)),
            "effects": (prompt_count, len(self.layers), head_count),
            "tag_sums": (2, len(membership), len(self.layers) * head_count, membership.shape[2]),
        }
        results = {name: torch.zeros(shape, device=self.device) for name, shape in shapes.items()}
        is_control = workload.formats == CONTROL_FORMAT
        control_rows = np.flatnonzero(is_control).tolist()
        controls = {workload.ids[row].tobytes(): row for row in control_rows}
        for rows in (np.flatnonzero(~is_control).tolist(), list(controls.values())):
            for batch in self.split_batches(workload, rows, batch_tokens):
                self._run_batch(workload, batch, results)
        return {name: tensor.cpu().numpy() for name, tensor in results.items()}

    def split_batches(
        self, workload: Workload, rows: list[int], batch_tokens: int
    ) -> Iterator[list[int]]:
        batch: list[int] = []
        for row in sorted(rows, key=lambda row: len(workload.ids[row])):
            length = len(workload.ids[row])
            if batch and (
                length > _MAX_LENGTH_RATIO * len(workload.ids[batch[0]])
                or length * len(batch) > batch_tokens
            ):
                yield batch
                batch = []
            batch.append(row)
        yield batch

    def capture(self, ids: Tensor, last: Tensor, is_control: bool, **inputs: Any) -> Captured:
        """`ids` are padded on the right, so no mask is needed. `last` is each row's last index."""
        rows = torch.arange(len(ids), device=self.device)
        z, patterns, values, resid = ([], [], [], [])  # type: ignore[var-annotated]

        def record(module: Any, results: list[Tensor], select: Callable[..., Tensor]) -> None:
            hook = module.register_forward_hook(lambda _, x, y: results.append(select(x, y)))
            stack.enter_context(hook)

        with ExitStack() as stack:
            for attention in () if is_control else (layer.self_attn for layer in self.layers):
                record(attention.o_proj, z, lambda x, _: x[0][rows, last])
                record(attention, patterns, lambda _, y: y[1][rows, :, last])
                if not inputs:
                    record(attention.v_proj, values, lambda _, y: y)
            record(self.model.model.norm, resid, lambda x, _: x[0][rows, last])
            self.model.model(ids, use_cache=bool(inputs), **inputs)
        return Captured(z, patterns, values, resid[0])

    def compute_label_effects(self, captured: Captured) -> Tensor:
        """[prompt, label, layer, head], before the last norm's scale."""
        z = torch.stack(captured.z, dim=1).float().unflatten(2, self.head_directions.shape[2:])
        return torch.einsum("plhd,lahd->palh", z, self.head_directions)

    def _run_batch(self, workload: Workload, batch: list[int], results: dict[str, Tensor]) -> None:
        lengths = np.array([len(workload.ids[row]) for row in batch])
        padded = np.array([[0], [-1]]).repeat(len(batch) * lengths.max(), axis=1)
        padded[:, (np.arange(lengths.max()) < lengths[:, None]).ravel()] = [
            np.concatenate([column[row] for row in batch]) for column in workload[:2]
        ]
        ids, codes = self._upload(padded.reshape(2, len(batch), -1))
        columns = [batch, lengths - 1, *(column[batch] for column in workload[2:5])]
        rows, last, formats, answers, option_counts = self._upload(np.array(columns))
        is_control = workload.formats[batch[0]] == CONTROL_FORMAT
        captured = self.capture(ids, last, is_control)
        logits = self.model.lm_head(self.model.model.norm(captured.resid)).float()
        results["probabilities"][rows] = logits.softmax(dim=-1)[:, self.labels]
        if is_control:
            return

        labels = torch.arange(len(self.labels), device=self.device)
        is_option, is_answer = labels < option_counts[:, None], labels == answers[:, None]
        rms = (captured.resid.float().square().mean(dim=-1) + self.config.rms_norm_eps).sqrt()
        weights = (is_answer.float() - is_option / option_counts[:, None]) / rms[:, None]
        effects = self.compute_label_effects(captured)
        results["effects"][rows] = torch.einsum("pa,palh->plh", weights, effects)

        group_count = self.config.num_key_value_heads
        by_group = [v.flatten(2).unflatten(2, (group_count, -1)) for v in captured.values]
        norms = [torch.linalg.vector_norm(v, dim=-1, dtype=torch.float32).mT for v in by_group]
        patterns = torch.stack(captured.patterns, dim=1).unflatten(2, (group_count, -1))
        attention = (patterns * torch.stack(norms, dim=1)[:, :, :, None]).flatten(1, 3)
        has_tag = self._membership[answers[:, None], codes]
        means = attention @ (has_tag / has_tag.sum(dim=1, keepdim=True).clamp(min=1))
        label_logits = captured.resid.float() @ self.directions.T
        is_correct = label_logits.masked_fill(~is_option, -torch.inf).argmax(dim=1) == answers
        sums = results["tag_sums"].flatten(0, 1).flatten(1)
        cells = torch.arange(len(sums), device=self.device)[:, None]
        in_cell = (cells == formats * len(self._membership) + answers) & is_correct
        sums.addmm_(in_cell.float(), means.flatten(1))

    def _upload(self, array: np.ndarray) -> Tensor:
        """Without waiting for the previous batch."""
        tensor, is_cuda = torch.from_numpy(array), self.device.type == "cuda"
        return (tensor.pin_memory() if is_cuda else tensor).to(self.device, non_blocking=is_cuda)


class CachedHookBaseline(HookBaseline):
    """The same, with a KV cache for the prefix that all prompts share."""

    @torch.no_grad()
    def run(self, workload: Workload, batch_tokens: int) -> dict[str, np.ndarray]:
        shortest = min(map(len, workload.ids))
        starts = np.stack([ids[:shortest] for ids in workload.ids])
        self._prefix_length = int((starts == starts[0]).all(axis=0).argmin())
        prefix = torch.tensor(starts[:1, : self._prefix_length], device=self.device)
        self._prefix_cache = self.model.model(prefix, use_cache=True).cache
        return super().run(workload, batch_tokens)

    def capture(self, ids: Tensor, last: Tensor, is_control: bool, **inputs: Any) -> Captured:
        cache, start = DynamicCache(), self._prefix_length
        for index, layer in enumerate(self._prefix_cache.layers):
            keys, values = (x.expand(len(ids), -1, -1, -1) for x in (layer.keys, layer.values))
            cache.update(keys, values, index)
        captured = super().capture(ids[:, start:], last - start, is_control, cache=cache)
        return captured._replace(values=[layer.values.transpose(1, 2) for layer in cache.layers])
