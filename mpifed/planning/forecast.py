"""A round's time on many ranks, from one rank's share of it against a stand-in world."""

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
from mpifed.quiet import silenced
from mpifed.ragged import Array
from mpifed.rounds.worker import Worker

BYTES_A_SECOND, SECONDS_A_MESSAGE = 1e9, 20e-6
TRIAL_SECONDS = 5.0


class _Mark(NamedTuple):
    wall: float
    seconds: float
    train_seconds: float
    traffic: Traffic


def forecast(experiment: Experiment, ranks: int, entries: dict[str, Path]) -> dict[str, Any]:
    """The rank that it times has the most to train, and also keeps the trace, so no real one has more to do."""
    world, stop_requests, marks, evenness = StandInWorld(size=ranks), StopRequests(), list[_Mark](), list[float]()
    on_gpu = experiment.run.device != "cpu" and visible_accelerators()[1] > 0
    # CPU time is steadier on a busy login node, but it adds up threads and misses a GPU.
    is_serial = experiment.run.threads == 1 and not on_gpu
    whole_clock, own_clock = (time.process_time, time.thread_time) if is_serial else (time.perf_counter,) * 2
    trained = [0.0]

    class Busiest(Worker):
        """Training lies between its two methods."""

        def ranks_of(self, jobs: Array) -> Array:
            loads = np.bincount(found := super().ranks_of(jobs), self.costs(jobs), ranks)
            evenness.append(loads.mean() / loads.max() if loads.any() else 1)
            swapped = np.arange(ranks)
            swapped[0], swapped[loads.argmax()] = loads.argmax(), 0
            self._started = own_clock()
            return swapped[found]

        def wait_out_delays(self, jobs: Array, ranks: Array) -> None:
            trained[0] += own_clock() - self._started

    def mark(row: dict[str, float]) -> None:
        marks.append(_Mark(time.monotonic(), whole_clock(), trained[0], copy(world.traffic)))
        if marks[-1].wall - marks[0].wall > TRIAL_SECONDS:
            stop_requests.request("the end of the trial")

    with tempfile.TemporaryDirectory(prefix="mpifed-") as folder, np.errstate(all="ignore"), silenced():
        options = LaunchOptions(stop_requests, on_round=mark, entries=entries, worker=Busiest)
        outcome = execute(_for_a_trial(experiment), Path(folder), world, options)
    if len(marks) < 2:
        raise Failure(f"The trial for {option('--ranks')} ended too soon to be timed. {outcome.reason}")
    # The first round warms up.
    (first, last), rounds = (marks[0], marks[-1]), len(marks) - 1
    sent = {name: (count - vars(first.traffic)[name]) / rounds for name, count in vars(last.traffic).items()}
    compute, training = (last.seconds - first.seconds) / rounds, (last.train_seconds - first.train_seconds) / rounds
    network = sent["messages"] * SECONDS_A_MESSAGE + sent["bytes"] / BYTES_A_SECOND
    return {
        "device": "GPU" if on_gpu else "cpu",
        "seconds": compute + network,
        "compute_seconds": compute,
        "train_seconds": training,
        "network_seconds": network,
        "efficiency": float(training * np.mean(evenness[1:]) / (compute + network)),
        **sent,
    }


def _for_a_trial(experiment: Experiment) -> Experiment:
    """Without what needs the other ranks' real results."""
    changes: dict[str, dict[str, Any]] = {
        "model": {"metrics": {}},
        "run": {
            "device": "auto" if experiment.run.device != "cpu" else "cpu",
            "tensorboard": False,
            "cuda_aware": False,
        },
    }
    sections = {name: getattr(experiment, name).model_copy(update=keys) for name, keys in changes.items()}
    return Experiment(**dict(experiment) | sections | {"stop": {}, "rounds": max(experiment.rounds, 2)})
