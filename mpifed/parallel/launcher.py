"""What the launcher says about the job, which holds even when MPI itself disagrees."""

import os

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
    for size, rank in _SIZE_AND_RANK:
        if os.environ.get(size, "").isdigit() and not (size.startswith("SLURM") and _is_typed_into_a_shell()):
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return 1, 0


def _is_typed_into_a_shell() -> bool:
    """After `srun -n4 --pty bash`, the step's tasks are shells. A further srun gives its tasks no terminal."""
    is_a_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    return "SLURM_PTY_PORT" in os.environ and not is_a_task and psutil.Process().terminal() is not None
