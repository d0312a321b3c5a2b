"""`work.kind = "proportional"`: slower clients take fewer steps, so that all jobs last about as long."""

import numpy as np

from mpifed.experiment.fields import Steps, setting
from mpifed.experiment.work import WorkSettings
from mpifed.ragged import Array
from mpifed.schedule.work.rule import WorkRule, round_down


class Proportional(WorkRule):
    """A client with s seconds a step takes floor(steps s_min / s) steps, and at least one.

    s_min is that of the fastest client with samples, whether it trains or not. Neither has the jitter in it.

    These are the dynamic local updates of Liu et al., 2024, "Asynchronous Local-SGD Training for Language Modeling".
    """

    class Settings(WorkSettings):
        steps: Steps = setting("Local steps of the fastest client")

    settings: Settings

    def __post_init__(self) -> None:
        self._fastest = self.speeds.step_seconds[self.samples > 0].min()

    def allot(self, jobs: Array, step_seconds: Array) -> None:
        steps = round_down(self.settings.steps * self._fastest / self.speeds.step_seconds[jobs["client"]])
        self.set_steps(jobs, np.clip(steps, 1, self.settings.steps), step_seconds, "Lower work.steps")
