"""What one rank works with, in training and in evaluation alike."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

import numpy as np

from mpifed.algorithms.block import Block, ClientState, Members
from mpifed.algorithms.local_training import LocalTraining
from mpifed.engine.base import Engine
from mpifed.engine.loader import BatchLoader
from mpifed.engine.store import SampleStore
from mpifed.experiment.traits import Trait
from mpifed.parallel.placement import levelled, place, place_near_home
from mpifed.parallel.reducer import Reducer
from mpifed.parallel.stop_broadcast import StopBroadcast
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.jobs import USED, durations

_NAP_SECONDS = 0.02


class Worker:
    """A rank's samples and engine. It places jobs on ranks, and cuts its own into blocks that fit its memory."""

    def __init__(self, setup: Setup, world: World, stop_broadcast: StopBroadcast | None = None) -> None:
        experiment = setup.experiment
        federation = setup.federation
        if stop_broadcast is None:
            stop_broadcast = StopBroadcast(World(), reason_here=lambda: "")

        self.setup = setup
        self.world = world
        self.listen = stop_broadcast.listen
        """To be called while waiting for other ranks, so that a request to stop is passed on."""
        self.reducer = Reducer(world, experiment.run.cuda_aware, self.listen)

        augmentation = experiment.data.augmentation
        store = SampleStore(federation, setup.model, augmentation, setup.taught_labels, setup.room_for_data)
        self.loader = BatchLoader(store, federation.train, stop_broadcast.check, setup.transforms)
        self.engine = setup.engine.start(self.loader)
        self.engine_of = setup.capacity.engines(self.engine, setup.engine.name, self.loader)
        """Gives the engine for rows that hold only those portions of the model."""
        self._room_for_blocks = setup.memory_bytes - store.device_bytes
        self._vectors_a_client = _vectors_a_client(setup)
        self._training = LocalTraining(
            model=setup.model,
            engine=self.engine,
            engine_for=self._engine_for if setup.capacity.levels else None,
            loader=self.loader,
            solver=experiment.local,
            pull=setup.runner.algorithm.pull,
            shares=federation.shares,
            is_users=setup.runner.is_users,
        )

    def costs(self, jobs: Array) -> Array:
        """Return the samples that each job computes on, padding included. An unused job is never trained."""
        samples = jobs["steps"] * self.loader.widths(jobs) * (jobs["status"] == USED)
        return self.setup.capacity.work(jobs, samples)

    def ranks_of(self, jobs: Array) -> Array:
        """Return the rank that does each job."""
        if self.world.size == 1:
            return np.zeros(len(jobs), np.int64)
        homes = self.setup.topology.homes(jobs["client"], self.world.size)
        if homes is not None:
            return homes
        rule = place_near_home if self.setup.has_client_state else place
        return rule(jobs["client"], self.costs(jobs), len(self.setup.federation.names), self.world.size)

    def place_batch(self, jobs: Array, needed: int) -> tuple[Array, Array]:
        """Return the rows of the jobs to train now, and the rank of each. Only the first `needed` cannot wait."""
        ranks = self.ranks_of(jobs)
        rows = levelled(ranks, self.costs(jobs), needed)
        return rows, ranks[rows]

    def handing_in(self) -> AbstractContextManager[None]:
        """Return the context in which a result that was trained ahead is added to its round. A forecast times it."""
        return nullcontext()

    def client_bytes(self, width: int) -> int:
        """Return the memory that one more client adds to a block, at that batch width."""
        model = self.setup.model
        values = self._vectors_a_client * model.layout.size + width * self.engine.activations
        return values * model.dtype.itemsize

    def block_size(self, width: int) -> int:
        """Return the most clients in a block, at that batch width: what suits the engine, if memory allows."""
        fitting = self._room_for_blocks / self.client_bytes(width)
        return max(int(min(self.engine.block_size(width), fitting)), 1)

    def blocks(
        self, state: State, jobs: Array, normalizers: Array, places: Array, state_of: Callable[[int], ClientState]
    ) -> Iterator[Block]:
        """Yield `jobs[places]` as blocks, each client with the model that it downloaded and with `state_of(client)`."""
        for rows in self._rows_of_blocks(jobs.take(places)):
            block_places = places[rows]
            block_jobs = jobs.take(block_places)
            started = block_jobs["started"].tolist()
            nodes = block_jobs["node"].tolist()
            versions = {number: state.version(number) for number in set(started)}
            models = {number: version.models for number, version in versions.items()}
            offered = [models[number][node] for number, node in zip(started, nodes, strict=True)]
            states = list(map(state_of, block_jobs["client"].tolist()))
            members = Members(
                places=block_places,
                jobs=block_jobs,
                normalizers=normalizers[block_places],
                downloads=self.setup.topology.downloads(offered, states),
                states=states,
            )
            # Any client's server vectors will do: only algorithms without them have blocks that mix versions.
            yield Block(self._training, members, dict(versions[started[0]].server))

    def wait_out_delays(self, jobs: Array, ranks: Array) -> None:
        """Under `clock.real_time`, sleep for the slowest of this rank's jobs, since its clients work side by side."""
        fraction = self.setup.experiment.clock.real_time
        if not fraction:
            return
        slowest = durations(jobs)[ranks == self.world.rank].max(initial=0)
        until = time.monotonic() + fraction * slowest
        while (left := until - time.monotonic()) > 0:
            self.loader.poll()
            time.sleep(min(left, _NAP_SECONDS))

    def _engine_for(self, jobs: Array) -> Engine:
        return self.engine_of(self.setup.capacity.portions(jobs))

    def _rows_of_blocks(self, jobs: Array) -> Iterator[Array]:
        """Yield the rows of each block's jobs, the longest first. They share a batch width, a level and a key."""
        if not len(jobs):
            return
        started = jobs["started"].tolist()
        key_of = {number: self.setup.runner.block_key(self._training.solver, number) for number in set(started)}
        widths = self.loader.widths(jobs)
        keys = np.array([[key_of[number] for number in started], widths, jobs["capacity"]])

        order = np.lexsort((-jobs["steps"], *keys))
        differs_from_previous = np.diff(keys[:, order]).any(axis=0)
        breaks = (np.flatnonzero(differs_from_previous) + 1).tolist()
        for first, end in pairwise([0, *breaks, len(jobs)]):
            alike = order[first:end]
            blocks = math.ceil(len(alike) / self.block_size(int(widths[alike[0]])))
            if blocks == 1:
                yield alike
            else:
                yield from np.array_split(alike, blocks)


def _vectors_a_client(setup: Setup) -> int:
    """Return how many vectors of the model's size a client holds while it trains."""
    local = setup.experiment.local
    vectors = 2  # the model and its gradient
    if setup.experiment.has(Trait.ADAPTIVE_SOLVER):
        vectors += 5
    elif local.mu or not local.is_plain:
        vectors += 2
    if local.sam_radius:
        vectors += 3
    for part in setup.parts:
        vectors += 3 * len(part.client_state) + 2 * len(part.summed)
    if setup.runner.personalizes:
        vectors += 3
    return vectors + 3 * len(setup.experiment.sections_with(Trait.CHANGES_UPLOADS))
