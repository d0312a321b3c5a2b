"""The records that a schedule is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mpifed.ragged import Array

USED, LATE, DROPPED = 0, 1, 2

JOB = np.dtype(
    [
        ("client", np.int64),
        ("started", np.int64),  # the round in which it downloaded the model
        ("key", np.uint64),  # of all its randomness
        ("draws", np.int64),  # times that a weighted cohort drew it
        ("status", np.int8),
        ("steps", np.int64),
        ("batch_size", np.int64),
        ("start_time", np.float64),
        ("download_seconds", np.float64),
        ("compute_seconds", np.float64),
        ("upload_seconds", np.float64),
    ]
)
"""One client asked to train once. The three durations are what it really spends."""


def durations(jobs: Array) -> Array:
    return np.asarray(jobs["download_seconds"] + jobs["compute_seconds"] + jobs["upload_seconds"])


def joined(pieces: Sequence[Array]) -> Array:
    """NumPy joins records field by field, and their bytes many times faster."""
    return np.concatenate([jobs.view(np.uint8) for jobs in pieces]).view(pieces[0].dtype)


def cut_short(jobs: Array, after: Array, status: int) -> None:
    """End each job whose entry in `after` is finite, that many seconds after its start."""
    cut = np.isfinite(after)
    if not cut.any():
        return
    jobs["status"][cut] = status
    left = after[cut]
    for phase in ("download_seconds", "compute_seconds", "upload_seconds"):
        jobs[phase][cut] = spent = np.minimum(jobs[phase][cut], left)
        left = left - spent


@dataclass(frozen=True)
class ClockState:
    """The schedule's whole state between two rounds."""

    round: int = 0
    time: float = 0.0
    in_flight: Array = field(default_factory=lambda: np.zeros(0, JOB))
    resting: Array = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """Under `cohort.min_separation`: each row is a client, and the first round that may draw it again."""

    def resting_after(self, jobs: Array, separation: int | None) -> Array:
        """For the state after the next round, in which those jobs end."""
        if not separation:
            return self.resting
        used = jobs["client"][jobs["status"] == USED]
        rows = np.concatenate([self.resting, np.stack([used, np.full(len(used), self.round + 1 + separation)], 1)])
        return np.asarray(rows[rows[:, 1] > self.round + 2])


@dataclass(frozen=True)
class RoundPlan:
    jobs: Array
    """Those that ended in this round, by client."""
    idle_seconds: Array
    end: ClockState

    @cached_property
    def used(self) -> Array:
        return self.jobs.compress(self.jobs["status"] == USED)
