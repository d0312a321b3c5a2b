"""The round. Every experiment goes through this one loop, alike on every rank."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from mpifed.errors import fitting_in_memory
from mpifed.evaluation.evaluator import Evaluator
from mpifed.evaluation.scorer import Scores
from mpifed.evaluation.training_losses import training_losses
from mpifed.parallel.world import DeferredFailure
from mpifed.ragged import Array
from mpifed.rounds.accumulator import Accumulator, FinishedRound
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.server_step import next_state
from mpifed.rounds.state import State
from mpifed.rounds.stopwatch import Stopwatch
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import USED, ClockState
from mpifed.schedule.selectors import Knowledge


class Simulation:
    def __init__(self, worker: Worker) -> None:
        self.setup, self.world, self._worker = worker.setup, worker.world, worker
        self.state, self.stopwatch = State.initial(self.setup), Stopwatch(self.setup.model.device, self.world)
        self.clients = ClientStates(self.world, len(self.setup.federation.names), self.setup.has_client_state)
        self.evaluator = Evaluator(worker, self.clients)
        self._has_begun = False

    @torch.no_grad()
    def advance(
        self, evaluates: Callable[[ClockState], bool], votes: Callable[[], Array]
    ) -> tuple[FinishedRound, Scores]:
        """Run the next round. If it raises, on all ranks alike, the state is still that of the last one.

        The array that `votes` gives is added up over the ranks, in the round's own Allreduce.
        """
        setup, worker, clients, stopwatch = self.setup, self._worker, self.clients, self.stopwatch
        if not self._has_begun:
            self._begin()

        losses = partial(training_losses, worker, self.state.weights)
        plan = setup.schedule.next_round(self.state.clock, Knowledge(self.state.history, losses))
        weighting, ranks = setup.aggregator.weigh(plan), worker.ranks_of(plan.jobs)
        trainers, pool = ranks[plan.jobs["status"] == USED], Accumulator(setup, self.state, plan, weighting)
        stopwatch.lap(None)
        clients.borrow(plan.used["client"], trainers)
        stopwatch.lap("reduce")

        mine, trouble = np.flatnonzero(trainers == self.world.rank), DeferredFailure()
        for wave in setup.pipeline.waves(plan.used["client"], mine, worker.reducer):
            with trouble.held(), fitting_in_memory("Training", "Lower local.batch_size or run.memory_gib."):
                worker.loader.poll()
                blocks = worker.blocks(self.state, plan.used, weighting.cohort.normalizers, wave, clients.borrowed)
                for block, trained in setup.runner.train(() if trouble.error else blocks):
                    pool.add(block, update := setup.pipeline.client(trained, block))
                    clients.keep(block.members.jobs["client"], {**update.state, **block.kept_buffers})
        with trouble.held():
            worker.wait_out_delays(plan.jobs, ranks)
        stopwatch.lap("train")

        pool.add_up(worker.reducer, beside=[trouble.count, arrivals := stopwatch.arrival(), votes()])
        stopwatch.lap_of_meeting(arrivals)
        trouble.raise_on_all(self.world)
        totals = pool.totals(worker.reducer)
        clients.give_back()
        stopwatch.lap("reduce")

        state = next_state(setup, self.state, plan, totals)
        stopwatch.lap(None)
        scores = self.evaluator.evaluate(state) if evaluates(plan.end) else Scores()
        stopwatch.lap("eval")

        self.state = state
        clients.commit()
        return totals.finished, scores

    def _begin(self) -> None:
        """Before this launch's first round, when a stored state has been restored."""
        for part in self.setup.parts:
            part.begin_launch(self.state.clock, self.world.size)
        self._has_begun = True
