"""A user's algorithm gives the same results however it is run, or is refused. No warning about it is false."""

import pytest
import torch
from cases import BLOBS, FLOAT64, MODELS, NOISY
from helpers import assert_close, assert_same_bits, cli, own, words

import mpifed
from mpifed import Algorithm, BadInput, Update
from mpifed.cli.main import main

STACKED = {"run": {"engine": "stacked"}}
SINGLE = {"run": {"engine": "single"}}
EVEN = {"data": {"args": {"sizes": [9] * 5}}}


def of_this_file(name, **args):
    return {"algorithm": {"kind": "python", "factory": f"{__file__}:{name}", "args": args}}


class Mistaken(Algorithm):
    server_state = ("total",)

    def __init__(self, mistake):
        self.train = {
            "in place": lambda block: Update(block.server["total"].add_(1).expand_as(block.start)),
            "not declared": lambda block: Update(block.descend(), state={"memory": block.start}),
            "one row a client": lambda block: Update(block.descend().sum(0)),
            "Return an mpifed.Update": lambda block: block.descend(),
        }[mistake]


@pytest.mark.parametrize("mistake", ["in place", "not declared", "one row a client", "Return an mpifed.Update"])
def test_mistakes_in_a_users_algorithm_are_named(run, mistake):
    with pytest.raises(BadInput, match=mistake):
        run(BLOBS, of_this_file("Mistaken", mistake=mistake))


class Scribbling(Algorithm):
    """In round 3 it halves what it was given to read, if `where` says so."""

    server_state = ("total",)
    records = ("round",)

    def __init__(self, where):
        self.where = where

    def initial_server_state(self, parameters, clients):
        return {"total": parameters}

    def scribble(self, round_number, **tensors):
        if round_number == 3 and self.where in tensors:
            tensors[self.where].mul_(0.5)

    def train(self, block):
        self.scribble(block.round, start=block.start, server=block.server["total"])
        return Update(block.descend() - block.start, records={"round": 0 * block.steps + block.round})

    def receive(self, delivery):
        given = {"delivered": delivery.parameters, "download": delivery.start, "total": delivery.server["total"]}
        self.scribble(int(delivery.records["round"][0]), **given)
        return Update(delivery.delta)

    def server_step(self, update, view):
        self.scribble(view.round, view=view.parameters)
        return update


@pytest.mark.parametrize("where", ["start", "server", "delivered", "download", "total", "view"])
def test_a_refused_change_in_place_does_not_reach_the_checkpoint(run, where):
    with pytest.raises(BadInput, match="in place"):
        run(BLOBS, SINGLE, of_this_file("Scribbling", where=where), {"rounds": 3}, out="refused")
    clean = run(BLOBS, SINGLE, of_this_file("Scribbling", where=""), {"rounds": 2})
    assert_same_bits("refused", clean.folder)


def test_a_start_that_an_algorithm_keeps_stays_as_it_was():
    seen = []

    class Keeping(Algorithm):
        def train(self, block):
            seen.append((block.start, block.start.clone()))
            return super().train(block)

    ring = {"rounds": 5, "data": {"clients": 4}, "work": {"kind": "steps", "steps": 2}}
    mpifed.run(ring | {"topology": {"kind": "gossip", "graph": "ring"}}, algorithm=Keeping(), out="out")
    assert len(seen) >= 5 and all(kept.equal(copy) for kept, copy in seen)


class Anchored(Algorithm):
    gradients_per_step = 2

    def __init__(self, copies):
        self.copies = copies

    def train(self, block):
        def direction(y, batch):
            start = block.start[: len(y)]
            return block.gradient(y, batch) - block.gradient(start.clone() if self.copies else start, batch) / 2

        return Update(block.descend(direction=direction) - block.start)


def test_a_module_that_writes_its_weights_leaves_a_slice_of_the_start_alone(run):
    """With 16 parameters the rows are aligned, so nothing else would copy them."""
    sixteen = {"data": {"args": {"shape": [7], "classes": 2}}}
    model = {"model": {"kind": "python", "factory": own("Constrained")}}
    sliced, copied = (run(BLOBS, sixteen, model, of_this_file("Anchored", copies=copies)) for copies in (False, True))
    assert_same_bits(sliced.folder, copied.folder)


class Careless(Algorithm):
    def __init__(self, dim):
        self.dim = dim

    def coefficient(self, cohort):
        return cohort.weights

    def train(self, block):
        delta = block.descend() - block.start
        return Update(0.01 * delta / delta.norm(dim=self.dim, keepdim=True))


class Unfinished(Algorithm):
    def finish(self, update, server):
        update *= 2


