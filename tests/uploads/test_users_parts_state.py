"""A user's selector, compressor or rule may keep a cache or a log, and nothing else that a checkpoint lacks."""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from cases import BLOBS
from helpers import assert_same_bits, cli, words

from mpifed import Algorithm, BadInput

TURN = 0
THRESHOLDS = {}
WEIGHTS = {}
LOG = []


@pytest.fixture(autouse=True)
def fresh_variables(monkeypatch):
    for name, value in {"TURN": 0, "THRESHOLDS": {}, "WEIGHTS": {}, "LOG": []}.items():
        monkeypatch.setattr(sys.modules[__name__], name, value)
    monkeypatch.setattr(Momentum, "state", {})


def part(section, name, source=__name__, **args):
    return {section: {"kind": "python", "factory": f"{source}:{name}", "args": args}}


class Hardest:
    def select(self, choice):
        return choice.online[np.argsort(-choice.losses(choice.online))[:2]]


class Profiled(Hardest):
    hardest = None

    def select(self, choice):
        if self.hardest is None:
            self.hardest = super().select(choice)
        return self.hardest


class ByFirstSeconds:
    scale = None

    def select(self, choice):
        return [0, choice.round % 2 + 1]

    def aggregation_factors(self, arrivals):
        if self.scale is None:
            self.scale = 1 / arrivals.clients.sum()
        return self.scale


class Patient:
    """What it keeps first matters in a round that no spot check sees."""

    start = None

    def select(self, choice):
        if self.start is None:
            self.start = choice.round
        return [int(choice.round - self.start == 9)]


def next_turn():
    global TURN
    TURN += 1
    return TURN


class GlobalTurns:
    def select(self, choice):
        return [next_turn() % 3]


class Turns(Algorithm):
    """It is a selector too."""

    def __init__(self, holder):
        self.turns = {
            "cycle": itertools.cycle(range(3)),
            "generator": (number % 3 for number in itertools.count()),
            "list": [itertools.cycle(range(3))],
        }[holder]

    def turn(self):
        return next(self.turns[0] if isinstance(self.turns, list) else self.turns)

    def select(self, choice):
        return [self.turn()]

    def finish(self, update, server):
        return update * (1 + (self.turn() > 5))


class Threshold:
    threshold = None

    def upload_bytes(self, size, value_bytes):
        return size

    def compress(self, vector, random):
        if self.threshold is None:
            self.threshold = np.median(np.abs(vector))
        return vector * (np.abs(vector) >= self.threshold)


class GlobalThreshold(Threshold):
    def compress(self, vector, random):
        return vector * (np.abs(vector) >= THRESHOLDS.setdefault("first", np.median(np.abs(vector))))


class Momentum:
    state = None

    def combine(self, updates):
        mean = updates.weighted_sum(np.full(len(updates), 1 / len(updates)))
        Momentum.state["velocity"] = 0.9 * Momentum.state.get("velocity", 0) + mean
        return Momentum.state["velocity"]


@pytest.mark.parametrize(
    ("section", "name", "reason"),
    [
        ("cohort", "ByFirstSeconds", "aggregation_factors depends on self.scale"),
        ("cohort", "Patient", "select depends on self.start"),
        ("cohort", "GlobalTurns", "select depends on TURN"),
        ("compression", "Threshold", "compress depends on self.threshold"),
        ("compression", "GlobalThreshold", "compress depends on THRESHOLDS"),
        ("aggregator", "Momentum", "combine depends on Momentum.state"),
    ],
)
def test_a_result_that_a_fresh_object_would_not_give_is_refused(run, section, name, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, {"rounds": 11}, part(section, name))


@pytest.mark.parametrize("holder", ["cycle", "generator", "list"])
@pytest.mark.parametrize("section", ["cohort", "algorithm"])
def test_an_iterator_is_state(run, section, holder):
    with pytest.raises(BadInput, match=r"depends on self\.turns"):
        run(BLOBS, part(section, "Turns", holder=holder))


def test_a_selector_keeps_nothing_from_the_rehearsal(run):
    once, always = (run(BLOBS, {"rounds": 1}, part("cohort", name)) for name in ("Profiled", "Hardest"))
    assert once.updates.equals(always.updates)


class BySteps(Algorithm):
    def coefficients(self, cohort):
        return cohort.weights / cohort.steps.sum()


class ByFirstSteps(Algorithm):
    steps = None

    def coefficients(self, cohort):
        self.steps = self.steps or cohort.steps.sum()
        return cohort.weights / self.steps


def test_an_algorithm_keeps_nothing_from_the_rehearsal(run):
    layers = (BLOBS, {"rounds": 1}, part("cohort", "Hardest"))
    once, always = (run(*layers, part("algorithm", name)) for name in ("ByFirstSteps", "BySteps"))
    assert once.updates.equals(always.updates)


class Tidy:
    """A selector, a compressor and a rule, with caches and logs of every kind."""

    def __init__(self):
        self.file = Path("log.txt").open("a")  # noqa: SIM115
        self.numbers = itertools.count()
        self.masks = {}
        self.began = None

    def __del__(self):
        self.file.close()

    def select(self, choice):
        self.clients = len(choice.samples)
        self.began = self.began or time.time()
        seconds = time.time() - self.began
        print(next(self.numbers), seconds, file=self.file)
        LOG.append(choice.round)
        return choice.random.choice(choice.online, 3, replace=False)

    def aggregation_factors(self, arrivals):
        return 3 / self.clients

    def upload_bytes(self, size, value_bytes):
        self.size = size
        return size

    def compress(self, vector, random):
        if self.size not in self.masks:
            self.masks[self.size] = np.arange(self.size) % 2
        return vector * self.masks[self.size] * random.rand()

    def combine(self, updates):
        if len(updates) not in WEIGHTS:
            WEIGHTS[len(updates)] = np.full(len(updates), 1 / len(updates))
        noise = updates.by_coordinate(lambda rows: 1e-3 * np.random.rand(rows.shape[1]))  # noqa: NPY002
        return updates.weighted_sum(WEIGHTS[len(updates)]) + noise


def tidy(source):
    return [part(section, "Tidy", source) for section in ("cohort", "compression", "aggregator")]


def test_caches_and_logs_are_allowed(run):
    layers = (BLOBS, *tidy(__name__))
    whole = run(*layers, {"rounds": 4})
    assert LOG == [1, 2, 3, 4]
    run(*layers, {"rounds": 2}, out="out")
    assert_same_bits(run(*layers, {"rounds": 4}, out="out").folder, whole.folder)


@pytest.mark.mpi
def test_ranks_check_a_cache_together(run):
    layers = (BLOBS, *tidy(__file__))
    cli("run", *words(*layers), "--out", "two", ranks=2)
    assert_same_bits("two", run(*layers).folder)


def test_the_global_loss_is_refused_where_layers_are_personal(run):
    personal = {"model": {"kind": "mlp", "personal": ["2.*"]}, "partition": {"test_fraction": 0.2}}
    with pytest.raises(BadInput, match=r"choice\.losses measures the global.*model\.personal.*no whole global model"):
        run(BLOBS, personal, part("cohort", "Hardest"))
    run(BLOBS, personal, {"rounds": 1}, part("cohort", "Patient"))
