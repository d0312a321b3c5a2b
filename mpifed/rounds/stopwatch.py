"""Where a rank's real time goes."""

import resource
import sys
import time

import numpy as np
import torch

from mpifed.parallel.devices import synchronize
from mpifed.parallel.world import World
from mpifed.ragged import Array

PHASES = ("train", "wait", "reduce", "eval", "io")
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Stopwatch:
    def __init__(self, device: torch.device, world: World) -> None:
        self._device, self._world = device, world
        self.restart()
        self.met_at = self._started
        """When the ranks last left a collective, which is as near to a common time as they have."""

    def restart(self) -> None:
        self._seconds = dict.fromkeys(PHASES, 0.0)
        self._started = self._last = time.perf_counter()

    def lap(self, phase: str | None) -> None:
        """Charge the time since the last lap to `phase`. With None it counts only towards the total."""
        synchronize(self._device)
        now = time.perf_counter()
        if phase:
            self._seconds[phase] += now - self._last
        self._last = now

    def arrival(self) -> Array:
        """A slot for each rank, with this one's nanoseconds since they met. The Allreduce fills in the others."""
        slots = np.zeros(self._world.size, np.int64)
        slots[self._world.rank] = 1e9 * (self._last - self.met_at)
        return slots

    def lap_of_meeting(self, arrivals: Array) -> None:
        """The time until the last rank came was waiting, and the rest was the Allreduce."""
        before = self._last
        self.lap("reduce")
        waited = min(1e-9 * float(arrivals.max() - arrivals[self._world.rank]), self._last - before)
        self._seconds["wait"] += waited
        self._seconds["reduce"] -= waited
        self.met_at = self._last

    def reading(self) -> tuple[float, ...]:
        """Each phase's seconds, their total, and the peak memory in bytes."""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
        return (*self._seconds.values(), time.perf_counter() - self._started, peak)
