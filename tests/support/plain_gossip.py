"""Gossip written plainly, with a whole mixing matrix and a model for each client."""

import csv
import math
from pathlib import Path

import numpy as np
import torch
from reference import Reference
from torch.nn.functional import cross_entropy

from mpifed.randomness import Purpose, derive


def sends_to(graph, clients, number):
    """Return a matrix that is true at [i, j] where j sends to i in that round, if both are there."""
    hops = [2**power for power in range(clients) if 2**power < clients]
    side = math.isqrt(clients)

    def targets(j):
        match graph:
            case "ring":
                return [j - 1, j + 1]
            case "torus":
                return [j - side, j + side, *(j // side * side + (j + step) % side for step in (-1, 1))]
            case "exponential":
                return [j + hop for hop in hops]
            case "one_peer":
                return [j + hops[(number - 1) % len(hops)]]
            case "complete":
                return [i for i in range(clients) if i != j]
        links = [set(map(int, row.values())) for row in csv.DictReader(Path(graph).read_text().splitlines())]
        return [i for i in range(clients) if {i, j} in links]

    return np.array([[i in np.mod(targets(j), clients) for j in range(clients)] for i in range(clients)])


def mixing_matrix(graph, is_present, number=1):
    everyones = sends_to(graph, len(is_present), number)
    linked = everyones & np.outer(is_present, is_present)
    if graph in ("exponential", "one_peer"):
        matrix = linked / (1 + everyones.sum(1, keepdims=True))
    else:
        matrix = linked / (1 + np.maximum.outer(linked.sum(1), linked.sum(1)))
    return matrix + np.diag(1 - matrix.sum(1))


class PlainGossip(Reference):
    def replay(self, updates):
        clients = len(self.shares)
        self.models = self.x.repeat(clients, 1)
        self.buffers = {name: torch.stack([buffer] * clients) for name, buffer in self.module.named_buffers()}
        for number, jobs in updates[updates.status == 0].groupby("round"):
            for job, c in zip(jobs.itertuples(), self.coefficients(jobs.assign(started=number)), strict=True):
                key = derive(self.config["seed"], Purpose.JOB, number, 0, job.client)
                self.use_buffers({name: rows[job.client] for name, rows in self.buffers.items()})
                delta = self.train(job.client, key, self.models[job.client], job.steps, self.rate(number), 0)
                self.models[job.client] += len(jobs) * c * delta
                for name, buffer in self.module.named_buffers():
                    self.buffers[name][job.client] = buffer

            is_present = np.isin(range(clients), jobs.client)
            matrix = torch.tensor(mixing_matrix(self.config["topology"]["graph"], is_present, number))
            self.models = matrix @ self.models
            self.buffers = {name: mixed(rows, matrix) for name, rows in self.buffers.items()}
        return self

    def use_buffers(self, buffers):
        for name, buffer in self.module.named_buffers():
            buffer.copy_(buffers[name])

    def mean_model(self):
        self.x = self.models.mean(0)
        self.use_buffers(
            {name: rows.mean(0) if rows.is_floating_point() else rows.max() for name, rows in self.buffers.items()}
        )
        return {name: values.copy() for name, values in self.state_dict().items()}

    def consensus_distance(self):
        return float((self.models - self.models.mean(0)).square().sum(1).mean())

    @torch.no_grad()
    def own_test_loss(self, client):
        self.module.eval()
        self.use_buffers({name: rows[client] for name, rows in self.buffers.items()})
        is_own = self.data["client_test"] == client
        outputs = self.outputs(self.models[client], self.data["x_test"][is_own])
        return float(cross_entropy(outputs, torch.tensor(self.data["y_test"][is_own])))


def mixed(rows, matrix):
    """A counter takes the largest value that it hears of."""
    return matrix @ rows if rows.is_floating_point() else ((matrix > 0) * rows).amax(1)
