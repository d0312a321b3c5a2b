"""Every algorithm written plainly from its paper: one client at a time, with autograd and torch.optim.

It takes from mpifed only the trace's schedule (who, when and how many steps) and the keyed draws.
"""

import copy
import itertools
import math
from collections import defaultdict

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from mpifed.randomness import Purpose, derive, shuffles, uniform


class Reference:
    def __init__(self, config, data, module):
        self.config, self.rule, self.local, self.data = config, config["algorithm"], config["local"], data
        self.module = copy.deepcopy(module).double()
        self.x = parameters_to_vector(self.module.parameters()).detach()
        sizes = np.bincount(data["client"]) if self.rule["weights"] == "samples" else np.ones(data["client"].max() + 1)
        self.shares = sizes / sizes.sum()
        self.memory, self.personal = defaultdict(lambda: 0 * self.x), {}
        self.first_moment = self.second_moment = 0 * self.x

    def rate(self, number):
        if span := self.local["cosine_rounds"]:
            return self.local["lr"] * (1 + math.cos(math.pi * (min(number, span) - 1) / span)) / 2
        return self.local["lr"] * math.prod(
            self.local["decay_factor"] for cut in self.local["decay_rounds"] or () if number > cut
        )

    def batches(self, client, key):
        rows = np.flatnonzero(self.data["client"] == client)
        for epoch in itertools.count():
            order = rows[shuffles(np.array([derive(key, Purpose.SHUFFLE, epoch)], np.uint64), np.array([len(rows)]))]
            yield from (
                order[first:][: self.local["batch_size"]] for first in range(0, len(rows), self.local["batch_size"])
            )

    def outputs(self, w, inputs):
        vector_to_parameters(w.detach().clone(), self.module.parameters())
        return self.module(torch.tensor(inputs))

    def gradient(self, w, rows):
        self.module.zero_grad()
        cross_entropy(self.outputs(w, self.data["x"][rows]), torch.tensor(self.data["y"][rows])).backward()
        g = parameters_to_vector(parameter.grad for parameter in self.module.parameters())
        if self.local["clip_norm"] and g.norm() > self.local["clip_norm"]:
            g *= self.local["clip_norm"] / g.norm()
        return g + self.local["weight_decay"] * w if self.local["kind"] == "sgd" else g

    def solve(self, start, steps, lr, direction):
        y = start.clone()
        if self.local["kind"] == "adamw":
            optimizer = torch.optim.AdamW([y], lr, weight_decay=self.local["weight_decay"])
        else:
            optimizer = torch.optim.SGD([y], lr, self.local["momentum"], nesterov=self.local["nesterov"])
        for _ in range(steps):
            y.grad = direction(y) + self.local["mu"] * (y - start)
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= self.local.get("within_round_decay", 1)
        return y.detach()

    def normalizer(self, steps, lr):
        if self.rule.get("normalize_by") == "steps":
            return steps
        return -float(self.solve(torch.zeros(1, dtype=torch.float64), steps, lr, torch.ones_like)) / lr

    def pfedme(self, x, steps, lr, batches):
        theta = x.clone()

        def direction(w):
            rows = next(batches)
            for _ in range(self.rule["inner_steps"]):
                theta.sub_(self.rule["inner_lr"] * (self.gradient(theta, rows) + self.rule["lam"] * (theta - w)))
            return self.rule["lam"] * (w - theta)

        return self.solve(x, steps, lr, direction), theta

    def meta_gradient(self, w, batches):
        q = self.gradient(w - self.rule["inner_lr"] * self.gradient(w, next(batches)), next(batches))
        if self.rule["hessian_free"]:
            rows = next(batches)
            q = (
                q
                - self.rule["inner_lr"] * (self.gradient(w + 1e-3 * q, rows) - self.gradient(w - 1e-3 * q, rows)) / 2e-3
            )
        return q

    def train(self, client, key, x, steps, lr, mean_memory):
        kind, batches, own = self.rule["kind"], self.batches(client, key), self.memory[client]

        def descend(start, extra=lambda y: 0, batches=batches):
            return self.solve(start, steps, lr, lambda y: self.gradient(y, next(batches)) + extra(y))

        if kind == "pfedme":
            return self.pfedme(x, steps, lr, batches)[0] - x
        if kind == "perfedavg":
            return self.solve(x, steps, lr, lambda w: self.meta_gradient(w, batches)) - x
        if kind in ("ditto", "local"):
            pull = self.rule.get("lam", 0)
            self.personal[client] = descend(
                self.personal.get(client, x), lambda v: pull * (v - x), self.batches(client, key)
            )
            return descend(x) - x if kind == "ditto" else 0 * x
        if kind == "feddyn":
            delta = descend(x, lambda y: self.rule["alpha"] * (y - x) - own) - x
            self.memory[client] = own - self.rule["alpha"] * delta
        elif kind == "scaffold" or self.rule.get("variance_reduction"):
            delta = descend(x, lambda y: mean_memory - own) - x
            self.memory[client] = -delta / (lr * self.normalizer(steps, lr)) - (mean_memory - own)
        else:
            delta = descend(x) - x
        return delta

    def mean_memory(self):
        return sum(share * self.memory[client] for client, share in enumerate(self.shares))

    def draws(self, jobs):
        """How often a weighted cohort drew each, among so few clients that the draws are direct."""
        key = derive(self.config["seed"], Purpose.COHORT, int(jobs["round"].iloc[0]), 0)
        numbers = uniform(derive(key, np.arange(self.config["cohort"]["size"])))
        drawn = [next(client for client, upto in enumerate(self.shares.cumsum()) if u <= upto) for u in numbers]
        return np.array([drawn.count(client) for client in jobs.client])

    def coefficients(self, jobs):
        cohort, shares, steps = self.config["cohort"], self.shares[jobs.client], jobs.steps.to_numpy()
        p = self.draws(jobs) / cohort["size"] if cohort["kind"] == "weighted" else shares / shares.sum()
        c = p if cohort.get("renormalize", True) else shares * len(self.shares) / cohort["size"]
        if self.rule["kind"] == "fednova" or self.rule.get("normalize_by"):
            a = np.array([self.normalizer(job.steps, self.rate(job.started)) for job in jobs.itertuples()])
            rule = self.rule.get("tau_eff", "normalizer")
            c = c / a * {"normalizer": p @ a, "steps": p @ steps, "harmonic": 1 / (p / a).sum()}.get(rule, rule)
        return c * (1.0 + jobs.staleness.to_numpy()) ** -cohort.get("staleness_power", 0)

    def server_step(self, update, lr):
        server, v = self.config["server"], self.second_moment
        if server["kind"] == "sgd":
            self.first_moment = server["momentum"] * self.first_moment + update / lr
            return server["lr"] * lr * self.first_moment
        self.first_moment = 0.9 * self.first_moment + 0.1 * update
        self.second_moment = {
            "adagrad": v + update**2,
            "adam": 0.99 * v + 0.01 * update**2,
            "yogi": v - 0.01 * update**2 * torch.sign(v - update**2),
        }[server["kind"]]
        return server["lr"] * self.first_moment / (self.second_moment.sqrt() + 1e-3)

    def replay(self, updates):
        updates = updates.assign(started=updates["round"] - updates.staleness)
        updates = updates.assign(earlier=updates.groupby(["started", "client"]).cumcount())
        models = {}
        for number, jobs in updates[updates.status == 0].groupby("round"):
            models[number], mean_memory, update = self.x, self.mean_memory(), 0
            for job, c in zip(jobs.itertuples(), self.coefficients(jobs), strict=True):
                key = derive(self.config["seed"], Purpose.JOB, job.started, job.earlier, job.client)
                update += c * self.train(
                    job.client, key, models[job.started], job.steps, self.rate(job.started), mean_memory
                )
            if self.rule["kind"] == "feddyn":
                update -= self.mean_memory() / self.rule["alpha"]
            self.x = self.x + self.server_step(update, self.rate(number))
        return self

    def personal_model(self, client, steps):
        number = self.config["rounds"] + 1
        batches = self.batches(client, derive(self.config["seed"], Purpose.JOB, number, 0, client, Purpose.PERSONAL))
        if self.rule["kind"] == "pfedme":
            return self.pfedme(self.x, steps, self.rate(number), batches)[1]
        if self.rule["kind"] == "perfedavg":
            return self.x - self.rule["inner_lr"] * self.gradient(self.x, next(batches))
        return self.personal.get(client, self.x)

    def state_dict(self):
        vector_to_parameters(self.x, self.module.parameters())
        return {key: value.numpy() for key, value in self.module.state_dict().items()}
