"""What holds for every schedule."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, layered, words
from hypothesis import given
from hypothesis import strategies as st

from mpifed.cli.main import main
from mpifed.experiment.clock import Clock
from mpifed.schedule.devices.drawing import draw_speeds
from mpifed.schedule.factory import Devices, make_schedule, planned_rounds
from mpifed.schedule.jobs import durations
from mpifed.schedule.work.rule import Costs

SAMPLES = np.array([5, 40, 0, 17, 90, 33, 1, 64])
CLOCKS = st.fixed_dictionaries(
    {
        "step_seconds": st.sampled_from([0.1, 1.0, {"kind": "uniform", "low": 0.1, "high": 3.0}]),
        "jitter": st.sampled_from([0.0, 0.5]),
        "dropout": st.sampled_from([0.0, 0.4]),
        "latency_seconds": st.sampled_from([0.0, {"kind": "exponential", "mean": 0.3}]),
    }
)
COUNTED = st.sampled_from(
    [{"epochs": 1}, {"kind": "steps", "steps": 3}, {"kind": "steps", "steps": {"low": 1, "high": 4}}]
)
TIMED = st.sampled_from([{"kind": kind, "seconds": 4.0} for kind in ("deadline", "slowest", "scaled_batch")])
SYNCHRONOUS = st.sampled_from(
    [{}, {"kind": "uniform", "size": 3}, {"kind": "uniform", "size": 5, "keep": 2}, {"kind": "weighted", "size": 4}]
)
BUFFERED = st.integers(1, 7).flatmap(
    lambda most: st.fixed_dictionaries(
        {"kind": st.just("buffered"), "concurrency": st.just(most), "buffer": st.integers(1, most)}
    )
)
POLICIES = st.tuples(SYNCHRONOUS, COUNTED | TIMED) | st.tuples(BUFFERED, COUNTED)
STAYS = st.none() | st.lists(st.tuples(st.integers(0, 9), st.integers(20, 30)), min_size=8, max_size=8)


@given(POLICIES, CLOCKS, STAYS, st.integers(0, 99))
def test_time_goes_on_and_a_client_has_one_job_at_a_time_while_online(policy, clock, stays, seed):
    cohort, work = policy
    if stays:
        Path("online.csv").write_text(
            "client,start,end,period\n"
            + "".join(f"{client},{start},{end},40\n" for client, (start, end) in enumerate(stays))
        )
        clock = clock | {"availability": "online.csv"}
    experiment = layered({"seed": seed, "cohort": cohort, "work": work, "clock": clock})
    devices = Devices.read(experiment, len(SAMPLES))
    schedule = make_schedule(experiment, SAMPLES, SAMPLES / SAMPLES.sum(), Costs(1, 100, 100), devices)
    plans = list(planned_rounds(schedule, 16))

    times = [0, *(plan.end.time for plan in plans)]
    assert times == sorted(times) and times[-1] > times[8] > 0, "time goes on, also when all times are equal"
    jobs = np.concatenate([plan.jobs for plan in plans])
    assert 2 not in jobs["client"], "a client without samples is never asked"
    for client in range(len(SAMPLES)):
        own = np.sort(jobs[jobs["client"] == client], order="start_time")
        assert all(one["start_time"] + durations(one) <= other["start_time"] + 1e-9 for one, other in pairwise(own))
    for plan in plans:
        assert (plan.jobs["start_time"] + durations(plan.jobs) <= plan.end.time + 1e-9).all()
        assert (durations(plan.used) <= work.get("seconds", np.inf) + 1e-9).all()
        assert (plan.used["steps"] > 0).all()
        if not stays:
            continue
        for job in plan.used:
            start = (job["start_time"] + 1e-9) % 40
            first, last = stays[job["client"]]
            assert first <= start and start + durations(job) <= last + 1e-6, "it was online throughout"


@pytest.mark.parametrize(
    ("distribution", "quartiles"),
    [
        ({"kind": "lognormal", "median": 2.0, "sigma": 0.5}, 2 * np.exp(0.5 * np.array([-0.67449, 0, 0.67449]))),
        ({"kind": "uniform", "low": 1.0, "high": 5.0}, [2, 3, 4]),
        ({"kind": "exponential", "mean": 2.0, "shift": 1.0}, 1 - 2 * np.log([0.75, 0.5, 0.25])),
        ({"kind": "pareto", "scale": 3.0, "shape": 2.0}, 3 / np.sqrt([0.75, 0.5, 0.25])),
    ],
)
def test_distributions(distribution, quartiles):
    drawn = draw_speeds(Clock(step_seconds=distribution), 100_000, seed=0).step_seconds
    np.testing.assert_allclose(np.quantile(drawn, [0.25, 0.5, 0.75]), quartiles, rtol=0.01)


ROUGH = {
    "rounds": 8,
    "clock": {
        "step_seconds": {"kind": "lognormal", "median": 1, "sigma": 1},
        "jitter": 0.3,
        "dropout": 0.2,
        "uplink_mbps": 0.1,
    },
}
COHORTS = [
    {"cohort": {"kind": "uniform", "size": 4, "keep": 3}, "work": {"kind": "deadline", "seconds": 5}},
    {"cohort": {"kind": "buffered", "concurrency": 4, "buffer": 2}},
]


@pytest.mark.parametrize("cohort", COHORTS)
def test_the_schedule_does_not_depend_on_what_is_learned(run, cohort):
    other = {"algorithm": {"kind": "fedprox"}, "local": {"lr": 0.3, "mu": 0.1}}
    one, two = (run(SMALL, ROUGH, cohort, layer).updates for layer in ({}, other))
    columns = ["round", "client", "status", "steps", "start_time", "compute_seconds", "staleness"]
    assert one[columns].equals(two[columns]) and not one.loss.equals(two.loss)


@pytest.mark.parametrize("cohort", COHORTS)
def test_plan_agrees_with_the_run(run, capsys, cohort):
    layers = (SMALL, ROUGH, cohort, {"algorithm": {"kind": "fedavg"}, "local": {"momentum": 0.5}})
    assert main(["plan", *words(*layers), "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    trace = run(*layers)
    updates = trace.updates
    samples = trace.clients.samples
    influence = np.bincount(updates.client, updates.coefficient * updates.normalizer, len(samples))
    expected = {
        "sim_time": trace.rounds.sim_time.iloc[-1],
        "total_steps": updates.steps[updates.status == 0].sum(),
        "mean_chi2": trace.rounds.chi2.mean(),
        "mean_slowdown": trace.rounds.slowdown.mean(),
        "weight_gap": np.abs(samples / samples.sum() - influence / influence.sum()).sum() / 2,
        "late_share": (updates.status == 1).mean(),
        "dropped_share": (updates.status == 2).mean(),
        "bytes_up": updates.bytes_up.sum(),
        "bytes_down": updates.bytes_down.sum(),
    }
    assert {name: plan[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("command", ["plan", "run"])
def test_a_large_step_scale_is_warned_of(capsys, command):
    settings = [command, "rounds=1", "data.kind=quadratic", "data.optima=[[0],[1]]", "work.kind=steps"]
    flags = ["--overwrite"] if command == "run" else []
    for steps, warns in (("[1,50]", True), ("[1,2]", False)):
        main([*settings, f"work.steps={steps}", *flags])
        assert ('"harmonic"' in capsys.readouterr().err) == warns
