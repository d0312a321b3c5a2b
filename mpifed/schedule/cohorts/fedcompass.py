"""FedCompass's scheduler. It uses nothing but the `Dispatcher`, so it can be copied as the start of a user's policy."""

from dataclasses import dataclass, fields

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.dispatcher import Dispatcher
from mpifed.schedule.held_updates import EndedJob

_NO_GROUP = -1
_WITH_TIES = 1 + 1e-12
_ROUNDING = 1e-9
_NOBODY = np.zeros(0, np.int64)


@dataclass
class _Groups:
    """The scheduler's memory. A group's members are given steps that make them arrive together."""

    paces: Array
    """Each client's seconds a step, or NaN before its first arrival."""
    group_of: Array
    """Each client's group, which may have closed."""
    waiting: Array
    """The clients that have arrived and wait for their groups, in order of arrival."""
    queue: Array
    """The clients that start as soon as they are online, in this order."""
    count: int
    """How many groups there have been."""
    numbers: Array
    expected: Array
    deadlines: Array
    """The last three have an entry for each open group, oldest first."""

    @classmethod
    def at_start(cls, shares: Array) -> "_Groups":
        paces = np.full(len(shares), np.nan)
        group_of = np.full(len(shares), _NO_GROUP)
        return cls(paces, group_of, _NOBODY, np.flatnonzero(shares), 0, _NOBODY, np.zeros(0), np.zeros(0))

    def open(self, expected: float, deadline: float) -> int:
        """Open a group, and return its number."""
        self.count += 1
        self.numbers = np.append(self.numbers, self.count)
        self.expected = np.append(self.expected, expected)
        self.deadlines = np.append(self.deadlines, deadline)
        return self.count

    def is_complete(self, group: int) -> bool:
        """Return whether the group is open and none of its members is still training."""
        members = np.count_nonzero(self.group_of == group)
        return group in self.numbers and members == np.count_nonzero(self.group_of[self.waiting] == group)

    def close(self, group: int) -> bool:
        """Close a group, and queue those who wait in it, the fastest first. Return whether there are any."""
        stays_open = self.numbers != group
        self.numbers = self.numbers[stays_open]
        self.expected = self.expected[stays_open]
        self.deadlines = self.deadlines[stays_open]

        is_member = self.group_of[self.waiting] == group
        released = self.waiting[is_member]
        self.waiting = self.waiting[~is_member]
        self.queue = np.append(self.queue, released[np.argsort(self.paces[released], kind="stable")])
        return bool(len(released))


@dataclass(frozen=True)
class FedCompass:
    """Gives each job from `min_steps` to `max_steps` steps, so that clients of unequal speeds arrive in groups.

    A client's first update makes a step alone. After that, a group makes a step when all of its members have arrived,
    or at its deadline. A member that comes later starts again at once, and its update joins the next group's step.

    Li et al., 2024, "FedCompass: Efficient Cross-Silo Federated Learning on Heterogeneous Client Devices Using a
    Computing Power-Aware Scheduler".
    """

    min_steps: int
    max_steps: int
    speed_momentum: float
    deadline_factor: float

    def run_round(self, server: Dispatcher) -> None:
        groups = _Groups(**server.memory) if server.memory else _Groups.at_start(server.shares)
        updates: list[EndedJob] = []
        while not updates:
            self._start_queued(server, groups)
            job = server.wait(until=groups.deadlines.min(initial=np.inf), or_online=len(groups.queue) > 0)
            if job is None:
                updates = self._on_time(server, groups)
            elif job.has_arrived:
                updates = self._on_arrival(server, groups, job)
            else:
                updates = self._on_dropout(server, groups, job.client)
        server.memory.update({field.name: getattr(groups, field.name) for field in fields(groups)})
        server.close_round(updates)

    # Each of the next four returns the updates that now make a step, if any do.

    def _on_arrival(self, server: Dispatcher, groups: _Groups, job: EndedJob) -> list[EndedJob]:
        client = job.client
        pace = job.seconds / job.steps
        is_first = np.isnan(groups.paces[client])
        if not is_first:
            pace = (1 - self.speed_momentum) * groups.paces[client] + self.speed_momentum * pace
        groups.paces[client] = pace

        group = groups.group_of[client]
        if group not in groups.numbers:
            groups.queue = np.append(groups.queue, client)
            return [job] if is_first and not job.is_too_stale else []
        groups.waiting = np.append(groups.waiting, client)
        return self._close(server, groups, group) if groups.is_complete(group) else []

    def _on_dropout(self, server: Dispatcher, groups: _Groups, client: int) -> list[EndedJob]:
        group = groups.group_of[client]
        groups.group_of[client] = _NO_GROUP
        updates = self._close(server, groups, group) if groups.is_complete(group) else []
        groups.queue = np.append(groups.queue, client)
        return updates

    def _on_time(self, server: Dispatcher, groups: _Groups) -> list[EndedJob]:
        overdue = groups.numbers[groups.deadlines <= server.time * _WITH_TIES]
        return self._close(server, groups, overdue[0]) if len(overdue) else []

    def _close(self, server: Dispatcher, groups: _Groups, group: int) -> list[EndedJob]:
        if not groups.close(group):
            return []
        held = server.held
        latest = {job.client: job for job in held}
        in_open_groups = {latest.get(client) for client in groups.waiting.tolist()}
        return [job for job in held if job not in in_open_groups]

    def _start_queued(self, server: Dispatcher, groups: _Groups) -> None:
        if not len(groups.queue):
            return
        is_online = np.isin(groups.queue, server.idle)
        clients = groups.queue[is_online]
        groups.queue = groups.queue[~is_online]
        server.start(clients, [self._assign(groups, client, server.time) for client in clients.tolist()])

    def _assign(self, groups: _Groups, client: int, now: float) -> int:
        """Put a client into the group that lets it take the most steps, or into a new one. Return its steps."""
        pace = groups.paces[client]
        if np.isnan(pace):
            return self.max_steps
        steps = np.floor((groups.expected - now) / pace + _ROUNDING)
        suits = (steps >= self.min_steps) & (steps <= self.max_steps)
        if suits.any():
            most = steps[suits].max()
            groups.group_of[client] = groups.numbers[steps == most][-1]
            return int(most)

        count = self._steps_of_new_group(groups, pace, now)
        groups.group_of[client] = groups.open(now + count * pace, now + self.deadline_factor * count * pace)
        return count

    def _steps_of_new_group(self, groups: _Groups, pace: float, now: float) -> int:
        """Return steps that end when the fastest member of an open group can have done another job."""
        is_ahead = groups.deadlines > now * _WITH_TIES
        fastest = np.array([groups.paces[groups.group_of == group].min() for group in groups.numbers[is_ahead]])
        steps = np.floor((groups.deadlines[is_ahead] + self.max_steps * fastest - now) / pace + _ROUNDING)
        allowed = steps[steps <= self.max_steps]
        return max(int(allowed.max()), self.min_steps) if len(allowed) else self.max_steps
