"""How an algorithm tells the clock what each job costs, where that differs between jobs."""

from __future__ import annotations

from dataclasses import dataclass

from mpifed.ragged import Array


@dataclass(frozen=True)
class NewJobs:
    """Jobs that are about to start, as `Algorithm.costs` gets them. Each array has one entry for each.

    Examples:
        >>> class WarmingUp(mpifed.Algorithm):
        ...     def costs(self, jobs):
        ...         return mpifed.JobCosts(extra_gradients=5 if jobs.round == 1 else 0)
        ...
        ...     def train(self, block):
        ...         start = block.descend(steps=5) if block.round == 1 else block.start
        ...         return mpifed.Update(block.descend(start) - block.start)
        >>> updates = mpifed.run({"rounds": 2}, algorithm=WarmingUp(), out="runs/warming_up").updates
        >>> (updates.compute_seconds - updates.steps).groupby(updates["round"]).mean().tolist()
        [5.0, 0.0]
    """

    round: int
    """The round in which they start."""
    clients: Array
    """The clients' numbers."""
    samples: Array
    """Each client's count of training samples."""
    batch_size: int
    """`local.batch_size`."""
    bytes_down: float
    """What a download is charged as a rule, by the model's size and `Algorithm.vectors_sent`."""
    bytes_up: float
    """The same for an upload, after any compression."""


@dataclass(frozen=True)
class JobCosts:
    """What `Algorithm.costs` returns. Each field is one number for all of the jobs, or an array with one for each.

    Examples:
        >>> class Frugal(mpifed.Algorithm):
        ...     def costs(self, jobs):
        ...         return mpifed.JobCosts(bytes_up=40)  # ten biases
        ...
        ...     def train(self, block):
        ...         return mpifed.Update(block.descend(only=block.mask("bias")) - block.start)
        >>> set(mpifed.run({"rounds": 1}, algorithm=Frugal(), out="runs/frugal").updates.bytes_up)
        {40}
    """

    extra_gradients: Array | float = 0
    """The gradients that a job takes besides those of its steps. Under a deadline, fewer steps then fit."""
    bytes_down: Array | float | None = None
    """The size of its download. None leaves the usual one."""
    bytes_up: Array | float | None = None
    """The size of its upload, likewise."""
