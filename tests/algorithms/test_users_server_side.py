"""What a user's algorithm may do besides training: losses, work on arrival, state of any shape, records and costs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64
from helpers import ROOT, assert_same_bits, layered, own
from manual import EXAMPLE
from quadratic_clients import QUADRATICS
from torch import nn
from users_code import blobs, smoothed

import mpifed
from mpifed import Algorithm, BadInput, JobCosts, Update

BUFFERED = {"cohort": {"kind": "buffered", "concurrency": 4, "buffer": 2}}
NOISY = {"algorithm": {"kind": "fedavg"}, "privacy": {"clip_norm": 0.3, "noise_multiplier": 0.2}}


def test_the_manuals_asynchronous_algorithm_learns_and_resumes(run):
    source = dict(EXAMPLE.findall((ROOT / "docs/extending.md").read_text()))["even_handed.py"]
    assert len(source.splitlines()) < 40
    Path("even_handed.py").write_text(source)
    settings = BUFFERED | {"rounds": 6, "algorithm": {"kind": "python", "factory": "even_handed.py:EvenHanded"}}
    whole = run(BLOBS, settings)
    run(BLOBS, settings, {"rounds": 3}, out="out")
    assert_same_bits(run(BLOBS, settings, out="out").folder, whole.folder)

    updates = whole.updates
    assert whole.rounds.test_loss.iloc[-1] < whole.rounds.test_loss[0]
    assert (updates.algorithm_gain > 0).all() and (2 * updates.bytes_up == updates.bytes_down).all()
    assert ((updates.algorithm_drift > 0) == (updates.staleness > 0)).all()


class Measuring(Algorithm):
    records = ("loss",)

    def train(self, block):
        losses = block.loss(block.start * (1 + block.steps / 10))
        return Update(block.descend() - block.start, records={"loss": losses})


@pytest.mark.parametrize(("engine", "loss"), [("compiled", None), ("single", smoothed)])
def test_a_clients_loss_at_any_model_is_recorded_for_each_update(run, engine, loss):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3)).double()
    torch.save(module.state_dict(), "start.pt")
    model = {"init": "start.pt"} | ({"loss": own("smoothed")} if loss else {})
    settings = {"rounds": 1, "model": model, "cohort": {"size": 5, "keep": 4}, "run": {"engine": engine}}
    updates = run(BLOBS, FLOAT64, settings, algorithm=Measuring()).updates

    data = blobs()
    expected = []
    for job in updates.itertuples():
        rows = data["client"] == job.client
        scaled = {name: values * (1 + job.steps / 10) for name, values in module.state_dict().items()}
        outputs = torch.func.functional_call(module, scaled, torch.tensor(data["x"][rows]))
        mean = (loss or nn.functional.cross_entropy)(outputs, torch.tensor(data["y"][rows]))
        expected.append(np.nan if job.status else float(mean))
    np.testing.assert_allclose(updates.algorithm_loss, expected, 1e-12)


class Tabulating(Algorithm):
    """Clients download a table and add to it, and the server counts their updates and its steps for itself."""

    server_state = ("table",)
    server_memory = ("updates", "steps")
    records = ("corner",)

    def initial_server_state(self, parameters, clients):
        return {"table": torch.ones(2, clients), "updates": torch.tensor(0), "steps": torch.tensor(0.0)}

    def train(self, block):
        assert set(block.server) == {"table"}
        corner = block.server["table"][1, -1].expand(len(block.start))
        return Update(0 * block.start, sums={"table": torch.ones(len(corner), 2, 4)}, records={"corner": corner})

    def receive(self, delivery):
        return Update(delivery.delta, sums={"updates": torch.ones(1), "table": torch.ones(1, 2, 4) / 2})

    def finish(self, update, server):
        server["steps"] += 1
        return update + 100 * server["steps"] + server["updates"]


def test_server_state_has_any_shape_and_is_resumed(run):
    run(QUADRATICS, {"rounds": 1}, algorithm=Tabulating(), out="out")
    result = run(QUADRATICS, {"rounds": 3}, algorithm=Tabulating(), out="out")
    assert result.rounds.algorithm_corner[1:].tolist() == [1, 7, 13]
    assert set(result.model["x"]) == {100 + 200 + 300 + 4 + 8 + 12}


class Keeping(Algorithm):
    """Keeps a running sum of the noisy updates, which tells of no client."""

    server_memory = ("total",)

    def finish(self, update, server):
        server["total"] += update
        return server["total"]


def test_memory_on_the_server_goes_with_privacy(run):
    first = run(BLOBS, NOISY, {"rounds": 1}, algorithm=Keeping())
    assert all((first.model[name] == values).all() for name, values in run(BLOBS, NOISY, {"rounds": 1}).model.items())


class Pricing(Algorithm):
    def costs(self, jobs):
        return JobCosts(extra_gradients=jobs.clients, bytes_down=1000 * jobs.round, bytes_up=500 * jobs.clients)

    def train(self, block):
        if 2 in block.clients:
            block.descend(steps=2)
        return super().train(block)


def test_each_job_is_charged_its_own_costs_before_its_steps_are_fitted(run):
    links = {"uplink_mbps": 0.004, "downlink_mbps": 0.008}
    layers = (QUADRATICS, {"rounds": 2, "work": {"kind": "deadline", "seconds": 8.0}, "clock": links})
    updates = run(*layers, {"run": {"engine": "single"}}, algorithm=Pricing()).updates
    assert updates.steps.tolist() == [7, 5, 3, 1, 6, 4, 2, 0]
    used = updates.query("status == 0")
    assert (used.compute_seconds == used.steps + used.client).all() and (used.bytes_up == 500 * used.client).all()

    plan = mpifed.plan(layered(*layers), algorithm=Pricing())
    assert (plan["bytes_up"], plan["bytes_down"]) == (updates.bytes_up.sum(), 12_000)


LENGTHS = [1]


class CostsByAttribute(Algorithm):
    length = 1

    def costs(self, jobs):
        return JobCosts(bytes_up=self.length)

    def train(self, block):
        self.length = int(block.clients.sum()) + 2
        return super().train(block)


class CostsByGlobal(Algorithm):
    def costs(self, jobs):
        return JobCosts(bytes_up=LENGTHS[-1])

    def train(self, block):
        LENGTHS.append(len(LENGTHS))
        return super().train(block)


@pytest.mark.parametrize("algorithm", [CostsByAttribute, CostsByGlobal])
def test_costs_cannot_follow_from_training(run, algorithm):
    with pytest.raises(BadInput, match=r"costs depends on (self\.length|LENGTHS)"):
        run(BLOBS, NOISY, algorithm=algorithm())


def _receiving(receive, **members):
    return {"receive": lambda self, delivery: receive(delivery), **members}


def _costing(costs):
    return {"costs": lambda self, jobs: costs(jobs)}


_MEMORY = {"server_memory": ("kept",)}


@pytest.mark.parametrize(
    ("members", "settings", "reason"),
    [
        (_costing(lambda jobs: 3), {}, r"Return an mpifed\.JobCosts"),
        (_costing(lambda jobs: JobCosts(bytes_up=-1)), {}, "bytes_up=-1. Give a number from 0"),
        (_costing(lambda jobs: JobCosts(float(torch.rand(())))), {}, "draws random numbers"),
        (_costing(lambda jobs: JobCosts(jobs.samples.sum())), {}, "other costs alone than among others"),
        (
            _costing(lambda jobs: JobCosts(1)) | {"train": lambda self, block: block.descend(steps=99)},
            {},
            "Raise the extra_gradients",
        ),
        (_receiving(lambda delivery: delivery.delta), {}, r"Mine\.receive returned a Tensor"),
        (_receiving(lambda delivery: Update(delivery.parameters.add_(1)[None])), {}, "in place"),
        (_receiving(lambda one: Update(one.delta, sums={"kept": one.delta[:, :2]}), **_MEMORY), {}, "server's tensor"),
        (_receiving(lambda delivery: Update(delivery.delta)), NOISY, "The noise covers only their sum"),
        (_MEMORY | {"train": lambda self, block: Update(block.start, sums={"kept": block.start})}, NOISY, "declared"),
        (_MEMORY | {"finish": lambda self, update, server: server.pop("kept")}, {}, "removed 'kept'"),
        (_MEMORY | {"server_state": ("kept",)}, {}, "in both server_state and server_memory"),
        (_MEMORY | {"initial_server_state": lambda *_: {"kept": np.zeros(3)}}, {}, "a dict of tensors"),
        ({"initial_server_state": lambda *_: {"kept": torch.zeros(3)}}, {}, "'kept', which is not declared"),
        ({"train": lambda self, block: block.loss(block.start[:, :2])}, {}, r"block\.loss got a model of shape"),
        ({"needs_losses": True, "asynchronous": True}, BUFFERED, "needs_losses assumes synchronous rounds"),
    ],
)
def test_mistakes_are_named(run, members, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings, algorithm=type("Mine", (Algorithm,), members)())


class Counting(Algorithm):
    arrivals = 0

    def receive(self, delivery):
        self.arrivals += 1
        return Update(delivery.delta / self.arrivals)


def test_what_receive_keeps_on_self_stops_a_resume(run):
    run(BLOBS, {"rounds": 1}, algorithm=Counting(), out="out")
    with pytest.raises(BadInput, match=r"Counting\.receive depends on self\.arrivals"):
        run(BLOBS, algorithm=Counting(), out="out")
