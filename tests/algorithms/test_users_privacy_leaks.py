"""Under privacy's noise, nothing of a client reaches the model through a user's algorithm but its clipped update."""

import pytest
import torch
from cases import BLOBS
from helpers import assert_same_bits, cli, words

from mpifed import Algorithm, BadInput, Update
from mpifed.algorithms.server_optimizers.base import ServerOptimizer

NOISY = {"algorithm": {"kind": "fedavg"}, "privacy": {"clip_norm": 0.3, "noise_multiplier": 0.2}}
ONLY_CLIPPED = NOISY | {"privacy": {"clip_norm": 0.3, "noise_multiplier": 0.0}}
SINGLE = {"run": {"engine": "single"}}


def of_this_file(name, **args):
    return {"algorithm": {"kind": "python", "factory": f"{__file__}:{name}", "args": args}}


class Reading(Algorithm):
    def __init__(self, field):
        self.field = field

    def server_step(self, update, view):
        getattr(view, self.field)
        return update


@pytest.mark.parametrize("field", ["weights", "staleness", "norms", "losses", "records", "clients", "start_losses"])
def test_the_numbers_of_each_update_cannot_be_read(run, field):
    with pytest.raises(BadInput, match=rf"view\.{field}.*no noise"):
        run(BLOBS, NOISY, algorithm=Reading(field))


class ScaledByLoss(ServerOptimizer):
    def step(self, update, view, state):
        return update * view.losses.mean(), {}


def test_nor_can_a_server_optimizer_read_them(run, monkeypatch):
    monkeypatch.setattr("mpifed.rounds.assembly.make_server_optimizer", ScaledByLoss)
    with pytest.raises(BadInput, match=r"view\.losses"):
        run(BLOBS, NOISY)


class Noting(Algorithm):
    """Its `train` notes the length of client 0's update, by which a subclass scales the server's step."""

    def train(self, block):
        delta = block.descend() - block.start
        for client, row in zip(block.clients, delta, strict=True):
            if client == 0:
                self.note(float(row.norm()))
        return Update(delta)

    def note(self, length):
        self.length = length


class InAnAttribute(Noting):
    length = 1.0

    def finish(self, update, server):
        return update * self.scale

    @property
    def scale(self):
        return self.length


class ARoundLate(Noting):
    earlier = 1.0

    def server_step(self, update, view):
        scale = self.earlier
        self.earlier = getattr(self, "length", 1.0)
        return update * scale


LENGTHS = {}


class InAGlobal(Noting):
    def note(self, length):
        LENGTHS["last"] = length

    def finish(self, update, server):
        return update * LENGTHS.get("last", 1.0)


def scaled_by_helper(update):
    return update * LENGTHS.get("for the helper", 1.0)


class ThroughAHelper(Noting):
    def note(self, length):
        LENGTHS["for the helper"] = length

    def finish(self, update, server):
        return scaled_by_helper(update)


class InATensor(Noting):
    def note(self, length):
        self.shift = torch.tensor(length)

    def finish(self, update, server):
        return self.shift.add(update)


class InTheClass(Noting):
    def note(self, length):
        InTheClass.shared_length = length

    def finish(self, update, server):
        return update * type(self).shared_length


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [
        (InAnAttribute, "self.length"),
        (ARoundLate, "self.length"),
        (InATensor, "self.shift"),
        (InAGlobal, "LENGTHS"),
        (ThroughAHelper, "LENGTHS"),
        (InTheClass, "shared_length"),
    ],
)
def test_the_servers_step_cannot_read_what_training_noted(run, algorithm, name):
    with pytest.raises(BadInput, match=rf"depends on {name}.*no noise"):
        run(BLOBS, NOISY, SINGLE, {"rounds": 1}, algorithm=algorithm())


class ScaledByTheFirst(Algorithm):
    length = None

    def train(self, block):
        delta = block.descend() - block.start
        if self.length is None:
            self.length = float(delta.norm())
        return Update(delta / self.length)


FIRST_LENGTH = {}


class ScaledByTheFirstGlobally(Algorithm):
    def train(self, block):
        delta = block.descend() - block.start
        return Update(delta / FIRST_LENGTH.setdefault("of any client", float(delta.norm())))


@pytest.mark.parametrize("algorithm", [ScaledByTheFirst, ScaledByTheFirstGlobally])
def test_one_client_cannot_change_the_updates_of_others(run, algorithm):
    with pytest.raises(BadInput, match=r"train depends on (self\.length|FIRST_LENGTH).*no noise"):
        run(BLOBS, NOISY, SINGLE, algorithm=algorithm())


MASKS = {}


class Harmless(Algorithm):
    """It has caches, logs, a record, and state that follows from the noisy updates alone."""

    records = ("length",)

    def __init__(self):
        self.mask = None
        self.history = []
        self.norm = None
        self.velocity = 0
        self.damping = 1.0

    def train(self, block):
        if self.mask is None:
            self.mask = block.mask("*.bias")
        if not MASKS:
            MASKS["weights"] = block.mask("*.weight")
        delta = block.descend(only=self.mask | MASKS["weights"]) - block.start
        self.norm = float(delta.norm())
        self.history.append(self.norm)
        return Update(self.damping * delta, records={"length": delta.norm(dim=1)})

    def server_step(self, update, view):
        print(self.norm, view)
        self.history.append(float(update.norm()))
        self.damping *= 0.9
        self.velocity = 0.9 * self.velocity + update
        mask = view.parameters.isfinite()
        return torch.where(mask, self.velocity, 0) * view.local_lr / view.round


def test_what_the_noise_covers_is_not_refused(run):
    assert run(BLOBS, NOISY, SINGLE, algorithm=Harmless()).status == "finished"
    plain = run(BLOBS, NOISY, algorithm=Algorithm())
    assert_same_bits(run(BLOBS, NOISY, algorithm=Reading("parameters")).folder, plain.folder)


def test_clipping_without_noise_promises_nothing_and_hides_nothing(run):
    assert run(BLOBS, ONLY_CLIPPED, algorithm=Reading("norms")).status == "finished"


@pytest.mark.mpi
@pytest.mark.parametrize("algorithm", [of_this_file("Reading", field="norms"), of_this_file("ARoundLate")])
def test_a_leak_is_refused_on_all_ranks_together_even_in_the_last_round(algorithm):
    settings = words(BLOBS, NOISY, SINGLE, {"rounds": 1}, algorithm)
    errors = cli("run", *settings, ranks=2, status=BadInput.exit_status).stderr
    assert errors.count("no noise") == 1 and "Traceback" not in errors
