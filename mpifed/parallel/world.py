"""The ranks of a run, and the few collectives that it needs. One process alone needs no MPI library."""

import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from mpifed.errors import BadInput, Failure, Interrupted, lacks_memory, out_of_memory
from mpifed.parallel.launcher import is_alone_in_a_step, launched, launched_local_rank, take_own_gpu_slice
from mpifed.ragged import Array

T = TypeVar("T")
_VALUES_A_MESSAGE = 2**27  # 1 GiB of 64-bit values: many MPIs fail at 2 GiB
_SPIN_SECONDS, _NAP_SECONDS = 0.05, 0.0005
_HEAD_START_SECONDS = 1.0
_SMALLEST_UNCOPIED = 2**13
_ARRAY_TAG, _OBJECT_TAG = 77, 78
_SMALLER = 'Give each rank more memory, or train fewer parameters with model.send = "trainable".'
_NO_LIBRARY = "Load the cluster's MPI module, or install one with `pip install mpich`."


@cache
def _mpi() -> Any:
    try:
        import mpi4py

        # Only one thread calls MPI. If more might, Open MPI would pass over a UCX that was built without threads.
        if mpi4py.rc.thread_level == "multiple":
            mpi4py.rc.thread_level = "funneled"
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    return MPI


def _does_without_mpi() -> bool:
    return is_alone_in_a_step() and "mpi4py.MPI" not in sys.modules


def load_mpi_to_ask_its_name() -> None:
    """Where MPI must not start. Nobody in this process can start it by an import afterwards."""
    if _does_without_mpi():
        import mpi4py

        mpi4py.rc.initialize = False
        _mpi()


