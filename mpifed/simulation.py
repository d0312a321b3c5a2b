"""The round. Every algorithm, cohort and clock goes through this one loop, alike on every rank."""

from functools import partial

import torch

from mpifed.parallel.alarm import Alarm
from mpifed.parallel.devices import reduce_tensor, synchronize
from mpifed.parallel.world import World
from mpifed.rounds.blocks import Blocks
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.evaluation import Evaluator, Scores
from mpifed.rounds.problem import Problem
from mpifed.rounds.rows import FinishedRound
from mpifed.rounds.server import next_state
from mpifed.rounds.state import State
from mpifed.rounds.stopwatch import Stopwatch
from mpifed.rounds.training import Training


class Simulation:
    def __init__(self, problem: Problem, world: World, alarm: Alarm) -> None:
        self.problem, self.world, self._alarm = problem, world, alarm
        self.state, self.clients = State.initial(problem), ClientStates(world)
        self.stopwatch = Stopwatch(partial(synchronize, problem.model.device))
        self._blocks = Blocks(problem, alarm.check)
        self._evaluator = Evaluator(problem, self._blocks, world, self.clients, alarm.listen)

    @torch.no_grad()
    def advance(self) -> FinishedRound:
        """Run the next round. If it raises, on all ranks alike, the state is still that of the last one."""
        problem, experiment, lap = self.problem, self.problem.experiment, self.stopwatch.lap

        plan = problem.schedule.next_round(self.state.moment)
        weighting = problem.weigh(plan)
        lap(None)

        training = Training(problem, self._blocks, self.world, self.clients, plan)
        lap("reduce")
        with self.world.together(self._alarm.listen):
            self._alarm.check()
            totals = training.run(self.state, weighting)
            if experiment.clock.real_time:
                training.wait_out_delays(experiment.clock.real_time, self._alarm.check)
            lap("train")
        lap("wait")

        totals.reduce(lambda values, operation: reduce_tensor(self.world, values, experiment.run.cuda_aware, operation))
        training.send_state_home()
        lap("reduce")

        state = next_state(problem, self.state, plan, totals)
        lap(None)

        scores = self._evaluator.evaluate(state) if experiment.evaluates(plan.end.round) else Scores()
        lap("eval")

        self.state = state
        self.clients.commit()
        return FinishedRound(plan, weighting, totals.losses, totals.norms, scores)

    @torch.no_grad()
    def evaluate(self) -> Scores:
        return self._evaluator.evaluate(self.state)
