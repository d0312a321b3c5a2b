"""Adding up a run's schedule: its steps, simulated time, traffic and weights."""

import math
from collections import Counter
from typing import Any

import numpy as np

from mpifed.algorithms.influence import make_influence
from mpifed.algorithms.weighting import MEASURES
from mpifed.capacity.levelled import Levelled
from mpifed.evaluation.finish_criteria import FinishCriteria
from mpifed.experiment.traits import Trait
from mpifed.launch.memory import ScheduleLoad
from mpifed.planning.coverage import Coverage
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.factory import planned_rounds
from mpifed.schedule.jobs import DROPPED, LATE, RoundPlan, durations
from mpifed.schedule.levels import LevelledWorkload

_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}


class ScheduleTotals:
    """Running totals over the rounds of a schedule."""

    def __init__(self, setup: Setup) -> None:
        clients = len(setup.federation.shares)
        self.rounds = 0
        self._setup = setup
        self._sim_time = 0.0
        self._idle_seconds = 0.0
        self._busy_seconds = 0.0
        self._joules = 0.0
        self._bytes_up = 0
        self._bytes_down = 0
        self._jobs_by_status = np.zeros(3, np.int64)
        self._updates_by_steps: Counter[int] = Counter()
        self._influence = make_influence(setup.federation.shares, setup.experiment.has(Trait.COUNTS_LAST_UPDATES))
        self._has_trained = np.zeros(clients, bool)
        self._measures: dict[str, list[float]] = {name: [] for name in MEASURES}
        """The values of each measure, in the rounds that have one."""
        self._most_updates_a_round = 0
        self._most_old_models = 0
        self._most_in_flight = 0
        self._coverage: Coverage | None = None
        if isinstance(setup.capacity, Levelled) and isinstance(setup.policy.workload, LevelledWorkload):
            self._coverage = Coverage(setup.capacity, setup.policy.workload.offer)

    def add(self, plan: RoundPlan) -> None:
        self.rounds += 1
        self._sim_time = plan.end.time
        self._idle_seconds += plan.idle_seconds.sum()
        self._busy_seconds += durations(plan.jobs).sum()
        self._joules += self._setup.policy.workload.speeds.joules(plan.jobs).sum()
        self._bytes_up += int(plan.used["bytes_up"].sum())
        self._bytes_down += int(plan.jobs["bytes_down"].sum())
        self._jobs_by_status += np.bincount(plan.jobs["status"], minlength=3)
        self._updates_by_steps.update(plan.used["steps"].tolist())
        self._has_trained[plan.used["client"]] = True
        if self._coverage:
            self._coverage.add(plan.used)

        weighting = self._setup.topology.weigh(plan, self._setup.aggregator)
        rounds = np.full(len(plan.used), self.rounds)
        self._influence.add(rounds, plan.used["client"], weighting.cohort.weights, weighting.influence)
        measures = weighting.measures()
        for name, values in self._measures.items():
            if not math.isnan(measures[name]):
                values.append(measures[name])

        old_models = len(set(plan.end.in_flight["started"].tolist()))
        self._most_old_models = max(self._most_old_models, old_models)
        self._most_in_flight = max(self._most_in_flight, len(plan.end.in_flight))
        self._most_updates_a_round = max(self._most_updates_a_round, len(plan.used))

    def summary(self) -> dict[str, Any]:
        """Return the plan's entries that follow from the schedule."""
        jobs = int(self._jobs_by_status.sum())
        idle = self._idle_seconds
        step_scales = self._measures["step_scale"]
        means = {f"mean_{name}": float(np.mean(values)) if values else None for name, values in self._measures.items()}
        return {
            "clients": len(self._has_trained),
            "rounds": self.rounds,
            "empty_rounds": self.rounds - len(step_scales),
            "sim_time": self._sim_time,
            "total_steps": sum(steps * updates for steps, updates in self._updates_by_steps.items()),
            "steps": _quantiles(self._updates_by_steps),
            "idle_share": float(idle / (idle + self._busy_seconds)) if idle else 0.0,
            "late_share": float(self._jobs_by_status[LATE] / max(jobs, 1)),
            "dropped_share": float(self._jobs_by_status[DROPPED] / max(jobs, 1)),
            "bytes_up": self._bytes_up,
            "bytes_down": self._bytes_down,
            **means,
            "max_step_scale": max(step_scales, default=None),
            "weight_gap": self._weight_gap(),
            "joules": None if math.isnan(self._joules) else float(self._joules),
            **(self._coverage.summary() if self._coverage else {}),
        }

    def load(self) -> ScheduleLoad:
        """Return what an estimate of memory needs to know."""
        return ScheduleLoad(
            rounds=self.rounds,
            trained_clients=int(self._has_trained.sum()),
            most_updates_a_round=self._most_updates_a_round,
            updates=int(self._jobs_by_status.sum()),
            old_models=self._most_old_models,
            most_in_flight=self._most_in_flight,
        )

    def _weight_gap(self) -> float | None:
        """Return the total variation distance between the clients' shares in the objective and in the run's steps."""
        influence = self._influence.by_client()
        if not influence.any():
            return None
        effective_shares = influence / influence.sum()
        return float(np.abs(self._setup.federation.shares - effective_shares).sum() / 2)


def add_up_schedule(setup: Setup, state: State) -> ScheduleTotals:
    """Go through the schedule from the initial state, until the run would be finished."""
    totals = ScheduleTotals(setup)
    criteria = FinishCriteria(setup, state)
    plans = planned_rounds(setup.policy, setup.experiment.rounds)
    clock = state.clock
    with setup.policy.rehearsing():
        while criteria.reason(clock) is None:
            plan = setup.aggregator.weigher.completed(next(plans), clock)
            totals.add(plan)
            clock = plan.end
    return totals


def _quantiles(counts: Counter[int]) -> dict[str, int] | None:
    if not counts:
        return None
    values = sorted(counts)
    cumulative = np.cumsum([counts[value] for value in values])
    return {name: values[np.searchsorted(cumulative, share * cumulative[-1])] for name, share in _QUANTILES.items()}
