"""Asking an algorithm what each job costs, and checking its answers."""

from dataclasses import dataclass, replace

import numpy as np

from mpifed.algorithms.base import Algorithm
from mpifed.algorithms.job_costs import JobCosts, NewJobs
from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.randomness import global_state
from mpifed.schedule.work.rule import Costs


@dataclass(frozen=True)
class AlgorithmPricing:
    """The `Pricing` of an algorithm that has its own `costs`. Every rank asks it, and must get the same answers."""

    algorithm: Algorithm
    usual: Costs
    samples: Array
    batch_size: int

    def __call__(self, round_number: int, clients: Array) -> Costs:
        amounts = self._amounts(round_number, clients)
        # Which jobs are made together is up to the policy, and must not matter.
        if len(clients) > 1 and not np.allclose(amounts[:, -1:], self._amounts(round_number, clients[-1:])):
            raise self._refusal("gives a job other costs alone than among others. Price each job by itself")
        extra_gradients, bytes_down, bytes_up = amounts
        extra_steps = self.usual.extra_steps + extra_gradients / self.algorithm.gradients_per_step
        return replace(self.usual, extra_steps=extra_steps, bytes_down=np.ceil(bytes_down), bytes_up=np.ceil(bytes_up))

    def _amounts(self, round_number: int, clients: Array) -> Array:
        """Return the extra gradients, the bytes down and the bytes up, with a column for each job."""
        if not len(clients):
            return np.zeros((3, 0))
        bytes_down = float(self.usual.bytes_down)
        bytes_up = float(self.usual.bytes_up)
        jobs = NewJobs(round_number, clients.copy(), self.samples[clients], self.batch_size, bytes_down, bytes_up)

        random_state = global_state()
        answer = self.algorithm.costs(jobs)
        if global_state() != random_state:
            raise self._refusal("draws random numbers, which differ between ranks. Work from its argument alone")
        if not isinstance(answer, JobCosts):
            raise self._refusal(f"returned a {type(answer).__name__}. Return an mpifed.JobCosts")

        given = {
            "extra_gradients": answer.extra_gradients,
            "bytes_down": bytes_down if answer.bytes_down is None else answer.bytes_down,
            "bytes_up": bytes_up if answer.bytes_up is None else answer.bytes_up,
        }
        return np.array([self._one_a_job(name, value, len(clients)) for name, value in given.items()])

    def _one_a_job(self, name: str, value: object, jobs: int) -> Array:
        values = np.asarray(value)
        fits = values.shape in ((), (jobs,)) and values.dtype.kind in "fiub"
        if not (fits and np.isfinite(values).all() and (values >= 0).all()):
            raise self._refusal(f"returned {name}={value!r:.40}. Give a number from 0, or one for each job")
        return np.full(jobs, values, np.float64)

    def _refusal(self, fault: str) -> BadInput:
        return BadInput(f"{type(self.algorithm).__name__}.costs {fault}.")
