"""A world of many ranks in which only rank 0 exists. It counts what that rank would send."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from mpifed.parallel.world import World
from mpifed.ragged import Array

T = TypeVar("T")


@dataclass
class Traffic:
    collectives: int = 0
    messages: int = 0
    bytes: float = 0


@dataclass(frozen=True)
class StandInWorld(World):
    """The others add nothing to a sum, send no parcels, and otherwise answer as rank 0 does."""

    traffic: Traffic = field(default_factory=Traffic)

    def allreduce(self, values: Any, operation: str = "SUM", meanwhile: Callable[[], object] | None = None) -> None:
        """As a reduce-scatter and an allgather, each by halving."""
        self._collective(2 * values.nbytes * (1 - 1 / self.size), passes=2)

    def any(self, flag: bool, meanwhile: Callable[[], object] | None = None) -> bool:
        self._collective(8)
        return flag

    def broadcast(self, value: T) -> T:
        self._collective(2 * _sizes(value)[1], passes=3)
        return value

    def gather(self, value: T) -> list[T]:
        self._collective(self.size * _sizes(value)[1], passes=2)
        return [value] * self.size

    def allgather(self, value: T) -> list[T]:
        return self.gather(value)

    def stacked(self, values: Array) -> Array:
        self._collective(self.size * values.nbytes)
        return np.repeat(values[None], self.size, 0)

    def exchange(self, parcels: Mapping[int, T], senders: Iterable[int]) -> list[T]:
        for messages, size in (_sizes(parcel) for rank, parcel in parcels.items() if rank):
            self._sent(messages, size)
        return [parcels[0]] if 0 in senders else []

    @contextmanager
    def sending(self) -> Iterator[Callable[[Array, int], None]]:
        yield lambda values, rank: self._sent(1, values.nbytes)

    def receive(self, rank: int, size: int) -> Array:
        self._sent(1, 8 * size)
        return np.zeros(size)

    @contextmanager
    def aborting_on_crash(self) -> Iterator[None]:
        with World().aborting_on_crash():
            yield

    def _collective(self, size: float, passes: int = 1) -> None:
        if self.size > 1:
            self.traffic.collectives += 1
            self._sent(passes * (self.size - 1).bit_length(), size)

    def _sent(self, messages: int, size: float) -> None:
        self.traffic.messages += messages
        self.traffic.bytes += size


def _sizes(value: object) -> tuple[int, int]:
    """Messages and bytes. A header and the pickle go first, and then each array."""
    arrays: list[pickle.PickleBuffer] = []
    size = len(pickle.dumps(value, 5, buffer_callback=arrays.append))
    return 2 + len(arrays), size + sum(array.raw().nbytes for array in arrays)
