"""The ranks of a run, and the few collectives that it needs. One process alone needs no MPI library."""

import os
import platform
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import numpy as np

from mpifed.errors import BadInput, Failure, Interrupted, lacks_memory, out_of_memory
from mpifed.parallel.failures import DeferredFailure
from mpifed.parallel.launcher import is_alone_in_a_step, launched, launched_local_rank, take_own_gpu_slice
from mpifed.parallel.mpi_library import for_large_objects, mpi, mpi_vendor
from mpifed.ragged import Array

T = TypeVar("T")
Meanwhile = Callable[[], object] | None
"""What a rank does again and again while it waits long for the others."""

_VALUES_A_MESSAGE = 2**20  # MPI allocates as much again for each message, and many MPIs fail at 2 GiB
_SPIN_SECONDS = 0.05
_NAP_SECONDS = 0.0005
_HEAD_START_SECONDS = 1.0
_FORWARDING_SECONDS = 0.2
_ARRAY_TAG = 77
_OBJECT_TAG = 78
_MEMORY_CURE = 'Give each rank more memory, or train fewer parameters with model.send = "trainable".'


@dataclass(frozen=True)
class World:
    """One rank's view of the ranks that run together. `World()` is a process alone.

    Unless a method says otherwise, all ranks must call it together.
    """

    comm: Any = None
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    """This rank's number among those of its node."""
    crowded: bool = False
    """Whether ranks outnumber cores on some node, so that a spinning rank would starve a working one."""
    local_size: int = 1
    """The number of ranks on this node."""
    gpu_sharers: int | None = None
    """The number of ranks that use this rank's GPU, once they have been counted."""

    @classmethod
    def start(cls, comm: Any = None) -> "World":
        """Return the world of `comm`, or by default of all processes that the launcher started."""
        if comm is None and is_alone_in_a_step():
            return cls()
        take_own_gpu_slice()
        if mpi() is None:
            _check_needs_no_mpi()
            return cls()

        # A caller's communicator may be one of several on a node, and their ranks must not all take GPU 0.
        rank_on_node = None if comm is None else launched_local_rank()
        if comm is None:
            comm = _launchers_communicator()
        if comm.size == 1:
            return cls(local_rank=rank_on_node or 0)

        node = comm.Split_type(mpi().COMM_TYPE_SHARED)
        local_rank = node.rank if rank_on_node is None else rank_on_node
        local_size = max(node.size, local_rank + 1)
        node.Free()
        crowded = _is_crowded(comm)
        return cls(for_large_objects(comm), comm.rank, comm.size, local_rank, crowded, local_size)

    @property
    def name(self) -> str:
        """This rank, as a message names it."""
        return f"rank {self.rank} of {self.size}, on {platform.node()}"

    def split(self, size: int) -> "World":
        """Return this rank's group of `size` consecutive ranks. It keeps its place on the node, and so its GPU."""
        if size == self.size:
            return self
        comm = for_large_objects(self.comm.Split(self.rank // size))
        return replace(self, comm=comm, rank=comm.rank, size=comm.size)

    # Collectives

    def allreduce(self, values: Any, operation: str = "SUM", meanwhile: Meanwhile = None) -> None:
        """Reduce a flat array, or a tensor on a device, over the ranks and in place."""
        if self.size == 1:
            return
        # Open MPI's Iallreduce does not take device memory.
        polls = (self.crowded or meanwhile) and isinstance(values, np.ndarray)
        for piece in in_messages(values):
            arguments = (mpi().IN_PLACE, piece, getattr(mpi(), operation))
            if polls:
                self._wait(self.comm.Iallreduce(*arguments).Test, meanwhile, naps=self.crowded)
            else:
                self.comm.Allreduce(*arguments)

    def any(self, flag: bool, meanwhile: Meanwhile = None) -> bool:
        """Return whether any rank's flag is set. Ranks that wait long here sleep."""
        if self.size == 1:
            return flag
        count = np.array([flag], np.int64)
        self._wait(self.comm.Iallreduce(mpi().IN_PLACE, count).Test, meanwhile)
        return bool(count[0])

    def broadcast(self, value: T) -> T:
        """Return rank 0's value."""
        return self._once_all_are_here().bcast(value) if self.size > 1 else value

    def gather(self, value: T) -> list[T]:
        """Return all ranks' values on rank 0, and an empty list elsewhere."""
        if self.size == 1:
            return [value]
        return self._once_all_are_here().gather(value) or []

    def gather_arrays(self, values: Array) -> Array:
        """Return all ranks' small arrays of one shape, stacked, on rank 0. Unlike `gather`, it goes along a tree."""
        if self.size == 1:
            return values[None]
        is_root = self.rank == 0
        stacked = np.empty((self.size if is_root else 0, *values.shape), values.dtype)
        self._wait(self.comm.Igather(values, stacked if is_root else None).Test)
        return stacked

    def allgather(self, value: T) -> list[T]:
        """Return all ranks' small values on every rank."""
        if self.size == 1:
            return [value]
        # The allgather of a communicator for large objects would send a message to every rank.
        values: list[T] = mpi().Intracomm.allgather(self._once_all_are_here(), value)
        return values

    # Messages between some ranks

    def exchange(self, parcels: Mapping[int, T], senders: Iterable[int]) -> list[T]:
        """Send each parcel to its rank, and return one from each of `senders`. Arrays travel as buffers, uncopied."""
        sends = [self.comm.isend(parcel, rank, _OBJECT_TAG) for rank, parcel in parcels.items() if rank != self.rank]
        received = [parcels[rank] if rank == self.rank else self._receive_parcel(rank) for rank in senders]
        requests = [request for send in sends for request in send]
        if requests:
            self._wait(lambda: mpi().Request.Testall(requests))
        return received

    def stream(self, items: Iterable[T], sender: int, receiver: int) -> Iterator[T]:
        """Yield the sender's items on the receiver, one at a time. Both must exhaust it, and other ranks may."""
        if self.rank == receiver:
            yield from iter(lambda: self._receive_parcel(sender), None)
        elif self.rank == sender:
            try:
                for item in items:
                    self.exchange({receiver: item}, ())
            finally:
                self.exchange({receiver: None}, ())

    @contextmanager
    def sending(self) -> Iterator[Callable[[Array, int], None]]:
        """Give a function that starts to send an array to a rank's `receive`. All have gone when the body ends."""
        requests = []
        yield lambda values, rank: requests.append(self.comm.Isend(values, rank, _ARRAY_TAG))
        for request in requests:
            self._wait(request.Test)

    def receive(self, rank: int, size: int) -> Array:
        """Return the array of `size` float64 values that the other rank is `sending`."""
        values = np.empty(size)
        self._wait(self.comm.Irecv(values, rank, _ARRAY_TAG).Test)
        return values

    # Failing together

    @contextmanager
    def together(self, meanwhile: Meanwhile = None) -> Iterator[None]:
        """Raise a `Failure` or `Interrupted` of one rank on all of them. The body must not communicate."""
        failure = DeferredFailure()
        with failure.deferring():
            yield
        failure.count[0] = self.any(failure.has_happened, meanwhile)
        failure.raise_on_all(self.allgather)

    def on_root(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0, and give every rank its result or its failure."""
        result: Any = None
        with self.together():
            if self.rank == 0:
                result = action()
        return self.broadcast(result)  # type: ignore[no-any-return]

    @contextmanager
    def aborting_on_crash(self) -> Iterator[None]:
        """End the whole job on an unforeseen exception, which would leave the other ranks waiting for ever."""
        try:
            yield
        except (Failure, Interrupted):
            raise
        except BaseException as error:
            if lacks_memory(error):
                refusal = out_of_memory("The server's copies of the model", _MEMORY_CURE, error)
                if self.size == 1:
                    raise refusal from None
                self._abort(f"mpifed: {self.name}: {refusal}")
            if self.size == 1:
                raise
            self._abort(f"{traceback.format_exc()}mpifed: {self.name}, failed as shown above.")

    def _abort(self, message: str) -> NoReturn:
        # A bug usually strikes all ranks, and then the first one ends the job before the others repeat it.
        time.sleep(_HEAD_START_SECONDS * self.rank.bit_length())
        print(message, file=sys.stderr, flush=True)
        time.sleep(_FORWARDING_SECONDS)  # a launcher drops what it has not forwarded yet
        self.comm.Abort(1)
        os._exit(1)  # MPICH's Abort may return before the launcher has ended this process

    def _once_all_are_here(self) -> Any:
        """Return the communicator after all ranks have come. A collective on objects would spin while it waited."""
        self.any(False)
        return self.comm

    def _receive_parcel(self, rank: int) -> Any:
        self._wait(lambda: self.comm.Iprobe(rank, _OBJECT_TAG))
        return self.comm.recv(None, rank, _OBJECT_TAG)

    def _wait(self, is_done: Callable[[], bool], meanwhile: Meanwhile = None, naps: bool = True) -> None:
        """Spin for a moment, which is quickest, and then leave the core to others between two looks."""
        spin_until = time.monotonic() + (0 if self.crowded else _SPIN_SECONDS)
        while not is_done():
            if time.monotonic() > spin_until:
                time.sleep(_NAP_SECONDS if naps else 0)
                if meanwhile:
                    meanwhile()


def in_messages(values: Any) -> list[Any]:
    """Return views of a flat array or tensor, one for each Allreduce that it needs."""
    return [values[first : first + _VALUES_A_MESSAGE] for first in range(0, len(values), _VALUES_A_MESSAGE)]


def _check_needs_no_mpi() -> None:
    if launched().size > 1:
        raise BadInput(
            "mpi4py finds no MPI library. Load the cluster's MPI module, or install one with `pip install mpich`."
        )


def _launchers_communicator() -> Any:
    """Return COMM_WORLD, unless it lacks some of the processes that the launcher started."""
    comm = mpi().COMM_WORLD
    expected = launched().size
    if comm.size < expected:
        raise BadInput(
            f"The launcher started {expected} processes, but each is a separate world of {comm.size}, "
            f"because it does not belong to {mpi_vendor()}. Use that MPI's own mpirun, or srun with "
            "--mpi=pmi2 (MPICH) or --mpi=pmix (Open MPI)."
        )
    return comm


def _is_crowded(comm: Any) -> bool:
    """Return whether some host has more ranks than the cores that they may use."""
    own_cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    by_host: dict[str, list[set[int]]] = defaultdict(list)
    for host, cores in comm.allgather((platform.node(), own_cores)):
        by_host[host].append(cores)
    return any(len(cores_by_rank) > len(set().union(*cores_by_rank)) for cores_by_rank in by_host.values())
