"""The ranks of a run, and the few collectives that it needs. One process alone needs no MPI library."""

import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from mpifed.errors import BadInput, Failure, Interrupted
from mpifed.parallel.launcher import launched, launched_local_rank
from mpifed.ragged import Array

T = TypeVar("T")
_VALUES_A_MESSAGE = 2**27  # 1 GiB of 64-bit values: many MPIs fail at 2 GiB
_SPIN_SECONDS, _NAP_SECONDS = 0.05, 0.0005
_HEAD_START_SECONDS = 1.0
_ARRAY_TAG = 77
_NO_LIBRARY = "Load the cluster's MPI module, or install one with `pip install mpich`."


@cache
def _mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    return MPI


def mpi_vendor() -> str | None:
    if _mpi() is None:
        return None
    name, version = _mpi().get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


@dataclass(frozen=True)
class World:
    comm: Any = None
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    """Among the ranks of this node."""
    crowded: bool = False
    """Whether ranks outnumber cores on some node, so that a spinning rank would starve a working one."""

    @classmethod
    def start(cls, comm: Any = None) -> "World":
        """The ranks of `comm`, by default all that the launcher started."""
        mpi, (expected, _) = _mpi(), launched()
        if mpi is None and expected > 1:
            raise BadInput(f"mpi4py finds no MPI library. {_NO_LIBRARY}")
        if mpi is None:
            return cls()
        if comm is None and mpi.COMM_WORLD.size < expected:
            raise BadInput(
                f"The launcher started {expected} processes, but each is a separate world of {mpi.COMM_WORLD.size}, "
                f"because it does not belong to {mpi_vendor()}. Use that MPI's own mpirun, or srun with "
                "--mpi=pmi2 (MPICH) or --mpi=pmix (Open MPI)."
            )
        in_job = None if comm is None else launched_local_rank()
        comm = mpi.COMM_WORLD if comm is None else comm
        if comm.size == 1:
            return cls(local_rank=in_job or 0)
        node = comm.Split_type(mpi.COMM_TYPE_SHARED)
        local_rank = node.rank if in_job is None else in_job
        node.Free()
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        hosts: dict[str, list[set[int]]] = {}
        for host, usable in comm.allgather((platform.node(), cores)):
            hosts.setdefault(host, []).append(usable)
        crowded = any(len(ranks) > len(set().union(*ranks)) for ranks in hosts.values())
        return cls(_for_large_objects(comm), comm.rank, comm.size, local_rank, crowded)

    def split(self, size: int) -> "World":
        """This rank's group of `size` consecutive ranks. It keeps its place on the node, and so its GPU."""
        if size == self.size:
            return self
        comm = _for_large_objects(self.comm.Split(self.rank // size))
        return replace(self, comm=comm, rank=comm.rank, size=comm.size)

    def reduce(self, values: Any, operation: str = "SUM") -> None:
        """Allreduce a flat array or tensor in place."""
        for first in range(0, len(values) if self.size > 1 else 0, _VALUES_A_MESSAGE):
            arguments = (_mpi().IN_PLACE, values[first : first + _VALUES_A_MESSAGE], getattr(_mpi(), operation))
            if self.crowded:
                self._wait(self.comm.Iallreduce(*arguments))
            else:
                self.comm.Allreduce(*arguments)

    def any(self, flag: bool, meanwhile: Callable[[], object] | None = None) -> bool:
        """Whether any rank says so. This is where ranks wait for each other."""
        if self.size == 1:
            return flag
        count = np.array([flag], np.int64)
        self._wait(self.comm.Iallreduce(_mpi().IN_PLACE, count), meanwhile)
        return bool(count[0])

    def share(self, value: T) -> T:
        """Rank 0's value."""
        return self._objects().bcast(value) if self.size > 1 else value

    def gather(self, value: T) -> list[T]:
        """All ranks' values on rank 0, and an empty list elsewhere."""
        return self._objects().gather(value) or [] if self.size > 1 else [value]

    def allgather(self, value: T) -> list[T]:
        return self._objects().allgather(value) if self.size > 1 else [value]

    def exchange(self, values: Sequence[T]) -> list[T]:
        """Send one value to each rank, and receive one from each."""
        return self._objects().alltoall(values) if self.size > 1 else list(values)

    @contextmanager
    def sending(self) -> Iterator[Callable[[Array, int], None]]:
        """Gives a function that starts to send an array to a rank. All have gone by the end."""
        requests = []
        yield lambda values, rank: requests.append(self.comm.Isend(values, rank, _ARRAY_TAG))
        for request in requests:
            self._wait(request)

    def receive(self, rank: int, size: int) -> Array:
        """That many float64 values."""
        self._wait(self.comm.Irecv(values := np.empty(size), rank, _ARRAY_TAG))
        return values

    @contextmanager
    def together(self, meanwhile: Callable[[], object] | None = None) -> Iterator[None]:
        """A `Failure` or `Interrupted` on one rank is raised on all. The body must not communicate."""
        problem = None
        try:
            yield
        except (Failure, Interrupted) as error:
            problem = error
        if self.any(problem is not None, meanwhile):
            problems = [found for found in self.allgather(problem) if found is not None]
            raise min(problems, key=lambda found: isinstance(found, Interrupted))

    def on_root(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0, and give every rank its result or its failure."""
        result: Any = None
        with self.together():
            if self.rank == 0:
                result = action()
        return self.share(result)  # type: ignore[no-any-return]

    @contextmanager
    def aborting_on_crash(self) -> Iterator[None]:
        """An unforeseen exception on one rank would leave the others waiting for ever."""
        try:
            yield
        except (Failure, Interrupted):
            raise
        except BaseException:
            if self.size == 1:
                raise
            # A bug usually strikes all ranks, and then the first one ends the job before the others repeat it.
            time.sleep(_HEAD_START_SECONDS * self.rank.bit_length())
            where = f"rank {self.rank} of {self.size}, on {platform.node()}"
            print(f"{traceback.format_exc()}mpifed: {where}, failed as shown above.", file=sys.stderr, flush=True)
            time.sleep(0.2)  # a launcher drops what it has not forwarded yet
            self.comm.Abort(1)
            os._exit(1)  # MPICH's Abort may return before the launcher has ended this process

    def _objects(self) -> Any:
        self.any(False)  # collectives on objects always spin, so arrive first
        return self.comm

    def _wait(self, request: Any, meanwhile: Callable[[], object] | None = None) -> None:
        spin_until = time.monotonic() + (0 if self.crowded else _SPIN_SECONDS)
        while not request.Test():
            if time.monotonic() > spin_until:
                time.sleep(_NAP_SECONDS)
                if meanwhile:
                    meanwhile()


def _for_large_objects(comm: Any) -> Any:
    from mpi4py.util import pkl5

    return pkl5.Intracomm(comm)
