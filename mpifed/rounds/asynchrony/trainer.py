"""The trainer of asynchronous rounds."""

import logging
from collections.abc import Iterator

import numpy as np

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.errors import abridged
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.rounds.asynchrony.batches import BatchPlanner, JobBatch, results_a_rank
from mpifed.rounds.asynchrony.held import HeldResults
from mpifed.rounds.asynchrony.notes import NoteWatch
from mpifed.rounds.asynchrony.turns import Turns, refuse_overtaking
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.collection import Assignment
from mpifed.rounds.state import State
from mpifed.rounds.trainer import Trainer
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import USED, RoundPlan

log = logging.getLogger(__name__)


def make_trainer(worker: Worker, clients: ClientStates) -> Trainer:
    """Return the trainer that suits the experiment. All ranks call this together."""
    if not worker.setup.experiment.has(Trait.ASYNCHRONOUS):
        return Trainer(worker, clients)
    world = worker.world
    share = results_a_rank(worker, world.size, on_gpu=worker.setup.model.device.type != "cpu")
    # The ranks' devices may differ, and their placements must not.
    capacity = 0 if world.any(not share) else share * world.size
    return AsynchronousTrainer(worker, clients, capacity)


class AsynchronousTrainer(Trainer):
    """Trains jobs in flight ahead of their rounds. With client state, it trains one client's jobs in turn."""

    # These are of the round under way.
    _batch: JobBatch
    _turns: Turns

    def __init__(self, worker: Worker, clients: ClientStates, capacity: int) -> None:
        super().__init__(worker, clients)
        runner = self._setup.runner
        self._planner = BatchPlanner(worker, capacity)
        self._held = HeldResults(worker, clients)
        self._note_watch = NoteWatch(runner.algorithm) if runner.is_users and capacity else None
        self._may_train_ahead = True

    def place(self, plan: RoundPlan) -> Array:
        if self._clients.in_use:
            refuse_overtaking(plan)
        job_ranks, self._batch = self._planner.place(plan)
        if self._clients.in_use:
            # A client's later jobs go to the rank of its first, where its new state is.
            self._turns = Turns.of(plan.used)
            is_used = plan.jobs["status"] == USED
            job_ranks[is_used] = job_ranks[is_used][self._turns.firsts]
        if self._held and len(plan.used) < len(plan.jobs):
            self._held.discard(plan.jobs.compress(plan.jobs["status"] != USED))
        return job_ranks

    def borrow_states(self, plan: RoundPlan, used_job_ranks: Array) -> None:
        super().borrow_states(plan, used_job_ranks)
        jobs, ranks, needed = self._batch
        if len(jobs):
            self._clients.borrow_to_read(jobs["client"][needed:], ranks[needed:])

    def train_ahead(self, state: State) -> None:
        if self._note_watch and (notes := self._note_watch.changed()):
            self._stop_training_ahead(notes)
        jobs, ranks, _ = self._batch
        if len(jobs) and self._may_train_ahead:
            self._held.train(state, jobs.compress(ranks == self._worker.world.rank))

    def updates(self, assignment: Assignment, places: Array) -> Iterator[tuple[Block, Update]]:
        if self._held:
            jobs = assignment.plan.used
            is_held = self._held.has(jobs.take(places))
            yield from self._held.hand_in(jobs, places[is_held])  # each is the first job of its client
            places = places[~is_held]
        for turn in self._in_turns(places):
            yield from super().updates(assignment, turn)
        if self._note_watch:
            self._note_watch.end_training()

    def _in_turns(self, places: Array) -> list[Array]:
        if not self._clients.in_use:
            return [places]
        turns = self._turns.numbers[places]
        return [places[turns == turn] for turn in range(np.max(turns, initial=0) + 1)]

    def _stop_training_ahead(self, notes: list[str]) -> None:
        """From now on, this rank trains each of its jobs in the round that uses it."""
        log.info(f"The algorithm changes {abridged(notes)} between rounds, so no job is trained ahead of its round.")
        self._may_train_ahead = False
        self._note_watch = None
        self._held.clear()
