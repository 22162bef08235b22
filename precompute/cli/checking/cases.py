"""Run cases one after another, whatever becomes of each, and report on them."""

import gc
import platform
import traceback
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import numpy as np
import torch

from mcqa_core import __version__
from mcqa_core.errors import UserError
from mcqa_core.run import Run
from mcqa_core.store.reader import RunReader
from precompute.cli.checking.random_models import (
    DOMAIN,
    SHAPES,
    create_config,
    create_random_model,
    create_tokenizer,
)
from precompute.cli.checking.timing import measure_peak_flop_rate, time_cached_hooks, time_main_pass
from precompute.jobs.model_spec import ModelSpec
from precompute.jobs.request import Request
from precompute.lens import Lens
from precompute.models.devices import Hardware, describe_device
from precompute.models.placement import GB, Footprint, assign_devices
from precompute.models.precision import Precision
from precompute.terminal import print_message

_SMALL = ("tiny:fp32", "tiny:bf16", "tiny:8bit", "tiny:4bit")
_LARGE = ("tiny:8bit:split", "3B:8bit", "8B:bf16", "8B:8bit", "8B:4bit", "70B:4bit")
_COMPARED_PROMPTS = 12


class _Skipped(Exception):
    pass


@dataclass(frozen=True)
class Case:
    shape: str
    precision: str
    split: bool

    @classmethod
    def from_name(cls, name: str) -> Case:
        shape, _, precision = name.removesuffix(":split").partition(":")
        if shape not in SHAPES or precision not in get_args(Precision):
            raise UserError(
                f"There is no case {name!r}. Give SHAPE:PRECISION, as in 8B:4bit, and add :split "
                f"to use two cards. The shapes are {', '.join(SHAPES)}."
            )
        return cls(shape, precision, name.endswith(":split"))


def check_machine(
    names: Sequence[str], device: str | None, question_count: int | None
) -> tuple[str, bool]:
    """The report, and whether no case failed."""
    hardware = Hardware.from_device(device)
    defaults = _SMALL if hardware.device_type == "cpu" else _SMALL + _LARGE
    cases = {name: Case.from_name(name) for name in names or defaults}
    packages = (f"{name} {version(name)}" for name in ("torch", "transformers", "bitsandbytes"))
    free_bytes = hardware.get_free_bytes()
    lines = [
        f"mcqa-lens {__version__}, {', '.join(packages)}, on {platform.platform()}",
        *(f"{describe_device(d)}: {size / GB:.1f} GB free" for d, size in free_bytes.items()),
    ]
    for name, case in cases.items():
        gc.collect()
        try:
            outcome = _run_case(case, hardware, question_count or (2048 if hardware.gpus else 256))
        except _Skipped as reason:
            outcome = f"skipped, as {reason}"
        except Exception as error:  # the other cases may still tell something
            traceback.print_exc()
            outcome = f"FAILED with {type(error).__name__}: " + str(error).partition("\n")[0]
        lines.append(f"{name}: {outcome}")
        print_message(lines[-1])  # in case a later case takes the process with it
    return "\n".join(lines), not any(": FAILED" in line for line in lines)


def _run_case(case: Case, hardware: Hardware, question_count: int) -> str:
    dtype = hardware.get_compute_dtype(case.precision)
    device_map = _create_device_map(case, hardware, dtype)
    peak_rate = measure_peak_flop_rate(dtype, torch.device(next(iter(device_map.values()))))
    torch.cuda.empty_cache()
    for gpu in hardware.gpus:
        torch.cuda.reset_peak_memory_stats(gpu)
    model = create_random_model(case.shape, case.precision, dtype, device_map)
    lens = Lens(model, create_tokenizer())
    lens.measure(DOMAIN, limit=16, causal=True, circuit=True, circuit_limit=4)  # warms up too
    decoder, spec = lens.decoder, ModelSpec.from_decoder(lens.decoder, lens.tokenizer)
    with TemporaryDirectory() as directory:
        request = Request(lens.name, domain=DOMAIN, limit=question_count, out=Path(directory))
        timing = time_main_pass(decoder, spec, request)
        with closing(RunReader.open(timing.job.path)) as results:
            run = Run.from_tables(results.record, results.read_stored_tables())
    peak_bytes = sum(map(torch.cuda.max_memory_reserved, hardware.gpus))
    parity = _compute_parity_error(lens, run)
    add_up = run.add_up()["remainder"].abs().max(skipna=False)
    tolerance = 1e-3 if dtype == torch.float32 else 0.2  # in logits
    figures = [
        "ok" if parity < tolerance and add_up < tolerance else "FAILED",
        f"{run.record.settings.arithmetic} on {'+'.join(dict.fromkeys(device_map.values()))}",
        f"parity {parity:.2g}, add-up {add_up:.2g}",
        f"{len(run.prompts()) / timing.seconds:.0f} prompts/s",
        f"{timing.compute_flop_rate(decoder) / peak_rate:.0%} of {peak_rate / 1e12:.3g} TFLOP/s",
    ]
    if len(set(device_map.values())) == 1:
        ratio = time_cached_hooks(decoder, timing.build_workload()) / timing.seconds
        figures.append(f"{ratio:.2f} times as fast as hooks with a KV cache")
    if hardware.gpus:
        figures.append(f"{peak_bytes / GB:.1f} GB peak")
    return ", ".join(figures)


def _create_device_map(case: Case, hardware: Hardware, dtype: torch.dtype) -> dict[str, str]:
    footprint = Footprint.estimate(create_config(case.shape), case.precision, dtype)
    free = hardware.get_free_bytes()
    if case.split:
        if len(free) < 2:
            raise _Skipped("it needs two cards")
        free = {device: min(size, footprint.total_bytes - 1) for device, size in free.items()}
    try:
        return assign_devices(footprint, free)
    except UserError:
        raise _Skipped(f"it needs {footprint.total_bytes / GB:.1f} GB") from None


@torch.inference_mode()
def _compute_parity_error(lens: Lens, run: Run) -> float:
    """The largest difference between a stored logit and that of the prompt run alone."""
    labels = lens.tokenizer.convert_tokens_to_ids(list(run.labels[:4]))
    prompts, differences = run.prompts().sample(_COMPARED_PROMPTS, random_state=0), []
    for text, logits in zip(prompts["text"], prompts["logits"], strict=True):
        ids = torch.tensor([lens.tokenizer.encode(text)], device=lens.decoder.device)
        differences.append(lens.model(ids).logits[0, -1, labels].float().cpu().numpy() - logits)
    return float(np.abs(differences).max())
