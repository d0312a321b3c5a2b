"""What an experiment will do, worked out from its schedule alone."""

import math
from collections import Counter
from typing import Any

import numpy as np

from mpifed.aggregation.private import PrivateMean
from mpifed.algorithms.weighting import MEASURES
from mpifed.engine.feed import padded_widths
from mpifed.launch.ending import Ending
from mpifed.parallel.world import World
from mpifed.rounds.problem import Problem
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.schedule.factory import planned_rounds
from mpifed.schedule.jobs import DROPPED, LATE, durations

_BLOCK_COPIES = 6
"""The models, a velocity, a correction, and the terms of the exact sum with their 64-bit form."""


def plan_summary(problem: Problem) -> dict[str, Any]:
    shares, costs = problem.federation.shares, problem.schedule.workload.costs
    influence, trained = np.zeros(len(shares)), np.zeros(len(shares), bool)
    steps: Counter[int] = Counter()
    statuses, measures = np.zeros(3, np.int64), []
    idle = busy = sim_time = joules = 0.0
    state = State.initial(problem)
    old_models, clock, ending = 0, state.clock, Ending(problem, state)
    plans, most_updates = planned_rounds(problem.schedule, problem.experiment.rounds), 0
    while ending.reason(clock) is None:
        most_updates = max(most_updates, len((plan := next(plans)).used))
        weighting, clock = problem.aggregator.weigh(plan), plan.end
        joules += problem.schedule.workload.speeds.joules(plan.jobs).sum()
        np.add.at(influence, plan.used["client"], weighting.influence)
        trained[plan.used["client"]] = True
        steps.update(plan.used["steps"].tolist())
        statuses += np.bincount(plan.jobs["status"], minlength=3)
        measures.append(weighting.measures())
        idle, busy, sim_time = (idle + plan.idle_seconds.sum(), busy + durations(plan.jobs).sum(), plan.end.time)
        old_models = max(old_models, len(set(plan.end.in_flight["started"].tolist())))
    by_name = {name: [row[name] for row in measures if not math.isnan(row[name])] for name in MEASURES}
    return {
        "clients": len(shares),
        "rounds": len(measures),
        "empty_rounds": len(measures) - len(by_name["step_scale"]),
        "sim_time": sim_time,
        "total_steps": sum(count * jobs for count, jobs in steps.items()),
        "steps": _spread(steps),
        "idle_share": float(idle / (idle + busy)) if idle else 0.0,
        "late_share": float(statuses[LATE] / max(statuses.sum(), 1)),
        "dropped_share": float(statuses[DROPPED] / max(statuses.sum(), 1)),
        "bytes_up": steps.total() * costs.bytes_up,
        "bytes_down": int(statuses.sum()) * costs.bytes_down,
        **{f"mean_{name}": float(np.mean(values)) if values else None for name, values in by_name.items()},
        "max_step_scale": max(by_name["step_scale"], default=None),
        "weight_gap": float(np.abs(shares - influence / influence.sum()).sum() / 2) if influence.any() else None,
        "joules": None if math.isnan(joules) else float(joules),
        **_privacy(problem, state, len(measures)),
        "is_estimate": problem.experiment.cohort.needs_training or bool(problem.experiment.stop.by_validation),
        "memory": _memory(problem, int(trained.sum()), old_models, most_updates),
    }


def _privacy(problem: Problem, state: State, rounds: int) -> dict[str, Any]:
    if not isinstance(mean := problem.aggregator, PrivateMean):
        return dict.fromkeys(("epsilon", "epsilon_basis", "delta", "noise_multiplier", "correlation"))
    noise = mean.noise(state.server)
    epsilon = mean.budget.epsilon(rounds, noise)
    return {
        "epsilon": epsilon if math.isfinite(epsilon) else None,
        "epsilon_basis": mean.budget.basis,
        "delta": mean.settings.delta,
        "noise_multiplier": noise.multiplier,
        "correlation": noise.correlation,
    }


def _spread(steps: Counter[int]) -> dict[str, int] | None:
    if not steps:
        return None
    values = sorted(steps)
    cumulative = np.cumsum([steps[value] for value in values])
    places = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}
    return {name: values[np.searchsorted(cumulative, share * cumulative[-1])] for name, share in places.items()}


def _memory(problem: Problem, trained_clients: int, old_models: int, updates: int) -> dict[str, int]:
    """An estimate of the arrays. The libraries and the single engine's activations come on top."""
    federation, model = problem.federation, problem.initial.parameters.nbytes
    width = int(padded_widths(federation.train.sizes.max(keepdims=True), problem.experiment.local.batch_size)[0])
    block = min(Worker(problem, World()).engine.block_size(width), max(trained_clients, 1))
    vectors = 8 + 3 * sum(len(part.summed) for part in problem.parts) + old_models + _BLOCK_COPIES * block
    indexes = 8 * (len(federation.corpus.y) + 10 * len(federation.names))
    return {
        "rank_bytes": vectors * model + indexes,
        "data_bytes": federation.corpus.x.nbytes + federation.corpus.y.nbytes,
        "update_bytes": problem.aggregator.copies_of_each_update * updates * model,
        "client_state_bytes": sum(len(part.client_state) for part in problem.parts) * trained_clients * model,
    }
