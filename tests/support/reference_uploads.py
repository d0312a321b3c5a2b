"""Attacks, compression, privacy and robust rules, written plainly on whole vectors, over `Reference`'s training."""

import math
from collections import defaultdict

import numpy as np
import torch
from reference import Reference

from mpifed.randomness import Purpose, derive, generator


class UploadsReference(Reference):
    def __init__(self, config, data, module):
        super().__init__(config, data, module)
        self.size = len(self.x)
        self.is_nova = self.rule["kind"] == "fednova"
        self.errors = defaultdict(float)
        self.centre = np.zeros(self.size)
        self.clip_norm = config["privacy"]["clip_norm"]
        self.clip_norms = []

    def replay(self, trace):
        self.liars = set(np.flatnonzero(trace.clients.byzantine))
        labels = self.data["y"]
        if self.config["byzantine"]["kind"] == "label_flip":
            flips = np.isin(self.data["client"], list(self.liars))
            self.data = self.data | {"y": np.where(flips, labels.max() - labels, labels)}
        updates = trace.updates.assign(started=trace.updates["round"] - trace.updates.staleness)
        updates = updates.assign(earlier=updates.groupby(["started", "client"]).cumcount())
        models = {}
        for number in range(1, self.config["rounds"] + 1):
            models[number] = self.x
            jobs = updates[(updates["round"] == number) & (updates.status == 0)]
            if len(jobs) or self.clip_norm:
                update = torch.tensor(self.round(number, jobs, models))
                self.x = self.x + self.server_step(update, self.rate(number))
        return self

    def round(self, number, jobs, models):
        rows = list(jobs.itertuples())
        keys = [derive(self.config["seed"], Purpose.JOB, job.started, job.earlier, job.client) for job in rows]
        a = np.array([self.normalizer(job.steps, self.rate(job.started)) if self.is_nova else 1 for job in rows])
        u = [
            self.train(job.client, key, models[job.started], job.steps, self.rate(job.started), 0).numpy() / divisor
            for job, key, divisor in zip(rows, keys, a, strict=True)
        ]
        honest = np.array([own for own, job in zip(u, rows, strict=True) if job.client not in self.liars])
        for place, (job, key) in enumerate(zip(rows, keys, strict=True)):
            if job.client in self.liars:
                u[place] = self.attack(u[place], honest, generator(derive(key, Purpose.BYZANTINE)))
            wanted = u[place] + self.errors[job.client]
            u[place] = self.compress(wanted, generator(derive(key, Purpose.COMPRESSION)))
            if self.config["compression"]["error_feedback"]:
                self.errors[job.client] = wanted - u[place]
        discounts = (1.0 + jobs.staleness.to_numpy()) ** -self.config["cohort"].get("staleness_power", 0)
        if self.clip_norm:
            draws = self.draws(jobs) if self.config["cohort"]["kind"] == "weighted" else 1
            return self.private_mean(number, u, draws * discounts)
        settings = self.config["aggregator"]
        if settings["kind"] == "mean" and not (settings["mixing"] or settings["bucketing"]):
            return (self.coefficients(jobs) * a) @ np.array(u)
        given = self.rule.get("tau_eff", 1)
        tau_eff = {"normalizer": a.mean(), "harmonic": 1 / (1 / a).mean()}.get(given, given)
        return tau_eff * self.robust_rule(number, discounts[:, None] * np.array(u))

    def attack(self, u, honest, random):
        mean = honest.mean(0) if len(honest) else 0 * u
        match self.config["byzantine"]["kind"]:
            case "sign_flip":
                return -u
            case "gaussian":
                return self.config["byzantine"]["sigma"] * random.standard_normal(self.size)
            case "alie":
                return mean + 1.5 * (honest.std(0, ddof=1) if len(honest) > 1 else 0)
            case "ipm":
                return -2 * mean
        return u

    def compress(self, v, random):
        settings = self.config["compression"]
        d = self.size
        k = max(1, int(settings.get("share", 0) * d + 1e-9))
        feedback = settings["error_feedback"]
        match settings["kind"]:
            case "top_k":
                return v * np.isin(range(d), np.argsort(-abs(v), kind="stable")[:k])
            case "random_k":
                return v * np.isin(range(d), np.argsort(random.random_sample(d))[:k]) * (1 if feedback else d / k)
            case "sign":
                return abs(v).mean() * np.where(v >= 0, 1, -1)
            case "qsgd":
                s = 2 ** (settings["bits"] - 1) - 1
                size = settings["bucket_size"]
                sent = np.zeros(d)
                for j, draw in enumerate(random.random_sample(d)):
                    if norm := np.linalg.norm(v[j // size * size :][:size]):
                        level = s * abs(v[j]) / norm
                        sent[j] = (math.floor(level) + (draw < level % 1)) * np.sign(v[j]) * norm / s
                return sent / (1 + feedback * min(size / (4 * s * s), size**0.5 / s))
            case "low_rank":
                pieces = []
                rank = settings["rank"]
                for parameter in self.module.parameters():
                    matrix = v[: parameter.numel()].reshape(len(parameter), -1)
                    v = v[parameter.numel() :]
                    if rank * sum(matrix.shape) < matrix.size:
                        span = matrix @ random.standard_normal((matrix.shape[1], rank))
                        matrix = span @ np.linalg.lstsq(span, matrix)[0]
                    pieces.append(matrix.ravel())
                return np.concatenate(pieces)
        return v

    def private_mean(self, number, u, counts):
        settings = self.config["privacy"]
        cohort = self.config["cohort"]
        clip_norm = self.clip_norm
        divisor = cohort.get("keep") or cohort.get("size") or cohort.get("buffer") or cohort["rate"] * len(self.shares)
        z = settings["noise_multiplier"]
        s = divisor / 20
        smaller = 1
        if imagined := settings["noise_cohort"]:
            s = imagined / 20
            smaller = divisor / imagined

        def draw(number, use, size):
            return generator(derive(self.config["seed"], Purpose.NOISE, number, use)).standard_normal(size) * (
                number > 0
            )

        v = [self.rule.get("tau_eff", 1) * own for own in u]
        norms = np.array([np.linalg.norm(own) for own in v])
        total = sum(count * own * min(1, clip_norm / norm) for count, own, norm in zip(counts, v, norms, strict=True))
        self.clip_norms.append(clip_norm)
        if quantile := settings["clip_quantile"]:
            share = 0.5 + (counts @ ((norms <= clip_norm) - 0.5) + smaller * s * draw(number, 1, 1)[0]) / divisor
            self.clip_norm = clip_norm * math.exp(-0.2 * (share - quantile))
            z = (z**-2 - (2 * s) ** -2) ** -0.5
        noise = draw(number, 0, self.size) - settings["correlation"] * draw(number - 1, 0, self.size)
        return (total + smaller * z * clip_norm * noise) / divisor

    def robust_rule(self, number, u):
        settings = self.config["aggregator"]
        f = settings["tolerate"] or 0
        if size := settings["bucketing"]:
            shuffled = u[np.argsort(derive(self.config["seed"], Purpose.RULE, number, np.arange(len(u))))]
            u = np.array([shuffled[first : first + size].mean(0) for first in range(0, len(u), size)])
        n = len(u)
        cut = min(f, (n - 1) // 2)
        rejected = max(0, min(f, (n - 3) // 2))
        if settings["mixing"]:
            u = np.array([u[np.argsort(((u - row) ** 2).sum(1), kind="stable")[: n - cut]].mean(0) for row in u])
        match settings["kind"]:
            case "median":
                return np.median(u, 0)
            case "trimmed_mean":
                return np.sort(u, 0)[cut : n - cut].mean(0)
            case "krum" | "multi_krum":
                scores = [sum(sorted(((u - row) ** 2).sum(1))[1 : 1 + max(1, n - rejected - 2)]) for row in u]
                return u[np.argsort(scores, kind="stable")[: 1 if settings["kind"] == "krum" else n - rejected]].mean(0)
            case "geometric_median":
                centre = 0
                for _ in range(10):
                    centre = np.average(u, 0, 1 / np.maximum(1e-6, np.linalg.norm(u - centre, axis=1)))
                return centre
            case "centered_clipping":
                gaps = u - self.centre
                shares = np.minimum(1, settings["radius"] / np.linalg.norm(gaps, axis=1, keepdims=True))
                self.centre = self.centre + (shares * gaps).mean(0)
                return self.centre
        return u.mean(0)
