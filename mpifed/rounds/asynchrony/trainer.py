"""The trainer of asynchronous rounds."""

from collections.abc import Iterator

import numpy as np

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import Weighting
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.rounds.asynchrony.turns import Turns, refuse_overtaking
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.trainer import Trainer
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import USED, RoundPlan


def make_trainer(worker: Worker, clients: ClientStates) -> Trainer:
    """Return the trainer that suits the experiment. All ranks call this together."""
    if worker.setup.experiment.has(Trait.ASYNCHRONOUS) and clients.in_use:
        return AsynchronousTrainer(worker, clients)
    return Trainer(worker, clients)


class AsynchronousTrainer(Trainer):
    """Trains the jobs that one client has in a round in turn, and on one rank."""

    _turns: Turns

    def place(self, plan: RoundPlan) -> Array:
        refuse_overtaking(plan)
        self._turns = Turns.of(plan.used)
        job_ranks = super().place(plan)
        is_used = plan.jobs["status"] == USED
        job_ranks[is_used] = job_ranks[is_used][self._turns.firsts]
        return job_ranks

    def updates(
        self, state: State, plan: RoundPlan, weighting: Weighting, places: Array
    ) -> Iterator[tuple[Block, Update]]:
        turns = self._turns.numbers[places]
        for turn in range(np.max(turns, initial=0) + 1):
            yield from super().updates(state, plan, weighting, places[turns == turn])
