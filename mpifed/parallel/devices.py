"""Each rank's device."""

import torch

from mpifed.errors import BadInput


def choose_device(wanted: str, local_rank: int, visible_gpus: int) -> torch.device:
    """Under `srun --gpus-per-task=1` a rank sees one GPU, and under `mpirun` all of its node's."""
    if wanted == "cuda" and not visible_gpus:
        raise BadInput(
            "run.device is cuda, but torch sees no GPU. Ask SLURM for one, install a CUDA build of torch, "
            "or set run.device = cpu."
        )
    if wanted == "cpu" or not visible_gpus:
        return torch.device("cpu")
    return torch.device("cuda", local_rank % visible_gpus)


def visible_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
