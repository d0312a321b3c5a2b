"""Small schedules worked out by hand, against the trace of a real run."""

from pathlib import Path

import numpy as np
import pytest

from mpifed import Algorithm, BadInput

THREE = {
    "rounds": 2,
    "data": {"kind": "quadratic", "clients": 3, "dimension": 125},
    "clock": {"step_seconds": [1.0, 2.0, 5.0]},
    "work": {"kind": "steps", "steps": 2},
    "run": {"dtype": "float64"},
}


def first_round(result, *columns):
    return [result.updates.loc[result.updates["round"] == 1, column].tolist() for column in columns]


def timed(kind, seconds, **more):
    return {"work": {"kind": kind, "seconds": seconds, **more}}


def online(text):
    Path("online.csv").write_text(text)
    return {"clock": {"availability": "online.csv"}}


def test_a_round_lasts_until_the_slowest_arrives(run):
    result = run(THREE)
    assert result.rounds.sim_time.tolist() == [0, 10, 20]
    assert first_round(result, "compute_seconds", "idle_seconds") == [[2, 4, 10], [8, 6, 0]]
    assert result.updates.start_time.tolist() == [0, 0, 0, 10, 10, 10]


def test_epochs_keep_the_short_last_batch(run):
    np.savez("data.npz", x=np.zeros((18, 2)), y=np.arange(18) % 2, client=np.repeat([0, 1, 2], [3, 5, 10]))
    result = run(
        {
            "rounds": 1,
            "data": {"kind": "npz", "path": "data.npz"},
            "local": {"batch_size": 4},
            "work": {"epochs": [2, 2, 3]},
        }
    )
    assert first_round(result, "steps", "normalizer") == [[2, 4, 9], [2, 4, 9]]


def test_ranges_include_both_ends(run):
    assert set(run(THREE, {"rounds": 20, "work": {"steps": {"low": 2, "high": 4}}}).updates.steps) == {2, 3, 4}


def test_deadline(run):
    result = run(THREE, timed("deadline", 4.5))
    assert first_round(result, "steps", "status", "weight") == [[4, 2, 0], [0, 0, 1], [0.5, 0.5, 0]]
    assert result.rounds.sim_time.tolist() == [0, 4.5, 9]
    assert first_round(run(THREE, timed("deadline", 10, max_steps=4)), "steps") == [[4, 4, 2]]
    assert first_round(run(THREE, timed("deadline", 0.3), {"clock": {"step_seconds": 0.1}}), "steps") == [[3, 3, 3]]


def test_a_deadline_charges_for_a_fraction_of_an_extra_step_exactly(run):
    class Warming(Algorithm):
        extra_steps = 0.5

    result = run(THREE, timed("deadline", 5.6), algorithm=Warming())
    assert first_round(result, "steps", "status", "compute_seconds") == [[5, 2, 0], [0, 0, 1], [5.5, 5, 0]]


def test_slowest_and_scaled_batch(run):
    assert first_round(run(THREE, timed("slowest", 4.5)), "steps", "compute_seconds") == [[2, 2, 0], [2, 4, 0]]
    scaled = run(THREE, timed("scaled_batch", 10))
    assert first_round(scaled, "steps", "batch_size", "compute_seconds") == [[2, 2, 2], [160, 80, 32], [10, 10, 10]]


def test_links(run):
    links = {"clock": {"downlink_mbps": 0.008, "uplink_mbps": [0.004, 0.008, 0.016], "latency_seconds": 0.25}}
    result = run(THREE, links)
    assert first_round(result, "link_seconds", "bytes_up", "bytes_down") == [[3.5, 2.5, 2], [1000] * 3, [1000] * 3]
    assert result.rounds.sim_time[1] == 12
    assert first_round(run(THREE, links, timed("deadline", 6.5)), "steps", "bytes_up") == [[3, 2, 0], [1000, 1000, 0]]
    assert first_round(run(THREE, links, {"algorithm": {"kind": "scaffold"}}), "bytes_up") == [[2000] * 3]


