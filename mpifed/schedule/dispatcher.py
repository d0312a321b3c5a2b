"""The public interface of an asynchronous policy: starting jobs, waiting for them, and closing a round."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpifed.errors import BadInput
from mpifed.experiment.fields import MAX_STEPS
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator
from mpifed.schedule.asynchronous import check_drops
from mpifed.schedule.held_updates import EndedJob, HeldUpdates
from mpifed.schedule.jobs import ClockState, History, RoundPlan
from mpifed.schedule.memory import memory_in, with_memory, with_numbers
from mpifed.schedule.policy import Policy
from mpifed.schedule.timeline import Timeline
from mpifed.user_code.plugins import Instrument

_MOST_WAITS = 10_000
_MOST_CALLS_BETWEEN_WAITS = 100_000
_MORE_FOR_EACH_CLIENT = 10


@dataclass(frozen=True)
class Dispatch:
    """All that a `Dispatcher` is made from."""

    name: str
    """What messages call the code that runs the round."""
    policy: Policy
    after: ClockState
    history: History
    cure: str = "Make sure that what it waits for can happen."
    """The advice if the round never closes."""


class Dispatcher(Instrument):
    """The server during one round of [a policy of your own](asynchrony.md#a-policy-of-your-own).

    The policy's `run_round(server)` starts jobs, waits for them, and closes the round. Jobs that are not done by then
    go on, and updates that it does not use stay held. It shows only what a real server could know by `time`.

    Examples:
        >>> class FirstTwo:
        ...     def run_round(self, server):
        ...         server.start(server.idle, steps=5)
        ...         while len(server.held) < 2:
        ...             server.wait()
        ...         server.close_round()
        >>> cohort = {"kind": "python", "factory": FirstTwo}
        >>> mpifed.plan({"rounds": 3, "cohort": cohort})["total_steps"]
        30
    """

    __slots__ = (
        "_calls",
        "_dispatch",
        "_drops",
        "_held",
        "_memory",
        "_plan",
        "_random",
        "_timeline",
        "_used",
        "_waits",
    )

    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch = dispatch
        self._memory = with_numbers(memory_in(dispatch.history))
        self._held = HeldUpdates(dispatch.after, dispatch.history)
        self._timeline = Timeline(dispatch.policy, self._held.clock_without_them)
        self._random: np.random.RandomState | None = None
        self._used: list[EndedJob] | None = None
        self._plan: RoundPlan | None = None
        self._waits = 0
        self._calls = 0
        self._drops = 0

    @property
    def round(self) -> int:
        """The round's number, from 1."""
        return self._timeline.round

    @property
    def time(self) -> float:
        """The simulated time in seconds. Only `wait` moves it."""
        return float(self._timeline.now)

    @property
    def memory(self) -> dict[str, Any]:
        """The policy's state, as numbers or arrays of numbers. It starts empty, and is checkpointed."""
        return self._memory

    @property
    def random(self) -> np.random.RandomState:
        """A generator that follows from the seed and the round."""
        if self._random is None:
            self._random = generator(derive(self._dispatch.policy.seed, Purpose.COHORT, self.round))
        return self._random

    @property
    def samples(self) -> Array:
        """Every client's count of training samples."""
        return _read_only(self._dispatch.policy.workload.rule.samples)

    @property
    def shares(self) -> Array:
        """Every client's share P of the objective."""
        return _read_only(self._dispatch.policy.population.shares)

    @property
    def idle(self) -> Array:
        """The clients that may start now, in order: those with samples that are online and not working."""
        self._count_call()
        return self._timeline.idle_clients()

    @property
    def working(self) -> Array:
        """The clients whose job `wait` has not yet returned, in order."""
        self._count_call()
        return np.flatnonzero(np.frombuffer(self._timeline.is_busy, bool))

    @property
    def held(self) -> list[EndedJob]:
        """The updates that have arrived and are not yet used, also from earlier rounds, in order of arrival."""
        self._count_call()
        return self._held.updates()

    def start(self, clients: ArrayLike, steps: ArrayLike | None = None) -> None:
        """Start one idle client or several, now and from the current model.

        Args:
            clients: A client's number, or a list of them.
            steps: The local steps of all, or of each. By default `[work]` gives them.
        """
        self._check_open("starts a job")
        self._count_call()
        numbers = self._checked_clients(clients)
        if len(numbers):
            self._timeline.start(numbers, None if steps is None else self._checked_steps(steps, len(numbers)))
            self._held.note_starts(numbers, self.time)

    def wait(self, until: float = np.inf, or_online: bool = False) -> EndedJob | None:
        """Move the clock to the next end of a job, and return that job. At one instant, low clients come first.

        Args:
            until: Stop at this time at the latest, and then return None. A job that ends just then is returned first.
            or_online: Also stop, and return None, when a client that is not working comes online. That goes without
                saying if nobody is working and there is no `until`.
        """
        self._check_open("waits")
        self._count_wait()
        if not isinstance(until, Real) or np.isnan(until):
            raise self._mistake(f"waits until {until!r:.40}", "Give a time in seconds.")
        timeline = self._timeline
        ended = timeline.collect()
        if ended is None:
            has_nothing_else = until == np.inf and not timeline.jobs_in_flight
            if or_online or has_nothing_else:
                until = min(until, timeline.next_online())
            if has_nothing_else and until == np.inf and len(timeline.idle_clients()):
                raise self._mistake("waits while nobody is working", "Start a client, or close the round.")
            timeline.wait(until)
            ended = timeline.collect()
        if ended is None:
            return None

        job = self._held.take_in(timeline.job(ended.row), ended.row, self.round)
        self._drops = 0 if job.has_arrived else self._drops + 1
        check_drops(self._drops, len(self._dispatch.policy.population.members), self.round)
        return job

    def close_round(self, updates: Iterable[EndedJob] | None = None) -> None:
        """End the round now, with a server step. The next call of `run_round` goes on from there with the new model.

        Args:
            updates: Those of `held` that make the step, by default all. With none the model stays as it is.
        """
        self._check_open("closes the round")
        held = self._held.updates()
        used = held if updates is None else list(updates)
        known = set(map(id, held))
        if not all(id(job) in known for job in used):
            raise self._mistake("closes the round with something that is not in server.held", "Pass jobs from there.")
        if (client := self._held.overtaken_client(used)) is not None:
            raise self._mistake(
                f"uses an update of client {client} before its earlier one", "Use a client's updates in order."
            )
        self._used = used

    def _outcome(self) -> object:
        plan = self._closed_plan()
        return [plan.jobs, plan.idle_seconds, plan.end.time, plan.end.in_flight, plan.history]

    def __deepcopy__(self, memo: dict[int, object]) -> "Dispatcher":
        """Return the server as it was when the round began."""
        return Dispatcher(self._dispatch)

    def _closed_plan(self) -> RoundPlan:
        if self._used is None:
            raise self._mistake("returns without closing the round", "Call server.close_round() last.")
        if self._plan is None:
            history = with_memory({}, self._memory, self._dispatch.name)
            self._plan = self._held.closed_round(self._dispatch.policy, self._timeline, self._used, history)
        return self._plan

    def _checked_clients(self, clients: ArrayLike) -> Array:
        population = self._dispatch.policy.population
        numbers = np.atleast_1d(clients)
        count = len(population.shares)
        are_numbers = numbers.ndim == 1 and (numbers.dtype.kind in "iu" or not len(numbers))
        if not (are_numbers and (numbers >= 0).all() and (numbers < count).all()):
            raise self._mistake(f"starts {clients!r:.60}", f"Give the numbers of clients, from 0 to {count - 1}.")
        numbers = numbers.astype(np.int64)

        in_order = np.sort(numbers)
        faults = {
            "has no training samples": numbers[population.shares[numbers] == 0],
            "is still working": numbers[np.frombuffer(self._timeline.is_busy, bool)[numbers]],
            "is offline": numbers[~population.presence.is_online(self.time)[numbers]],
            "it lists twice": in_order[1:][in_order[1:] == in_order[:-1]],
        }
        for fault, culprits in faults.items():
            if len(culprits):
                raise self._mistake(f"starts client {culprits[0]}, which {fault}", "Start only those of server.idle.")
        return numbers

    def _checked_steps(self, steps: ArrayLike, jobs: int) -> Array:
        counts = np.asarray(steps)
        fits = counts.shape in ((), (jobs,)) and counts.dtype.kind in "iuf"
        if not (fits and ((counts >= 1) & (counts <= MAX_STEPS) & (counts == np.floor(counts))).all()):
            raise self._mistake(
                f"gives {steps!r:.60} steps", f"Give a whole number from 1 to {MAX_STEPS:,}, for all clients or each."
            )
        return counts

    def _check_open(self, action: str) -> None:
        if self._used is not None:
            raise self._mistake(f"{action} after close_round", "Return, and go on in the next call.")

    def _count_wait(self) -> None:
        self._waits += 1
        self._calls = 0
        if self._waits > self._limit(_MOST_WAITS):
            raise self._mistake(f"has waited {self._waits - 1:,} times and never closes the round", self._dispatch.cure)

    def _count_call(self) -> None:
        self._calls += 1
        if self._calls > _MOST_CALLS_BETWEEN_WAITS and self._calls > self._limit(_MOST_CALLS_BETWEEN_WAITS):
            raise self._mistake("goes round a loop and never closes the round", "Call server.wait() in that loop.")

    def _limit(self, least: int) -> int:
        return least + _MORE_FOR_EACH_CLIENT * len(self._dispatch.policy.population.members)

    def _mistake(self, fault: str, cure: str) -> BadInput:
        return BadInput(f"In round {self.round}, at {self.time:g} s, {self._dispatch.name} {fault}. {cure}")


def plan_of(server: Dispatcher) -> RoundPlan:
    """Return the round that a policy has run on that server. Refuse one that it has not closed."""
    return server._closed_plan()


def _read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
