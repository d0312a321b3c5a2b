"""Hierarchical averaging and IFCA, written plainly from their papers on top of the plain local training."""

import copy

import numpy as np
import torch
from reference import Reference
from torch.nn.functional import cross_entropy

from mpifed.randomness import Purpose, derive


class _ServersRound(Reference):
    def round_of(self, jobs, x, key_round, lr):
        """Return the update that one server gets of those jobs, which start from x, and its tau_eff."""
        jobs = jobs.assign(started=jobs["round"])
        update = 0
        tau_eff = 0
        for job, c in zip(jobs.itertuples(), self.coefficients(jobs), strict=True):
            key = derive(self.config["seed"], Purpose.JOB, key_round, 0, job.client)
            update += c * self.train(job.client, key, x, job.steps, lr, mean_memory=None)
            tau_eff += c * self.normalizer(job.steps, lr)
        return update, tau_eff


class PlainHierarchy(_ServersRound):
    def replay(self, updates):
        edge_of = np.array(self.config["topology"]["edges"])
        edge_shares = np.bincount(edge_of, self.shares)
        # An edge's clients start each of its rounds together.
        updates = updates.assign(edge=edge_of[updates.client])
        updates = updates.assign(edge_round=updates.groupby("edge").start_time.rank(method="dense").astype(int))
        for number, jobs in updates[updates.status == 0].groupby("round"):
            ends = {edge: self.edge_rounds(own, self.rate(number)) for edge, own in jobs.groupby("edge")}
            q = edge_shares[list(ends)]
            a = np.array([normalizer for _, normalizer in ends.values()])
            c = q
            if self.rule["kind"] == "fednova":
                tau_eff = q.sum() / (q / a).sum() if self.rule["tau_eff"] == "harmonic" else q @ a / q.sum()
                c = tau_eff * q / a
            update = sum(factor * (model - self.x) for factor, (model, _) in zip(c, ends.values(), strict=True))
            self.x = self.x + self.server_step(update, self.rate(number))
        return self

    def edge_rounds(self, jobs, lr):
        model = self.x
        normalizer = 0
        for edge_round, own in jobs.groupby("edge_round"):
            update, tau_eff = self.round_of(own, model, edge_round, lr)
            model = model + update
            normalizer += tau_eff
        return model, normalizer


class PlainClusters:
    def __init__(self, config, data, modules):
        self.servers = [_ServersRound(config, data, copy.deepcopy(module)) for module in modules]
        self.data = data

    def losses(self, client, suffix=""):
        own = self.data[f"client{suffix}"] == client
        labels = torch.tensor(self.data[f"y{suffix}"][own])
        outputs = [server.outputs(server.x, self.data[f"x{suffix}"][own]) for server in self.servers]
        return [cross_entropy(one, labels).item() for one in outputs]

    def pick(self, client):
        return int(np.argmin(self.losses(client)))

    def replay(self, updates):
        self.picks = []
        for number, jobs in updates.groupby("round"):
            jobs = jobs.assign(pick=[self.pick(client) for client in jobs.client])
            self.picks += jobs.pick.tolist()
            for pick, own in jobs[jobs.status == 0].groupby("pick"):
                server = self.servers[pick]
                update, _ = server.round_of(own, server.x, number, server.rate(number))
                server.x = server.x + server.server_step(update, server.rate(number))
        return self
