"""Making jobs: what each one costs, and how long that takes on its client's device."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, normal, uniform
from mpifed.schedule.devices.availability import Availability
from mpifed.schedule.devices.speeds import Speeds, StartTime
from mpifed.schedule.jobs import DROPPED, JOB, USED, ClockState, cut_short, durations
from mpifed.schedule.work.rule import Costs, WorkRule


@dataclass(frozen=True, eq=False)
class Workload:
    """Makes the jobs that a policy starts.

    A job's gradients and bytes are written into it here. All other code reads them from the job.
    """

    rule: WorkRule
    costs: Costs
    speeds: Speeds
    seed: int

    @property
    def depends_on_time(self) -> bool:
        """Whether the speeds follow a trace, so that a job can be made only once its start is known."""
        return self.speeds.trace is not None

    def assign(
        self,
        round_number: int,
        clients: Array,
        earlier_starts: Array | int = 0,
        steps: Array | int | None = None,
        time: StartTime = None,
    ) -> Array:
        """Return a job for each client, as it goes if the client stays online.

        `earlier_starts` counts the clients' jobs so far in this round, so that each job has a key of its own.
        `steps` takes the place of the rule's. `time` is when the jobs start, which is needed under a trace.
        """
        keys = self.keys(round_number, clients, earlier_starts)
        jobs = np.zeros(len(clients), JOB)
        jobs["client"] = clients
        jobs["started"] = round_number
        jobs["key"] = keys
        jobs["draws"] = 1
        jobs["capacity"] = self.costs.capacity
        jobs["batch_size"] = self.rule.batch_size
        if time is not None:
            jobs["start_time"] = time

        self._time_transfers(jobs, time)

        step_seconds = self._step_seconds(clients, keys, time)
        if steps is None:
            self.rule.allot(jobs, step_seconds)
        else:
            self.rule.set_steps(jobs, np.full(len(jobs), steps), step_seconds, "Let the cohort give fewer")
        self._charge_gradients(jobs)

        if self._has_dropouts:
            self._drop_at_random(jobs)
        return jobs

    def keys(self, round_number: int, clients: Array, earlier_starts: Array | int) -> Array:
        """Return the keys of the jobs that `assign` makes."""
        return np.asarray(derive(self.seed, Purpose.JOB, round_number, earlier_starts, clients))

    def drop_absent_receivers(self, jobs: Array, availability: Availability) -> None:
        """Drop the jobs of a closed round whose clients left before an upload reached them. A server never leaves."""

    def personal_jobs(self, after: ClockState, clients: Array) -> Array:
        """Return the jobs that adapt the model to each client after that round. The clock does not see them.

        They have the steps of the next round, but at least one, and randomness of their own.
        """
        jobs = self.assign(after.round + 1, clients, time=after.time)
        jobs["key"] = derive(jobs["key"], Purpose.PERSONAL)
        jobs["steps"] = np.maximum(jobs["steps"], 1)
        self._charge_gradients(jobs)
        return jobs

    def restored(self, stored: Array) -> Array:
        """Return a checkpoint's jobs. Those of a release that stored no gradients or bytes are charged anew."""
        jobs = np.zeros(len(stored), JOB)
        jobs["capacity"] = 1
        fields = stored.dtype.names or ()
        for name in fields:  # NumPy's own cast would go by position
            jobs[name] = stored[name]
        if "gradients" not in fields:
            self._charge_transfers(jobs)
            self._charge_gradients(jobs)
        return jobs

    @cached_property
    def _has_jitter(self) -> bool:
        return self.speeds.is_ever_set("jitter")

    @cached_property
    def _has_dropouts(self) -> bool:
        return self.speeds.is_ever_set("dropout")

    def _time_transfers(self, jobs: Array, time: StartTime) -> None:
        """Write the bytes and the seconds of their transfers into jobs that start together."""
        clients = jobs["client"]
        self._charge_transfers(jobs)
        jobs["download_seconds"] = self.speeds.download_seconds(clients, jobs["bytes_down"], time)
        jobs["upload_seconds"] = self.speeds.upload_seconds(clients, jobs["bytes_up"], time)

    def _charge_transfers(self, jobs: Array) -> None:
        jobs["bytes_down"] = self.costs.bytes_down
        jobs["bytes_up"] = self.costs.bytes_up

    def _charge_gradients(self, jobs: Array) -> None:
        jobs["gradients"] = (jobs["steps"] + self.costs.extra_steps) * self.costs.gradients_per_step

    def _step_seconds(self, clients: Array, keys: Array, time: StartTime) -> Array:
        """Return how long one step of each job takes, with all of its gradients and the job's jitter."""
        gradients = self.costs.gradients_per_step * self.costs.step_share
        seconds: Array = self.speeds.read("step_seconds", clients, time) * gradients
        if self._has_jitter:
            seconds = seconds * np.exp(self.speeds.read("jitter", clients, time) * normal(derive(keys, Purpose.JITTER)))
        return seconds

    def _drop_at_random(self, jobs: Array) -> None:
        """Let each client vanish with its chance of dropout, at a uniformly random moment of its job."""
        draws = uniform(derive(jobs["key"], Purpose.DROPOUT))
        chances = self.speeds.read("dropout", jobs["client"], jobs["start_time"])
        vanishes = (draws < chances) & (jobs["status"] == USED)
        # Given that it is below the chance, the same draw is a uniform share of the job.
        share_done = draws / np.where(vanishes, chances, 1)
        cut_short(jobs, np.where(vanishes, share_done * durations(jobs), np.inf), DROPPED)
