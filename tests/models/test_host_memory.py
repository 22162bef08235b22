"""Memory limits, read from a directory in the layout of /sys/fs/cgroup."""

from types import SimpleNamespace

import psutil
import pytest

from mcqa_core.errors import UserError
from precompute import Lens
from precompute.models import host_memory
from precompute.models.devices import Hardware

MIB = 2**20
HOST_AVAILABLE = 64_000 * MIB
V1_UNLIMITED = 9223372036854771712


@pytest.fixture(autouse=True)
def isolate_host(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(host_memory, "_CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST_AVAILABLE))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=100 * MIB))
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)


def write_cgroup(directory, version, limit):
    """900 MiB are in use, of which 500 are page cache."""
    directory.mkdir(parents=True, exist_ok=True)
    limit_file, usage_file, stats = {
        1: ("limit_in_bytes", "usage_in_bytes", "active_file 1\ntotal_{}\ntotal_{}\n"),
        2: ("max", "current", "anon 1\n{}\n{}\n"),
    }[version]
    (directory / f"memory.{limit_file}").write_text(f"{limit}\n")
    (directory / f"memory.{usage_file}").write_text(f"{900 * MIB}\n")
    cache = (f"active_file {200 * MIB}", f"inactive_file {300 * MIB}")
    (directory / "memory.stat").write_text(stats.format(*cache))


@pytest.mark.parametrize(
    ("membership", "version", "limits", "expected_mib"),
    [
        ("0::/job/step", 2, {"job": 1000 * MIB, "job/step": "max"}, 600),
        ("0::/job/step", 2, {"job": 1000 * MIB, "job/step": 500 * MIB}, 100),
        ("0::/", 2, {"": 1000 * MIB}, 600),
        ("0::/job", 2, {"job": "max"}, 64_000),
        ("5:cpu,cpuacct:/\n4:memory:/job\n0::/", 1, {"memory/job": 1000 * MIB}, 600),
        ("4:memory:/docker/abc", 1, {"memory": 1000 * MIB}, 600),
        ("4:memory:/job", 1, {"memory/job": V1_UNLIMITED}, 64_000),
    ],
    ids=["parent", "leaf", "container", "unlimited", "v1", "v1-container", "v1-unlimited"],
)
def test_cgroup_limit_bounds_free_memory(membership, version, limits, expected_mib, tmp_path):
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    for name, limit in limits.items():
        write_cgroup(tmp_path / name, version, limit)
    assert Hardware().get_free_bytes() == {"cpu": expected_mib * MIB}


@pytest.mark.parametrize(
    ("variables", "expected_mib"),
    [
        ({"SLURM_MEM_PER_NODE": "4000"}, 3900),
        ({"SLURM_MEM_PER_CPU": "500", "SLURM_CPUS_ON_NODE": "4"}, 1900),
        ({"SLURM_MEM_PER_NODE": "0"}, 64_000),
        ({}, 64_000),
    ],
    ids=str,
)
def test_slurm_limit_bounds_free_memory(variables, expected_mib, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Hardware().get_free_bytes() == {"cpu": expected_mib * MIB}


def test_model_above_the_limit_is_refused(llama, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "200")
    with pytest.raises(UserError, match=r"cpu has 0\.1 GB.*Slurm memory limit"):
        Lens.load(llama, device="cpu")
