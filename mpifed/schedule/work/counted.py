"""`work.kind = "epochs"` and `"steps"`: each client does a given amount of work, however long that takes."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.fields import Positive, setting
from mpifed.experiment.per_client import ANY_AMOUNT, WHOLE_AMOUNT, Range, check_one_a_client
from mpifed.experiment.traits import Trait, Traits
from mpifed.experiment.work import WorkSettings
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, integers
from mpifed.rounding import round_up
from mpifed.schedule.work.rule import WorkRule


class CountedSettings(WorkSettings):
    """The keys of every rule whose steps do not follow from the round's length."""

    timeout: Positive | None = setting("A synchronous round ends after this many seconds at the latest", None)
    traits: ClassVar[Traits] = (Trait.NEEDS_SYNCHRONY.where("timeout"),)


class CountedWork(WorkRule):
    """A rule whose steps take no account of the round's length, so that a timeout may cut a job short."""

    settings: CountedSettings

    def __post_init__(self) -> None:
        """Refuse a timeout that no client meets, even with luck."""
        quickest = self._unmet_limit(self.timeout, self._fewest_steps) if self.timeout else None
        if quickest is not None:
            raise BadInput(
                f"Every client would be late: work.timeout is {self.timeout:g}, and the quickest job takes "
                f"{quickest:.4g} s. Raise work.timeout."
            )

    @property
    def timeout(self) -> float | None:
        return self.settings.timeout

    @abstractmethod
    def _fewest_steps(self, clients: Array, times: Array) -> Array:
        """Return the fewest steps that a job of each client may get, if it starts at that time."""


class _GivenAmount(CountedWork):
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

    def _least_amounts(self, clients: Array) -> Array:
        if isinstance(self._amount, Range):
            return np.full(len(clients), self._amount.low)
        return np.asarray(self._amount[clients])


class FixedEpochs(_GivenAmount):
    """A client with n samples takes ceil(epochs x ceil(n / batch_size)) steps, and at least one."""

    class Settings(CountedSettings):
        epochs: Annotated[int | float | list[int | float] | Range, ANY_AMOUNT] = setting(
            "Passes over the client's samples: a number, a list or `{ low, high }`", 1
        )

    settings: Settings

    def __post_init__(self) -> None:
        self._read_amount("work.epochs", self.settings.epochs)
        super().__post_init__()

    def allot(self, jobs: Array, step_seconds: Array) -> None:
        self.set_steps(jobs, self._steps(jobs["client"], self._amounts(jobs)), step_seconds, "Lower work.epochs")

    def _fewest_steps(self, clients: Array, times: Array) -> Array:
        return self._steps(clients, self._least_amounts(clients))

    def _steps(self, clients: Array, epochs: Array) -> Array:
        batches = np.ceil(self.samples[clients] / self.batch_size)
        return np.asarray(np.maximum(round_up(epochs * batches), 1))


class FixedSteps(_GivenAmount):
    """A client takes the given number of steps, whatever its samples."""

    class Settings(CountedSettings):
        steps: Annotated[int | list[int] | Range, WHOLE_AMOUNT] = setting(
            "Local steps: a number, a list or `{ low, high }`"
        )

    settings: Settings

    def __post_init__(self) -> None:
        self._read_amount("work.steps", self.settings.steps)
        super().__post_init__()

    def allot(self, jobs: Array, step_seconds: Array) -> None:
        self.set_steps(jobs, self._amounts(jobs), step_seconds, "Lower work.steps")

    def _fewest_steps(self, clients: Array, times: Array) -> Array:
        return self._least_amounts(clients)
