"""Cutting a rank's jobs into blocks, for training and for personal models alike."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch

from mpifed.algorithms.block import Block, Tools
from mpifed.engine.feed import Feed
from mpifed.engine.gram import GramForm
from mpifed.engine.store import Store
from mpifed.experiment.learning import Sgd
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, global_state, seed_globals
from mpifed.rounds.client_states import ClientState
from mpifed.rounds.problem import Problem
from mpifed.rounds.state import State

T = TypeVar("T")


class Blocks:
    def __init__(self, problem: Problem, poll: Callable[[], None]) -> None:
        experiment, federation = problem.experiment, problem.federation
        store = Store(federation, problem.model, getattr(experiment.data, "augment", False))
        feed = Feed(store, federation.train, poll)
        local, pull = experiment.local, problem.algorithm.pull
        plain = isinstance(local, Sgd) and not any(
            (local.momentum, local.mu, pull, local.weight_decay, local.clip_norm)
        )
        gram = GramForm.if_possible(problem.engine, feed) if plain else None
        self.tools = Tools(problem.model, problem.engine, feed, local, pull, federation.shares, gram)
        self._may_draw, self._draws = experiment.algorithm.kind == "python", False

    def apply(
        self,
        work: Callable[[Block], T],
        state: State,
        jobs: Array,
        normalizers: Array,
        kept: Callable[[int], ClientState],
    ) -> Iterator[tuple[Array, Block, T]]:
        """Each block with its places in `jobs` and the result of `work`. The model then holds that block's buffers."""

        def block_at(places: Array) -> Block:
            downloads = [state.downloaded_in(started) for started in jobs["started"][places].tolist()]
            if all(weights is downloads[0] for weights in downloads):
                start = downloads[0].parameters.expand(len(places), -1)
            else:
                start = torch.stack([weights.parameters for weights in downloads])
            self.tools.model.write_buffers(downloads[0].buffers)
            states = [kept(client) for client in jobs["client"][places].tolist()]
            return Block(self.tools, jobs[places], normalizers[places], start, state.server, states)

        for places in self._cut(jobs):
            if not self._draws:
                before = self._may_draw and global_state()
                result = work(block := block_at(places))
                self._draws = self._may_draw and global_state() != before
                if not self._draws:
                    yield places, block, result
                    continue
            # A user's algorithm draws random numbers, which must be the client's own, whoever shares its block.
            for alone in places[:, None]:
                seed_globals(derive(int(jobs["key"][alone[0]]), Purpose.ALGORITHM))
                yield alone, (block := block_at(alone)), work(block)

    def _cut(self, jobs: Array) -> Iterator[Array]:
        """Jobs of one batch width, one rate and one Gram span, the longest first."""
        tools, started = self.tools, jobs["started"].tolist()
        widths, spans = tools.feed.widths(jobs), tools.gram_spans(jobs)
        rate_of = {number: tools.local.rate(number) for number in set(started)}
        traits = np.array([spans, [rate_of[number] for number in started], widths])
        order = np.lexsort((-jobs["steps"], *traits))
        breaks = np.flatnonzero(np.diff(traits[:, order]).any(axis=0)) + 1
        for alike in np.split(order, breaks) if len(jobs) else ():
            width, span = int(widths[alike[0]]), int(spans[alike[0]])
            size = tools.gram.block_size(span) if tools.gram and span else tools.engine.block_size(width)
            yield from np.array_split(alike, -(-len(alike) // size))
