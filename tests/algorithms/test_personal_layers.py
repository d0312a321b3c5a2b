"""Layers that stay on the clients, and what algorithms of one's own can do, against loops over ordinary modules."""

import copy
import itertools
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64, PERSONAL
from helpers import ROOT, assert_close, checkpointed, layered, own
from torch import nn
from torch.nn.functional import cross_entropy
from users_code import batch_norm, blobs

from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.experiment.loading import read_toml
from mpifed.parallel.world import World
from mpifed.randomness import Purpose, derive, generator, shuffles
from mpifed.rounds.assembly import set_up

FEDAVG = {"algorithm": {"kind": "fedavg"}}


def mlp(inputs=5, hidden=7, outputs=3):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class Loop:
    """FedAvg on state dicts. It takes from mpifed the schedule, the keyed shuffles and each client's rows."""

    def __init__(self, run, module, *layers):
        self.module = module.double()
        torch.save(module.state_dict(), "start.pt")
        layers = (*layers, FLOAT64, {"model": {"init": "start.pt"}})
        self.result = run(*layers)
        self.federation = set_up(layered(*layers), World()).federation
        mean, deviation = self.federation.standardization
        self.x = torch.tensor((self.federation.corpus.x - mean) / deviation)
        self.y = torch.tensor(self.federation.corpus.y)
        self.server = copy.deepcopy(module.state_dict())
        self.own = {}
        self.local = self.result.config["local"]

    def load(self, client):
        self.module.load_state_dict(self.server | self.own.get(client, {}))

    def batches(self, client, key):
        rows = self.federation.train.rows_of(np.array([client]))
        size = self.local["batch_size"]
        for epoch in itertools.count():
            order = rows[shuffles(np.array([derive(key, Purpose.SHUFFLE, epoch)], np.uint64), np.array([len(rows)]))]
            for first in range(0, len(rows), size):
                batch = order[first : first + size]
                yield self.x[batch], self.y[batch]

    def descend(self, client, key, steps, moves=lambda name: True, extra=lambda x: 0):
        chosen = [parameter for name, parameter in self.module.named_parameters() if moves(name)]
        optimizer = torch.optim.SGD(
            chosen, self.local["lr"], self.local["momentum"], weight_decay=self.local["weight_decay"]
        )
        for x, y in itertools.islice(self.batches(client, key), steps):
            self.module.zero_grad()
            (cross_entropy(self.module.train(len(x) > 1)(x), y) + extra(x)).backward()
            if self.local["clip_norm"]:
                norm = torch.cat([parameter.grad.flatten() for parameter in chosen]).norm()
                for parameter in chosen:
                    parameter.grad *= min(1, self.local["clip_norm"] / norm)
            optimizer.step()

    def replay(self, train, is_personal=lambda name: False):
        for number, jobs in self.result.updates.groupby("round"):
            states = []
            shares = self.federation.train.sizes[jobs.client]
            for job in jobs.itertuples():
                self.load(job.client)
                train(job.client, derive(0, Purpose.JOB, number, 0, job.client), job.steps)
                states.append(copy.deepcopy(self.module.state_dict()))
                self.own[job.client] = {name: value for name, value in states[-1].items() if is_personal(name)}
            for name in (name for name in self.server if not is_personal(name)):
                self.server[name] = sum(
                    state[name] * share for state, share in zip(states, shares / shares.sum(), strict=True)
                )
        assert_close(self.result.model, {name: value.numpy() for name, value in self.server.items()})

    def check_personal_loss(self, prepare):
        total = 0
        test = self.federation.test
        for client in range(len(test.sizes)):
            self.load(client)
            prepare(client)
            rows = test.rows_of(np.array([client]))
            total += cross_entropy(self.module.eval()(self.x[rows]), self.y[rows], reduction="sum").item()
        assert self.result.rounds.personal_loss.iloc[-1] == pytest.approx(total / len(test.rows), abs=1e-8)