def mpi_vendor() -> str | None:
    if _does_without_mpi() or _mpi() is None:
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
    local_size: int = 1
    """Ranks on this node."""
    gpu_sharers: int | None = None
    """Ranks that use this rank's GPU, once they have been counted."""

    @classmethod
    def start(cls, comm: Any = None) -> "World":
        """The ranks of `comm`, by default all that the launcher started."""
        if comm is None and is_alone_in_a_step():
            return cls()
        take_own_gpu_slice()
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
        local_rank, local_size = node.rank if in_job is None else in_job, node.size
        node.Free()
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        hosts: dict[str, list[set[int]]] = {}
        for host, usable in comm.allgather((platform.node(), cores)):
            hosts.setdefault(host, []).append(usable)
        crowded = any(len(ranks) > len(set().union(*ranks)) for ranks in hosts.values())
        return cls(_for_large_objects(comm), comm.rank, comm.size, local_rank, crowded, max(local_size, local_rank + 1))

    @property
    def name(self) -> str:
        return f"rank {self.rank} of {self.size}, on {platform.node()}"

    def split(self, size: int) -> "World":
        """This rank's group of `size` consecutive ranks. It keeps its place on the node, and so its GPU."""
        if size == self.size:
            return self
        comm = _for_large_objects(self.comm.Split(self.rank // size))
        return replace(self, comm=comm, rank=comm.rank, size=comm.size)

    def allreduce(self, values: Any, operation: str = "SUM", meanwhile: Callable[[], object] | None = None) -> None:
        """Allreduce a flat array, or a tensor on a device, in place. `meanwhile` is called until all have come."""
        # Open MPI's Iallreduce does not take device memory.
        polls = (self.crowded or meanwhile) and isinstance(values, np.ndarray)
        for first in range(0, len(values) if self.size > 1 else 0, _VALUES_A_MESSAGE):
            arguments = (_mpi().IN_PLACE, values[first : first + _VALUES_A_MESSAGE], getattr(_mpi(), operation))
            if polls:
                self._wait(self.comm.Iallreduce(*arguments).Test, meanwhile, naps=self.crowded)
            else:
                self.comm.Allreduce(*arguments)

    def any(self, flag: bool, meanwhile: Callable[[], object] | None = None) -> bool:
        """Whether any rank says so. Ranks that wait long here sleep."""
        if self.size == 1:
            return flag
        count = np.array([flag], np.int64)
        self._wait(self.comm.Iallreduce(_mpi().IN_PLACE, count).Test, meanwhile)
        return bool(count[0])

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        return self._objects().bcast(value) if self.size > 1 else value

    def gather(self, value: T) -> list[T]:
        """All ranks' values on rank 0, and an empty list elsewhere."""
        return self._objects().gather(value) or [] if self.size > 1 else [value]

    def stacked(self, values: Array) -> Array:
        """Like `gather` for small arrays of one shape, but along a tree."""
        if self.size == 1:
            return values[None]
        found = np.empty((self.size * (self.rank == 0), *values.shape), values.dtype)
        self._wait(self.comm.Igather(values, found if self.rank == 0 else None).Test)
        return found

    def allgather(self, value: T) -> list[T]:
        """For small values. pkl5's own would send a message to every rank."""
        return _mpi().Intracomm.allgather(self._objects(), value) if self.size > 1 else [value]

    def exchange(self, parcels: Mapping[int, T], senders: Iterable[int]) -> list[T]:
        """Send each parcel to its rank, and get one from each of `senders`. Arrays travel as buffers, uncopied."""
        requests = [self.comm.isend(parcel, rank, _OBJECT_TAG) for rank, parcel in parcels.items() if rank != self.rank]
        received = [parcels[rank] if rank == self.rank else self._parcel_from(rank) for rank in senders]
        if parts := [part for request in requests for part in request]:
            self._wait(lambda: _mpi().Request.Testall(parts))
        return received

    def passed_on(self, items: Iterable[T], sender: int, receiver: int) -> Iterator[T]:
        """On those two ranks, which must both exhaust it: the receiver gets the sender's items, one at a time."""
        if self.rank == receiver:
            yield from iter(lambda: self._parcel_from(sender), None)
        elif self.rank == sender:
            try:
                for item in items:
                    self.exchange({receiver: item}, ())
            finally:
                self.exchange({receiver: None}, ())

    @contextmanager
    def sending(self) -> Iterator[Callable[[Array, int], None]]:
        """Gives a function that starts to send an array to a rank. All have gone by the end."""
        requests = []
        yield lambda values, rank: requests.append(self.comm.Isend(values, rank, _ARRAY_TAG))
        for request in requests:
            self._wait(request.Test)

    def receive(self, rank: int, size: int) -> Array:
        """That many float64 values."""
        self._wait(self.comm.Irecv(values := np.empty(size), rank, _ARRAY_TAG).Test)
        return values

    @contextmanager
    def together(self, meanwhile: Callable[[], object] | None = None) -> Iterator[None]:
        """A `Failure` or `Interrupted` on one rank is raised on all. The body must not communicate."""
        with (trouble := DeferredFailure()).held():
            yield
        trouble.count[0] = self.any(bool(trouble.count[0]), meanwhile)
        trouble.raise_on_all(self)

    def on_root(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0, and give every rank its result or its failure."""
        result: Any = None
        with self.together():
            if self.rank == 0:
                result = action()
        return self.broadcast(result)  # type: ignore[no-any-return]

    @contextmanager
    def aborting_on_crash(self) -> Iterator[None]:
        """An unforeseen exception on one rank would leave the others waiting for ever."""
        try:
            yield
        except (Failure, Interrupted):
            raise
        except BaseException as error:
            refusal = lacks_memory(error) and out_of_memory("The server's copies of the model", _SMALLER, error)
            if self.size == 1:
                if refusal:
                    raise refusal from None
                raise
            # A bug usually strikes all ranks, and then the first one ends the job before the others repeat it.
            time.sleep(_HEAD_START_SECONDS * self.rank.bit_length())
            told = f"{traceback.format_exc()}mpifed: {self.name}, failed as shown above."
            print(f"mpifed: {self.name}: {refusal}" if refusal else told, file=sys.stderr, flush=True)
            time.sleep(0.2)  # a launcher drops what it has not forwarded yet
            self.comm.Abort(1)
            os._exit(1)  # MPICH's Abort may return before the launcher has ended this process

    def _objects(self) -> Any:
        self.any(False)  # collectives on objects always spin, so arrive first
        return self.comm

    def _parcel_from(self, rank: int) -> Any:
        self._wait(lambda: self.comm.Iprobe(rank, _OBJECT_TAG))
        return self.comm.recv(None, rank, _OBJECT_TAG)

    def _wait(
        self, is_done: Callable[[], bool], meanwhile: Callable[[], object] | None = None, naps: bool = True
    ) -> None:
        spin_until = time.monotonic() + (0 if self.crowded else _SPIN_SECONDS)
        while not is_done():
            if time.monotonic() > spin_until:
                time.sleep(_NAP_SECONDS * naps)
                if meanwhile:
                    meanwhile()


class DeferredFailure:
    """A rank's `Failure` or `Interrupted`, held back until the ranks next meet and add up `count`."""

    def __init__(self) -> None:
        self.count = np.zeros(1, np.int64)
        self.error: Exception | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            yield
        except (Failure, Interrupted) as error:
            self.count[0], self.error = 1, self.error or error

    def raise_on_all(self, world: World) -> None:
        if self.count[0]:
            errors = [error for error in world.allgather(self.error) if error is not None]
            raise min(errors, key=lambda error: isinstance(error, Interrupted))


def _for_large_objects(comm: Any) -> Any:
    from mpi4py.util import pkl5

    pkl5.pickle.THRESHOLD = _SMALLEST_UNCOPIED
    return pkl5.Intracomm(comm)
