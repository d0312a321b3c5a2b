"""Each rank's device, and reducing tensors that live on it."""

import torch
from torch import Tensor

from mpifed.errors import BadInput
from mpifed.parallel.world import World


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


def reduce_tensor(world: World, values: Tensor, cuda_aware: bool, operation: str = "SUM") -> None:
    if world.size == 1:
        return
    if not values.is_cuda:
        world.reduce(values.numpy(), operation)
    elif cuda_aware:
        synchronize(values.device)  # MPI knows nothing of torch's stream
        world.reduce(values, operation)
    else:
        staged = torch.empty(values.shape, dtype=values.dtype, pin_memory=True).copy_(values)
        world.reduce(staged.numpy(), operation)
        values.copy_(staged)
