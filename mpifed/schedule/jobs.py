"""The records that a schedule is made of: jobs, the plan of a round, and the clock's state between rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mpifed.ragged import Array

SAME_INSTANT = 1e-12
"""Times that differ by less than this share are equal, so that 3 x 0.1 s is 0.3 s."""

USED = 0
LATE = 1
DROPPED = 2

JOB = np.dtype(
    [
        ("client", np.int64),
        ("started", np.int64),  # its source: it trains from the model with which that round began
        ("node", np.int64),  # whose model it trains, where the topology has several
        ("key", np.uint64),  # of all its randomness
        ("draws", np.int64),  # how many times the cohort drew the client
        ("status", np.int64),  # USED, LATE or DROPPED. One byte would leave the fields unaligned, and slow
        ("steps", np.int64),
        ("batch_size", np.int64),
        ("capacity", np.float64),  # its width, which is 1 for the whole model
        ("gradients", np.float64),
        ("bytes_down", np.float64),
        ("bytes_up", np.float64),
        ("start_time", np.float64),
        ("download_seconds", np.float64),
        ("compute_seconds", np.float64),
        ("upload_seconds", np.float64),
    ]
)
"""A job is one client asked to train once.

Its steps, gradients and bytes are those of the whole job. Its three durations are what it really spends, so they
shrink if it is late or dropped.
"""

History = Mapping[str, Array]
"""What a policy remembers from round to round. It is the same on every rank, and checkpointed."""


def durations(jobs: Array) -> Array:
    """Return the seconds from each job's start to its end."""
    return np.asarray(jobs["download_seconds"] + jobs["compute_seconds"] + jobs["upload_seconds"])


def joined(pieces: Sequence[Array]) -> Array:
    """Concatenate arrays of jobs. NumPy joins records field by field, and their bytes many times faster."""
    return np.concatenate([jobs.view(np.uint8) for jobs in pieces]).view(pieces[0].dtype)


def cut_short(jobs: Array, seconds: Array, status: int) -> None:
    """End each job so many `seconds` after its start, with that status. Infinity leaves a job as it is."""
    is_cut = np.isfinite(seconds)
    if not is_cut.any():
        return
    rows = slice(None) if is_cut.all() else is_cut  # A mask is several times as slow.
    jobs["status"][rows] = status
    left = seconds[rows]
    for phase in ("download_seconds", "compute_seconds", "upload_seconds"):
        spent = np.minimum(jobs[phase][rows], left)
        jobs[phase][rows] = spent
        left = left - spent


@dataclass(frozen=True)
class ClockState:
    """Where the schedule stands between two rounds."""

    round: int = 0
    time: float = 0.0
    in_flight: Array = field(default_factory=lambda: np.zeros(0, JOB))
    """The jobs that go on into the next round, sorted by client."""
    resting: Array = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """Under `cohort.min_separation`, each row is a client and the first round that may draw it again."""
    normalizers: Array = field(default_factory=lambda: np.zeros(0))
    """Under the population's tau_eff, the A of each client's latest update, or 0 before its first."""

    @cached_property
    def ends(self) -> Array:
        """The time at which each job in flight ends."""
        return np.asarray(self.in_flight["start_time"] + durations(self.in_flight))

    @property
    def resting_clients(self) -> Array:
        """The clients that the next round may not draw."""
        return self.resting[:, 0]

    def resting_after(self, jobs: Array, separation: int | None) -> Array:
        """Return `resting` as it is after the next round, in which those jobs end."""
        if not separation:
            return self.resting
        next_round = self.round + 1
        used = jobs["client"][jobs["status"] == USED]
        back_in = np.full(len(used), next_round + separation)
        rows = np.concatenate([self.resting, np.stack([used, back_in], axis=1)])
        return np.asarray(rows[rows[:, 1] > next_round + 1])


@dataclass(frozen=True)
class RoundPlan:
    """All that happens on the clock in one round. It is known before anyone trains."""

    jobs: Array
    """The jobs that end in this round, sorted by client."""
    idle_seconds: Array
    """How long the client of each job then waits for the round's end."""
    end: ClockState
    history: History = field(default_factory=dict)
    """What the policy wants to find in its `Knowledge` next round."""
    start_losses: Array = field(default_factory=lambda: np.zeros(0))
    """For an algorithm that weighs by it, the global model's loss on the client of each used job."""

    @cached_property
    def used(self) -> Array:
        """The jobs whose updates the server uses."""
        is_used = self.jobs["status"] == USED
        return self.jobs if is_used.all() else self.jobs.compress(is_used)
