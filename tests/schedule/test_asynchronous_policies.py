"""Buffered, periodic and compass rounds, against APPFL's record and against plain event loops."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from event_loops import OPTIMA, PlainServer
from helpers import assert_same_bits, datasets, layered
from users_policies import policy

import mpifed
from mpifed import BadInput
from mpifed.schedule import bulk_pool, pool
from mpifed.schedule.factory import Devices, make_schedule, planned_rounds
from mpifed.schedule.work.rule import Costs
from mpifed.uploads.privacy.schedule_accountant import gaussian_epsilon

RECORDED = json.loads(Path(__file__).with_name("appfl_compass.json").read_text())
POINTS = {
    "data": {"kind": "quadratic", "optima": [[optimum] for optimum in OPTIMA]},
    "algorithm": {"kind": "fedavg"},
    "local": {"lr": 0.01},
    "server": {"lr": 0.9},
    "clock": {"step_seconds": RECORDED["step_seconds"]},
    "run": {"dtype": "float64", "device": "cpu", "engine": "stacked", "eval_every": 0},
}
STEPS = {"work": {"kind": "steps", "steps": [3, 1, 2, 5, 2]}}
ROUGH = {
    "rounds": 30,
    "clock": {"step_seconds": [1.5, 1.1, 8.5, 1.9, 4.7], "jitter": 0.4, "dropout": 0.15, "latency_seconds": 0.3},
}
COMPASS = {"cohort": {"kind": "compass"}}
SHORT_COMPASS = {"rounds": 50, "cohort": {"kind": "compass", "min_steps": 2, "max_steps": 10}}
PERIODIC = {"cohort": {"kind": "periodic", "concurrency": 5, "seconds": 3.0}}
BUFFERED = {"cohort": {"kind": "buffered", "concurrency": 5, "buffer": 2}}
STRICT = {"cohort": {"hinge": {"slope": 2.0, "after": 1}, "max_staleness": 3}, "algorithm": {"kind": "fednova"}}
STAYS = [[(7 * client + 90 * day, 7 * client + 90 * day + 70) for day in range(20)] for client in range(5)]


def online(stays):
    rows = [f"{client},{start},{end}\n" for client, own in enumerate(stays) for start, end in own]
    Path("online.csv").write_text("client,start,end\n" + "".join(rows))
    return {"clock": {"availability": "online.csv"}}


def model_of(result):
    (values,) = result.model.values()
    return values.item()


def used_jobs(result):
    return result.updates.query("status == 0")


def test_fedcompass_does_what_appfl_did(run):
    result = run(POINTS, COMPASS, {"rounds": len(RECORDED["steps"]), "run": {"eval_every": 1}})
    times, models, members = zip(*RECORDED["steps"], strict=True)
    expected = []
    for number, pairs in enumerate(members, 1):
        for job, staleness in pairs:
            start, client, steps = RECORDED["jobs"][job]
            expected.append([number, client, start, steps, staleness])
    jobs = result.updates[["round", "client", "start_time", "steps", "staleness"]]
    np.testing.assert_allclose(jobs, sorted(expected), 0, 1e-9)
    np.testing.assert_allclose(result.rounds.sim_time[1:], times, 0, 1e-9)
    np.testing.assert_allclose(result.rounds.distance[1:], np.mean(OPTIMA) - np.array(models), 0, 1e-9)
    assert model_of(result) == pytest.approx(models[-1], abs=1e-9)

    longer = run(POINTS, COMPASS, {"rounds": 17}, out=result.folder).updates
    started = longer[["start_time", "client", "steps"]].round(9)
    assert set(map(tuple, RECORDED["jobs"])) <= set(started.itertuples(index=False, name=None))


@pytest.mark.parametrize("is_strict", [False, True], ids=["fedavg", "fednova with a hinge and a limit"])
@pytest.mark.parametrize("kind", ["buffered", "periodic", "compass"])
def test_a_schedule_matches_its_plain_event_loop_and_its_plan(run, kind, is_strict):
    cohort = {"buffered": BUFFERED | STEPS, "periodic": PERIODIC | STEPS, "compass": SHORT_COMPASS}[kind]
    layers = (POINTS, ROUGH, cohort, online(STAYS), STRICT if is_strict else {})
    result = run(*layers)
    plain = PlainServer(layered(*layers).model_dump(), STAYS)
    plain.run_compass() if kind == "compass" else plain.run_pool()

    used = used_jobs(result)
    np.testing.assert_allclose(used[["round", "client", "start_time", "steps"]], plain.rows, 0, 1e-8)
    np.testing.assert_allclose(result.rounds.sim_time[1:], [time for time, _ in plain.models], 0, 1e-8)
    assert model_of(result) == pytest.approx(plain.x, abs=1e-8)

    late = result.updates.query("status == 1")
    assert bool(len(late)) == is_strict and (late.staleness > 3).all()
    assert (result.updates.status == 2).any() and used.duplicated(["round", "client"]).any()
    assert (result.rounds.participants[1:] == 0).any() == (kind == "periodic")
    assert bool(plain.late_for_group) == (kind == "compass")

    plan = mpifed.plan(layered(*layers))
    assert (plan["total_steps"], plan["sim_time"]) == (used.steps.sum(), result.rounds.sim_time.iloc[-1])
    assert plan["late_share"] == len(late) / len(result.updates) and not plan["is_estimate"]


def test_fedcompass_resumed_with_held_updates_equals_its_copy_as_a_users_policy(run):
    args = {"min_steps": 2, "max_steps": 10, "speed_momentum": 0.9, "deadline_factor": 1.5}
    held = 0
    for rounds in (10, 15, 20, 30):
        built_in = run(POINTS, SHORT_COMPASS, ROUGH, {"rounds": rounds}, out="resumed")
        held += len(datasets("resumed/checkpoint.h5", "history")["held.places"]) * (rounds < 30)
    assert held
    assert_same_bits(built_in.folder, run(POINTS, ROUGH, {"cohort": policy("CopiedCompass") | {"args": args}}).folder)


def test_a_client_is_idle_while_it_waits_for_its_group(run):
    updates = run(POINTS, COMPASS, {"rounds": 4}).updates
    assert updates.idle_seconds.tolist() == pytest.approx([0, 0, 0, 21.6 - (15.47 + 39 * 0.1547), 0])


def test_an_update_at_the_deadline_is_in_time_and_its_client_gets_the_new_model(run):
    """Tenths add up to a little less than 0.8, and later to a little more than its multiples."""
    tenths = {"rounds": 3, "clock": {"step_seconds": 0.1}, "work": {"kind": "steps", "steps": 1}}
    updates = run(POINTS, PERIODIC, tenths, {"cohort": {"seconds": 0.8}}).updates
    assert updates["round"].value_counts().tolist() == [40, 40, 40] and not updates.staleness.any()


def test_privacy_counts_a_clients_updates_of_one_round_together_and_noises_empty_rounds(run):
    private = {"privacy": {"clip_norm": 0.1, "noise_multiplier": 5.0}, "run": {"eval_every": 1}}
    result = run(POINTS, ROUGH, PERIODIC, STEPS, online(STAYS), private)
    used = used_jobs(result)
    counts = ((1.0 + used.staleness) ** -0.5).groupby([used.client, used["round"]]).sum()
    sensitivity = math.sqrt((counts**2).groupby("client").sum().max())
    assert counts.max() > 1 and (result.rounds.participants[1:] == 0).any()
    assert result.rounds.epsilon.iloc[-1] == pytest.approx(gaussian_epsilon(sensitivity / 5, 1e-5))
    assert result.rounds.distance.is_unique


@pytest.mark.parametrize("seed", range(12))
def test_planning_in_bulk_changes_no_bit(monkeypatch, seed):
    random = np.random.RandomState(seed)
    clients = 60
    concurrency = [20, 45, 60][seed % 3]
    closing = {"kind": "periodic", "seconds": 0.6} if seed % 4 == 0 else {"kind": "buffered", "buffer": 17}
    experiment = mpifed.Experiment(
        cohort=closing | {"concurrency": concurrency, "max_staleness": 2},
        clock={"step_seconds": (random.randint(1, 9, clients) / 10).tolist(), "jitter": seed % 2 / 2, "dropout": 0.2},
    )
    samples = np.ones(clients, int)
    schedule = make_schedule(experiment, samples, samples / clients, Costs(1, 8, 8), Devices.read(experiment, clients))

    def planned():
        return [
            (plan.end.time, plan.jobs.tolist(), plan.end.in_flight.tolist()) for plan in planned_rounds(schedule, 4)
        ]

    event_by_event = planned()
    monkeypatch.setattr(pool, "_LEAST_JOBS_IN_BULK", 0)
    monkeypatch.setattr(pool, "_event_by_event", None)
    monkeypatch.setattr(bulk_pool, "_LEAST_MEAN_STRETCH", 0)
    assert planned() == event_by_event


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        ((COMPASS, STEPS), r"sets the steps\. Remove \[work\]"),
        ((COMPASS, {"cohort": {"min_steps": 101}}), "more than cohort.max_steps"),
        ((COMPASS, {"cohort": {"min_separation": 1}}), "Remove cohort.min_separation"),
        ((COMPASS, {"aggregator": {"kind": "median"}}), "keeps the sample weights"),
        ((COMPASS, {"clock": {"dropout": 0.999999}}), "in a row dropped out"),
        ((PERIODIC, STEPS, {"cohort": {"seconds": 0.05, "max_staleness": 1}}), "would be too stale"),
        ((PERIODIC, STEPS, {"clock": {"dropout": 0.999999}, "cohort": {"seconds": 0.1}}), "5 rounds.* would drop out"),
        ((PERIODIC, STEPS, {"cohort": {"seconds": 1e9}}), "Lower cohort.seconds"),
    ],
)
def test_a_schedule_without_meaning_or_progress_says_why(run, monkeypatch, layers, reason):
    monkeypatch.setattr("mpifed.schedule.asynchronous._MAX_DROPS_IN_A_ROW", 50)
    monkeypatch.setattr("mpifed.schedule.pool_rules._MOST_JOBS_BESIDES", 0)
    with pytest.raises(BadInput, match=reason):
        run(POINTS, {"rounds": 5}, *layers, out="refused")
    assert not Path("refused").exists()


@pytest.mark.parametrize("cohort", [COMPASS, PERIODIC], ids=["compass", "periodic"])
def test_a_schedule_says_when_its_clients_have_left_for_good(run, cohort):
    with pytest.raises(BadInput, match="ever be online again"):
        run(POINTS, cohort, online([[(0, 20)]] * 5), {"rounds": 50})
