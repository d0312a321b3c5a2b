"""What every rank repeats to plan the `buffered` round of 1,024 ranks, in bulk and event by event.

python benchmarks/schedules.py
"""

import math
import time
from unittest.mock import patch

import numpy as np

import mpifed
from mpifed.launch.allocator import reuse_freed_memory
from mpifed.schedule import pool
from mpifed.schedule.factory import Devices, make_schedule, planned_rounds
from mpifed.schedule.work.rule import Costs

BUFFER = 10 * 1024
CLIENTS = 4 * BUFFER
ROUNDS = 12


def rounds_of(clock):
    cohort = {"kind": "buffered", "concurrency": 2 * BUFFER, "buffer": BUFFER}
    experiment = mpifed.Experiment(cohort=cohort, clock=clock, work={"epochs": 4})
    samples = np.full(CLIENTS, 150)
    devices = Devices.read(experiment, CLIENTS)
    return planned_rounds(make_schedule(experiment, samples, samples / samples.sum(), Costs(1, 1, 1), devices), ROUNDS)


def timed(rounds):
    start = time.process_time()
    plan = next(rounds)
    return time.process_time() - start, plan.jobs.tobytes()


def compare(name, clock):
    in_bulk = rounds_of(clock)
    by_event = rounds_of(clock)
    seconds = []
    for _ in range(ROUNDS):
        fast, jobs = timed(in_bulk)
        with patch.object(pool, "_LEAST_JOBS_IN_BULK", math.inf):
            slow, same_jobs = timed(by_event)
        assert jobs == same_jobs
        seconds.append([fast, slow])
    fast, slow = np.median(seconds, axis=0) / BUFFER * 1e6
    print(f"{name}: {fast:.2f} microseconds an update in bulk, {slow:.2f} event by event ({slow / fast:.1f}x)")


reuse_freed_memory()
speeds = {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.5}}
compare("lognormal speeds", speeds)
compare("with jitter and dropouts", speeds | {"jitter": 0.3, "dropout": 0.1})
compare("equal speeds", {})
