"""What the launcher says about the job, which holds even when MPI itself disagrees."""

import os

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
        if os.environ.get(size, "").isdigit():
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return 1, 0
