"""Telling every rank to stop, even in the middle of its training."""

import time
from collections.abc import Callable
from typing import Any

from mpifed.errors import Interrupted
from mpifed.parallel.world import World

_LISTEN_EVERY_SECONDS = 0.05
_NAP_SECONDS = 0.001
_MESSAGE_BYTES = 32


class StopBroadcast:
    """Spreads a reason to stop from any rank along a binary tree of the ranks, so none sends more than 3 messages."""

    def __init__(self, world: World, reason_here: Callable[[], str]) -> None:
        """`reason_here` returns this rank's own reason to stop, such as a signal, or an empty string."""
        self._reason_here = reason_here
        self._reason = ""
        self._next_listen_at = 0.0

        self._comm: Any = None
        neighbours = []
        if world.comm is not None:
            self._comm = world.comm.Dup()
            neighbours = _neighbours_in_the_tree(world)
        self._inbox = {rank: bytearray(_MESSAGE_BYTES) for rank in neighbours}
        self._receives = {rank: self._comm.Irecv(message, rank) for rank, message in self._inbox.items()}
        self._outbox = b""
        self._sends: list[Any] = []

    def check(self) -> None:
        """Raise `Interrupted` if there is a reason to stop."""
        if reason := self.listen():
            raise Interrupted(reason)

    def listen(self) -> str:
        """Pass on any reason to stop, and return it or an empty string. It is cheap enough for every local step."""
        if not self._reason:
            reason = self._reason_here() or self._reason_of_a_neighbour()
            if reason:
                self._tell_neighbours(reason)
        return self._reason

    def close(self) -> None:
        """End the broadcast, on all ranks and after their last check.

        Each neighbour gets exactly one message, so that MPI is left with none under way.
        """
        if not self._reason:
            self._tell_neighbours("closed")
        for request in (*self._sends, *self._receives.values()):
            while not request.Test():
                time.sleep(_NAP_SECONDS)
        if self._comm:
            self._comm.Free()

    def _reason_of_a_neighbour(self) -> str:
        if not self._receives or time.monotonic() <= self._next_listen_at:
            return ""
        self._next_listen_at = time.monotonic() + _LISTEN_EVERY_SECONDS
        for rank, request in self._receives.items():
            if request.Test():
                return self._inbox[rank].decode().strip()
        return ""

    def _tell_neighbours(self, reason: str) -> None:
        self._reason = reason
        self._outbox = reason.encode().ljust(_MESSAGE_BYTES)  # it must outlive the sends
        self._sends = [self._comm.Isend(self._outbox, rank) for rank in self._inbox]


def _neighbours_in_the_tree(world: World) -> list[int]:
    parent = (world.rank - 1) // 2
    children = (2 * world.rank + 1, 2 * world.rank + 2)
    return [rank for rank in (parent, *children) if 0 <= rank < world.size]
