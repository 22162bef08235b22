"""Time the main pass beside the device's peak FLOP/s and the hook baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np
import torch

from mcqa_core.prompts.formats import FORMATS
from precompute.cli.checking.baseline import CachedHookBaseline, Workload
from precompute.engine.batch import Batch
from precompute.engine.decoder import Decoder
from precompute.engine.sequences import TokenSequence
from precompute.jobs.job import Job, plan_job
from precompute.jobs.model_spec import ModelSpec
from precompute.jobs.request import Request
from precompute.jobs.runner import execute_job
from precompute.passes.attribution.tag_attention import TagIndex
from precompute.tokenizing import Prompt

BASELINE_BATCH_TOKENS = {"cuda": (8192, 32768), "cpu": (1024, 4096), "mps": (2048,)}
"""By device, the batch sizes of which a baseline gets the fastest."""


@dataclass(frozen=True)
class Timing:
    job: Job
    seconds: float
    """From the request to a closed results file."""

    def list_prompts(self) -> list[Prompt]:
        by_question = self.job.encoder.encode_all(self.job.main_input.questions, FORMATS)
        return [prompt for prompts in by_question for prompt in prompts]

    def count_distinct_tokens(self) -> int:
        """The fewest tokens that any method must compute: each distinct prefix once."""
        batch = Batch()
        for prompt in self.list_prompts():
            batch.add(TokenSequence(prompt.ids))
        return len(batch)

    def compute_flop_rate(self, decoder: Decoder) -> float:
        """Counts the layers' matrix products on distinct tokens, without the last MLP."""
        linears = {module for block in decoder.blocks for module in block.module.modules()}
        linears -= set(decoder.blocks[-1].mlp.modules())
        weight_count = sum(
            module.in_features * module.out_features
            for module in linears
            if isinstance(module, torch.nn.Linear)
        )
        return 2 * weight_count * self.count_distinct_tokens() / self.seconds

    def build_workload(self) -> Workload:
        """The same prompts for a baseline."""
        prompts = self.list_prompts()
        index = TagIndex(self.job.main_input.tag_codes, self.job.settings.prompt.labels)
        return Workload(
            [prompt.ids for prompt in prompts],
            [np.searchsorted(index.codes, prompt.tag_codes) for prompt in prompts],
            np.array([FORMATS.index(prompt.format) for prompt in prompts]),
            np.array([prompt.question.answer for prompt in prompts]),
            np.array([len(prompt.question.options) for prompt in prompts]),
            index.membership,
            self.job.label_tokens,
        )


def time_main_pass(decoder: Decoder, model_spec: ModelSpec, request: Request) -> Timing:
    """Hashing the weights counts as loading, which is not timed."""
    record = model_spec.create_record()
    started = perf_counter()
    job = plan_job(request, replace(model_spec, create_record=lambda: record))
    execute_job(job, lambda _: decoder)
    return Timing(job, perf_counter() - started)


def time_cached_hooks(decoder: Decoder, workload: Workload) -> float:
    """The seconds at the best batch size that fits in memory."""
    model = decoder.model
    attention_implementation = model.config._attn_implementation
    model.set_attn_implementation("eager")
    try:
        baseline = CachedHookBaseline(model, workload.label_tokens)
        return baseline.time_best(workload, BASELINE_BATCH_TOKENS[decoder.device.type])[0]
    finally:
        model.set_attn_implementation(attention_implementation)


def measure_peak_flop_rate(dtype: torch.dtype, device: torch.device) -> float:
    """The best FLOP/s of a large matrix product."""
    rates = []
    sizes: Sequence[int] = (8192, 16384) if device.type == "cuda" else (2048, 3072)
    for size in sizes:
        matrix = torch.randn(size, size, dtype=dtype, device=device)
        for _ in range(6):
            started = perf_counter()
            torch.nn.functional.linear(matrix, matrix)[0, 0].item()
            rates.append(2 * size**3 / (perf_counter() - started))
    return max(rates)
