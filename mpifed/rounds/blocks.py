"""Cutting a rank's jobs into blocks, for training and for personal models alike."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from mpifed.algorithms.block import Block, Tools
from mpifed.engine.feed import Feed
from mpifed.engine.store import Store
from mpifed.ragged import Array
from mpifed.rounds.client_states import ClientState
from mpifed.rounds.problem import Problem
from mpifed.rounds.state import State


def make_tools(problem: Problem, poll: Callable[[], None]) -> Tools:
    experiment, federation = problem.experiment, problem.federation
    store = Store(federation, problem.model, getattr(experiment.data, "augment", False))
    feed = Feed(store, federation.train, poll)
    return Tools(problem.model, problem.engine, feed, experiment.local, problem.algorithm.pull, federation.shares)


def blocks_of(
    tools: Tools, state: State, jobs: Array, normalizers: Array, kept: Callable[[int], ClientState]
) -> Iterator[tuple[Array, Block]]:
    """Each block with its places in `jobs`. When it is yielded, the model holds its downloaded buffers."""
    widths, started = tools.feed.widths(jobs), jobs["started"].tolist()
    rate_of = {number: tools.local.rate(number) for number in set(started)}
    rates = np.array([rate_of[number] for number in started])
    order = np.lexsort((-jobs["steps"], rates, widths))
    breaks = np.flatnonzero((np.diff(widths[order]) != 0) | (np.diff(rates[order]) != 0)) + 1
    for alike in np.split(order, breaks) if len(jobs) else ():
        for places in np.array_split(alike, -(-len(alike) // tools.engine.block_size(int(widths[alike[0]])))):
            downloads = [state.downloaded_in(started[place]) for place in places.tolist()]
            if all(weights is downloads[0] for weights in downloads):
                start = downloads[0].parameters.expand(len(places), -1)
            else:
                start = torch.stack([weights.parameters for weights in downloads])
            tools.model.write_buffers(downloads[0].buffers)
            states = [kept(client) for client in jobs["client"][places].tolist()]
            yield places, Block(tools, jobs[places], normalizers[places], start, state.server, states)
