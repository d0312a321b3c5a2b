"""Training jobs ahead of their rounds changes no bit and no failure, wastes little, and holds little."""

import gc

import pytest
from ahead_cases import AHEAD, ONE_BY_ONE
from cases import BLOBS, NINE
from clocks import clients_at
from helpers import assert_same_bits, layered

import mpifed
from mpifed import Algorithm, BadInput, Update
from mpifed.algorithms.block import Block
from mpifed.randomness import Purpose, derive
from mpifed.rounds.asynchrony import trainer
from mpifed.rounds.asynchrony.batches import BatchPlanner
from mpifed.rounds.asynchrony.held import HeldResults
from mpifed.rounds.state import Version
from mpifed.rounds.worker import Worker
from mpifed.schedule.jobs import LATE, USED


@pytest.fixture
def holding(monkeypatch):
    """Give a function that lets the one rank hold so many results, as each of several would."""
    monkeypatch.setattr(BatchPlanner, "_is_batch_worthwhile", lambda *_: True)
    return lambda results: monkeypatch.setattr(trainer, "results_a_rank", lambda *_, **__: results)


@pytest.fixture
def trained(monkeypatch):
    """Give a list that gets each job's key when the job is trained."""
    keys = []
    blocks = Worker.blocks

    def counted(worker, state, jobs, normalizers, places, state_of):
        keys.extend(jobs["key"][places].tolist())
        return blocks(worker, state, jobs, normalizers, places, state_of)

    monkeypatch.setattr(Worker, "blocks", counted)
    return keys


@pytest.mark.parametrize("name", AHEAD)
def test_no_bit_changes(run, holding, monkeypatch, name):
    holding(0)
    in_their_rounds = run(BLOBS, NINE, AHEAD[name])
    holding(8)
    left_over = []
    hand_in = HeldResults.hand_in
    monkeypatch.setattr(HeldResults, "hand_in", lambda held, *of: left_over.append(len(held)) or hand_in(held, *of))
    assert_same_bits(run(BLOBS, NINE, AHEAD[name]).folder, in_their_rounds.folder)
    assert max(left_over) > 3


# Client 3 arrives in round 6.
FOUR = (clients_at(1, 1.3, 1.7, 2.9), {"rounds": 12, "cohort": {"kind": "buffered", "concurrency": 4, "buffer": 1}})


class Faulty(Algorithm):
    asynchronous = True

    def __init__(self, error):
        self.error = error

    def train(self, block):
        delta = block.descend() - block.start
        if self.error and 3 in block.clients:
            raise self.error("Client 3 is at fault.")
        delta[block.clients == 3] = float("nan")
        return Update(delta)


@pytest.mark.parametrize("error", [BadInput, ZeroDivisionError, None])
def test_a_failure_waits_for_the_round_that_uses_its_job(run, holding, trained, error):
    holding(8)
    finished = []
    options = {"algorithm": Faulty(error), "on_round": lambda row: finished.append(row["round"])}
    if error:
        with pytest.raises(error, match="Client 3 is at fault"):
            run(*FOUR, **options)
    else:
        run(*FOUR, status="diverged", **options)
    assert finished[-1] == 5

    trained.clear()
    never_used = run(*FOUR, {"rounds": 5}, algorithm=Faulty(error))
    assert derive(never_used.config["seed"], Purpose.JOB, 1, 0, 3) in trained


class Noting(Algorithm):
    """Its `coefficients` tells `train` how many steps the round's updates have."""

    asynchronous = True

    def coefficients(self, cohort):
        self.steps = int(cohort.steps.sum())
        return cohort.weights

    def train(self, block):
        return Update((block.descend() - block.start) / self.steps)


def test_an_algorithm_that_leaves_notes_for_train_reads_those_of_its_round(run, holding):
    holding(0)
    in_their_rounds = run(BLOBS, NINE, ONE_BY_ONE, algorithm=Noting())
    holding(8)
    assert_same_bits(run(BLOBS, NINE, ONE_BY_ONE, algorithm=Noting()).folder, in_their_rounds.folder)


MANY = {
    "data": {"kind": "quadratic", "clients": 60, "dimension": 2},
    "cohort": {"kind": "buffered", "concurrency": 20, "buffer": 1},
    "clock": {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.5}, "dropout": 0.2},
    "work": {"kind": "steps", "steps": 1},
    "run": {"eval_every": 0, "engine": "stacked"},
}


@pytest.mark.parametrize("end", [{"rounds": 60}, {"rounds": 999, "stop": {"sim_seconds": 4.0}}])
def test_few_jobs_are_trained_in_vain(run, holding, trained, end):
    holding(64)
    used = (run(MANY, end).updates.status == USED).sum()
    assert used > 50 and len(trained) == len(set(trained)) <= used + 2


def test_few_jobs_are_trained_that_will_be_too_stale(run, holding, trained):
    holding(64)
    statuses = run(MANY, {"rounds": 150, "cohort": {"max_staleness": 8}}).updates.status
    assert len(trained) - (statuses == USED).sum() < (statuses == LATE).sum() / 4


@pytest.mark.slow
def test_what_is_held_stays_flat_and_within_the_concurrency(run, holding):
    holding(64)
    counts = []

    def count(row):
        if row["round"] in (200, 1999):
            kinds = [type(thing) for thing in gc.get_objects()]
            counts.append((kinds.count(Block), kinds.count(Version)))

    gc.collect()
    run(MANY, {"rounds": 2000}, on_round=count)
    assert len(counts) == 2 and all(0 < blocks <= 20 and 0 < versions <= 20 for blocks, versions in counts)


def test_a_plan_counts_the_held_results():
    memory = mpifed.plan(layered(MANY, {"rounds": 9, "data": {"dimension": 1000}}))["memory"]
    assert memory["held_bytes"] == 8 * 1000 * 4
