"""`work.kind = "proportional"`: slower clients take fewer steps, so that all jobs last about as long."""

import copy

import numpy as np

from mpifed.experiment.fields import Steps, setting
from mpifed.ragged import Array
from mpifed.rounding import round_down
from mpifed.schedule.devices.speed_trace import SpeedTrace
from mpifed.schedule.work.counted import CountedSettings, CountedWork

_KEY = "step_seconds"


class Proportional(CountedWork):
    """A client with s seconds a step takes floor(steps s_min / s) steps, and at least one.

    s_min is that of the fastest client with samples, whether it trains or not. Both are as of the job's start, and
    without its jitter.

    These are the dynamic local updates of Liu et al., 2024, "Asynchronous Local-SGD Training for Language Modeling".
    """

    class Settings(CountedSettings):
        steps: Steps = setting("Local steps of the fastest client")

    settings: Settings

    def __post_init__(self) -> None:
        self._fastest = self._fastest_of(np.flatnonzero(self.samples))
        super().__post_init__()

    def among(self, members: Array) -> "Proportional":
        rule = copy.copy(self)
        rule._fastest = self._fastest_of(members)
        return rule

    def allot(self, jobs: Array, step_seconds: Array) -> None:
        self.set_steps(jobs, self._steps(jobs["client"], jobs["start_time"]), step_seconds, "Lower work.steps")

    def _fastest_of(self, members: Array) -> SpeedTrace | float:
        trace = self.speeds.trace
        return trace.least(_KEY, members) if trace else float(self.speeds.step_seconds[members].min())

    def _steps(self, clients: Array, times: Array) -> Array:
        fastest = self._fastest.read(_KEY, clients, times) if isinstance(self._fastest, SpeedTrace) else self._fastest
        steps = round_down(self.settings.steps * (fastest / self.speeds.read(_KEY, clients, times)))
        return np.asarray(np.clip(steps, 1, self.settings.steps))

    def _fewest_steps(self, clients: Array, times: Array) -> Array:
        if isinstance(self._fastest, SpeedTrace):  # another client may speed up at any time
            return np.ones(len(clients))
        return self._steps(clients, times)
