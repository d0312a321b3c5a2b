"""Where a rank's real time goes. These are the trace's /timings, and have no bearing on the simulated clock."""

import resource
import sys
import time

import numpy as np
import torch

from mpifed.parallel.devices import synchronize
from mpifed.parallel.world import World
from mpifed.ragged import Array

PHASES = ("train", "wait", "reduce", "eval", "io")
_BYTES_AN_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Stopwatch:
    """The seconds that one rank spends in each phase of a round."""

    def __init__(self, device: torch.device, world: World) -> None:
        self._gpu = None if device.type == "cpu" else device
        self._world = world
        self.restart()
        self.met_at = self._started_at
        """When the ranks last left a collective, which is as near to a common time as they have."""

    def restart(self) -> None:
        """Start timing a round."""
        self._seconds = dict.fromkeys(PHASES, 0.0)
        self._started_at = time.perf_counter()
        self._last_lap_at = self._started_at

    def lap(self, phase: str) -> None:
        """Charge the time since the last lap to `phase`."""
        began = self._last_lap_at
        self.skip()
        self._seconds[phase] += self._last_lap_at - began

    def skip(self) -> None:
        """Begin a new lap. The time since the last one counts only towards the round's total."""
        if self._gpu is not None:
            synchronize(self._gpu)
        self._last_lap_at = time.perf_counter()

    def arrivals(self) -> Array:
        """Return a slot for each rank, with this one's nanoseconds since they met. An Allreduce fills in the others."""
        slots = np.zeros(self._world.size, np.int64)
        slots[self._world.rank] = 1e9 * (self._last_lap_at - self.met_at)
        return slots

    def lap_allreduce(self, arrivals: Array) -> None:
        """Charge the time until the last rank arrived to "wait", and the rest of the lap to "reduce"."""
        arrived_at = self._last_lap_at
        self.lap("reduce")
        lead = 1e-9 * float(arrivals.max() - arrivals[self._world.rank])
        waited = min(lead, self._last_lap_at - arrived_at)
        self._seconds["wait"] += waited
        self._seconds["reduce"] -= waited
        self.met_at = self._last_lap_at

    def reading(self) -> tuple[float, ...]:
        """Return each phase's seconds, the round's total, and the process's peak memory in bytes."""
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _BYTES_AN_RSS_UNIT
        return (*self._seconds.values(), time.perf_counter() - self._started_at, peak_bytes)
