"""Users' own asynchronous policies: what the server shows them, and how their mistakes end."""

import sys

import pytest
from clocks import clients_at, leaving_at
from helpers import assert_same_bits, call, layered, on_ranks
from users_policies import policy

import mpifed
from mpifed import BadInput

THREE = (clients_at(1, 2, 5), {"rounds": 3})


def running(round_function, **methods):
    """Return the settings of a policy called Mine, whose `run_round` is that function."""
    mine = type("Mine", (), {"run_round": lambda self, server: round_function(server), **methods})
    return {"cohort": {"kind": "python", "factory": mine}}


def test_a_policy_starts_jobs_holds_updates_and_closes_rounds(run):
    def by_hand(server):
        server.start(server.idle, steps=2)
        while server.wait(until=4 * server.round):
            pass
        server.close_round([job for job in server.held if job.client == 0 or server.round == 3])

    result = run(*THREE, running(by_hand))
    assert result.rounds.sim_time.tolist() == [0, 4, 8, 12]
    assert result.updates[["round", "client", "start_time", "staleness", "idle_seconds"]].to_numpy().tolist() == [
        [1, 0, 0, 0, 2],
        [2, 0, 4, 0, 2],
        [3, 0, 8, 0, 2],
        [3, 1, 0, 2, 0],
        [3, 1, 4, 1, 0],
        [3, 1, 8, 0, 0],
        [3, 2, 0, 2, 2],
    ]
    assert result.updates.coefficient.tolist()[3:] == pytest.approx([3**-0.5 / 5, 2**-0.5 / 5, 1 / 5, 3**-0.5 / 5])


def test_it_resumes_with_its_memory_and_its_held_updates(run):
    layers = (*THREE, {"cohort": policy("OldestTwoByLoss"), "clock": {"dropout": 0.2}})
    run(*layers, out="out")
    assert_same_bits(run(*layers, {"rounds": 8}, out="out").folder, run(*layers, {"rounds": 8}).folder)


def test_its_plan_is_exact_unless_it_learns_of_the_losses():
    plans = [mpifed.plan(layered(*THREE, {"cohort": policy(name)})) for name in ("OldestTwo", "OldestTwoByLoss")]
    assert [plan["is_estimate"] for plan in plans] == [False, True]


def starts_twice(server):
    server.start(0)
    server.start(0)


def starts_after_leaving(server):
    server.wait(until=60)
    server.start(2)


def waits_for_ever(server):
    while True:
        server.start(server.idle)
        server.wait()


def forgets_to_wait(server):
    while not server.held:
        pass


def goes_on_after_closing(server):
    server.close_round()
    server.start(0)


def overtakes(server):
    for _ in range(2):
        server.start(0)
        job = server.wait()
    server.close_round([job])


def keeps_jobs(server):
    server.start(0)
    server.memory["last"] = server.wait()
    server.close_round()


@pytest.mark.parametrize(
    ("round_function", "reason"),
    [
        (starts_twice, r"In round 1, at 0 s, Mine\.run_round starts client 0, which is still working"),
        (starts_after_leaving, "at 60 s, Mine.run_round starts client 2, which is offline"),
        (lambda server: server.start([1, 1]), "client 1, which it lists twice"),
        (lambda server: server.start(-1), "from 0 to 2"),
        (lambda server: server.start(0, steps=1.5), "gives 1.5 steps"),
        (lambda server: server.wait(), "waits while nobody is working"),
        (lambda server: server.start(0), "Mine.run_round returns without closing the round"),
        (waits_for_ever, "Mine.run_round has waited 80 times and never closes the round"),
        (forgets_to_wait, r"never closes the round\. Call server\.wait"),
        (goes_on_after_closing, "starts a job after close_round"),
        (lambda server: server.close_round([0]), "not in server.held"),
        (overtakes, "client 0 before its earlier one"),
        (keeps_jobs, "Mine.run_round keeps 'last'"),
        (lambda server: server.close_round(), "No update would be used .* Mine starts no job"),
        (lambda server: 1 / 0, r"Mine\.run_round failed \(ZeroDivisionError"),
    ],
)
def test_a_mistake_is_named(run, monkeypatch, round_function, reason):
    monkeypatch.setattr("mpifed.schedule.dispatcher._MOST_WAITS", 50)
    with pytest.raises(BadInput, match=reason):
        run(*THREE, leaving_at(1e6, 1e6, 50), running(round_function))


class Counting:
    def __init__(self):
        self.seen = {}

    def run_round(self, server):
        self.seen[server.round] = True
        server.start(0, steps=len(self.seen))
        server.wait()
        server.close_round()


class Caching(Counting):
    def run_round(self, server):
        self.server = server
        server.start(0, steps=self.seen.setdefault(server.round % 2, 1 + server.round % 2))
        server.wait()
        server.close_round()


def test_state_outside_its_memory_is_refused_and_a_cache_is_not(run):
    assert run(*THREE, {"cohort": {"kind": "python", "factory": Caching}}).updates.steps.tolist() == [2, 1, 2]
    with pytest.raises(BadInput, match=r"Counting\.run_round depends on self\.seen"):
        run(*THREE, {"cohort": {"kind": "python", "factory": Counting}})


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ({"work": {"kind": "deadline", "seconds": 9}}, "fixes a round's length, and the policy OldestTwo is asynchr"),
        ({"cohort": {"min_separation": 1}}, "Remove cohort.min_separation"),
        (running(print, select=print), "both select and run_round"),
        ({"cohort": {"factory": dict}}, "no method select or run_round"),
        ({"cohort": {"factory": type("Mine", (), {"select": print}), "max_staleness": 1}}, "no update is stale"),
    ],
)
def test_what_a_policy_or_a_selector_cannot_take_is_refused(run, layer, reason):
    with pytest.raises(BadInput, match=reason):
        run(*THREE, {"cohort": policy("OldestTwo")}, layer)


DISAGREEING = """
from mpi4py import MPI

import mpifed

RANK = MPI.COMM_WORLD.rank


class Steps:
    def run_round(self, server):
        server.start(0, steps=1 + RANK * (server.round == 2))
        server.wait()
        server.close_round()


class Busy:
    def run_round(self, server):
        server.start([0, 0] if RANK and server.round == 2 else 0)
        server.wait()
        server.close_round()


class Weights:
    def select(self, choice):
        return [0, 1]

    def aggregation_weights(self, arrivals):
        return [1, 1 + RANK]


for factory in (Steps, Busy, Weights):
    settings = {"data": {"kind": "quadratic", "clients": 3, "dimension": 2}, "run": {"engine": "stacked"}}
    try:
        mpifed.run(settings | {"cohort": {"kind": "python", "factory": factory}}, out=factory.__name__)
    except mpifed.BadInput as error:
        print(error)
"""


@pytest.mark.mpi
@pytest.mark.slow
def test_answers_that_differ_by_rank_end_the_run_on_all(tmp_path):
    (tmp_path / "script.py").write_text(DISAGREEING)
    out = call(on_ranks(2, sys.executable, "script.py")).stdout
    assert out.count("In round 2, Steps gives different answers on different ranks") == 2
    assert out.count("Busy.run_round starts client 0") == 2
    assert out.count("In round 1, Weights gives different answers") == 2
