"""What an experiment will do, worked out from its schedule alone."""

import logging
import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from mpifed.algorithms.weighting import MEASURES, oversteps, step_scale_warning
from mpifed.evaluation.finish_criteria import FinishCriteria
from mpifed.experiment.schema import Experiment, objects_of
from mpifed.experiment.traits import Trait
from mpifed.launch import memory
from mpifed.parallel.devices import visible_accelerators
from mpifed.parallel.world import World
from mpifed.planning.forecast import forecast
from mpifed.randomness import streams_set_aside
from mpifed.rounds.assembly import set_up
from mpifed.rounds.reproducibility import on_threads
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.schedule.factory import planned_rounds
from mpifed.schedule.jobs import DROPPED, LATE, durations
from mpifed.user_code.references import lending

log = logging.getLogger(__name__)


def make_plan(experiment: Experiment, ranks: int | None) -> dict[str, Any]:
    """With `ranks`, it also trains one rank's share of a few rounds."""
    with lending(objects_of(experiment)), streams_set_aside(), on_threads(experiment.run.threads):
        return _plan(experiment, ranks)


def _plan(experiment: Experiment, ranks: int | None) -> dict[str, Any]:
    libraries, entries = psutil.Process().memory_info().rss, dict[str, Path]()
    setup = set_up(experiment, World(), device="cpu", entries=entries)
    summary, load = _summary(setup)
    wanted = experiment.run.device
    on_gpu = wanted != "cpu" and (wanted != "auto" or visible_accelerators()[1] > 0)
    parts = memory.estimate(Worker(setup, World()), load, ranks or 1, on_gpu)
    summary |= {
        "ranks": ranks or 1,
        "memory": parts | {"peak_bytes": memory.peak_bytes(parts, load, ranks or 1, libraries)},
    }
    if oversteps(experiment, setup.runner, summary["max_step_scale"] or 0):
        log.warning(f"At its largest, {step_scale_warning(summary['max_step_scale'])}")
    del setup
    return summary | {"round": forecast(experiment, ranks, entries) if ranks else None}


def _summary(setup: Setup) -> tuple[dict[str, Any], memory.Load]:
    shares, costs = setup.federation.shares, setup.schedule.workload.costs
    influence, trained = np.zeros(len(shares)), np.zeros(len(shares), bool)
    steps: Counter[int] = Counter()
    statuses, measures = np.zeros(3, np.int64), []
    idle = busy = sim_time = joules = 0.0
    state = State.initial(setup)
    old_models, clock, ending = 0, state.clock, FinishCriteria(setup, state)
    plans, most_updates = planned_rounds(setup.schedule, setup.experiment.rounds), 0
    while ending.reason(clock) is None:
        most_updates = max(most_updates, len((plan := next(plans)).used))
        weighting, clock = setup.aggregator.weigh(plan), plan.end
        joules += setup.schedule.workload.speeds.joules(plan.jobs).sum()
        np.add.at(influence, plan.used["client"], weighting.influence)
        trained[plan.used["client"]] = True
        steps.update(plan.used["steps"].tolist())
        statuses += np.bincount(plan.jobs["status"], minlength=3)
        measures.append(weighting.measures())
        idle, busy, sim_time = (idle + plan.idle_seconds.sum(), busy + durations(plan.jobs).sum(), plan.end.time)
        old_models = max(old_models, len(set(plan.end.in_flight["started"].tolist())))
    by_name = {name: [row[name] for row in measures if not math.isnan(row[name])] for name in MEASURES}
    summary = {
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
        **_reported_by_parts(setup, state, len(measures)),
        "is_estimate": setup.experiment.has(Trait.CHOOSES_BY_TRAINING) or bool(setup.experiment.stop.by_validation),
    }
    return summary, memory.Load(int(trained.sum()), most_updates, int(statuses.sum()), old_models)


def _reported_by_parts(setup: Setup, state: State, rounds: int) -> dict[str, Any]:
    """Return what the parts add to the plan. The keys of privacy are in every plan."""
    reported: dict[str, Any] = dict.fromkeys(("epsilon", "epsilon_basis", "delta", "noise_multiplier", "correlation"))
    for part in setup.parts:
        reported |= part.plan_summary(rounds, state.server)
    return reported


def _spread(steps: Counter[int]) -> dict[str, int] | None:
    if not steps:
        return None
    values = sorted(steps)
    cumulative = np.cumsum([steps[value] for value in values])
    places = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}
    return {name: values[np.searchsorted(cumulative, share * cumulative[-1])] for name, share in places.items()}
