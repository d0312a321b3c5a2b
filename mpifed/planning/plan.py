"""`mpifed plan`: what an experiment will do and need, worked out from its schedule alone."""

import logging
from pathlib import Path
from typing import Any

import psutil

from mpifed.algorithms.weighting import oversteps, step_scale_warning
from mpifed.experiment.schema import Experiment, objects_of
from mpifed.experiment.traits import Trait
from mpifed.launch import memory
from mpifed.parallel.devices import visible_accelerators
from mpifed.parallel.thread_counts import on_threads
from mpifed.parallel.world import World
from mpifed.planning.forecast import forecast
from mpifed.planning.schedule_totals import add_up_schedule
from mpifed.randomness import streams_set_aside
from mpifed.rounds.assembly import set_up
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.user_code.references import lending

log = logging.getLogger(__name__)

_PRIVACY_KEYS = ("epsilon", "epsilon_basis", "delta", "noise_multiplier", "correlation")
"""Every plan has these keys, also without privacy."""


def make_plan(experiment: Experiment, ranks: int | None) -> dict[str, Any]:
    """Return what `mpifed plan --json` prints. With `ranks`, it also trains one rank's share of a few rounds."""
    cache_entries: dict[str, Path] = {}
    with lending(objects_of(experiment)), streams_set_aside(), on_threads(experiment.run.threads):
        plan = _plan_without_training(experiment, ranks or 1, cache_entries)
        plan["round"] = forecast(experiment, ranks, cache_entries) if ranks else None
    return plan


def _plan_without_training(experiment: Experiment, ranks: int, cache_entries: dict[str, Path]) -> dict[str, Any]:
    library_bytes = psutil.Process().memory_info().rss  # before the data and the model are loaded
    setup = set_up(experiment, World(), device="cpu", cache_entries=cache_entries)
    state = State.initial(setup)
    totals = add_up_schedule(setup, state)

    plan = totals.summary() | _reported_by_parts(setup, state, totals.rounds)
    goes_by_training = setup.experiment.has(Trait.CHOOSES_BY_TRAINING) or setup.runner.algorithm.needs_losses
    plan["is_estimate"] = goes_by_training or bool(experiment.stop.by_validation)
    plan["ranks"] = ranks
    on_gpu = _would_use_gpu(experiment.run.device)
    plan["memory"] = memory.estimate(Worker(setup, World()), totals.load(), ranks, on_gpu, library_bytes)

    if oversteps(experiment, setup.runner, plan["max_step_scale"] or 0):
        log.warning(f"At its largest, {step_scale_warning(plan['max_step_scale'])}")
    return plan


def _reported_by_parts(setup: Setup, state: State, rounds: int) -> dict[str, Any]:
    reported: dict[str, Any] = dict.fromkeys(_PRIVACY_KEYS)
    for part in setup.parts:
        reported |= part.plan_summary(rounds, state.server)
    return reported


def _would_use_gpu(device: str) -> bool:
    """A GPU that is asked for by name counts even if this node has none, since plans are made on login nodes."""
    if device == "auto":
        _, accelerators = visible_accelerators()
        return accelerators > 0
    return device != "cpu"
