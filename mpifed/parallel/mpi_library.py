"""Loading mpi4py. Importing it starts MPI, which not every process may do."""

import sys
from functools import cache
from typing import Any

from mpifed.parallel.launcher import is_alone_in_a_step

_SMALLEST_UNCOPIED_BYTES = 2**13


@cache
def mpi() -> Any:
    """Return the module `mpi4py.MPI`, or None if there is no MPI library."""
    try:
        import mpi4py

        # Only one thread calls MPI. If more might, Open MPI would pass over a UCX that was built without threads.
        if mpi4py.rc.thread_level == "multiple":
            mpi4py.rc.thread_level = "funneled"
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    return MPI


def mpi_vendor() -> str | None:
    """Return the MPI library's name and version, or None if this process has none."""
    if _must_not_start_mpi() or mpi() is None:
        return None
    name, version = mpi().get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def load_mpi_to_ask_its_name() -> None:
    """Where MPI must not start, load it without starting it. No later import in this process will start it."""
    if _must_not_start_mpi():
        import mpi4py

        mpi4py.rc.initialize = False
        mpi()


def for_large_objects(comm: Any) -> Any:
    """Return a communicator that sends the arrays within an object uncopied, and has no limit of 2 GiB."""
    from mpi4py.util import pkl5

    pkl5.pickle.THRESHOLD = _SMALLEST_UNCOPIED_BYTES
    return pkl5.Intracomm(comm)


def _must_not_start_mpi() -> bool:
    return is_alone_in_a_step() and "mpi4py.MPI" not in sys.modules
