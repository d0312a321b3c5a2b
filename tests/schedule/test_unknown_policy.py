"""A policy that the package has never heard of needs one line in the registry, and a job's costs are its own."""

import json

import numpy as np
import pytest
from clocks import clients_at
from helpers import assert_same_bits, words

from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.fields import Positive, setting
from mpifed.experiment.registry import PARTS
from mpifed.experiment.traits import Trait
from mpifed.schedule.policy import Policy
from mpifed.schedule.timeline import Timeline
from mpifed.schedule.workload import Workload


class Rewarding(Policy):
    """Closes a round every `seconds`. As one opens, each idle client starts with a step more than it has arrivals."""

    class Settings(CohortSettings):
        seconds: Positive = setting("Length of a round")
        traits = (Trait.ASYNCHRONOUS,)

        def updates_a_round(self, clients):
            return clients

    def next_round(self, after, knowledge):
        arrivals = knowledge.history.get("arrivals", np.zeros(len(self.population.shares), int)).copy()
        timeline = Timeline(self, after)
        for client in timeline.idle_clients():
            timeline.start(client, steps=1 + arrivals[client])

        end = after.time + self.settings.seconds
        while timeline.now < end:
            timeline.wait(until=end)
            for ended in iter(timeline.collect, None):
                arrivals[ended.client] += ended.has_arrived
        return timeline.close({"arrivals": arrivals})


REWARDED = (clients_at(1, 2, 5), {"rounds": 5, "cohort": {"kind": "rewarding", "seconds": 4}})
BY_HAND = [
    # round, client, steps, start_time, staleness
    [1, 0, 1, 0, 0],
    [1, 1, 1, 0, 0],
    [2, 0, 2, 4, 0],
    [2, 1, 2, 4, 0],  # it arrives just as the round closes
    [2, 2, 1, 0, 1],
    [3, 0, 3, 8, 0],
    [4, 0, 4, 12, 0],
    [4, 1, 3, 8, 1],
    [5, 2, 2, 8, 2],
]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(PARTS["cohort"], "rewarding", f"{__name__}:Rewarding")


def planned(capsys, *layers):
    assert main(["plan", "--json", *words(*layers)]) == 0
    return json.loads(capsys.readouterr().out)


def test_it_starts_jobs_gives_their_steps_and_closes_rounds(run, capsys):
    result = run(*REWARDED)
    assert result.rounds.sim_time.tolist() == [0, 4, 8, 12, 16, 20]
    assert result.updates[["round", "client", "steps", "start_time", "staleness"]].to_numpy().tolist() == BY_HAND
    assert planned(capsys, *REWARDED)["total_steps"] == 19


def test_it_resumes_with_its_history_and_its_jobs_in_flight(run):
    run(*REWARDED, {"rounds": 3}, out="out")
    assert_same_bits(run(*REWARDED, out="out").folder, run(*REWARDED).folder)


def test_a_round_in_which_nothing_ends_moves_only_the_clock(run):
    rounds = run(*REWARDED, {"clock": {"step_seconds": 9}}, {"rounds": 3}).rounds
    assert rounds.participants.tolist() == [0, 0, 0, 3]
    assert rounds.distance[0] == rounds.distance[2] != rounds.distance[3]


def test_its_traits_decide_what_it_combines_with(run):
    with pytest.raises(BadInput, match=r"fixes a round's length, and cohort\.kind = rewarding is asynchronous"):
        run(*REWARDED, {"work": {"kind": "deadline", "seconds": 4}})


def test_the_clock_the_trace_and_the_plan_go_by_each_jobs_own_bytes(run, capsys, monkeypatch):
    def charge_by_client(workload, jobs):
        jobs["bytes_down"] = 7
        jobs["bytes_up"] = 1000 * (1 + jobs["client"])

    monkeypatch.setattr(Workload, "_charge_transfers", charge_by_client)
    layers = (clients_at(1, 1, 1), {"clock": {"uplink_mbps": 0.008}})
    updates = run(*layers).updates
    assert updates.bytes_up.tolist() == [1000, 2000, 3000]
    assert updates.link_seconds.tolist() == pytest.approx([1, 2, 3])
    plan = planned(capsys, *layers)
    assert plan["bytes_up"] == 6000
    assert plan["bytes_down"] == updates.bytes_down.sum() == 21
