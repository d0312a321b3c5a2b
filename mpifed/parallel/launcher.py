"""What the launcher says about the job, which holds even when MPI itself disagrees."""

import os
import sys

import psutil

# SLURM_NTASKS is no guide: under MPICH's mpirun it describes the proxy.
_SIZE_AND_RANK = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


def launched_local_rank() -> int | None:
    """Among all of the job's processes on this node, whichever communicator a run is given."""
    names = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), None)


def launched() -> tuple[int, int]:
    """How many processes were started together, and which of them this is."""
    if not _is_under_mpirun() and _is_typed_into_a_shell():
        return 1, 0
    for size, rank in _SIZE_AND_RANK:
        if os.environ.get(size, "").isdigit():
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return 1, 0


def is_alone_in_a_step() -> bool:
    """One process under srun must not start MPI: Open MPI 4 aborts in a step that lacks its PMI."""
    return "SLURM_STEP_NUM_TASKS" in os.environ and launched()[0] == 1 and not _is_under_mpirun()


def take_own_gpu_slice() -> None:
    """CUDA shows a process only the first of the MIG slices that it is given, so each rank keeps another."""
    slices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    local_rank = launched_local_rank()
    torch = sys.modules.get("torch")
    is_too_late = torch is not None and torch.cuda.is_initialized()
    if launched()[0] > 1 and local_rank is not None and slices[0].startswith("MIG-") and not is_too_late:
        os.environ["CUDA_VISIBLE_DEVICES"] = slices[local_rank % len(slices)]


def _is_under_mpirun() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ or "MPI_LOCALRANKID" in os.environ


def _is_typed_into_a_shell() -> bool:
    """After `srun -n4 --pty bash`, the step's tasks are shells. A further srun gives its tasks no terminal."""
    is_a_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    return "SLURM_PTY_PORT" in os.environ and not is_a_task and psutil.Process().terminal() is not None
