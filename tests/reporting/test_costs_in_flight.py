"""A report counts what the jobs in flight have spent, which has no row in /updates yet."""

import numpy as np
import pytest

import mpifed

MODEL_BYTES = 4 * 610
SECOND_A_MODEL = 8e-6 * MODEL_BYTES
"""The rate in Mbps at which a transfer takes one second."""
ONE_FAST_ONE_SLOW = {
    "rounds": 2,
    "data": {"clients": 2},
    "algorithm": {"kind": "fedavg"},
    "work": {"kind": "steps", "steps": 1},
    "clock": {
        "step_seconds": [1, 100],
        "uplink_mbps": SECOND_A_MODEL,
        "downlink_mbps": SECOND_A_MODEL,
        "compute_watts": 10,
        "radio_watts": 1,
    },
}


def test_a_job_that_never_ends_still_costs():
    cohort = {"kind": "buffered", "concurrency": 2, "buffer": 1}
    mpifed.run(ONE_FAST_ONE_SLOW | {"cohort": cohort}, out="run")
    (row,) = mpifed.report("run", columns=["bytes", "energy"]).itertuples()
    # By 6 s the fast client has done two jobs. The slow one has downloaded for 1 s and computed for 5.
    assert row.bytes == 5 * MODEL_BYTES
    assert row.energy == pytest.approx(2 * (1 + 10 + 1) + (1 + 5 * 10))


@pytest.mark.parametrize(
    "schedule",
    [
        {"cohort": {"kind": "buffered", "concurrency": 6, "buffer": 2}},
        {"cohort": {"kind": "periodic", "concurrency": 6, "seconds": 7}},
        {"cohort": {"kind": "compass", "min_steps": 1, "max_steps": 5, "deadline_factor": 1.01}},
    ],
    ids=lambda schedule: schedule["cohort"]["kind"],
)
def test_costs_in_flight_are_those_of_the_rows_that_follow(schedule):
    speeds = {"step_seconds": {"kind": "uniform", "low": 1, "high": 4}, "jitter": 0.5, "dropout": 0.2}
    experiment = {"rounds": 120, "data": {"clients": 8}, "clock": ONE_FAST_ONE_SLOW["clock"] | speeds}
    if schedule["cohort"]["kind"] != "compass":
        experiment["work"] = {"kind": "steps", "steps": 3}
    trace = mpifed.run(experiment | schedule, out="run")

    for row in trace.rounds[1:40].itertuples():
        traffic = joules = 0
        for job in trace.updates[trace.updates["round"] > row.round].itertuples():
            spent = row.sim_time - job.start_time
            if spent < 1e-9:
                continue
            whole = job.compute_seconds + job.link_seconds
            computing = np.clip(spent - job.download_seconds, 0, job.compute_seconds)
            joules += 10 * computing + 1 * (min(spent, whole) - computing)
            traffic += job.bytes_down + job.bytes_up * (spent > whole - 1e-9)
        assert (row.bytes_in_flight, row.joules_in_flight) == pytest.approx((traffic, joules), abs=1e-6)
    assert trace.rounds.joules_in_flight.max() > 0


def test_an_upload_that_may_yet_be_too_stale_never_makes_the_traffic_fall():
    cohort = {"kind": "buffered", "concurrency": 6, "buffer": 1, "max_staleness": 2}
    experiment = {"rounds": 12, "data": {"clients": 8}, "work": {"kind": "steps", "steps": 2}, "cohort": cohort}
    trace = mpifed.run(experiment, out="run")
    rounds = trace.rounds.set_index("round")[1:]
    ended = trace.updates.groupby("round")[["bytes_up", "bytes_down"]].sum().sum(axis=1).cumsum()
    traffic = ended + rounds.bytes_in_flight
    assert traffic.is_monotonic_increasing and rounds.bytes_in_flight.max() > 0
