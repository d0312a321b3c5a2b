"""Timeouts, quorums, proportional work, speeds that follow a trace and evaluation by time, worked out by hand."""

import itertools
import logging
from pathlib import Path

import numpy as np
import pytest
from cases import BLOBS
from clocks import clients_at
from helpers import assert_same_bits
from users_policies import policy

import mpifed
from mpifed import BadInput
from mpifed.schedule.devices.speed_trace import SpeedTrace

USED, LATE, DROPPED = range(3)
BUFFERED = {"cohort": {"kind": "buffered", "concurrency": 2, "buffer": 1}}
PRIVATE = {"algorithm": {"kind": "fedavg"}, "privacy": {"clip_norm": 1.0, "noise_multiplier": 1.0}}
VALIDATED = {"partition": {"validation_fraction": 0.2}, "work": {"kind": "steps", "steps": 1}}


def online(*rows):
    Path("online.csv").write_text("\n".join(["client,start,end,period", *rows]))
    return {"clock": {"availability": "online.csv"}}


def traced(*rows, header="client,time,step_seconds"):
    Path("devices.csv").write_text("\n".join([header, *rows]))
    return clients_at(1, 1) | {"clock": {"devices": "devices.csv"}}


def evaluated(result):
    return result.rounds.dropna(subset="test_loss")["round"].tolist()


def test_a_timeout_ends_the_round_and_marks_the_rest_late(run):
    """Client 3 would vanish at 4 s, which the server never learns."""
    leaving = online("0,0,99,", "1,0,99,", "2,0,99,", "3,0,4,", "4,0,0.25,")
    result = run(clients_at(0.1, 1.0, 2.0, 2.0, 1.0), leaving, {"work": {"steps": 3, "timeout": 3.0}})
    assert result.updates.status.tolist() == [USED, USED, LATE, LATE, DROPPED]
    assert result.updates.compute_seconds.tolist() == pytest.approx([0.3, 3, 3, 3, 0.25])
    assert result.rounds.sim_time[1] == 3


@pytest.mark.parametrize(("keep", "timeout", "end"), [(None, 9.0, 5), (2, 3.0, 2), (3, 3.0, 3)])
def test_a_round_ends_before_its_timeout_if_it_can(run, keep, timeout, end):
    first = {"cohort": {"kind": "uniform", "size": 3, "keep": keep}, "work": {"timeout": timeout}}
    result = run(clients_at(1, 2, 5), first)
    assert result.rounds.sim_time[1] == end
    assert result.updates.status.tolist() == [USED, USED, USED if end == 5 else LATE]


def test_a_round_waits_for_its_quorum(run):
    """When client 1 comes, client 0 has left. Client 2 makes two at 7 s, and again when client 0 is back."""
    stays = online("0,0,2,20", "1,5,8,", "2,7,99,")
    result = run(clients_at(1, 1, 1), stays, {"rounds": 2, "cohort": {"quorum": 2}})
    assert result.updates.start_time.tolist() == [7, 7, 20, 20]
    assert result.updates.client.tolist() == [1, 2, 0, 2]


def test_too_few_updates_make_no_step(run):
    layers = (clients_at(1, 2, 5), {"work": {"timeout": 3.0}})
    enough, too_few = (run(*layers, {"cohort": {"quorum": quorum}}) for quorum in (2, 3))
    assert enough.rounds.participants[1] == 2
    assert too_few.updates.status.tolist() == [LATE] * 3
    assert too_few.updates.compute_seconds.tolist() == [1, 2, 3]
    assert not any(values.any() for values in too_few.model.values())


def test_proportional_work_goes_by_the_fastest_of_all_clients(run):
    layers = (clients_at(0.1, 0.3, 0.4, 9), {"work": {"kind": "proportional", "steps": 9}, "clock": {"jitter": 0.5}})
    updates = run(*layers, {"rounds": 6, "cohort": {"kind": "uniform", "size": 2}}).updates
    assert set(zip(updates.client, updates.steps, strict=True)) == {(0, 9), (1, 3), (2, 2), (3, 1)}


def test_a_job_has_the_speeds_of_its_start(run):
    """Client 0 slows down during its first job, and client 1 just as its second starts."""
    rows = ("1,3,5,0,1", "0,0,1,1,1", "0,0.5,2,0.5,10", "1,0,1,0,1")
    settings = traced(*rows, header="client,time,step_seconds,latency_seconds,compute_watts") | {"rounds": 2}
    result = run(settings)
    assert result.updates.compute_seconds.tolist() == [1, 1, 2, 5]
    assert result.updates.link_seconds.tolist() == [2, 0, 1, 0]
    assert result.updates.joules.tolist() == [1, 1, 20, 5]
    plan = mpifed.plan(settings)
    assert (plan["sim_time"], plan["joules"]) == (8, 27)


def test_an_asynchronous_job_has_the_speeds_of_its_start(run):
    """All three jobs of client 0 start in one round."""
    settings = traced("0,0,1", "0,1,2", "0,2.5,4", "1,0,8")
    updates = run(settings, BUFFERED, {"rounds": 2, "cohort": {"buffer": 2}}).updates
    assert updates.start_time.tolist() == [0, 1, 3, 0]
    assert updates.compute_seconds.tolist() == [1, 2, 4, 8]


