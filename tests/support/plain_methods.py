"""FedAsync, CA2FL, FedStale, q-FedAvg and the population's tau_eff, written plainly, with cases for the laws."""

import heapq
from collections import defaultdict, namedtuple

import numpy as np
import torch
from reference import Reference
from torch.nn.functional import cross_entropy

from mpifed.randomness import Purpose, derive

Arrival = namedtuple("Arrival", "client start delta normalizer staleness draws loss", defaults=(1, None))


class PlainServer:
    """Turns a round's arrivals, in their order, into the update U."""

    def __init__(self, config, shares, chances=None):
        self.rule = config["algorithm"]
        self.cohort = config["cohort"]
        self.shares = shares
        self.chances = chances
        self.cache = defaultdict(float)
        self.latest = {}

    def update(self, x, arrivals, lr):
        """Return None for a round without a step."""
        if not arrivals and self.rule["kind"] != "fedstale":
            return None
        self.latest |= {one.client: one.normalizer for one in arrivals}
        if self.rule.get("normalize_by"):
            arrivals = [one._replace(delta=self.tau_eff() * one.delta / one.normalizer) for one in arrivals]
        return getattr(self, self.rule["kind"])(x, arrivals, lr)

    def tau_eff(self):
        usual = np.mean(list(self.latest.values()))
        return sum(share * self.latest.get(client, usual) for client, share in enumerate(self.shares))

    def factor(self, staleness):
        if hinge := self.cohort.get("hinge"):
            return 1 / (1 + hinge["slope"] * max(0, staleness - hinge["after"]))
        return (1 + staleness) ** -self.cohort.get("staleness_power", 0)

    def mean_cache(self):
        return sum(share * self.cache[client] for client, share in enumerate(self.shares))

    def fednova(self, x, arrivals, lr):
        total = 1 if self.cohort["kind"] == "compass" else sum(self.shares[one.client] for one in arrivals)
        return sum(self.shares[one.client] / total * self.factor(one.staleness) * one.delta for one in arrivals)

    def fedasync(self, x, arrivals, lr):
        (one,) = arrivals
        weight = self.rule["mixing"] * self.factor(one.staleness)
        return (1 - weight) * x + weight * (one.start + one.delta) - x

    def ca2fl(self, x, arrivals, lr):
        update = self.mean_cache()
        total = sum(self.shares[one.client] for one in arrivals)
        for one in arrivals:
            update = update + self.shares[one.client] / total * (one.delta - self.cache[one.client])
            self.cache[one.client] = one.delta
        return update

    def fedstale(self, x, arrivals, lr):
        beta = self.rule["beta"]
        update = beta * self.mean_cache() + 0 * x
        for one in arrivals:
            weight = self.shares[one.client] / self.chances[one.client]
            update = update + weight * (one.delta - beta * self.cache[one.client])
            self.cache[one.client] = one.delta
        return update

    def qfedavg(self, x, arrivals, lr):
        q = self.rule["q"]
        above = below = 0
        for one in arrivals:
            loss = one.loss + 1e-10
            above = above + one.draws * loss**q * one.delta
            below = below + one.draws * (loss**q + q * loss ** (q - 1) * (one.delta**2).sum() / lr)
        return above / below


def event_loop(config, optima):
    """Return the model and the clock after the buffered rounds of quadratic clients, all of whom are always at work."""
    steps = config["work"]["steps"]
    seconds = np.multiply(steps, config["clock"]["step_seconds"])
    lr = config["local"]["lr"]
    server = PlainServer(config, np.full(len(optima), 1 / len(optima)))
    x = np.zeros(optima.shape[1])
    events = [(seconds[client], client, 0, x) for client in range(len(optima))]
    heapq.heapify(events)
    buffer = []
    rounds = 0
    while rounds < config["rounds"]:
        now, client, started, start = heapq.heappop(events)
        y = start
        for _ in range(steps[client]):
            y = y - lr * (y - optima[client])
        buffer.append(Arrival(client, start, y - start, steps[client], rounds - started))
        if len(buffer) == config["cohort"]["buffer"]:
            x = x + server.update(x, buffer, lr)
            buffer = []
            rounds += 1
        heapq.heappush(events, (now + seconds[client], client, rounds, x))
    return x, now


