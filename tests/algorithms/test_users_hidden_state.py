"""State that a user's algorithm keeps outside the checkpoint is refused. Caches and logs are not."""

import pytest
from cases import BLOBS
from helpers import assert_same_bits, cli, words

from mpifed import Algorithm, BadInput, Update

STACKED = {"run": {"engine": "stacked"}}
SINGLE = {"run": {"engine": "single"}}
EVEN = {"data": {"args": {"sizes": [9] * 5}}}


def of_this_file(name, **args):
    return {"algorithm": {"kind": "python", "factory": f"{__file__}:{name}", "args": args}}


class Forgetful(Algorithm):
    def __init__(self):
        self.seen = {}
        self.velocity = 0

    def train(self, block):
        self.seen.update(dict.fromkeys(block.clients.tolist(), True))
        return super().train(block)

    def finish(self, update, server):
        self.velocity = 0.9 * self.velocity + update
        return self.velocity


def test_state_in_an_algorithms_attribute_is_named(run, caplog):
    run(BLOBS, of_this_file("Forgetful"))
    assert caplog.text.count("train changes self.seen") == caplog.text.count("finish changes self.velocity") == 1


class KeepingOnSelf(Algorithm):
    def __init__(self, place):
        self.place = place
        self.memory = 1.0

    def remembered(self, place, values):
        if place == self.place:
            self.memory *= 0.9
            return self.memory * values
        return values

    def coefficients(self, cohort):
        return self.remembered("coefficients", cohort.weights)

    def train(self, block):
        return Update(self.remembered("train", block.descend() - block.start))

    def finish(self, update, server):
        return self.remembered("finish", update)


@pytest.mark.parametrize("place", ["coefficients", "train", "finish"])
def test_a_resume_that_would_forget_an_attribute_is_refused(run, place):
    layers = (BLOBS, SINGLE, of_this_file("KeepingOnSelf", place=place))
    run(*layers, {"rounds": 2}, out="out")
    with pytest.raises(BadInput, match=rf"{place} depends on self\.memory.*client_state or server_state"):
        run(*layers, {"rounds": 3}, out="out")


class Switching(Algorithm):
    """It halves its step after three rounds, which it counts itself."""

    rounds = 0

    def finish(self, update, server):
        self.rounds += 1
        return update / 2 if self.rounds > 3 else update


def test_a_resume_that_would_restart_a_counter_is_refused(run):
    run(BLOBS, of_this_file("Switching"), {"rounds": 3}, out="out")
    with pytest.raises(BadInput, match=r"finish depends on self\.rounds"):
        run(BLOBS, of_this_file("Switching"), {"rounds": 4}, out="out")


class NotingForTheServer(Algorithm):
    """On several ranks, each server would scale by the last block that its own rank has trained."""

    def train(self, block):
        delta = block.descend() - block.start
        self.last_norm = float(delta.norm())
        return Update(delta)

    def finish(self, update, server):
        return update / self.last_norm


def test_a_note_from_train_to_finish_is_refused(run):
    layers = (BLOBS, SINGLE, of_this_file("NotingForTheServer"))
    run(*layers, {"rounds": 1}, out="out")
    with pytest.raises(BadInput, match=r"finish depends on self\.last_norm"):
        run(*layers, {"rounds": 2}, out="out")


VELOCITIES = {}


class KeepingGlobally(Algorithm):
    def train(self, block):
        delta = block.descend() - block.start
        for row, client in enumerate(block.clients):
            VELOCITIES[client] = delta[row] = delta[row] + 0.9 * VELOCITIES.get(client, 0)
        return Update(delta)


@pytest.mark.parametrize("engine", [STACKED, SINGLE])
def test_state_in_a_global_variable_is_refused(run, engine):
    with pytest.raises(BadInput, match="train depends on VELOCITIES"):
        run(BLOBS, EVEN, engine, of_this_file("KeepingGlobally"))


class Logging(Algorithm):
    """It is a selector too."""

    def __init__(self):
        self.history = []
        self.calls = 0

    def finish(self, update, server):
        self.history.append(float(update.norm()))
        self.calls += 1
        print(f"{self.calls} steps")
        return update

    def select(self, *_):
        self.history.append(0)
        return [0, 1]


def test_a_log_is_no_state(run):
    layers = (BLOBS, of_this_file("Logging"), {"cohort": of_this_file("Logging")["algorithm"]})
    run(*layers, {"rounds": 2}, out="out")
    assert_same_bits(run(*layers, out="out").folder, run(*layers).folder)


@pytest.mark.mpi
def test_an_attribute_is_refused_on_all_ranks_together():
    settings = words(BLOBS, SINGLE, of_this_file("KeepingOnSelf", place="finish"))
    errors = cli("run", *settings, ranks=2, status=BadInput.exit_status).stderr
    assert errors.count("depends on self.memory") == 1 and "Traceback" not in errors


class NormalizingLast(Algorithm):
    """It caches a mask, and passes a number from `coefficients` to `finish`."""

    mask = None

    def coefficients(self, cohort):
        self.total = float(50 * cohort.steps.sum())
        return 50.0 * cohort.steps

    def train(self, block):
        if self.mask is None:
            self.mask = block.mask("*.bias")
        return Update(block.descend(only=self.mask) - block.start)

    def finish(self, update, server):
        return update / self.total


def test_caches_and_notes_within_a_round_may_be_attributes(run):
    layers = (BLOBS, SINGLE, of_this_file("NormalizingLast"))
    run(*layers, {"rounds": 2}, out="out")
    assert_same_bits(run(*layers, out="out").folder, run(*layers).folder)
