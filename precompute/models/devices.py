"""Choose the devices that may run a model, and the compute dtype."""

import gc
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from mcqa_core.errors import UserError
from mcqa_core.machine import BF16_FEATURES
from precompute.models.host_memory import get_available_bytes
from precompute.terminal import print_message


class Fp16Overflow(UserError):
    def __init__(self) -> None:
        super().__init__("The model overflows fp16. Load it in fp32, or on a GPU with bf16.")


@dataclass(frozen=True)
class Hardware:
    device_type: str = "cpu"
    gpus: tuple[int, ...] = ()
    """The indices of the CUDA devices that may be used."""
    allows_fp16: bool = True

    @classmethod
    def from_device(cls, device: str | None) -> Hardware:
        """`device` is the value of `--device`."""
        if device == "mps" and not torch.backends.mps.is_available():
            raise UserError("torch finds no Apple GPU here. Pass --device cpu.")
        if device in ("cpu", "mps"):
            return cls(device)
        if device and not re.fullmatch(r"cuda(:\d+(,\d+)*)?", device):
            raise UserError(f"Unknown device {device!r}. Give cpu, mps, cuda, cuda:1 or cuda:0,1.")
        if not torch.cuda.is_available():
            if device or _is_nvidia_gpu_visible():
                raise _create_gpu_error(
                    "it finds no working driver or GPU" if torch.version.cuda else "it is CPU-only"
                )
            return cls()
        visible = range(torch.cuda.device_count())
        requested = tuple(dict.fromkeys(map(int, re.findall(r"\d+", device or ""))))
        if not set(requested) <= set(visible):
            raise UserError(f"There is no {device}: the GPUs are numbered 0 to {visible[-1]}.")
        faults = {gpu: _find_fault(gpu) for gpu in requested or visible}
        usable = [gpu for gpu, fault in faults.items() if not fault]
        if len(usable) < (len(requested) or 1):
            raise _create_gpu_error(next(filter(None, faults.values())))
        # An old GPU, such as a display adapter, must not force a slower dtype on the others.
        newest = max(map(_get_generation, usable))
        return cls("cuda", requested or tuple(g for g in usable if _get_generation(g) == newest))

    def get_compute_dtype(self, precision: str, allows_bf16: bool = True) -> torch.dtype:
        """16 bits only with native support, as emulation is many times slower than fp32."""
        if precision == "fp32":
            return torch.float32
        if self.device_type == "cpu":
            has_bf16, has_fp16 = any(map(torch.cpu.get_capabilities().get, BF16_FEATURES)), False
        else:
            oldest = min(map(_get_generation, self.gpus), default=2)  # an Apple GPU has both
            has_bf16, has_fp16 = oldest >= 2, oldest >= 1
        if has_bf16 and allows_bf16:
            return torch.bfloat16
        return torch.float16 if has_fp16 and self.allows_fp16 else torch.float32

    def get_free_bytes(self) -> dict[str, int]:
        if self.device_type == "cpu":
            return {"cpu": get_available_bytes()}
        if self.device_type == "mps":
            torch.mps.empty_cache()
            allowed = torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
            return {"mps": min(allowed, get_available_bytes())}
        torch.cuda.empty_cache()
        return {f"cuda:{gpu}": _get_free_gpu_bytes(gpu) for gpu in self.gpus}

    def run_with_fp32_fallback[Result](self, function: Callable[[Hardware], Result]) -> Result:
        """Calls `function`, and on `Fp16Overflow` calls it again with `allows_fp16=False`."""
        try:
            return function(self)
        except Fp16Overflow:
            print_message("The model overflows fp16. Restarting in fp32, which is slower.")
        gc.collect()  # the traceback referenced the first model until here
        return function(replace(self, allows_fp16=False))


def describe_device(device: str) -> str:
    if device == "cpu":
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        return f"CPU ({name}, threads: {torch.get_num_threads()})"
    return f"{device} ({'Apple GPU' if 'mps' in device else torch.cuda.get_device_name(device)})"


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception type for it, and does not always raise that."""
    match = re.search("out of memory|allocate memory|not enough memory", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(match)


def _get_generation(gpu: int) -> int:
    """2 for a GPU with bf16, 1 for one with fast fp16 (a V100 or T4), and 0 for an older one."""
    return min(max(torch.cuda.get_device_capability(gpu)[0] - 6, 0), 2)


def _find_fault(gpu: int) -> str | None:
    """The error of a test kernel on `gpu`, unless it is only out of memory."""
    try:
        torch.ones(1, device=gpu).sum().item()
    except RuntimeError as error:
        return None if is_out_of_memory(error) else str(error).splitlines()[0]
    return None


def _get_free_gpu_bytes(gpu: int) -> int:
    try:
        return torch.cuda.mem_get_info(gpu)[0]
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return 0


def _is_nvidia_gpu_visible() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return "GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


def _create_gpu_error(cause: str) -> UserError:
    return UserError(
        f"torch {torch.__version__} cannot use an NVIDIA GPU here: {cause}. Install the build for "
        "your GPU and driver (https://pytorch.org/get-started), or pass --device cpu."
    )
