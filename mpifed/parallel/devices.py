"""Each rank's device."""

import os
import platform
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from mpifed.errors import BadInput
from mpifed.parallel.world import World

_FREE_SHARE = 0.85
"""The libraries' work space and a fragmented heap take the rest."""


def choose_device(wanted: str, local_rank: int, kind: str, visible: int) -> torch.device:
    """Under `srun --gpus-per-task=1` a rank sees one GPU, and under `mpirun` all of its node's."""
    if wanted not in ("auto", "cpu") and (wanted != kind or not visible):
        raise BadInput(
            f"run.device is {wanted}, but torch sees no GPU of that kind. Ask SLURM for one, install the "
            f"{wanted.upper()} build of torch, or set run.device = cpu."
        )
    return torch.device("cpu") if wanted == "cpu" or not visible else torch.device(kind, local_rank % visible)


def visible_accelerators() -> tuple[str, int]:
    """Their kind and their number."""
    found = torch.accelerator.current_accelerator(check_available=True)
    return (found.type, backend(found).device_count()) if found else ("cpu", 0)


def backend(device: torch.device) -> Any:
    """`torch.cuda`, `torch.xpu` and so on."""
    return getattr(torch, device.type)


def device_name(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else str(backend(device).get_device_name(device))


def with_gpu_sharers(world: World, wanted: Collection[str]) -> World:
    """On all ranks together, with the values of `run.device`. Two ranks' device 0 need not be one GPU."""
    if world.gpu_sharers or world.size == 1 or set(wanted) == {"cpu"}:
        return world
    device = choose_device("auto", world.local_rank, *visible_accelerators())
    identity = None if device.type == "cpu" else _identity(device)
    return replace(world, gpu_sharers=world.allgather(identity).count(identity))


def _identity(device: torch.device) -> tuple[str, str, str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    try:
        uuid = str(backend(device).get_device_properties(device).uuid)
    except Exception:  # not every backend has one
        uuid = f"{device.index} of {visible}"
    own_slice = visible.split(",")[0] if visible.startswith("MIG-") else ""  # slices may report their GPU's UUID
    return platform.node(), uuid, own_slice


def usable_bytes(device: torch.device, local_ranks: int, sharers: int | None = None) -> int:
    """A rank's share of what is free on an accelerator, counting what torch holds and does not use."""
    own = backend(device)
    sharers = sharers or -(-local_ranks // own.device_count())
    free = own.mem_get_info(device)[0] / sharers
    return int(_FREE_SHARE * (free + own.memory_reserved(device) - own.memory_allocated(device)))


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        backend(device).synchronize(device)
