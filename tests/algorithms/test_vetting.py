"""A user's algorithm gives the same results however it is run, or is refused. No warning about it is false."""

import pytest
from cases import BLOBS, FLOAT64
from helpers import assert_close, assert_same_bits, cli, words

from mpifed import Algorithm, BadInput, Update
from mpifed.cli.main import main

STACKED, SINGLE = ({"run": {"engine": name}} for name in ("stacked", "single"))
EVEN = {"data": {"args": {"sizes": [9] * 5}}}


def named(name, **args):
    return {"algorithm": {"kind": "python", "factory": f"{__file__}:{name}", "args": args}}


class Mixing(Algorithm):
    """Takes a norm of the whole block."""

    client_state = ("last",)
    personal = True

    def __init__(self, place, from_round=0):
        self.place, self.from_round = place, from_round

    def scaled(self, rows, place, block):
        is_mixed = place == self.place and block.round >= self.from_round
        return 0.1 * rows / rows.norm(dim=(0, 1) if is_mixed else 1, keepdim=True)

    def train(self, block):
        delta = block.descend() - block.start
        return Update(
            self.scaled(delta, "delta", block) + block.state("last"), {"last": self.scaled(delta, "state", block)}
        )

    def personalize(self, block):
        return block.start + self.scaled(block.descend() - block.start, "personalize", block)


@pytest.mark.parametrize("place", ["delta", "state", "personalize"])
def test_an_algorithm_that_mixes_rows_gets_one_client_at_a_time(run, place):
    stacked, single = (run(BLOBS, EVEN, FLOAT64, engine, named("Mixing", place=place)) for engine in (STACKED, SINGLE))
    assert_close(stacked.model, single.model, 1e-12)
    assert stacked.rounds.personal_loss.tolist() == pytest.approx(single.rounds.personal_loss.tolist(), abs=1e-12)


class Shortest(Algorithm):
    def train(self, block):
        return Update(block.descend(steps=int(block.steps.min())) - block.start)


def test_the_fewest_steps_of_a_block_mix_its_rows_too(run):
    stacked, single = (run(BLOBS, FLOAT64, engine, named("Shortest")) for engine in (STACKED, SINGLE))
    assert_close(stacked.model, single.model, 1e-12)


def test_rows_that_mix_only_later_are_refused(run):
    with pytest.raises(BadInput, match=r'another update alone.*run\.engine = "single"'):
        run(BLOBS, EVEN, STACKED, named("Mixing", place="delta", from_round=3))


class KeepingOnSelf(Algorithm):
    def __init__(self, place):
        self.place, self.memory = place, 1.0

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
    layers = (BLOBS, SINGLE, named("KeepingOnSelf", place=place))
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
    run(BLOBS, named("Switching"), {"rounds": 3}, out="out")
    with pytest.raises(BadInput, match=r"finish depends on self\.rounds"):
        run(BLOBS, named("Switching"), {"rounds": 4}, out="out")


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
        run(BLOBS, EVEN, engine, named("KeepingGlobally"))


class Logging(Algorithm):
    """It is a selector too."""

    def __init__(self):
        self.history, self.calls = [], 0

    def finish(self, update, server):
        self.history.append(float(update.norm()))
        self.calls += 1
        print(f"{self.calls} steps")
        return update

    def select(self, *_):
        self.history.append(0)
        return [0, 1]


def test_a_log_is_no_state(run):
    layers = (BLOBS, named("Logging"), {"cohort": named("Logging")["algorithm"]})
    run(*layers, {"rounds": 2}, out="out")
    assert_same_bits(run(*layers, out="out").folder, run(*layers).folder)


@pytest.mark.mpi
def test_an_attribute_is_refused_on_all_ranks_together():
    settings = words(BLOBS, SINGLE, named("KeepingOnSelf", place="finish"))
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
    layers = (BLOBS, SINGLE, named("NormalizingLast"))
    run(*layers, {"rounds": 2}, out="out")
    assert_same_bits(run(*layers, out="out").folder, run(*layers).folder)


class Overstepping(Algorithm):
    def coefficients(self, cohort):
        return 9 * cohort.weights


class NormalizingInFinish(Overstepping):
    def finish(self, update, server):
        return update / 9


class NormalizingInTrain(Overstepping):
    def train(self, block):
        return Update((block.descend() - block.start) / 9)


@pytest.mark.parametrize("command", ["plan", "run"])
@pytest.mark.parametrize(
    ("name", "server", "warns"),
    [
        ("Overstepping", "sgd", True),
        ("Overstepping", "adam", False),
        ("NormalizingInFinish", "sgd", False),
        ("NormalizingInTrain", "sgd", False),
    ],
)
def test_a_step_that_is_scaled_back_gets_no_warning(capsys, command, name, server, warns):
    assert main([command, *words(BLOBS, SINGLE, named(name), {"rounds": 1, "server": {"kind": server}})]) == 0
    assert ("step_scale is 9" in capsys.readouterr().err) == warns
