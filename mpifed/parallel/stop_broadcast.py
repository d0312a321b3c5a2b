"""Telling every rank to stop, even in the middle of its training."""

import time
from collections.abc import Callable
from typing import Any

from mpifed.errors import Interrupted
from mpifed.parallel.world import World

_LISTEN_EVERY_SECONDS = 0.05
_MESSAGE_BYTES = 32


class StopBroadcast:
    """A reason to stop spreads along a binary tree of the ranks, so that no rank sends more than 3 messages."""

    def __init__(self, world: World, reason_here: Callable[[], str]) -> None:
        self._reason_here, self._reason, self._listen_at = reason_here, "", 0.0
        self._comm = world.comm.Dup() if world.comm is not None else None
        relatives = ((world.rank - 1) // 2, 2 * world.rank + 1, 2 * world.rank + 2)
        self._inbox = {rank: bytearray(_MESSAGE_BYTES) for rank in relatives if 0 <= rank < world.size}
        self._receives = (
            {rank: self._comm.Irecv(message, rank) for rank, message in self._inbox.items()} if self._comm else {}
        )
        self._sends: list[Any] = []

    def check(self) -> None:
        if reason := self.listen():
            raise Interrupted(reason)

    def listen(self) -> str:
        """The reason to stop, or nothing. Cheap enough for every local step."""
        if not self._reason and (reason := self._reason_here() or self._heard()):
            self._tell(reason)
        return self._reason

    def close(self) -> None:
        """On all ranks, after their last check. Each neighbour gets exactly one message, so none is left over."""
        if not self._reason:
            self._tell("closed")
        for request in (*self._sends, *self._receives.values()):
            while not request.Test():
                time.sleep(0.001)
        if self._comm:
            self._comm.Free()

    def _heard(self) -> str:
        if self._receives and (now := time.monotonic()) > self._listen_at:
            self._listen_at = now + _LISTEN_EVERY_SECONDS
            for rank, request in self._receives.items():
                if request.Test():
                    return self._inbox[rank].decode().strip()
        return ""

    def _tell(self, reason: str) -> None:
        self._reason, self._message = reason, reason.encode().ljust(_MESSAGE_BYTES)
        if self._comm:
            self._sends = [self._comm.Isend(self._message, rank) for rank in self._inbox]
