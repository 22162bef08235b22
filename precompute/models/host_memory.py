"""The host memory that this process can still allocate, within its cgroup and Slurm limits."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")
# By controller name (empty in cgroup v2): limit file, usage file, prefix of memory.stat's keys.
_CGROUP_LAYOUTS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def get_available_bytes() -> int:
    candidates = [psutil.virtual_memory().available, *_read_cgroup_available_bytes()]
    if slurm_limit := _get_slurm_limit_bytes():
        candidates.append(slurm_limit - psutil.Process().memory_info().rss)
    return max(min(candidates), 0)


def _read_cgroup_available_bytes() -> Iterator[int]:
    """The unused part of the limit of this process's cgroup, and of each ancestor's."""
    if not _CGROUP_MEMBERSHIP.exists():
        return
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controller, cgroup_name = line.split(":", 2)
        if controller not in _CGROUP_LAYOUTS:
            continue
        limit_file, usage_file, prefix = _CGROUP_LAYOUTS[controller]
        cgroup = Path(cgroup_name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            directory = _CGROUP_MOUNT / controller / ancestor
            # A container mounts its own cgroup as the root, and "max" means no limit.
            with suppress(OSError, ValueError):
                limit = int((directory / limit_file).read_text())
                usage = int((directory / usage_file).read_text())
                stats = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                # Usage includes the page cache, such as downloaded weights, which is reclaimable.
                cache_keys = (f"{prefix}active_file", f"{prefix}inactive_file")
                yield limit - usage + sum(int(stats.get(key, 0)) for key in cache_keys)


def _get_slurm_limit_bytes() -> int:
    """0 for no limit. Slurm may enforce a limit by polling, without a cgroup."""
    per_node, per_cpu, cpu_count = (
        int(value) if (value := os.environ.get(name, "")).isdecimal() else 0
        for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE")
    )
    return (per_node or per_cpu * cpu_count) * 2**20
