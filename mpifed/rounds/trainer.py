"""A rank's share of a round's training."""

from collections.abc import Iterator

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.ragged import Array
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.collection import Assignment
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import RoundPlan


class Trainer:
    """Trains each job in the round that uses it. A round calls the methods in the order in which they stand."""

    def __init__(self, worker: Worker, clients: ClientStates) -> None:
        self._setup = worker.setup
        self._worker = worker
        self._clients = clients

    def place(self, plan: RoundPlan) -> Array:
        """Return the rank of each of `plan.jobs`. Every rank gets the same answer."""
        return self._worker.ranks_of(plan.jobs)

    def borrow_states(self, plan: RoundPlan, used_job_ranks: Array) -> None:
        """Bring the clients' state to the ranks that train them. All ranks call this together."""
        self._clients.borrow(plan.used["client"], used_job_ranks)

    def train_ahead(self, state: State) -> None:
        """Train whatever is worth training before the round's updates are asked for."""

    def updates(self, assignment: Assignment, places: Array) -> Iterator[tuple[Block, Update]]:
        """Yield the used jobs at those places in blocks, each with what its clients send."""
        state, plan, weighting = assignment
        blocks = self._worker.blocks(state, plan.used, weighting.cohort.normalizers, places, self._clients.borrowed)
        for block, trained in self._setup.runner.train(blocks):
            yield block, self._setup.pipeline.apply(trained, block)