@pytest.mark.parametrize(
    ("algorithm", "gradients"),
    [
        ({"kind": "pfedme", "lam": 1, "inner_lr": 0.1}, 5),
        ({"kind": "perfedavg", "inner_lr": 0.1}, 2),
        ({"kind": "perfedavg", "inner_lr": 0.1, "hessian_free": True}, 4),
    ],
)
def test_a_step_costs_all_its_gradients(run, algorithm, gradients):
    result = run({"rounds": 1, "data": {"clients": 3}, "algorithm": algorithm}, timed("deadline", 20))
    assert set(result.updates.steps) == {20 // gradients}


def test_keep_uses_the_first_arrivals(run):
    result = run(THREE, {"cohort": {"kind": "uniform", "size": 3, "keep": 2}})
    assert first_round(result, "status", "compute_seconds") == [[0, 0, 1], [2, 4, 4]]
    assert result.rounds.sim_time.tolist() == [0, 4, 8]


@pytest.mark.parametrize(
    "text", ["step_seconds,uplink_mbps\n3,0.008\n1,0.004\n", "client,step_seconds,uplink_mbps\n1,1,0.004\n0,3,0.008\n"]
)
def test_devices_repeat_over_the_clients(run, text):
    Path("devices.csv").write_text(text)
    result = run(THREE, {"clock": {"step_seconds": 1.0, "devices": "devices.csv"}})
    assert first_round(result, "compute_seconds", "link_seconds") == [[6, 2, 6], [1, 2, 1]]


def test_availability(run):
    """Clients 1 and 0 leave in mid-round, client 2 comes later, and from 4 s to 50 s nobody is there."""
    result = run(THREE, {"rounds": 5}, online("client,start,end,period\n0,0,4,100\n1,0,3,\n2,50,60,\n"))
    jobs = result.updates[["round", "client", "status", "start_time", "compute_seconds"]].to_numpy().tolist()
    assert jobs == [
        [1, 0, 0, 0, 2],
        [1, 1, 2, 0, 3],
        [2, 0, 2, 3, 1],
        [3, 2, 0, 50, 10],
        [4, 0, 0, 100, 2],
        [5, 0, 0, 102, 2],
    ]


def test_a_round_without_updates_moves_only_the_clock(run):
    settings = {"rounds": 3, "server": {"momentum": 0.9}, "algorithm": {"kind": "fedavg"}}
    rounds = run(THREE, settings, online("client,start,end,period\n0,0,3,10\n")).rounds
    assert rounds.participants.tolist() == [0, 1, 0, 1] and rounds.sim_time.tolist() == [0, 2, 3, 12]
    assert rounds.distance[2] == rounds.distance[1] != rounds.distance[3]


def test_dropout(run):
    updates = run(THREE, timed("deadline", 10), {"rounds": 200, "clock": {"dropout": 0.3}}).updates
    dropped = updates[updates.status == 2]
    assert len(dropped) / len(updates) == pytest.approx(0.3, abs=0.06)
    assert dropped.compute_seconds.mean() == pytest.approx(5, abs=0.7)
    assert not dropped[["weight", "coefficient", "bytes_up"]].any(axis=None)


def test_buffered(run):
    """Jobs last 2, 4 and 10 s. At 4 s client 0 closes a buffer, and client 1 opens the next."""
    cohort = {"kind": "buffered", "concurrency": 3, "buffer": 2}
    result = run(THREE, {"rounds": 4, "algorithm": {"kind": "fedavg"}, "cohort": cohort})
    assert result.rounds.sim_time.tolist() == [0, 4, 6, 8, 10]
    jobs = result.updates[["round", "client", "start_time", "staleness"]].to_numpy().tolist()
    assert jobs == [
        [1, 0, 0, 0],
        [1, 0, 2, 0],
        [2, 0, 4, 0],
        [2, 1, 0, 1],
        [3, 0, 6, 0],
        [3, 1, 4, 1],
        [4, 0, 8, 0],
        [4, 2, 0, 3],
    ]
    assert result.updates.coefficient.tolist() == pytest.approx(0.5 / np.sqrt(1 + result.updates.staleness))


def test_real_time_is_waited_out_and_changes_nothing(run):
    waited = run(THREE, {"clock": {"real_time": 0.01}})
    plain = run(THREE)
    assert (waited.timings.train_seconds >= 0.1).all()
    assert waited.updates.equals(plain.updates) and waited.rounds.equals(plain.rounds)


@pytest.mark.parametrize(
    ("settings", "rows", "reason"),
    [
        (timed("deadline", 0.5), None, "No client can meet the deadline"),
        ({"cohort": {"kind": "buffered", "concurrency": 2, "buffer": 3}}, None, "more than cohort.concurrency"),
        ({"cohort": {"kind": "uniform", "size": 4}}, None, "only 3 clients"),
        ({"clock": {"step_seconds": [1.0]}}, None, "1 values for 3 clients"),
        ({}, "0,5,5,", "nobody is ever online"),
        ({}, "0,0,9,\n1,soon,9,", "line 3: start is 'soon'"),
        ({}, "3,0,9,", "line 2: client should be one of 0 to 2"),
        ({"rounds": 9}, "0,0,4,", "ever be online again"),
        ({"cohort": {"kind": "buffered", "concurrency": 1, "buffer": 1}}, "0,0,1,5", "never fills"),
    ],
)
def test_impossible_schedules_are_refused_before_training(run, monkeypatch, settings, rows, reason):
    monkeypatch.setattr("mpifed.schedule.asynchronous._MAX_DROPS_IN_A_ROW", 100)
    with pytest.raises(BadInput, match=reason):
        run(THREE, settings, online(f"client,start,end,period\n{rows}") if rows else {}, out="refused")
    assert not Path("refused").exists()