@pytest.fixture(params=["blobs", "hospitals"])
def scene(request):
    """Settings, inputs and outputs."""
    if request.param == "blobs":
        return layered(BLOBS).model_dump(exclude_unset=True), 5, 3
    job = read_toml(ROOT / "jobs/hospitals.toml") | {"rounds": 3, "model": {"kind": "mlp", "hidden": [7]}}
    job["data"]["path"] = str(request.getfixturevalue("real_data") / "heart")
    federation = set_up(layered(job), World()).federation
    assert federation.names.tolist() == [b"cleveland", b"hungarian", b"switzerland", b"va"]
    return job, *federation.input_shape, federation.corpus.outputs


@pytest.mark.parametrize("method", ["fedper", "fedbn", "fedrep"])
def test_personal_layers_match_a_plain_loop(run, scene, method):
    settings, inputs, outputs = scene
    module = batch_norm((inputs,), outputs) if method == "fedbn" else mlp(inputs, 7, outputs)
    norms = [name for name, layer in module.named_children() if isinstance(layer, nn.BatchNorm1d)]
    patterns = [f"{name}.*" for name in norms or ["2"]]
    loop = Loop(run, module, settings, FEDAVG, PERSONAL[method], {"local": {"weight_decay": 0.01, "clip_norm": 0.8}})

    def is_personal(name):
        return any(fnmatch(name, pattern) for pattern in patterns)

    def fedrep(client, key, steps):
        loop.descend(client, key, 2, is_personal)
        loop.descend(client, key, steps, lambda name: not is_personal(name))

    loop.replay(fedrep if method == "fedrep" else loop.descend, is_personal)
    loop.check_personal_loss(lambda client: None)
    updates = loop.result.updates
    shared = [value for name, value in loop.server.items() if not is_personal(name)]
    assert set(updates.bytes_up) == set(updates.bytes_down) == {sum(value.nbytes for value in shared)}
    assert (updates.compute_seconds == updates.steps + 2 * (method == "fedrep")).all()
    assert loop.result.rounds.test_loss.isna().all()

    client = int(updates.client.iloc[-1])
    name = loop.result.clients.name[client]
    assert main(["export", str(loop.result.folder), "--model", "own.pt", "--personal", name]) == 0
    torch.testing.assert_close(dict(torch.load("own.pt")), dict(loop.server | loop.own[client]), rtol=0, atol=1e-8)


def test_fine_tuning_matches_a_plain_loop_and_is_thrown_away(run):
    loop = Loop(run, mlp(), BLOBS, FEDAVG, PERSONAL["finetuned"])
    loop.replay(loop.descend)
    loop.check_personal_loss(
        lambda client: loop.descend(client, derive(0, Purpose.JOB, 5, 0, client, Purpose.PERSONAL), 3)
    )


@pytest.mark.parametrize("engine", ["compiled", "stacked", "single"])
def test_a_loss_a_mask_noise_and_records_of_ones_own(run, engine):
    loop = Loop(
        run, mlp(), BLOBS, PERSONAL["own_loss_and_mask"], {"run": {"engine": engine}, "local": {"momentum": 0.5}}
    )
    previous = {}
    drifts = []
    module = loop.module

    def train(client, key, steps):
        before = previous.get(client, copy.deepcopy(module))
        start = module[0].weight.detach().clone()
        loop.descend(client, key, steps, extra=lambda x: 0.3 * (module[:2](x) - before[:2](x).detach()).square().mean())
        vector = nn.utils.parameters_to_vector(module.parameters()).detach()
        noise = generator(derive(key, Purpose.ALGORITHM, 1)).standard_normal(len(vector))
        nn.utils.vector_to_parameters(vector + 0.01 * torch.tensor(noise), module.parameters())
        loop.descend(client, key, 2, lambda name: name.endswith("bias"))
        previous[client] = copy.deepcopy(module)
        drifts.append((module[0].weight - start).norm().item())

    loop.replay(train)
    rounds = loop.result.rounds
    updates = loop.result.updates
    np.testing.assert_allclose(rounds.algorithm_drift[1:], (updates.weight * drifts).groupby(updates["round"]).sum())
    np.testing.assert_allclose(rounds.algorithm_round[1:], [1, 2, 3, 4])


