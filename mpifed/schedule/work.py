"""How many steps each client takes, and how long they and its transfers last."""

from dataclasses import dataclass

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.fields import MAX_STEPS
from mpifed.experiment.per_client import Range
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.experiment.work import EpochsWork, StepsWork, TimedWork
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, integers, normal, uniform
from mpifed.schedule.jobs import DROPPED, JOB, LATE, USED, cut_short, durations
from mpifed.schedule.speeds import Speeds, one_a_client

_LUCKIEST_JITTER = 3  # standard deviations


@dataclass(frozen=True)
class Costs:
    """What the algorithm and the model ask of a client."""

    gradients_per_step: int
    bytes_down: int
    bytes_up: int
    extra_steps: int = 0


class Workload:
    def __init__(self, experiment: Experiment, samples: Array, costs: Costs, speeds: Speeds) -> None:
        self.samples, self.costs, self.speeds = samples, costs, speeds
        self._work = experiment.work
        self._seed = experiment.seed
        self._has_jitter = bool(speeds.jitter.any())
        self._has_dropouts = bool(speeds.dropout.any())
        self._sends_nothing = experiment.has(Trait.TRAINS_ALONE)
        self._batch_size = experiment.local.batch_size
        if isinstance(self._work, TimedWork):
            self._check_deadline(self._work)
        else:
            amount = self._work.epochs if isinstance(self._work, EpochsWork) else self._work.steps
            key = f"work.{self._work.kind}"
            self._amount = amount if isinstance(amount, Range) else one_a_client(key, amount, len(samples))

    def assign(self, round_number: int, clients: Array, earlier_starts: int = 0) -> Array:
        """A job for each client, as it goes if the client stays online."""
        jobs = np.zeros(len(clients), JOB)
        keys = derive(self._seed, Purpose.JOB, round_number, earlier_starts, clients)
        jobs["client"], jobs["started"], jobs["key"], jobs["draws"] = clients, round_number, keys, 1
        jobs["batch_size"] = self._batch_size
        jobs["download_seconds"], jobs["upload_seconds"] = self._transfer_seconds(clients)
        step_seconds = self.speeds.step_seconds[clients] * self.costs.gradients_per_step
        if self._has_jitter:
            step_seconds = step_seconds * np.exp(self.speeds.jitter[clients] * normal(derive(keys, Purpose.JITTER)))
        if isinstance(self._work, TimedWork):
            self._fill_the_time(jobs, step_seconds, self._work)
        else:
            jobs["steps"] = _countable(self._given_steps(clients, keys, self._work), f"Lower work.{self._work.kind}")
            jobs["compute_seconds"] = (jobs["steps"] + self.costs.extra_steps) * step_seconds
        if self._has_dropouts:
            self._drop_at_random(jobs)
        return jobs

    def _drop_at_random(self, jobs: Array) -> None:
        draws = uniform(derive(jobs["key"], Purpose.DROPOUT))
        chances = self.speeds.dropout[jobs["client"]]
        vanishes = (draws < chances) & (jobs["status"] == USED)
        # Given that it is below the chance, the same draw is a uniform share of the job.
        shares = draws / np.where(vanishes, chances, 1)
        cut_short(jobs, np.where(vanishes, shares * durations(jobs), np.inf), DROPPED)

    def _transfer_seconds(self, clients: Array) -> tuple[Array, Array]:
        if self._sends_nothing:
            return np.zeros(len(clients)), np.zeros(len(clients))
        speeds, latency = self.speeds, self.speeds.latency_seconds[clients]
        down = latency + 8e-6 * self.costs.bytes_down / speeds.downlink_mbps[clients]
        up = latency + 8e-6 * self.costs.bytes_up / speeds.uplink_mbps[clients]
        return down, up

    def _given_steps(self, clients: Array, keys: Array, work: EpochsWork | StepsWork) -> Array:
        if isinstance(self._amount, Range):
            choices = self._amount.high - self._amount.low + 1
            amount = self._amount.low + integers(derive(keys, Purpose.AMOUNT), choices)
        else:
            amount = self._amount[clients]
        if isinstance(work, StepsWork):
            return amount
        return np.asarray(np.maximum(-_whole(-amount * np.ceil(self.samples[clients] / self._batch_size)), 1))

    def _fill_the_time(self, jobs: Array, step_seconds: Array, work: TimedWork) -> None:
        room = np.maximum(work.seconds - jobs["download_seconds"] - jobs["upload_seconds"], 0) / step_seconds
        extra = self.costs.extra_steps
        steps = np.minimum(np.maximum(_whole(room) - extra, 0), work.max_steps or np.inf)
        fits = steps > 0
        if work.kind != "deadline" and fits.any():
            steps[fits] = steps[fits].min()
        jobs["steps"] = _countable(steps, "Set work.max_steps")
        if work.kind == "scaled_batch":
            grown = _whole(self._batch_size * room[fits] / (steps[fits] + extra))
            jobs["batch_size"][fits] = np.clip(grown, self._batch_size, 2**53)
        jobs["compute_seconds"] = (steps + extra * fits) * step_seconds * (jobs["batch_size"] / self._batch_size)
        cut_short(jobs, np.where(fits, np.inf, np.minimum(jobs["download_seconds"], work.seconds)), LATE)

    def _check_deadline(self, work: TimedWork) -> None:
        clients = np.flatnonzero(self.samples)
        links = np.add(*self._transfer_seconds(clients))
        step = self.speeds.step_seconds[clients] * self.costs.gradients_per_step * (1 + self.costs.extra_steps)
        luckiest = step * np.exp(-_LUCKIEST_JITTER * self.speeds.jitter[clients])
        if (_whole((work.seconds - links) / luckiest) < 1).all():
            raise BadInput(
                f"No client can meet the deadline: work.seconds is {work.seconds:g}, and the fastest needs "
                f"{(links + step).min():.4g} s for its transfers and one step. Raise work.seconds."
            )


def _whole(ratio: Array) -> Array:
    """Round down, forgiving the error in a ratio such as 0.3 / 0.1."""
    return np.asarray(np.floor(ratio + 1e-9))


def _countable(steps: Array, cure: str) -> Array:
    if steps.max(initial=0) > MAX_STEPS:
        raise BadInput(f"A client would take {steps.max():.3g} steps, and the limit is {MAX_STEPS:,}. {cure}.")
    return steps
