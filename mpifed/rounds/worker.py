"""What one rank works with, in training and in evaluation alike."""

import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from mpifed.algorithms.block import Block, ClientState, LocalTraining, Members
from mpifed.engine.loader import BatchLoader
from mpifed.engine.store import SampleStore
from mpifed.experiment.traits import Trait
from mpifed.parallel.placement import place, place_near_home
from mpifed.parallel.reducer import Reducer
from mpifed.parallel.stop_broadcast import StopBroadcast
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.jobs import USED, durations

_NAP_SECONDS = 0.02


class Worker:
    def __init__(self, setup: Setup, world: World, stop_broadcast: StopBroadcast | None = None) -> None:
        experiment, federation, model = setup.experiment, setup.federation, setup.model
        stop_broadcast = stop_broadcast or StopBroadcast(World(), str)
        self.setup, self.world, self.listen = setup, world, stop_broadcast.listen
        self.reducer = Reducer(world, experiment.run.cuda_aware, stop_broadcast.listen)
        store = SampleStore(federation, model, experiment.data.augmentation, setup.taught_labels, setup.room_for_data)
        self.loader = BatchLoader(store, federation.train, stop_broadcast.check)
        self.engine, self._room = setup.engine.start(self.loader), setup.memory_bytes - store.device_bytes
        pull = setup.runner.algorithm.pull
        self._training = LocalTraining(
            model, self.engine, self.loader, experiment.local, pull, federation.shares, setup.runner.is_users
        )

    def costs(self, jobs: Array) -> Array:
        return np.asarray(jobs["steps"] * self.loader.widths(jobs) * (jobs["status"] == USED))

    def ranks_of(self, jobs: Array) -> Array:
        if self.world.size == 1:
            return np.zeros(len(jobs), np.int64)
        rule = place_near_home if self.setup.has_client_state else place
        return rule(jobs["client"], self.costs(jobs), len(self.setup.federation.names), self.world.size)

    def client_bytes(self, width: int) -> int:
        """What one more client adds to a block, at that batch width."""
        values = vectors_a_client(self.setup) * self.setup.model.layout.size + width * self.engine.activations
        return values * self.setup.model.dtype.itemsize

    def block_size(self, width: int) -> int:
        return max(int(min(self.engine.block_size(width), self._room / self.client_bytes(width))), 1)

    def blocks(
        self, state: State, jobs: Array, normalizers: Array, places: Array, kept: Callable[[int], ClientState]
    ) -> Iterator[Block]:
        """Of `jobs[places]`."""
        for within in self._cut(jobs.take(places)):
            these = places[within]
            chosen = jobs.take(these)
            started = chosen["started"].tolist()
            versions = {number: state.downloaded_in(number) for number in set(started)}
            downloads = [versions[number] for number in started]
            states = list(map(kept, chosen["client"].tolist()))
            # Only algorithms without server vectors have blocks that mix rounds.
            server = state.server_downloaded_in(started[0])
            yield Block(self._training, Members(these, chosen, normalizers[these], downloads, states), server)

    def wait_out_delays(self, jobs: Array, ranks: Array) -> None:
        """For `clock.real_time`. A rank's clients work side by side, so it waits for the slowest."""
        if fraction := self.setup.experiment.clock.real_time:
            until = time.monotonic() + fraction * durations(jobs)[ranks == self.world.rank].max(initial=0)
            while (left := until - time.monotonic()) > 0:
                self.loader.poll()
                time.sleep(min(left, _NAP_SECONDS))

    def _cut(self, jobs: Array) -> Iterator[Array]:
        """Jobs of one batch width and one rate, the longest first."""
        started, widths = jobs["started"].tolist(), self.loader.widths(jobs)
        rate_of = {number: self.setup.runner.block_key(self._training.solver, number) for number in set(started)}
        traits = np.array([[rate_of[number] for number in started], widths])
        order = np.lexsort((-jobs["steps"], *traits))
        breaks = (np.flatnonzero(np.diff(traits[:, order]).any(axis=0)) + 1).tolist()
        for first, end in pairwise([0, *breaks, len(jobs)] if len(jobs) else ()):
            blocks = -((first - end) // self.block_size(int(widths[order[first]])))
            yield from np.array_split(order[first:end], blocks) if blocks > 1 else [order[first:end]]


def vectors_a_client(setup: Setup) -> int:
    """Of the model's size, while it trains: the model, its gradient, the solver's own, and what the parts add."""
    local = setup.experiment.local
    solver = 0 if local.is_plain and not local.mu else 5 if local.kind == "adamw" else 2
    parts = sum(3 * len(part.client_state) + 2 * len(part.summed) for part in setup.parts)
    upload_sections = setup.experiment.sections_with(Trait.CHANGES_UPLOADS)
    return 2 + solver + parts + 3 * setup.runner.personalizes + 3 * len(upload_sections)
