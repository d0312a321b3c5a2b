"""A world of many ranks in which only rank 0 exists. `mpifed plan` uses it to count what that rank would send."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from mpifed.parallel.world import Meanwhile, World, in_messages
from mpifed.ragged import Array

T = TypeVar("T")
_BYTES_A_NUMBER = 8


@dataclass
class Traffic:
    """What one rank has sent so far."""

    collectives: int = 0
    messages: int = 0
    bytes: float = 0


@dataclass(frozen=True)
class StandInWorld(World):
    """The other ranks add nothing to a sum, send no parcels, and otherwise answer as rank 0 does.

    A collective is counted as passes along a binary tree, each with a message for every level.
    """

    traffic: Traffic = field(default_factory=Traffic)

    def allreduce(self, values: Any, operation: str = "SUM", meanwhile: Meanwhile = None) -> None:
        """Count a reduce-scatter and an allgather, each by recursive halving."""
        for piece in in_messages(values):
            self._count_collective(2 * piece.nbytes * (1 - 1 / self.size), passes=2)

    def any(self, flag: bool, meanwhile: Meanwhile = None) -> bool:
        self._count_collective(_BYTES_A_NUMBER)
        return flag

    def broadcast(self, value: T) -> T:
        self._count_collective(2 * _traffic_of(value).bytes, passes=3)
        return value

    def gather(self, value: T) -> list[T]:
        self._count_collective(self.size * _traffic_of(value).bytes, passes=2)
        return [value] * self.size

    def gather_arrays(self, values: Array) -> Array:
        self._count_collective(self.size * values.nbytes)
        return np.repeat(values[None], self.size, 0)

    def allgather(self, value: T) -> list[T]:
        return self.gather(value)

    def exchange(self, parcels: Mapping[int, T], senders: Iterable[int]) -> list[T]:
        for rank, parcel in parcels.items():
            if rank != 0:
                traffic = _traffic_of(parcel)
                self._count(traffic.messages, traffic.bytes)
        return [parcels[0]] if 0 in senders else []

    @contextmanager
    def sending(self) -> Iterator[Callable[[Array, int], None]]:
        yield lambda values, rank: self._count(1, values.nbytes)

    def receive(self, rank: int, size: int) -> Array:
        self._count(1, _BYTES_A_NUMBER * size)
        return np.zeros(size)

    @contextmanager
    def aborting_on_crash(self) -> Iterator[None]:
        """Raise as a process alone does, since there is no job to abort."""
        with World().aborting_on_crash():
            yield

    def _count_collective(self, size: float, passes: int = 1) -> None:
        if self.size > 1:
            levels = (self.size - 1).bit_length()
            self.traffic.collectives += 1
            self._count(passes * levels, size)

    def _count(self, messages: int, size: float) -> None:
        self.traffic.messages += messages
        self.traffic.bytes += size


def _traffic_of(value: object) -> Traffic:
    """Return what it takes to send an object: a header and the pickle go first, and then each of its arrays."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=arrays.append)
    return Traffic(messages=2 + len(arrays), bytes=len(pickled) + sum(array.raw().nbytes for array in arrays))