def test_personal_layers_count_in_no_norm_noise_or_byte(run):
    first, last = (run(BLOBS, PERSONAL["personal_top_k"], {"rounds": rounds}) for rounds in (1, 4))
    assert set(last.updates.bytes_up) == {4 * 8 + 6}, "a fifth of 42 entries, and a bitmap"
    assert [key for key in last.model if (first.model[key] == last.model[key]).all()] == ["2.bias", "2.weight"]
    assert {values.shape for key, values in checkpointed(last.folder).items() if "compression" in key} == {(42,)}

    quiet, noisy = (
        run(BLOBS, PERSONAL["personal_private"], {"rounds": 1, "privacy": {"noise_multiplier": z}}) for z in (0, 9)
    )
    ours, theirs = (checkpointed(result.folder) for result in (quiet, noisy))
    assert_close(
        *({key: it[key] for key in it if key.startswith(("client_state", "model/1."))} for it in (ours, theirs)), 0
    )
    assert (quiet.model["0.weight"] != noisy.model["0.weight"]).all()


def test_control_variates_leave_personal_layers_alone(run):
    """With one client, SCAFFOLD's correction of the shared layers is 0, and so must be that of the others."""
    alone = (BLOBS, FLOAT64, {"data": {"args": {"sizes": [20]}}, "cohort": {"kind": "all"}})
    corrected, plain = (run(*alone, PERSONAL["personal_scaffold"], more) for more in ({}, FEDAVG))
    assert_close(dict(corrected.rounds[["personal_loss"]]), dict(plain.rounds[["personal_loss"]]))


def test_dittos_personal_model_can_be_exported(run):
    result = run(BLOBS, FLOAT64, PERSONAL["personal_ditto"], {"cohort": {"kind": "all"}})
    data = blobs()
    module = batch_norm((5,), 3).double().eval()
    total = 0
    for client in range(5):
        assert main(["export", str(result.folder), "--model", "own.pt", "--personal", str(client)]) == 0
        module.load_state_dict(torch.load("own.pt"))
        x, y = (torch.tensor(data[name][data["client_test"] == client]) for name in ("x_test", "y_test"))
        total += cross_entropy(module(x), y).item() / 5
    assert total == pytest.approx(result.rounds.personal_loss.iloc[-1], abs=1e-8)
    assert main(["export", str(result.folder), "--model", "own.pt", "--personal", "5"]) == 2


def test_a_deadline_leaves_time_for_the_heads_steps(run):
    timed = {
        "work": {"kind": "deadline", "seconds": 6},
        "clock": {"step_seconds": [1, 1, 2, 3, 1]},
        "cohort": {"kind": "all"},
    }
    updates = run(BLOBS, PERSONAL["fedrep"], timed, {"rounds": 1}).updates
    assert (updates.steps.tolist(), updates.compute_seconds.tolist()) == ([4, 4, 1, 0, 4], [6, 6, 6, 0, 6])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model": {"personal": ["head.*"]}}, r"'head\.\*', which matches no tensor.* 2\.weight"),
        ({"model": {"personal": ["batch_norm"]}}, "matches no tensor"),
        ({"model": {"personal": ["*"]}}, "Every trained layer is personal"),
        ({"run": {"gradient_norm": True}}, "There is no whole global model"),
        ({"partition": {"kind": "iid", "clients": 3}}, r"Set partition\.test_fraction"),
        ({"algorithm": {"kind": "ditto", "lam": 1, "finetune_steps": 1}}, "means nothing when algorithm.kind is ditto"),
        (
            {
                "algorithm": {"kind": "python", "factory": own("Contrasting")},
                "model": {"kind": "linear", "personal": []},
            },
            "no layer '1'",
        ),
    ],
)
def test_refusals(run, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, PERSONAL["fedper"], settings)
    assert not list(Path().glob("*.pt"))
