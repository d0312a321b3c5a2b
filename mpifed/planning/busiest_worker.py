"""The rank that a forecast times. It always takes the largest share of the training, and counts all ranks' shares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from mpifed.algorithms.block import Block, ClientState
from mpifed.parallel.stop_broadcast import StopBroadcast
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import USED


@dataclass
class Effort:
    """Running totals of a trial. A load is a number of samples, as `Worker.costs` counts them, for one rank."""

    train_seconds: float = 0
    busiest_load: float = 0
    """What was trained in those seconds."""
    placed_load: float = 0
    """What the ranks would have trained meanwhile, on average."""
    used_load: float = 0
    """What the rounds have used, on average over the ranks."""
    wasted_load: float = 0
    """Likewise, what was trained ahead and then came too late."""
    handing_seconds: float = 0
    handed_in: float = 0
    """The results that were trained ahead, and added to their rounds in those seconds."""
    awaited: float = 0
    """How many more the rank with the most in each round would have added. All wait for that one."""
    counting_seconds: float = 0
    """The time of keeping these totals, which a real run does not spend."""

    def since(self, earlier: "Effort") -> "Effort":
        return Effort(**{name: total - getattr(earlier, name) for name, total in vars(self).items()})


class BusiestWorker(Worker):
    """Rank 0 of a stand-in world, which swaps places with the busiest rank whenever jobs are placed."""

    def __init__(self, clock: Callable[[], float], setup: Setup, world: World, stop_broadcast: StopBroadcast) -> None:
        super().__init__(setup, world, stop_broadcast)
        self._clock = clock
        self._effort = Effort()
        self._held_costs: dict[int, int] = {}
        """The cost of each job that was trained ahead, by its key."""
        self._forget_unfinished_work()

    def end_round(self) -> Effort:
        """Return the totals so far."""
        self._forget_unfinished_work()  # an evaluation has blocks too
        return replace(self._effort)

    def ranks_of(self, jobs: Array) -> Array:
        ranks = super().ranks_of(jobs)
        if self.setup.topology.homes(jobs["client"], self.world.size) is None:
            return self._with_busiest_first(ranks, self.costs(jobs))
        # These clients cannot leave their homes. So rank 0 keeps its own, and all loads shrink until it is the busiest.
        loads = np.bincount(ranks, self.costs(jobs), self.world.size)
        self._loads = loads * (loads[0] / max(loads.max(), 1))
        return ranks

    def place_batch(self, jobs: Array, needed: int) -> tuple[Array, Array]:
        rows, ranks = super().place_batch(jobs, needed)
        costs = self.costs(jobs)[rows]
        self._held_costs.update(zip(jobs["key"][rows].tolist(), costs.tolist(), strict=True))
        return rows, self._with_busiest_first(ranks, costs)

    def blocks(
        self, state: State, jobs: Array, normalizers: Array, places: Array, state_of: Callable[[int], ClientState]
    ) -> Iterator[Block]:
        """Time all that happens from the first block until the last one is done with."""
        if len(places):
            started = self._clock()
            yield from super().blocks(state, jobs, normalizers, places, state_of)
            self._block_seconds += self._clock() - started

    @contextmanager
    def handing_in(self) -> Iterator[None]:
        started = self._clock()
        yield
        self._effort.handing_seconds += self._clock() - started
        self._effort.handed_in += 1

    def wait_out_delays(self, jobs: Array, ranks: Array) -> None:
        """Count the training that has just ended, and wait for nothing."""
        started = self._clock()
        effort = self._effort
        effort.train_seconds += self._block_seconds
        effort.busiest_load += float(self._loads.max())
        effort.placed_load += float(self._loads.mean())
        effort.used_load += float(self.costs(jobs).sum()) / self.world.size
        self._forget_unfinished_work()

        if self._held_costs:
            held_costs = np.array([self._held_costs.pop(key, 0) for key in jobs["key"].tolist()], np.int64)
            is_used = jobs["status"] == USED
            effort.wasted_load += float(held_costs[~is_used].sum()) / self.world.size
            handed_in = np.bincount(ranks[is_used & (held_costs > 0)], minlength=1)
            effort.awaited += int(handed_in.max() - handed_in[0])
        effort.counting_seconds += self._clock() - started

    def _forget_unfinished_work(self) -> None:
        self._block_seconds = 0.0
        self._loads = np.zeros(1)

    def _with_busiest_first(self, ranks: Array, costs: Array) -> Array:
        """Return the placement with the ranks renumbered. The last one before the training is the one that counts."""
        self._loads = np.bincount(ranks, costs, self.world.size)
        busiest = self._loads.argmax()
        renumbered = np.arange(self.world.size)
        renumbered[0] = busiest
        renumbered[busiest] = 0
        return renumbered[ranks]
