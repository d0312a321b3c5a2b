"""A schedule's work and memory must not grow with the rounds, or with clients that are offline."""

import gc
import tracemalloc
from pathlib import Path

import numpy as np
from helpers import layered
from hypothesis import given
from hypothesis import strategies as st
from quadratic_clients import many_clients

from mpifed.parallel.world import World
from mpifed.rounds.assembly import set_up
from mpifed.schedule.devices.availability import OnlineIntervals
from mpifed.schedule.devices.availability_file import read_availability
from mpifed.schedule.devices.presence import Presence
from mpifed.schedule.factory import Devices, make_schedule, planned_rounds
from mpifed.schedule.work.rule import Costs


def buffered(clients, concurrency, **clock):
    cohort = {"kind": "buffered", "concurrency": concurrency, "buffer": 10}
    clock = {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 1.0}} | clock
    experiment = layered(many_clients(clients), {"cohort": cohort, "clock": clock})
    ones = np.ones(clients, int)
    return make_schedule(experiment, ones, ones / clients, Costs(1, 1, 1), Devices.read(experiment, clients))


def test_buffered_rounds_leave_nothing_behind():
    held = []
    gc.disable()
    tracemalloc.start()
    try:
        held += [tracemalloc.get_traced_memory()[0] for _ in planned_rounds(buffered(4000, 2000), 60)]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held[-1] < 1.2 * held[5]


def write_shifts(clients, online):
    """Write shifts in which about `online` clients are online at any time."""
    starts = np.arange(clients) * 50 / online
    rows = np.c_[np.arange(clients), starts, starts + 50, np.full(clients, clients * 50 / online)]
    np.savetxt("shifts.csv", rows, delimiter=",", header="client,start,end,period", comments="")


def test_with_few_online_a_buffered_round_does_not_look_at_everyone(monkeypatch):
    write_shifts(20_000, online=5)
    plans = planned_rounds(buffered(20_000, 100, availability="shifts.csv"), 4)
    next(plans)
    looked_at = []
    look = OnlineIntervals._latest_repetition

    def counting(self, rows, time):
        looked_at.append(len(rows))
        return look(self, rows, time)

    monkeypatch.setattr(OnlineIntervals, "_latest_repetition", counting)
    assert sum(len(plan.used) for plan in plans) == 30 and sum(looked_at) < 5_000


INTERVALS = st.tuples(st.integers(0, 599), st.integers(0, 30), st.integers(1, 9), st.sampled_from(["", 10, 17]))


@given(st.lists(INTERVALS, min_size=1, max_size=30), st.lists(st.integers(0, 500), max_size=12), st.integers(0, 3))
def test_presence_answers_as_a_look_at_everyone_does(intervals, tenths, busy):
    rows = [f"{client},{start / 3},{start / 3 + length},{period}" for client, start, length, period in intervals]
    Path("online.csv").write_text("\n".join(["client,start,end,period", *rows]))
    availability = read_availability("online.csv", 600)
    everyone = np.arange(600)
    presence = Presence(availability, everyone, 600)
    is_busy = everyone % 4 < busy
    for time in [*sorted(tenths), *tenths[:2]]:
        online = availability.is_online(everyone, time / 10)
        assert (presence.is_online(time / 10) == online).all()
        assert presence.next_online(time / 10, is_busy) == availability.next_online(
            everyone[~online & ~is_busy], time / 10
        )


def test_a_launch_rehearses_only_for_a_moment(caplog):
    Path("online.csv").write_text("client,start,end\n0,0,1e12\n1,0,1e12\n")
    with caplog.at_level("INFO"):
        set_up(layered(many_clients(2), {"rounds": 10**9, "clock": {"availability": "online.csv"}}), World())
    assert "`mpifed plan` goes through all rounds" in caplog.text