@pytest.mark.parametrize(("dim", "warnings"), [([1], 0), ([0, 1], 1)])
def test_a_misspelt_member_and_mixed_rows_get_a_warning(run, caplog, dim, warnings):
    run(BLOBS, of_this_file("Careless", dim=dim))
    assert "Careless.coefficient overrides nothing. Did you mean coefficients?" in caplog.text
    assert caplog.text.count("another update alone than in a block") == warnings


def test_finish_must_return_the_update(run):
    with pytest.raises(BadInput, match=r"Unfinished\.finish should return a tensor"):
        run(BLOBS, of_this_file("Unfinished"))


class NoisyGradients(Algorithm):
    def train(self, block):
        def direction(y, batch):
            return block.gradient(y, batch) + 0.1 * torch.randn_like(y)

        return Update(block.descend(direction=direction) - block.start)


@pytest.mark.parametrize("model", [{}, MODELS["dropout"]], ids=["plain", "dropout"])
@pytest.mark.parametrize("algorithm", [NOISY, of_this_file("NoisyGradients")], ids=["after", "between"])
def test_an_algorithms_draws_are_apart_from_the_models(run, algorithm, model):
    single, other = (run(BLOBS, FLOAT64, model, algorithm, {"run": {"engine": name}}) for name in ("single", "auto"))
    assert other.launches[0]["engine"] != "single"
    assert_close(single.model, other.model, 1e-10)


class Narrow(Algorithm):
    client_state = ("last",)

    def __init__(self, widen):
        self.widen = widen

    def coefficients(self, cohort):
        weights = cohort.weights
        weights *= torch.as_tensor(cohort.steps).numpy()
        return weights / weights.sum()

    def train(self, block):
        delta = (block.descend() - block.start + 0 * torch.as_tensor(block.clients)[:, None]).bfloat16()
        delta = delta.float() if self.widen else delta
        return Update(delta, state={"last": delta})


def test_an_algorithm_may_use_its_arrays_freely_and_return_bfloat16(run):
    narrow, wide = (run(BLOBS, of_this_file("Narrow", widen=widen)) for widen in (False, True))
    assert_same_bits(narrow.folder, wide.folder)
    assert narrow.updates.weight.equals(run(BLOBS).updates.weight)


class Buggy(Algorithm):
    def train(self, block):
        raise ZeroDivisionError("a bug")


@pytest.mark.mpi
def test_a_bug_on_all_ranks_is_shown_once():
    command = words(BLOBS, of_this_file("Buggy"))
    errors = cli("run", *command, ranks=2, status=None).stderr
    assert errors.count("Traceback") == errors.count("ZeroDivisionError: a bug") == 1


class Mixing(Algorithm):
    """Takes a norm of the whole block."""

    client_state = ("last",)
    personal = True

    def __init__(self, place, from_round=0):
        self.place = place
        self.from_round = from_round

    def scaled(self, rows, place, block):
        is_mixed = place == self.place and block.round >= self.from_round
        return 0.1 * rows / rows.norm(dim=(0, 1) if is_mixed else 1, keepdim=True)

    def train(self, block):
        delta = block.descend() - block.start
        sent = self.scaled(delta, "delta", block) + block.state("last")
        return Update(sent, state={"last": self.scaled(delta, "state", block)})

    def personalize(self, block):
        return block.start + self.scaled(block.descend() - block.start, "personalize", block)


@pytest.mark.parametrize("place", ["delta", "state", "personalize"])
def test_an_algorithm_that_mixes_rows_gets_one_client_at_a_time(run, place):
    stacked, single = (
        run(BLOBS, EVEN, FLOAT64, engine, of_this_file("Mixing", place=place)) for engine in (STACKED, SINGLE)
    )
    assert_close(stacked.model, single.model, 1e-12)
    assert stacked.rounds.personal_loss.tolist() == pytest.approx(single.rounds.personal_loss.tolist(), abs=1e-12)


class Shortest(Algorithm):
    def train(self, block):
        return Update(block.descend(steps=int(block.steps.min())) - block.start)


def test_the_fewest_steps_of_a_block_mix_its_rows_too(run):
    stacked, single = (run(BLOBS, FLOAT64, engine, of_this_file("Shortest")) for engine in (STACKED, SINGLE))
    assert_close(stacked.model, single.model, 1e-12)


def test_rows_that_mix_only_later_are_refused(run):
    with pytest.raises(BadInput, match=r'another update alone.*run\.engine = "single"'):
        run(BLOBS, EVEN, STACKED, of_this_file("Mixing", place="delta", from_round=3))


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
    assert main([command, *words(BLOBS, SINGLE, of_this_file(name), {"rounds": 1, "server": {"kind": server}})]) == 0
    assert ("step_scale is 9" in capsys.readouterr().err) == warns
