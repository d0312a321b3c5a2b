"""The asynchronous schedules written plainly, one event at a time. They take from mpifed only its keyed draws.

Client i trains one number on (x - e_i)^2 / 2. All clients may work at once, so nobody needs to be drawn.
"""

import math
from collections import Counter
from types import SimpleNamespace

import numpy as np

from mpifed.randomness import Purpose, derive, normal, uniform

OPTIMA = [1.0, -2.0, 3.0, 0.5, 5.0]


class PlainServer:
    def __init__(self, config, stays=None):
        """`stays` has the (start, end) of each client's times online."""
        self.config = config
        self.cohort = config["cohort"]
        self.stays = stays or [[(0, math.inf)]] * len(OPTIMA)
        self.x = 0.0
        self.now = 0.0
        self.round = 1
        self.working = {}
        self.starts = Counter()
        self.rows = []
        self.models = []
        self.late_for_group = 0

    def is_online(self, client):
        return any(start <= self.now < end for start, end in self.stays[client])

    def start(self, client, steps):
        clock = self.config["clock"]
        key = derive(self.config["seed"], Purpose.JOB, self.round, self.starts[self.round, client], np.array([client]))
        self.starts[self.round, client] += 1
        pace = clock["step_seconds"][client] * math.exp(clock["jitter"] * normal(derive(key, Purpose.JITTER))[0])
        seconds = steps * pace + 2 * clock["latency_seconds"]
        draw = uniform(derive(key, Purpose.DROPOUT))[0]
        vanishes = self.now + seconds * draw / clock["dropout"] if draw < clock["dropout"] else math.inf
        leaves = next(end for start, end in self.stays[client] if start <= self.now < end)
        end = min(self.now + seconds, vanishes, leaves)
        delta = (1 - (1 - self.config["local"]["lr"]) ** steps) * (OPTIMA[client] - self.x)
        job = SimpleNamespace(client=client, steps=steps, start=self.now, end=end, round=self.round, delta=delta)
        job.arrives = end == self.now + seconds
        self.working[client] = job

    def ended_job(self):
        due = [client for client, job in self.working.items() if job.end <= self.now]
        return self.working.pop(min(due)) if due else None

    def move_on(self, *deadlines):
        comings = [start for stays in self.stays for start, _ in stays if start > self.now]
        self.now = min([*deadlines, *comings, *(job.end for job in self.working.values())])

    def is_fresh(self, job):
        return self.cohort["max_staleness"] is None or self.round - job.round <= self.cohort["max_staleness"]

    def factor(self, staleness):
        if hinge := self.cohort["hinge"]:
            return 1 if staleness <= hinge["after"] else 1 / (hinge["slope"] * (staleness - hinge["after"]) + 1)
        return (staleness + 1) ** -self.cohort["staleness_power"]

    def step(self, jobs, divisor):
        for job in jobs:
            tau_eff = sum(other.steps for other in jobs) / len(jobs)
            scale = tau_eff / job.steps if self.config["algorithm"]["kind"] == "fednova" else 1
            self.x += self.config["server"]["lr"] * self.factor(self.round - job.round) * scale * job.delta / divisor
        self.rows += sorted([self.round, job.client, job.start, job.steps] for job in jobs)
        self.models.append([self.now, self.x])
        self.round += 1

    def run_pool(self):
        """Buffered or periodic rounds."""
        arrived = []
        while self.round <= self.config["rounds"]:
            deadline = self.round * self.cohort.get("seconds", math.inf)
            job = self.ended_job()
            if job and job.arrives and self.is_fresh(job):
                arrived.append(job)
            if len(arrived) == self.cohort.get("buffer") or (not job and self.now == deadline):
                self.step(arrived, len(arrived))
                arrived = []
            elif not job:
                for client, steps in enumerate(self.config["work"]["steps"]):
                    if client not in self.working and self.is_online(client):
                        self.start(client, steps)
                self.move_on(deadline)
        return self

    def run_compass(self):
        self.pace = {}
        self.groups = []
        self.held = []
        self.unassigned = list(range(len(OPTIMA)))
        while self.round <= self.config["rounds"]:
            for client in [client for client in self.unassigned if self.is_online(client)]:
                self.unassigned.remove(client)
                self.assign(client)
            if not any(job.end <= self.now for job in self.working.values()):
                self.move_on(*(group.deadline for group in self.groups))
            if job := self.ended_job():
                self.on_end(job)
            elif overdue := [group for group in self.groups if group.deadline <= self.now]:
                self.close(overdue[0])
        return self

    def on_end(self, job):
        client = job.client
        group = next((group for group in self.groups if client in group.members), None)
        if not job.arrives:
            if group:
                group.members.remove(client)
                self.close_if_complete(group)
            self.unassigned.append(client)
            return

        is_first = client not in self.pace
        observed = (job.end - job.start) / job.steps
        self.pace[client] = observed if is_first else 0.1 * self.pace[client] + 0.9 * observed
        if group:
            group.waiting.append(job)
            self.close_if_complete(group)
            return
        if not is_first:
            self.held.append(job)
            self.late_for_group += 1
        elif self.is_fresh(job):
            self.step([job], len(OPTIMA))
        self.unassigned.append(client)

    def close_if_complete(self, group):
        if len(group.waiting) == len(group.members):
            self.close(group)

    def close(self, group):
        self.groups = [other for other in self.groups if other is not group]
        if group.waiting:
            if jobs := [job for job in group.waiting + self.held if self.is_fresh(job)]:
                self.step(jobs, len(OPTIMA))
            self.held = []
            self.unassigned += sorted((job.client for job in group.waiting), key=self.pace.get)

    def assign(self, client):
        least = self.cohort["min_steps"]
        most = self.cohort["max_steps"]
        if client not in self.pace:
            self.start(client, most)
            return
        pace = self.pace[client]

        chosen = None
        steps = least
        for group in self.groups:
            count = math.floor((group.expected - self.now) / pace + 1e-9)
            if steps <= count <= most:
                chosen = group
                steps = count
        if not chosen:
            counts = [
                math.floor((group.deadline + most * min(map(self.pace.get, group.members)) - self.now) / pace + 1e-9)
                for group in self.groups
                if self.now < group.deadline
            ]
            steps = max(least, max((count for count in counts if count <= most), default=most))
            chosen = SimpleNamespace(members=[], waiting=[], expected=self.now + steps * pace)
            chosen.deadline = self.now + self.cohort["deadline_factor"] * steps * pace
            self.groups.append(chosen)
        chosen.members.append(client)
        self.start(client, steps)
