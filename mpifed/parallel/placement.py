"""Which rank trains which client. Every rank works it out alike."""

import heapq

import numpy as np

from mpifed import ragged
from mpifed.ragged import Array

_FEWEST_RANKS_IN_PASSES = 64
_GUESTS_A_RESIDENT = 0.125


def place(clients: Array, costs: Array, population: int, ranks: int) -> Array:
    """The rank of each job: a client's own if each has one, or else the least loaded, longest job first."""
    if ranks >= population:
        return np.asarray(clients % ranks)
    if not len(costs) or costs.min() == costs.max():
        return np.arange(len(costs)) % ranks
    return _longest_first(costs, np.zeros(ranks, np.int64))


def place_near_home(clients: Array, costs: Array, population: int, ranks: int) -> Array:
    """For clients with state, which lives on rank client % ranks. Only what overloads a rank goes elsewhere.

    A rank takes few guests for its own number of clients, since it must hold their state too.
    """
    chosen: Array = clients % ranks
    if ranks >= population or not len(costs):
        return chosen
    order = np.lexsort((-costs, chosen))
    counts, loads = np.bincount(chosen, minlength=ranks), np.bincount(chosen, costs, ranks).astype(np.int64)
    load_so_far = costs[order].cumsum() - np.repeat(ragged.starts(loads), counts)
    surplus = order[(load_so_far > costs.sum() / ranks) & (ragged.positions(counts) > 0)]
    loads -= np.bincount(chosen[surplus], costs[surplus], ranks).astype(np.int64)
    hosts = _longest_first(costs[surplus], loads)
    by_host = np.lexsort((-costs[surplus], hosts))
    is_welcome = ragged.positions(np.bincount(hosts)) < max(int(_GUESTS_A_RESIDENT * population / ranks), 1)
    chosen[surplus[by_host[is_welcome]]] = hosts[by_host[is_welcome]]
    return chosen


def _longest_first(costs: Array, loads: Array) -> Array:
    order, chosen = np.argsort(-costs, kind="stable"), np.zeros(len(costs), np.int64)
    chosen[order] = (_one_by_one if len(loads) < _FEWEST_RANKS_IN_PASSES else _in_passes)(costs[order], loads.copy())
    return chosen


def _one_by_one(costs: Array, loads: Array) -> Array:
    heap, chosen = sorted(zip(loads.tolist(), range(len(loads)), strict=True)), []
    for cost in costs.tolist():
        chosen.append(heapq.heapreplace(heap, (heap[0][0] + cost, heap[0][1]))[1])
    return np.array(chosen, np.int64)


def _in_passes(costs: Array, loads: Array) -> Array:
    """As even, and quicker for many ranks: they take a job each, up to the first that one before it undercuts."""
    chosen, done, working = np.zeros(len(costs), np.int64), 0, int(np.count_nonzero(costs))
    while done < working:
        takers = np.argsort(loads, kind="stable")[: working - done]
        after = loads[takers] + costs[done : done + len(takers)]
        count = int(np.count_nonzero(loads[takers] <= np.minimum.accumulate(after)))
        chosen[done : done + count], loads[takers[:count]] = takers[:count], after[:count]
        done += count
    chosen[done:] = np.arange(len(costs) - done) % len(loads)
    return chosen
