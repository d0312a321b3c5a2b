"""A round's real time on many ranks, from a trial in which one rank does its share against a stand-in for the rest."""

import tempfile
import time
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpifed.errors import Failure
from mpifed.experiment.schema import Experiment
from mpifed.front_end import option
from mpifed.launch.execution import execute
from mpifed.launch.options import LaunchOptions
from mpifed.launch.stop_requests import StopRequests
from mpifed.parallel.devices import visible_accelerators
from mpifed.parallel.stand_in import StandInWorld, Traffic
from mpifed.parallel.stop_broadcast import StopBroadcast
from mpifed.parallel.world import World
from mpifed.planning.busiest_worker import BusiestWorker, Effort
from mpifed.quiet import silenced
from mpifed.rounds.setup import Setup
from mpifed.rounds.worker import Worker

TRIAL_SECONDS = 5.0
# The network that a forecast assumes.
BYTES_A_SECOND = 1e9
SECONDS_A_MESSAGE = 20e-6


def forecast(experiment: Experiment, ranks: int, cache_entries: dict[str, Path]) -> dict[str, Any]:
    """Return the `round` entry of a plan.

    The rank that is timed has the most to train, and also keeps the trace, so no real one has more to do.
    """
    on_gpu = experiment.run.device != "cpu" and visible_accelerators()[1] > 0
    # CPU time is steadier on a busy login node, but it adds up threads and misses a GPU.
    trial = _TimingTrial(ranks, uses_cpu_time=experiment.run.threads == 1 and not on_gpu)
    options = LaunchOptions(
        trial.stop_requests,
        on_round=trial.end_round,
        cache_entries=cache_entries,
        make_worker=trial.make_worker,
    )
    with tempfile.TemporaryDirectory(prefix="mpifed-") as folder, np.errstate(all="ignore"), silenced():
        outcome = execute(_for_a_trial(experiment), Path(folder), trial.world, options)
    if len(trial.readings) < 2:
        raise Failure(f"The trial for {option('--ranks')} ended too soon to be timed. {outcome.reason}")
    return {"device": "GPU" if on_gpu else "cpu", **trial.mean_round()}


class _Reading(NamedTuple):
    """A trial's running totals at the end of a round."""

    wall_seconds: float
    compute_seconds: float
    effort: Effort
    traffic: Traffic


class _TimingTrial:
    """Takes a reading after each round, and stops the run after `TRIAL_SECONDS`."""

    def __init__(self, ranks: int, uses_cpu_time: bool) -> None:
        self.world = StandInWorld(size=ranks)
        self.stop_requests = StopRequests()
        self.readings: list[_Reading] = []
        # The time of training leaves out the thread that writes the trace.
        self._train_clock = time.thread_time if uses_cpu_time else time.perf_counter
        self._compute_clock = time.process_time if uses_cpu_time else time.perf_counter

    def make_worker(self, setup: Setup, world: World, stop_broadcast: StopBroadcast) -> Worker:
        self._worker = BusiestWorker(self._train_clock, setup, world, stop_broadcast)
        return self._worker

    def end_round(self, row: dict[str, float]) -> None:
        reading = _Reading(time.monotonic(), self._compute_clock(), self._worker.end_round(), copy(self.world.traffic))
        self.readings.append(reading)
        if reading.wall_seconds - self.readings[0].wall_seconds > TRIAL_SECONDS:
            self.stop_requests.request("the end of the trial")

    def mean_round(self) -> dict[str, float]:
        """Return a round's mean times and traffic. The first round only warms up, and is left out."""
        first = self.readings[0]
        last = self.readings[-1]
        rounds = len(self.readings) - 1
        effort = last.effort.since(first.effort)
        sent = {name: (count - vars(first.traffic)[name]) / rounds for name, count in vars(last.traffic).items()}
        network = sent["messages"] * SECONDS_A_MESSAGE + sent["bytes"] / BYTES_A_SECOND

        # Jobs that are trained ahead need not be those of the timed rounds. So the rounds' own are priced.
        sample = effort if effort.placed_load else last.effort
        load_price = sample.train_seconds / sample.placed_load if sample.placed_load else 0.0
        training = load_price * (effort.used_load + effort.wasted_load) / rounds
        balance = sample.placed_load / sample.busiest_load if sample.busiest_load else 1.0
        useful = load_price * balance * effort.used_load / rounds

        handing_price = last.effort.handing_seconds / max(last.effort.handed_in, 1)
        rest = last.compute_seconds - first.compute_seconds - effort.train_seconds - effort.counting_seconds
        compute = training + (rest + handing_price * effort.awaited) / rounds
        return {
            "seconds": compute + network,
            "compute_seconds": compute,
            "train_seconds": training,
            "network_seconds": network,
            "efficiency": useful / (compute + network),
            **sent,
        }


def _for_a_trial(experiment: Experiment) -> Experiment:
    """Return the experiment without what needs the other ranks' real results, and with at least two rounds."""
    device = "cpu" if experiment.run.device == "cpu" else "auto"
    changes: dict[str, Any] = {
        "rounds": max(experiment.rounds, 2),
        "model": experiment.model.model_copy(update={"metrics": {}}),
        "run": experiment.run.model_copy(update={"device": device, "tensorboard": False, "cuda_aware": False}),
        "stop": {},
    }
    return Experiment(**dict(experiment) | changes)
