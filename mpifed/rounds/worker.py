"""What one rank works with, in training and in evaluation alike."""

import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from mpifed.algorithms.block import Block, ClientState, LocalTraining, Members
from mpifed.engine.feed import Feed
from mpifed.engine.store import Store
from mpifed.parallel.placement import place
from mpifed.parallel.reducer import Reducer
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.problem import Problem
from mpifed.rounds.state import State
from mpifed.schedule.jobs import USED, durations

_NAP_SECONDS = 0.02


class Worker:
    def __init__(self, problem: Problem, world: World, poll: Callable[[], None] = lambda: None) -> None:
        """`poll` is called often, and raises if the work should be abandoned."""
        experiment, federation = problem.experiment, problem.federation
        self.problem, self.world, self.reducer = problem, world, Reducer(world, experiment.run.cuda_aware)
        self.feed = Feed(
            Store(federation, problem.model, experiment.data.augments, problem.taught_labels), federation.train, poll
        )
        self.engine = problem.engine.start(self.feed)
        pull = problem.runner.algorithm.pull
        self._training = LocalTraining(problem.model, self.engine, self.feed, experiment.local, pull, federation.shares)

    def ranks_of(self, jobs: Array) -> Array:
        costs = jobs["steps"] * self.feed.widths(jobs) * (jobs["status"] == USED)
        return place(jobs["client"], costs, len(self.problem.federation.names), self.world.size)

    def blocks(
        self, state: State, jobs: Array, normalizers: Array, places: Array, kept: Callable[[int], ClientState]
    ) -> Iterator[Block]:
        """Of `jobs[places]`."""
        for within in self._cut(jobs[places]):
            these = places[within]
            chosen = jobs[these]
            started = chosen["started"].tolist()
            versions = {number: state.downloaded_in(number) for number in set(started)}
            downloads = [versions[number] for number in started]
            states = list(map(kept, chosen["client"].tolist()))
            yield Block(self._training, Members(these, chosen, normalizers[these], downloads, states), state.server)

    def wait_out_delays(self, jobs: Array) -> None:
        """For `clock.real_time`. A rank's clients work side by side, so it waits for the slowest."""
        if fraction := self.problem.experiment.clock.real_time:
            until = time.monotonic() + fraction * durations(jobs).max(initial=0)
            while (left := until - time.monotonic()) > 0:
                self.feed.poll()
                time.sleep(min(left, _NAP_SECONDS))

    def _cut(self, jobs: Array) -> Iterator[Array]:
        """Jobs of one batch width and one rate, the longest first."""
        started, widths = jobs["started"].tolist(), self.feed.widths(jobs)
        rate_of = {number: self.problem.runner.trait(self._training.solver, number) for number in set(started)}
        traits = np.array([[rate_of[number] for number in started], widths])
        order = np.lexsort((-jobs["steps"], *traits))
        breaks = (np.flatnonzero(np.diff(traits[:, order]).any(axis=0)) + 1).tolist()
        for first, end in pairwise([0, *breaks, len(jobs)] if len(jobs) else ()):
            blocks = -((first - end) // self.engine.block_size(int(widths[order[first]])))
            yield from np.array_split(order[first:end], blocks) if blocks > 1 else [order[first:end]]