class PlainNetwork(Reference):
    """Trains a network with torch.optim, along the schedule of a trace."""

    def loss(self, w, client):
        rows = self.data["client"] == client
        return float(cross_entropy(self.outputs(w, self.data["x"][rows]), torch.tensor(self.data["y"][rows])).detach())

    def follow(self, updates, chances):
        server = PlainServer(self.config, self.shares, chances)
        updates = updates.assign(started=updates["round"] - updates.staleness).sort_values("start_time", kind="stable")
        updates = updates.assign(earlier=updates.groupby(["started", "client"]).cumcount())
        models = {}
        for number in range(1, self.config["rounds"] + 1):
            models[number] = self.x
            jobs = updates[(updates["round"] == number) & (updates.status == 0)]
            draws = self.draws(jobs) if self.config["cohort"]["kind"] == "weighted" else np.ones(len(jobs))
            arrivals = []
            for job, count in zip(jobs.itertuples(), draws, strict=True):
                key = derive(self.config["seed"], Purpose.JOB, job.started, job.earlier, job.client)
                start = models[job.started]
                lr = self.rate(job.started)
                delta = self.train(job.client, key, start, job.steps, lr, None)
                normalizer = self.normalizer(job.steps, lr)
                loss = self.loss(start, job.client)
                arrivals.append(Arrival(job.client, start, delta, normalizer, job.staleness, count, loss))
            update = server.update(self.x, arrivals, self.rate(number))
            if update is not None:
                self.x = self.x + self.server_step(update, self.rate(number))
        return self


_CLOCK = {"step_seconds": [1.0, 0.1, 2.0, 1.1, 0.7, 0.4, 1.3, 0.9, 0.6], "dropout": 0.1}
_SOLVER = {"momentum": 0.9, "cosine_rounds": 30}
_NOVA = {"normalize_by": "solver"}
_COMPASS = {
    "rounds": 18,
    "cohort": {"kind": "compass", "min_steps": 1, "max_steps": 4, "deadline_factor": 1.1},
    "work": {"epochs": 1},
    "clock": _CLOCK | {"jitter": 0.5},
}


def _asynchronous(algorithm, **cohort):
    cohort = cohort if "kind" in cohort else {"kind": "buffered", "concurrency": 8, "buffer": 1} | cohort
    return {"rounds": 12, "algorithm": algorithm, "cohort": cohort, "clock": _CLOCK, "local": _SOLVER}


METHODS = {
    "fedasync": _asynchronous({"kind": "fedasync"}),
    "fedasync_normalized": _asynchronous({"kind": "fedasync", "mixing": 0.6} | _NOVA, hinge={"slope": 2.0, "after": 1}),
    "ca2fl_periodic": _asynchronous({"kind": "ca2fl"}, kind="periodic", concurrency=9, seconds=0.7, max_staleness=8),
    "ca2fl_compass": _COMPASS | {"algorithm": {"kind": "ca2fl"} | _NOVA},
    "ca2fl_normalized": _asynchronous({"kind": "ca2fl", "weights": "samples"} | _NOVA, buffer=4, concurrency=9),
    "population": _asynchronous({"tau_eff": "population"}, buffer=2),
    "population_compass": _COMPASS | {"algorithm": {"tau_eff": "population"}},
    "fedstale": {"algorithm": {"kind": "fedstale"}, "cohort": {"size": 4}, "clock": _CLOCK},
    "fedstale_normalized": {
        "rounds": 12,
        "algorithm": {"kind": "fedstale", "beta": 0.6, "normalize_by": "steps"},
        "cohort": {"kind": "poisson", "rate": 0.2},
        "local": _SOLVER,
    },
    "fedstale_weighted": {"algorithm": {"kind": "fedstale"}, "cohort": {"kind": "weighted", "size": 4}},
    "qfedavg": {"algorithm": {"kind": "qfedavg", "q": 2.0}, "cohort": {"kind": "weighted", "size": 7}},
}
"""On top of `NINE`."""
