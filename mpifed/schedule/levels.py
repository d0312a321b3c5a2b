"""Giving each job a level of `[capacity]`, and charging it that level's bytes and compute."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpifed.experiment.capacity import LevelSettings
from mpifed.experiment.per_client import check_one_a_client
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, integers
from mpifed.schedule.devices.speeds import StartTime
from mpifed.schedule.jobs import SAME_INSTANT, USED, durations
from mpifed.schedule.work.rule import Costs
from mpifed.schedule.workload import Workload


class LevelPrice(NamedTuple):
    """What the clock charges for at one level."""

    width: float
    step_share: float
    """The time of a step, as a share of that at full width."""
    bytes_down: float
    bytes_up: float


@dataclass(frozen=True)
class LevelOffer:
    """The levels from which jobs get theirs."""

    settings: LevelSettings
    prices: Sequence[LevelPrice]
    """The widest is first."""

    def costs(self, usual: Costs, levels: Array | int) -> Costs:
        """Return the costs of jobs at the levels with those numbers."""
        width, step_share, bytes_down, bytes_up = np.array(self.prices)[levels].T
        return replace(usual, capacity=width, step_share=step_share, bytes_down=bytes_down, bytes_up=bytes_up)


class _ExpectedWorkload(Workload):
    """Makes jobs as they are expected to go. Nobody knows their jitter or their dropouts beforehand."""

    _has_jitter = False
    _has_dropouts = False


@dataclass(frozen=True, eq=False)
class LevelledWorkload(Workload):
    """Chooses each job's level, and then makes it as a plain workload would that had that level's costs."""

    offer: LevelOffer

    def __post_init__(self) -> None:
        check_one_a_client("capacity.assign", self.offer.settings.assign, len(self.rule.samples))

    def assign(
        self,
        round_number: int,
        clients: Array,
        earlier_starts: Array | int = 0,
        steps: Array | int | None = None,
        time: StartTime = None,
    ) -> Array:
        def jobs_at(levels: Array | int, workload: type[Workload]) -> Array:
            rule = copy.copy(self.rule)
            rule.costs = self.offer.costs(self.costs, levels)
            priced = workload(rule, rule.costs, self.speeds, self.seed)
            return priced.assign(round_number, clients, earlier_starts, steps, time)

        count = len(self.offer.prices)
        match self.offer.settings.assign:
            case "random":
                levels = integers(derive(self.keys(round_number, clients, earlier_starts), Purpose.LEVEL), count)
            case "fit":
                levels = self._widest_that_fit([jobs_at(level, _ExpectedWorkload) for level in range(count)])
            case _:
                levels = self._fixed_levels[clients]
        return jobs_at(levels, Workload)

    def _widest_that_fit(self, jobs_by_level: Sequence[Array]) -> Array:
        """Return each job's first level that ends in time. A job that fits at none gets the narrowest."""
        assert self.offer.settings.seconds is not None
        limit = self.offer.settings.seconds * (1 + SAME_INSTANT)
        fits = np.array([(durations(jobs) <= limit) & (jobs["status"] == USED) for jobs in jobs_by_level])
        fits[-1] = True
        return np.asarray(fits.argmax(axis=0))

    @cached_property
    def _fixed_levels(self) -> Array:
        """Each client's level, from the list or by its speed at time 0. Of equally fast ones, the first is wider."""
        assign = self.offer.settings.assign
        widths = [price.width for price in self.offer.prices]
        if isinstance(assign, list):
            return np.array([widths.index(width) for width in assign])
        members = np.flatnonzero(self.rule.samples)
        fastest_first = members[np.argsort(self.speeds.step_seconds[members], kind="stable")]
        levels = np.zeros(len(self.rule.samples), np.int64)
        levels[fastest_first] = np.arange(len(members)) * len(widths) // len(members)
        return levels
