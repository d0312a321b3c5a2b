"""What mpirun or srun says about the job in the environment. It holds even when MPI itself disagrees."""

import os
import sys
from typing import NamedTuple

import psutil

# SLURM_NTASKS is no guide: under MPICH's mpirun it describes the proxy.
_SIZE_AND_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
_LOCAL_RANK_VARIABLES = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


class Launched(NamedTuple):
    """How many processes were started together, and which of them this is."""

    size: int = 1
    rank: int = 0


def launched() -> Launched:
    """Return this process's place among those that the launcher started."""
    if not _is_under_mpirun() and _is_typed_into_a_shell():
        return Launched()
    for size, rank in _SIZE_AND_RANK_VARIABLES:
        if os.environ.get(size, "").isdigit():
            return Launched(int(os.environ[size]), int(os.environ.get(rank, 0)))
    return Launched()


def launched_local_rank() -> int | None:
    """Return this process's number among all of the job's on this node, whichever communicator a run is given."""
    for name in _LOCAL_RANK_VARIABLES:
        if os.environ.get(name, "").isdigit():
            return int(os.environ[name])
    return None


def is_alone_in_a_step() -> bool:
    """Return whether srun started this one process. It must not start MPI: Open MPI 4 aborts without its PMI."""
    return "SLURM_STEP_NUM_TASKS" in os.environ and launched().size == 1 and not _is_under_mpirun()


def take_own_gpu_slice() -> None:
    """Keep one of the job's MIG slices for this rank. CUDA shows a process only the first that it is given."""
    slices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    local_rank = launched_local_rank()
    if not slices[0].startswith("MIG-") or local_rank is None or launched().size == 1:
        return
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():  # afterwards it is too late
        os.environ["CUDA_VISIBLE_DEVICES"] = slices[local_rank % len(slices)]


def _is_under_mpirun() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ or "MPI_LOCALRANKID" in os.environ


def _is_typed_into_a_shell() -> bool:
    """Return whether this process was started by hand after `srun -n4 --pty bash`, whose tasks are the shells.

    A further srun gives its tasks no terminal.
    """
    is_a_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    return "SLURM_PTY_PORT" in os.environ and not is_a_task and psutil.Process().terminal() is not None
