"""The interface of a rule of work, and what the algorithm and the model ask of a client."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.fields import MAX_STEPS
from mpifed.experiment.work import WorkSettings
from mpifed.ragged import Array
from mpifed.rounding import round_down
from mpifed.schedule.devices.speeds import Speeds

_LUCKIEST_JITTER = 3  # standard deviations


@dataclass(frozen=True)
class Costs:
    """The price list for a job: it takes (steps + extra_steps) x gradients_per_step gradients, and two transfers."""

    gradients_per_step: float
    bytes_down: float | Array
    bytes_up: float | Array
    extra_steps: float | Array = 0
    capacity: float | Array = 1.0
    step_share: float | Array = 1.0
    """The time of a gradient at that capacity, as a share of the whole model's."""

    def least_transfer_seconds(self, speeds: Speeds, clients: Array, times: Array) -> Array:
        """Return the least time that the transfers take, for jobs of those clients that start at those times."""
        download = speeds.download_seconds(clients, self.bytes_down, times)
        return np.asarray(download + speeds.upload_seconds(clients, self.bytes_up, times))


@dataclass(eq=False)
class WorkRule(ABC):
    """A rule of work says how many local steps each job takes. It is a kind of `[work]`."""

    settings: WorkSettings
    samples: Array
    """Each client's count of training samples."""
    batch_size: int
    costs: Costs
    speeds: Speeds

    def __post_init__(self) -> None:  # noqa: B027
        """Prepare for the first round, and raise BadInput if the settings do not suit these clients."""

    @property
    def round_seconds(self) -> float | None:
        """The length of every round, if the rule fixes it."""
        return None

    @property
    def timeout(self) -> float | None:
        """The longest that a synchronous round may last, if the rule limits it."""
        return None

    def among(self, members: Array) -> "WorkRule":
        """Return the rule for those clients alone, as within an edge."""
        return self

    @abstractmethod
    def allot(self, jobs: Array, step_seconds: Array) -> None:
        """Give steps to jobs that start together, by `set_steps`. Their transfers are already timed."""

    def set_steps(self, jobs: Array, steps: Array, step_seconds: Array, cure: str) -> None:
        """Write the steps into the jobs, with the time that they take. `cure` is the advice if they are too many."""
        if steps.max(initial=0) > MAX_STEPS:
            raise BadInput(f"A client would take {steps.max():.3g} steps, and the limit is {MAX_STEPS:,}. {cure}.")
        jobs["steps"] = steps
        jobs["compute_seconds"] = (jobs["steps"] + self.costs.extra_steps) * step_seconds

    def _unmet_limit(self, seconds: float, fewest_steps: Callable[[Array, Array], Array | int]) -> float | None:
        """Return None if some client can ever end a job within `seconds`, with luck, and else the quickest job's time.

        `fewest_steps(clients, times)` gives the steps of the shortest jobs that start then.
        """
        clients, times = self.speeds.changes(np.flatnonzero(self.samples))
        transfers = self.costs.least_transfer_seconds(self.speeds, clients, times)
        gradients = self.costs.gradients_per_step * (fewest_steps(clients, times) + self.costs.extra_steps)
        computing = self.speeds.read("step_seconds", clients, times) * gradients * self.costs.step_share
        luckiest = computing * np.exp(-_LUCKIEST_JITTER * self.speeds.read("jitter", clients, times))
        if (round_down((seconds - transfers) / luckiest) >= 1).any():
            return None
        return float((transfers + computing).min())
