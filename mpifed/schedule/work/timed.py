"""`work.kind = "deadline"`, `"slowest"` and `"scaled_batch"`: every round lasts the same, and the work must fit."""

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.fields import Positive, Steps, setting
from mpifed.experiment.traits import Trait
from mpifed.experiment.work import WorkSettings
from mpifed.ragged import Array
from mpifed.rounding import round_down
from mpifed.schedule.jobs import LATE, cut_short
from mpifed.schedule.work.rule import WorkRule

_LARGEST_BATCH = 2**53  # beyond it, a float does not hold every whole number


class Deadline(WorkRule):
    """Each client takes as many steps as fit into `seconds` beside its two transfers. One that fits none is late."""

    class Settings(WorkSettings):
        seconds: Positive = setting("Simulated length of a round")
        max_steps: Steps | None = setting("No client takes more steps", None)
        traits = (Trait.FIXES_ROUND_LENGTH,)

    settings: Settings

    def __post_init__(self) -> None:
        """Refuse a deadline that no client meets, even with luck."""
        quickest = self._unmet_limit(self.round_seconds, fewest_steps=lambda clients, times: 1)
        if quickest is not None:
            raise BadInput(
                f"No client can meet the deadline: work.seconds is {self.round_seconds:g}, and the fastest needs "
                f"{quickest:.4g} s for its transfers and one step. Raise work.seconds."
            )

    @property
    def round_seconds(self) -> float:
        return self.settings.seconds

    def allot(self, jobs: Array, step_seconds: Array) -> None:
        steps = self._steps(self._room(jobs, step_seconds))
        self.set_steps(jobs, steps, step_seconds, "Set work.max_steps")
        # A client knows its speed, so one that fits no step gives up after its download.
        gives_up_after = np.minimum(jobs["download_seconds"], self.round_seconds)
        cut_short(jobs, np.where(steps > 0, np.inf, gives_up_after), LATE)

    def _room(self, jobs: Array, step_seconds: Array) -> Array:
        """Return the time that each job has between its transfers, measured in its own steps."""
        seconds = self.round_seconds - jobs["download_seconds"] - jobs["upload_seconds"]
        return np.asarray(np.maximum(seconds, 0) / step_seconds)

    def _steps(self, room: Array) -> Array:
        fitting = np.maximum(round_down(room - self.costs.extra_steps), 0)
        return np.asarray(np.minimum(fitting, self.settings.max_steps or np.inf))


class SlowestClient(Deadline):
    """Everyone takes the steps of the slowest client that fits one, so the fast clients idle."""

    class Settings(Deadline.Settings):
        traits = (Trait.COUPLES_STEPS,)

    def _steps(self, room: Array) -> Array:
        steps = super()._steps(room)
        fits = steps > 0
        if fits.any():
            steps[fits] = steps[fits].min()
        return steps


class ScaledBatch(SlowestClient):
    """Everyone takes the slowest client's steps, with a batch that is grown to fill its own time."""

    class Settings(SlowestClient.Settings):
        traits = (Trait.GROWS_BATCHES,)

    def allot(self, jobs: Array, step_seconds: Array) -> None:
        room = self._room(jobs, step_seconds)
        steps = self._steps(room)
        super().allot(jobs, step_seconds)
        fits = steps > 0
        grown = round_down(self.batch_size * room[fits] / (steps + self.costs.extra_steps)[fits])
        jobs["batch_size"][fits] = np.clip(grown, self.batch_size, _LARGEST_BATCH)
        jobs["compute_seconds"] *= jobs["batch_size"] / self.batch_size
