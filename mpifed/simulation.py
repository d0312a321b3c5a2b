"""The round. Every experiment goes through this one loop, alike on every rank."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from mpifed.evaluation.evaluator import Evaluator
from mpifed.evaluation.measure import Scores
from mpifed.evaluation.training_losses import training_losses
from mpifed.parallel.alarm import Alarm
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.pool import FinishedRound, Pool
from mpifed.rounds.server_step import next_state
from mpifed.rounds.state import State
from mpifed.rounds.stopwatch import Stopwatch
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import USED, ClockState
from mpifed.schedule.selectors import Knowledge


class Simulation:
    def __init__(self, worker: Worker, alarm: Alarm) -> None:
        self.problem, self.world, self._worker, self._alarm = worker.problem, worker.world, worker, alarm
        self.state, self.stopwatch = State.initial(self.problem), Stopwatch(self.problem.model.device)
        self.clients = ClientStates(self.world, any(part.client_state for part in self.problem.parts))
        self.evaluator = Evaluator(worker, self.clients, alarm.listen)

    @torch.no_grad()
    def advance(self, evaluates: Callable[[ClockState], bool]) -> tuple[FinishedRound, Scores]:
        """Run the next round. If it raises, on all ranks alike, the state is still that of the last one."""
        problem, worker, clients, lap = self.problem, self._worker, self.clients, self.stopwatch.lap

        losses = partial(training_losses, worker, self._alarm.listen, self.state.weights)
        plan = problem.schedule.next_round(self.state.clock, Knowledge(self.state.history, losses))
        weighting, ranks = problem.aggregator.weigh(plan), worker.ranks_of(plan.jobs)
        trainers, pool = ranks[plan.jobs["status"] == USED], Pool(problem, self.state, plan, weighting)
        lap(None)
        clients.borrow(plan.used["client"], trainers)
        lap("reduce")

        mine, delayed = np.flatnonzero(trainers == self.world.rank), plan.jobs[ranks == self.world.rank]
        for wave in problem.pipeline.waves(plan.used["client"], mine, worker.reducer):
            with self.world.together(self._alarm.listen):
                self._alarm.check()
                blocks = worker.blocks(self.state, plan.used, weighting.cohort.normalizers, wave, clients.borrowed)
                for block, trained in problem.runner.train(blocks):
                    pool.add(block, update := problem.pipeline.client(trained, block))
                    clients.keep(block.members.jobs["client"], {**update.state, **block.kept_buffers})
                worker.wait_out_delays(delayed)
                delayed = delayed[:0]
                lap("train")
            lap("wait")
        totals = pool.reduce(worker.reducer)
        clients.give_back()
        lap("reduce")

        state = next_state(problem, self.state, plan, totals)
        lap(None)
        scores = self.evaluator.evaluate(state) if evaluates(plan.end) else Scores()
        lap("eval")

        self.state = state
        clients.commit()
        return totals.finished, scores
