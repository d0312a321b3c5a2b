"""The round of federated learning. Every experiment goes through this one loop, and every rank runs it alike.

No rank is the server. All ranks work out the same schedule, each trains its share of the clients, one Allreduce adds
up their updates, and all take the same step. So every rank always holds the same state.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch

from mpifed.errors import fitting_in_memory
from mpifed.evaluation.evaluator import Evaluator
from mpifed.evaluation.scorer import Scores
from mpifed.evaluation.static_norm import with_statistics, without_statistics
from mpifed.evaluation.training_losses import training_losses
from mpifed.ragged import Array
from mpifed.rounds.accumulator import Accumulator, FinishedRound, Totals
from mpifed.rounds.agreement import agreed_round
from mpifed.rounds.asynchrony.trainer import make_trainer
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.collection import Assignment
from mpifed.rounds.server_step import next_state
from mpifed.rounds.state import State
from mpifed.rounds.stopwatch import Stopwatch
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import USED, ClockState, RoundPlan
from mpifed.schedule.policy import Knowledge


class Simulation:
    """A run between two rounds. All that lasts is `state`, which every rank has, and `clients`, spread over them."""

    def __init__(self, worker: Worker) -> None:
        self.setup = worker.setup
        self.world = worker.world
        self.state = State.initial(self.setup)
        homes = partial(self.setup.topology.homes, ranks=self.world.size)
        self.clients = ClientStates(self.world, len(self.setup.federation.names), self.setup.has_client_state, homes)
        self.evaluator = Evaluator(worker, self.clients)
        self.stopwatch = Stopwatch(self.setup.model.device, self.world)
        self._worker = worker
        self._trainer = make_trainer(worker, self.clients)
        self._has_begun = False

    @torch.no_grad()
    def advance(
        self, evaluates: Callable[[ClockState], bool], votes: Callable[[], Array]
    ) -> tuple[FinishedRound, Scores]:
        """Run the next round. If it fails, it fails on all ranks alike, and the state is still that of the last one.

        Args:
            evaluates: Says whether the round that ends at a given clock is evaluated.
            votes: Returns this rank's votes, such as for a checkpoint. The ranks' votes are added up in that array.
        """
        if not self._has_begun:
            self._begin_launch()
        self.clients.begin_round()

        self.state = without_statistics(self.setup, self.state)
        plan = self._schedule()
        collection = self.setup.topology.collection(self._worker, self.state, plan)
        for assignment in collection.assignments():  # one, or one for each edge round of a hierarchy
            accumulator = self._train(assignment)
            collection.add(self._reduce(accumulator, votes))
        totals = collection.totals()
        state = self._step(plan, totals)
        state, scores = self._evaluate(state, evaluates)

        self.state = state
        self.clients.commit()
        return totals.finished, scores

    def _schedule(self) -> RoundPlan:
        """Decide who trains for how many steps, and when the round ends."""
        losses = partial(training_losses, self._worker, self.state.weights)
        knowledge = Knowledge(self.state.history, losses)
        plan = agreed_round(self.setup.policy, self.state.clock, knowledge, self.world, self._worker.listen)
        return self.setup.aggregator.weigher.completed(plan, self.state.clock, losses)

    def _train(self, assignment: Assignment) -> Accumulator:
        """Train this rank's clients, and add up their updates."""
        state, plan, weighting = assignment
        job_ranks = self._trainer.place(plan)
        used_job_ranks = job_ranks[plan.jobs["status"] == USED]
        accumulator = Accumulator(self.setup, state, plan, weighting)
        self.stopwatch.skip()

        self._trainer.borrow_states(plan, used_job_ranks)
        self.stopwatch.lap("reduce")

        # The other ranks expect this one between the waves and at the Allreduce, so a failure waits until then.
        with accumulator.failure.deferring():
            self._trainer.train_ahead(state)
        own_places = np.flatnonzero(used_job_ranks == self.world.rank)
        for places in self.setup.pipeline.waves(plan.used["client"], own_places, self._worker.reducer):
            if not accumulator.failure.has_happened:
                with accumulator.failure.deferring():
                    self._train_wave(assignment, places, accumulator)
        with accumulator.failure.deferring():
            self._worker.wait_out_delays(plan.jobs, job_ranks)
        self.stopwatch.lap("train")
        return accumulator

    def _train_wave(self, assignment: Assignment, places: Array, accumulator: Accumulator) -> None:
        """Train the jobs at those places among the used ones, a block of clients at a time."""
        self._worker.loader.poll()
        with fitting_in_memory("Training", "Lower local.batch_size or run.memory_gib."):
            for block, sent in self._trainer.updates(assignment, places):
                update = accumulator.receive(block, sent)
                accumulator.add(block, update)
                kept = self.setup.topology.kept(block, update, assignment.weighting)
                self.clients.keep(block.members.jobs["client"], {**update.state, **block.kept_buffers, **kept})

    def _reduce(self, accumulator: Accumulator, votes: Callable[[], Array]) -> Totals:
        """Add up all ranks' updates. The same Allreduce carries their failures, their timers and their votes."""
        arrivals = self.stopwatch.arrivals()
        accumulator.allreduce(self._worker.reducer, beside=[arrivals, votes()])
        self.stopwatch.lap_allreduce(arrivals)

        totals = accumulator.totals(self._worker.reducer)
        self.clients.give_back()
        self.stopwatch.lap("reduce")
        return totals

    def _step(self, plan: RoundPlan, totals: Totals) -> State:
        """Take the server's step, and return the state after the round."""
        may_fail_alone = self.setup.runner.step_may_fail_alone or self.setup.policy.users_name
        with self.world.together(self._worker.listen) if may_fail_alone else nullcontext():
            state = next_state(self.setup, self.state, plan, totals)
        self.stopwatch.skip()
        state = self.setup.topology.mix(self._worker, self.clients, state, totals.finished)
        self.stopwatch.lap("reduce")
        return state

    def _evaluate(self, state: State, evaluates: Callable[[ClockState], bool]) -> tuple[State, Scores]:
        """If this round is one to evaluate, measure any static statistics, and score the new models."""
        scores = Scores()
        if evaluates(state.clock):
            state = with_statistics(self._worker, state)
            scores = self.evaluator.evaluate(state)
        self.stopwatch.lap("eval")
        return state, scores

    def _begin_launch(self) -> None:
        """Tell the parts where this launch starts. Only now has a resumed run's state been restored."""
        for part in self.setup.parts:
            part.begin_launch(self.state.clock, self.world.size)
        self._has_begun = True
