"""How much memory this job may take on this node."""

import contextlib
import os
from pathlib import Path

import psutil


def node_memory_limit() -> int:
    """Return the machine's memory in bytes, or less if SLURM or a container says so."""
    limits = [psutil.virtual_memory().total, _granted_by_slurm(), *_cgroup_limits()]
    return min(limit for limit in limits if limit > 0)


def _granted_by_slurm() -> int:
    """Return the bytes that the job asked for with --mem, --mem-per-cpu or --mem-per-gpu, or 0."""
    by_node = _slurm_number("MEM_PER_NODE")
    by_cpus = _slurm_number("MEM_PER_CPU") * _slurm_number("CPUS_ON_NODE")
    by_gpus = _slurm_number("MEM_PER_GPU") * _slurm_number("GPUS_ON_NODE")
    return (by_node or by_cpus or by_gpus) * 2**20


def _slurm_number(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdigit() else 0


def _cgroup_limits() -> list[int]:
    """Return the limits of this process's control group and of those around it."""
    limits = []
    with contextlib.suppress(OSError):
        membership = Path("/proc/self/cgroup").read_text()
        own_group = Path("/sys/fs/cgroup", membership.rpartition("::/")[2].strip())
        for group in (own_group, *own_group.parents):
            file = group / "memory.max"
            text = file.read_text().strip() if file.is_file() else ""
            if text.isdigit():
                limits.append(int(text))
    return limits
