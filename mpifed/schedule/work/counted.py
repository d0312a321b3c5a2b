"""`work.kind = "epochs"` and `"steps"`: each client does a given amount of work, however long that takes."""

from typing import Annotated

import numpy as np

from mpifed.experiment.fields import setting
from mpifed.experiment.per_client import ANY_AMOUNT, WHOLE_AMOUNT, Range, check_one_a_client
from mpifed.experiment.work import WorkSettings
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, integers
from mpifed.schedule.work.rule import WorkRule, round_up


class _CountedWork(WorkRule):
    """Its amount of work is one number, a list with one a client, or a range from which each job draws."""

    _amount: Range | Array

    def _read_amount(self, key: str, amount: float | list[int] | list[int | float] | Range) -> None:
        if isinstance(amount, Range):
            self._amount = amount
        else:
            check_one_a_client(key, amount, len(self.samples))
            self._amount = np.broadcast_to(np.asarray(amount, np.float64), len(self.samples))

    def _amounts(self, jobs: Array) -> Array:
        if not isinstance(self._amount, Range):
            return np.asarray(self._amount[jobs["client"]])
        choices = self._amount.high - self._amount.low + 1
        return self._amount.low + integers(derive(jobs["key"], Purpose.AMOUNT), choices)


class FixedEpochs(_CountedWork):
    """A client with n samples takes ceil(epochs x ceil(n / batch_size)) steps, and at least one."""

    class Settings(WorkSettings):
        epochs: Annotated[int | float | list[int | float] | Range, ANY_AMOUNT] = setting(
            "Passes over the client's samples: a number, a list or `{ low, high }`", 1
        )

    settings: Settings

    def __post_init__(self) -> None:
        self._read_amount("work.epochs", self.settings.epochs)

    def allot(self, jobs: Array, step_seconds: Array) -> None:
        batches = np.ceil(self.samples[jobs["client"]] / self.batch_size)
        steps = np.maximum(round_up(self._amounts(jobs) * batches), 1)
        self.set_steps(jobs, steps, step_seconds, "Lower work.epochs")


class FixedSteps(_CountedWork):
    """A client takes the given number of steps, whatever its samples."""

    class Settings(WorkSettings):
        steps: Annotated[int | list[int] | Range, WHOLE_AMOUNT] = setting(
            "Local steps: a number, a list or `{ low, high }`"
        )

    settings: Settings

    def __post_init__(self) -> None:
        self._read_amount("work.steps", self.settings.steps)

    def allot(self, jobs: Array, step_seconds: Array) -> None:
        self.set_steps(jobs, self._amounts(jobs), step_seconds, "Lower work.steps")
