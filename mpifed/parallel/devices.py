"""Choosing each rank's device, and its share of that device's memory."""

import math
import os
import platform
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from mpifed.errors import BadInput
from mpifed.parallel.world import World

_USABLE_SHARE = 0.85
"""The share of the free memory that a run may plan on. The libraries and a fragmented heap take the rest."""


def choose_device(wanted: str, local_rank: int, kind: str, visible: int) -> torch.device:
    """Return a rank's device, given `run.device` and the kind and number of the accelerators that it sees.

    Under `srun --gpus-per-task=1` a rank sees one GPU, and under `mpirun` all of its node's.
    """
    if wanted not in ("auto", "cpu") and (wanted != kind or not visible):
        raise BadInput(
            f"run.device is {wanted}, but torch sees no GPU of that kind. Ask SLURM for one, install the "
            f"{wanted.upper()} build of torch, or set run.device = cpu."
        )
    if wanted == "cpu" or not visible:
        return torch.device("cpu")
    return torch.device(kind, local_rank % visible)


def visible_accelerators() -> tuple[str, int]:
    """Return the kind and the number of the accelerators that this process sees."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if not accelerator:
        return "cpu", 0
    return accelerator.type, backend(accelerator).device_count()


def backend(device: torch.device) -> Any:
    """Return torch's module for the device, such as `torch.cuda` or `torch.xpu`."""
    return getattr(torch, device.type)


def device_name(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else str(backend(device).get_device_name(device))


def synchronize(device: torch.device) -> None:
    """Wait until the device has done all that it was given."""
    if device.type != "cpu":
        backend(device).synchronize(device)


def with_gpu_sharers(world: World, wanted: Collection[str]) -> World:
    """Return the world with the ranks counted that share this one's GPU. All ranks call this together.

    `wanted` has the values of `run.device` in the runs to come.
    """
    if world.gpu_sharers or world.size == 1 or set(wanted) == {"cpu"}:
        return world
    device = choose_device("auto", world.local_rank, *visible_accelerators())
    identity = None if device.type == "cpu" else _identity(device)
    return replace(world, gpu_sharers=world.allgather(identity).count(identity))


def usable_bytes(device: torch.device, local_ranks: int, sharers: int | None = None) -> int:
    """Return a rank's share of what is free on an accelerator, counting what torch holds and does not use."""
    gpu = backend(device)
    sharers = sharers or math.ceil(local_ranks / gpu.device_count())
    free_bytes = gpu.mem_get_info(device)[0] / sharers
    cached_bytes = gpu.memory_reserved(device) - gpu.memory_allocated(device)
    return int(_USABLE_SHARE * (free_bytes + cached_bytes))


def _identity(device: torch.device) -> tuple[str, str, str]:
    """Return what tells GPUs apart across ranks. Two ranks' device 0 need not be one GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    try:
        uuid = str(backend(device).get_device_properties(device).uuid)
    except Exception:  # not every backend has one
        uuid = f"{device.index} of {visible}"
    own_slice = visible.split(",")[0] if visible.startswith("MIG-") else ""  # slices may report their GPU's UUID
    return platform.node(), uuid, own_slice
