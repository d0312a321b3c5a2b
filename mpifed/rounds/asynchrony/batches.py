"""Which rank trains which job ahead of its round, and when. Every rank works it out alike.

A job's result is fixed when it starts, whenever it arrives. So if a round needs too few jobs to keep all ranks busy,
the ranks train a batch: those jobs, and with them the next ones to arrive.
"""

from typing import NamedTuple

import numpy as np

from mpifed.algorithms.block import PERSONAL_LAYERS
from mpifed.experiment.traits import Trait
from mpifed.parallel.placement import balance
from mpifed.ragged import Array
from mpifed.rounds.asynchrony.outlook import next_arrivals
from mpifed.rounds.asynchrony.turns import Turns
from mpifed.rounds.setup import Setup
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import JOB, USED, RoundPlan, joined

# What a rank holds, on average.
_MOST_RESULTS = 8
_FEWEST_RESULTS = 2
_MOST_BYTES = 2**28

_GOOD_BALANCE = 0.9
_FULL_BLOCK = 4
"""A block of so many clients spreads its fixed costs well enough."""
_LEAST_HEAVY_WORK = 2e7
"""Holding a result costs a few percent of a job whose samples times the model's parameters come to this."""
_NOBODY = -1


class JobBatch(NamedTuple):
    """Jobs that the ranks train side by side, and then hold. The round under way needs the first `needed`."""

    jobs: Array
    ranks: Array
    needed: int


_NO_BATCH = JobBatch(np.zeros(0, JOB), np.zeros(0, np.int64), 0)


def result_bytes(setup: Setup) -> int:
    """Return the memory of one held result: the update, its sums, and its client's state before and after."""
    small = {*PERSONAL_LAYERS[1:], *(name for part in setup.parts for name in part.client_numbers)}
    states = [name for part in setup.parts for name in part.client_state if name not in small]
    vectors = 1 + len(setup.runner.downloaded) + 2 * len(states)
    return vectors * setup.initial.parameters.nbytes + sum(buffer.nbytes for buffer in setup.initial.buffers)


def results_a_rank(worker: Worker, ranks: int, on_gpu: bool) -> int:
    """Return the most results that a rank holds on average. It is 0 for a run that does not train ahead."""
    setup = worker.setup
    if not setup.experiment.has(Trait.ASYNCHRONOUS):
        return 0
    if on_gpu and worker.engine.block_size(setup.experiment.local.batch_size) > 1:
        return 0  # a GPU rounds by the size of the block, and a resumed run would have other blocks
    if ranks == 1 and not _gains_by_fuller_blocks(worker):
        return 0
    return min(max(_MOST_BYTES // result_bytes(setup), _FEWEST_RESULTS), _MOST_RESULTS)


def _gains_by_fuller_blocks(worker: Worker) -> bool:
    """Return whether jobs that started in different rounds can share a block, and train faster for it."""
    runner = worker.setup.runner
    solver = worker.setup.experiment.local
    blocks_mix_versions = runner.block_key(solver, 1) == runner.block_key(solver, 2)
    return blocks_mix_versions and worker.engine.block_size(solver.batch_size) >= _FULL_BLOCK


class BatchPlanner:
    """Places the jobs of asynchronous rounds, and remembers which rank holds each that was trained ahead."""

    def __init__(self, worker: Worker, capacity: int) -> None:
        """`capacity` is the most results that all ranks hold between them."""
        self._worker = worker
        self._ranks = worker.world.size
        self._capacity = capacity
        self._has_client_state = worker.setup.has_client_state
        self._holders: dict[int, int] = {}
        """The rank of each job, by the job's key."""

    def place(self, plan: RoundPlan) -> tuple[Array, JobBatch]:
        """Return the rank of each of `plan.jobs`, and the batch to train first, which may be empty."""
        if not self._holders and len(plan.used) >= self._capacity:
            return self._worker.ranks_of(plan.jobs), _NO_BATCH

        job_ranks = np.array([self._holders.pop(key, _NOBODY) for key in plan.jobs["key"].tolist()], np.int64)
        rows = np.flatnonzero(job_ranks == _NOBODY)
        if not len(rows):
            return job_ranks, _NO_BATCH
        job_ranks[rows] = self._worker.ranks_of(plan.jobs.take(rows))

        rows = self._ready_to_train(plan, rows)
        needed = plan.jobs.take(rows)
        if not len(rows) or not self._is_batch_worthwhile(len(plan.used), needed, job_ranks[rows]):
            return job_ranks, _NO_BATCH
        batch = self._batch(plan, needed)
        if len(batch.jobs):
            job_ranks[rows] = batch.ranks[: batch.needed]
        return job_ranks, batch

    def _ready_to_train(self, plan: RoundPlan, rows: Array) -> Array:
        """Return those rows of `plan.jobs` that are used, and that wait for no other job's client state."""
        is_ready = plan.jobs["status"] == USED
        if self._has_client_state:
            is_ready[is_ready.copy()] = Turns.of(plan.used).numbers == 0
        return np.asarray(rows[is_ready[rows]])

    def _is_batch_worthwhile(self, updates: int, needed: Array, needed_ranks: Array) -> bool:
        """Return whether to train more than the needed jobs, in a round with that many updates."""
        if self._ranks == 1:
            return updates == 1  # with more, fuller blocks save less than holding costs
        if updates < self._ranks:
            return True
        setup = self._worker.setup
        costs = self._worker.costs(needed)
        are_heavy = setup.engine.uses_autograd or costs.mean() * setup.model.layout.size >= _LEAST_HEAVY_WORK
        return are_heavy and balance(needed_ranks, costs, self._ranks) < _GOOD_BALANCE

    def _batch(self, plan: RoundPlan, needed: Array) -> JobBatch:
        """Return a batch with the needed jobs and as many others as there is room for, and note who holds those."""
        room = self._capacity - len(self._holders) - len(needed)
        if room <= 0:
            return _NO_BATCH
        arrivals = next_arrivals(plan, self._worker.setup.experiment, self._has_client_state, self._capacity)
        is_held = np.isin(arrivals["key"], np.fromiter(self._holders, np.uint64))
        further = arrivals.compress(~is_held)[:room]
        if not len(further):
            return _NO_BATCH

        jobs = joined([needed, further])
        chosen, ranks = self._worker.place_batch(jobs, len(needed))
        batch = JobBatch(jobs.take(chosen), ranks, len(needed))
        self._holders.update(zip(batch.jobs["key"][len(needed) :].tolist(), ranks[len(needed) :].tolist(), strict=True))
        return batch
