"""Which rank trains which client. Every rank works it out alike."""

import heapq

import numpy as np

from mpifed.ragged import Array


def place(clients: Array, costs: Array, population: int, ranks: int) -> Array:
    """The rank of each job: a client's own if each has one, or else the least loaded, longest job first."""
    if ranks >= population or ranks == 1:
        return np.asarray(clients % ranks)
    if not len(costs) or costs.min() == costs.max():
        return np.arange(len(costs)) % ranks
    loads, chosen = [(0, rank) for rank in range(ranks)], np.zeros(len(costs), np.int64)
    order = np.argsort(-costs, kind="stable")
    for job, cost in zip(order.tolist(), costs[order].tolist(), strict=True):
        load, chosen[job] = loads[0]
        heapq.heapreplace(loads, (load + cost, loads[0][1]))
    return chosen
