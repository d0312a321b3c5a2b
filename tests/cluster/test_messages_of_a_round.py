"""What a rank sends in a round must not grow with the ranks. It is counted here, and never timed."""

import json
from pathlib import Path

import numpy as np
import pytest
from cases import ALGORITHMS, BLOBS, MODELS, PERSONAL, UPLOADS
from helpers import SMALL, layered, run_code, words
from quadratic_clients import many_clients

import mpifed
from mpifed.cli.main import main
from mpifed.planning import forecast
from mpifed.recording import recorder


@pytest.fixture
def seldom_published(monkeypatch):
    monkeypatch.setattr(recorder, "_SHORTEST_SPACING_SECONDS", 10**6)


def a_round_on(ranks, *layers):
    return mpifed.plan(layered(*layers), ranks=ranks)["round"]


@pytest.mark.parametrize("name", ["fednova", "scaffold", "feddyn"])
def test_a_ranks_messages_grow_with_its_clients_and_log_r(seldom_published, name):
    for ranks in (4, 64, 1024):
        half = {"cohort": {"kind": "uniform", "size": 5 * ranks}, "rounds": 4, "run": {"eval_every": 0}}
        sent = a_round_on(ranks, many_clients(10 * ranks), ALGORITHMS[name], {"local": {"momentum": 0}}, half)
        assert sent["collectives"] == 1
        assert 2 * np.log2(ranks) <= sent["messages"] <= 2 * np.log2(ranks) + 3 * 2 * 5 * (name != "fednova")
        assert sent["network_seconds"] == pytest.approx(sent["messages"] * 20e-6 + sent["bytes"] / 1e9)


COUNTING = """
import collections, json, sys
import mpifed
from mpifed.recording import recorder
from mpifed.parallel import world
from mpifed.simulation import Simulation
recorder._SHORTEST_SPACING_SECONDS = 1e6
calls = collections.Counter()
rounds = []
class Counting:
    def __init__(self, comm): self.comm = comm
    def __getattr__(self, name):
        calls[name] += 1
        return getattr(self.comm, name)
advance = Simulation.advance
def counted(simulation, *given):
    if not isinstance(simulation.world.comm, Counting):
        object.__setattr__(simulation.world, "comm", Counting(simulation.world.comm))
    calls.clear()
    found = advance(simulation, *given)
    rounds.append({name: count for name, count in calls.items() if name != "Iprobe"})
    return found
Simulation.advance = counted
world.World.allgather = lambda self, value: self.broadcast(self.gather(value))
for number, settings in enumerate(json.loads(sys.argv[1])):
    mpifed.run(settings, out=f"out{number}")
print(json.dumps(rounds))
"""


@pytest.mark.mpi
def test_a_real_round_has_one_collective_and_state_stays_at_home():
    even = layered(many_clients(12), ALGORITHMS["scaffold"], {"rounds": 3, "run": {"eval_every": 0}}).model_dump()
    uneven = even | {"work": {"kind": "steps", "steps": [9, 1, 1] * 4}}
    lines = run_code(COUNTING, json.dumps([even, uneven]), ranks=3).stdout
    ranks = [json.loads(f"[{line}]") for line in lines.replace("\n", "").strip("[]").split("][")]
    assert len(ranks) == 3 and all(rounds[1] == {"Iallreduce": 1} for rounds in ranks)
    # Rank 0 has all the long jobs, and lends one to each of the others.
    assert sorted((rounds[4]["isend"], rounds[4]["recv"], rounds[4]["Iallreduce"]) for rounds in ranks) == [
        (1, 1, 1),
        (1, 1, 1),
        (2, 2, 1),
    ]


def test_plan_predicts_a_round(capsys, monkeypatch):
    monkeypatch.setattr(forecast, "TRIAL_SECONDS", 0.2)
    for case in (UPLOADS["all_at_once_fednova"], MODELS["own_loss"], PERSONAL["fedbn"], ALGORITHMS["fedbuff"]):
        found = a_round_on(16, BLOBS, case)
        assert 0 < found["train_seconds"] < found["compute_seconds"] < found["seconds"] and found["efficiency"] < 0.3
    assert main(["plan", *words(SMALL), "--ranks", "2"]) == 0 and "on 2 ranks like this cpu" in capsys.readouterr().out
    assert not list(Path().iterdir())
