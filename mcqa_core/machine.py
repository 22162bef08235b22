"""How this machine differs from a run's, as far as is detectable without torch or a GPU call."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from mcqa_core import __version__
from mcqa_core.store.record import Settings

BF16_FEATURES = frozenset({"avx512_bf16", "amx_bf16"})
"""With either, a processor computes in bf16. Linux and torch give them the same names."""
_CPU_INFO = Path("/proc/cpuinfo")


def list_differences(settings: Settings) -> list[str]:
    """One clause per difference. A GPU's compute dtype is not detected, as that needs torch."""
    changes = list_package_changes(settings.packages, _get_installed_versions(settings.packages))
    return [*_list_hardware_differences(settings), *changes]


def list_package_changes(recorded: Mapping[str, str], current: Mapping[str, str]) -> Iterator[str]:
    for package, old in recorded.items():
        if (new := current.get(package, old)) != old:
            yield f"{package} was {old} and is {new}"


def _get_installed_versions(packages: Iterable[str]) -> dict[str, str]:
    versions = dict.fromkeys(packages, "not installed")
    for package in versions:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions | {"mcqa-lens": __version__}


def _list_hardware_differences(settings: Settings) -> Iterator[str]:
    has_driver = bool(shutil.which("nvidia-smi"))
    if settings.device_type == "cuda" and not has_driver:
        yield "it has no NVIDIA driver"
    if settings.device_type != "cpu":
        return
    if has_driver:
        yield "it has an NVIDIA driver, so a command without --device cpu will use a card"
    if settings.precision != "fp32" and _CPU_INFO.exists():
        has_bf16 = not BF16_FEATURES.isdisjoint(_CPU_INFO.read_text(encoding="utf-8").split())
        if has_bf16 and settings.arithmetic != "bfloat16":
            yield "its processor has bfloat16, which most families then use"
        elif not has_bf16 and settings.arithmetic == "bfloat16":
            yield "its processor lacks bfloat16, and computes in float32"
