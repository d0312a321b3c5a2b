"""The rules of a round in which a fixed number of places are kept filled with clients."""

from dataclasses import dataclass

import numpy as np

from mpifed.ragged import Array

_MOST_JOBS_A_PLACE = 100
_MOST_JOBS_BESIDES = 10_000


@dataclass(frozen=True)
class PoolRules:
    """`concurrency` clients work at once. The round closes at the `buffer`th update or, without one, at `deadline`.

    At each instant the jobs that end come first, lower clients first, and then the free places go to idle clients.
    """

    concurrency: int
    buffer: int | None = None
    deadline: float = np.inf

    @property
    def most_jobs(self) -> int:
        """The most jobs that a round with a deadline may start."""
        return _MOST_JOBS_A_PLACE * self.concurrency + _MOST_JOBS_BESIDES

    def horizon(self, arrival_times: Array) -> float:
        """Return the latest time at which the round can close, given some of its arrivals."""
        if self.buffer is None or len(arrival_times) < self.buffer:
            return self.deadline
        return float(np.partition(arrival_times, self.buffer - 1)[self.buffer - 1])
