"""Each rank's device."""

import os
from typing import Any

import torch

from mpifed.errors import BadInput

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


def usable_bytes(device: torch.device, local_ranks: int) -> int:
    """A rank's share of what is free on an accelerator, counting what torch holds and does not use."""
    own = backend(device)
    sharers = 1 if os.environ.get("SLURM_GPUS_PER_TASK") else -(-local_ranks // own.device_count())
    free = own.mem_get_info(device)[0] / sharers
    return int(_FREE_SHARE * (free + own.memory_reserved(device) - own.memory_allocated(device)))


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        backend(device).synchronize(device)