def test_steps_follow_a_trace(run):
    settings = traced("0,0,1", "0,4,8", "1,0,2", "1,4,4") | {"rounds": 2}
    assert run(settings, {"work": {"kind": "proportional", "steps": 4}}).updates.steps.tolist() == [4, 2, 2, 4]
    assert run(settings, {"work": {"kind": "deadline", "seconds": 4.0}}).updates.steps.tolist() == [4, 2, 0, 1]


def test_a_deadline_that_can_be_met_later_is_not_refused(run):
    settings = traced("0,0,9", "0,2,1") | {"rounds": 2, "work": {"kind": "deadline", "seconds": 2.0}}
    assert run(settings).rounds.participants.tolist() == [0, 0, 2]


def test_the_least_of_a_trace_is_that_of_every_moment():
    random = np.random.default_rng(0)
    times = np.concatenate([[0, *np.sort(random.choice(np.arange(1, 20), 5, replace=False))] for _ in range(6)])
    trace = SpeedTrace(np.repeat(np.arange(6), 6), times.astype(float), {"key": random.random(36)})
    clients = np.array([0, 2, 3, 11])
    least = trace.least("key", clients)
    for time in range(21):
        assert least.read("key", clients[:1], time) == trace.read("key", clients, time).min()


@pytest.mark.parametrize(
    ("cohort", "work"),
    list(itertools.product([{"cohort": {"quorum": 2}}, BUFFERED], ["steps", "proportional"])),
)
def test_later_speeds_change_nothing_before(run, cohort, work):
    def started_early(future):
        settings = traced("0,0,1", "1,0,1.5", "1,2,0.7", f"0,7,{future}", f"1,7.5,{future}")
        updates = run(settings, cohort, {"rounds": 6, "work": {"kind": work, "steps": 2}}).updates
        return updates[updates.start_time + updates.compute_seconds < 7]

    early = started_early(0.1)
    assert len(early) > 2 and early.equals(started_early(9))


def test_changing_speeds_rule_out_amplification(run, caplog):
    """Who is drawn decides when the next round starts, and so how fast the others are in it."""
    caplog.set_level(logging.INFO)
    run(traced("0,0,1", "0,1,2"), PRIVATE, {"cohort": {"kind": "poisson", "rate": 0.9}})
    assert "without amplification, because of the times in clock.devices" in caplog.text


def test_the_round_that_first_reaches_each_multiple_is_evaluated(run):
    """Three rounds of 0.1 s reach 0.3 s, whatever the rounding."""
    layers = (BLOBS, VALIDATED, {"rounds": 10, "clock": {"step_seconds": 0.1}})
    assert evaluated(run(*layers, {"run": {"eval_seconds": 0.3}})) == [0, 3, 6, 9, 10]
    assert evaluated(run(*layers, {"run": {"eval_seconds": 0.25, "eval_every": 0}})) == [0, 3, 5, 8, 10]


@pytest.mark.parametrize("stopped_at", [3, 4])
def test_evaluation_by_time_goes_on_when_the_run_is_extended(run, stopped_at):
    by_time = {"run": {"eval_seconds": 2.5, "eval_every": 0, "keep_best": True}, "stop": {"patience": 2}}
    layers = (BLOBS, VALIDATED, by_time, {"rounds": 60})
    whole = run(*layers)
    run(*layers, {"rounds": stopped_at}, out="extended")
    assert stopped_at < len(whole.rounds) - 1 < 60
    assert_same_bits(whole.folder, run(*layers, out="extended").folder)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (lambda: {"work": {"timeout": 0.5}}, "quickest job takes 1 s"),
        (lambda: {"work": {"timeout": 5.0}} | BUFFERED, "work.timeout assumes synchronous rounds"),
        (lambda: {"cohort": BUFFERED["cohort"] | {"quorum": 1}}, "cohort.quorum assumes synchronous rounds"),
        (lambda: {"cohort": policy("OldestTwo") | {"quorum": 1}}, "cohort.quorum assumes synchronous rounds"),
        (lambda: {"cohort": {"quorum": 3}}, "only 2 clients have samples"),
        (lambda: {"cohort": {"kind": "uniform", "size": 1, "quorum": 2}}, "at most 1 updates"),
        (lambda: {"cohort": {"quorum": 2}} | PRIVATE, "must hide who takes part"),
        (lambda: {"cohort": {"quorum": 2}} | online("0,0,1,", "1,1,2,"), "online together ever again"),
        (lambda: {"cohort": {"quorum": 2}} | online("0,0,1,2", "1,1,2,2"), "online together by"),
    ],
)
def test_limits_without_a_meaning_are_refused(run, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(clients_at(1, 2), settings())


@pytest.mark.parametrize(
    ("rows", "header", "reason"),
    [
        (["0,1"], "time,step_seconds", "no column client"),
        (["0,1", "0,2"], "client,step_seconds", "need a column `time`"),
        (["0,0,1", "1,5,1"], "client,time,step_seconds", "line 3: client 1 has no speed before time 5"),
        (["0,0,1", "2,0,1"], "client,time,step_seconds", "line 3: client is 2"),
        (["0,0,1", "0,3,1", "0,3,2"], "client,time,step_seconds", "line 4: client 0 has a second row for time 3"),
        (["0,-1,1"], "client,time,step_seconds", "line 2: time is -1"),
    ],
)
def test_doubtful_traces_are_refused(run, rows, header, reason):
    with pytest.raises(BadInput, match=reason):
        run(traced(*rows, header=header))
