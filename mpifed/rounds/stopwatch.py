"""Where a rank's real time goes."""

import resource
import sys
import time

import torch

from mpifed.parallel.devices import synchronize

PHASES = ("train", "wait", "reduce", "eval", "io")
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.restart()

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

    def reading(self) -> tuple[float, ...]:
        """Each phase's seconds, their total, and the peak memory in bytes."""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
        return (*self._seconds.values(), time.perf_counter() - self._started, peak)
