"""The round. Every experiment goes through this one loop, alike on every rank."""

import numpy as np
import torch

from mpifed.evaluation.evaluator import Evaluator
from mpifed.evaluation.measure import Scores
from mpifed.parallel.alarm import Alarm
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.pool import FinishedRound, Pool
from mpifed.rounds.server_step import next_state
from mpifed.rounds.state import State
from mpifed.rounds.stopwatch import Stopwatch
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import USED


class Simulation:
    def __init__(self, worker: Worker, alarm: Alarm) -> None:
        self.problem, self.world, self._worker, self._alarm = worker.problem, worker.world, worker, alarm
        self.state, self.stopwatch = State.initial(self.problem), Stopwatch(self.problem.model.device)
        self.clients = ClientStates(self.world, any(part.client_state for part in self.problem.parts))
        self.evaluator = Evaluator(worker, self.clients, alarm.listen)

    @torch.no_grad()
    def advance(self) -> tuple[FinishedRound, Scores]:
        """Run the next round. If it raises, on all ranks alike, the state is still that of the last one."""
        problem, worker, clients, lap = self.problem, self._worker, self.clients, self.stopwatch.lap

        plan = problem.schedule.next_round(self.state.clock, self.state.history)
        weighting, ranks = problem.weigh(plan), worker.ranks_of(plan.jobs)
        trainers, pool = ranks[plan.jobs["status"] == USED], Pool(problem, self.state, plan, weighting)
        lap(None)
        clients.borrow(plan.used["client"], trainers)
        lap("reduce")

        with self.world.together(self._alarm.listen):
            self._alarm.check()
            mine = np.flatnonzero(trainers == self.world.rank)
            blocks = worker.blocks(self.state, plan.used, weighting.cohort.normalizers, mine, clients.borrowed)
            for block, trained in problem.runner.train(blocks):
                pool.add(block, update := problem.pipeline.client(trained, block))
                clients.keep(block.members.jobs["client"], {**update.state, **block.kept_buffers})
            worker.wait_out_delays(plan.jobs[ranks == self.world.rank])
            lap("train")
        lap("wait")
        totals = pool.reduce(worker.reducer)
        clients.give_back()
        lap("reduce")

        state = next_state(problem, self.state, plan, totals)
        lap(None)
        scores = self.evaluator.evaluate(state) if problem.experiment.evaluates(plan.end.round) else Scores()
        lap("eval")

        self.state = state
        clients.commit()
        return FinishedRound(plan, weighting, totals.losses, totals.norms), scores
