"""Built-in and users' models, their buffers, losses and metrics."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64, MODELS
from helpers import assert_close, assert_same_bits, cli, own, words
from torch import nn
from users_code import Awkward, Constrained, batch_norm, blobs

from mpifed import BadInput

FULL_BATCH = {
    "rounds": 1,
    "cohort": {"kind": "all"},
    "local": {"batch_size": 99},
    "work": {"kind": "steps", "steps": [1, 2, 3, 4, 5]},
}


def test_buffers_take_the_plain_average_whatever_the_server_does(run):
    start = batch_norm((5,), 3).double()
    data = blobs()
    result = run(
        BLOBS, FLOAT64, FULL_BATCH, {"server": {"kind": "adam", "lr": 5.0}}, model=lambda *_, **__: copy.deepcopy(start)
    )
    expected = {"1.running_mean": 0, "1.running_var": 0}
    for client in range(5):
        module = copy.deepcopy(start)
        mine = data["client"] == client
        module[1].train(bool(mine.sum() > 1))  # a single sample meets the running statistics
        optimizer = torch.optim.SGD(module.parameters(), 0.05)
        for _ in range(client + 1):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(torch.tensor(data["x"][mine])), torch.tensor(data["y"][mine])).backward()
            optimizer.step()
        expected = {key: total + mine.mean() * module.state_dict()[key].numpy() for key, total in expected.items()}
    assert_close({key: result.model[key] for key in expected}, expected)
    assert result.model["1.num_batches_tracked"] == 5


def test_tied_frozen_and_unused_parameters_and_odd_buffers(run):
    start = Awkward((5,), 3)
    before = {key: value.numpy() for key, value in start.state_dict().items()}
    after = run(
        BLOBS, FULL_BATCH, {"rounds": 2, "server": {"momentum": 0.9}}, model=lambda *_: copy.deepcopy(start)
    ).model
    assert [(value.dtype, value.shape) for value in map(after.get, before)] == [
        (value.dtype, value.shape) for value in before.values()
    ]
    unchanged = {key for key in before if (after[key] == before[key]).all()}
    assert unchanged == {"frozen.weight", "frozen.bias", "unused.weight", "unused.bias", "mask"}
    assert (after["first.weight"] == after["second.weight"]).all()
    assert after["calls"] == 10 and after["seen"].tolist() == [[False, True], [False, False]]


@pytest.mark.parametrize(
    "name",
    ["batch_norm", "group_norm", "dropout", "Awkward", "raw_features", "lstm", "lenet", "own_loss", "regression"],
)
def test_every_kind_of_model_learns(run, name):
    result = run(BLOBS, MODELS[name], {"rounds": 12, "cohort": {"kind": "all"}, "server": {"momentum": 0.5}})
    assert result.status == "finished" and result.rounds.train_loss.iloc[-1] < 0.98 * result.rounds.train_loss[1]


@pytest.mark.parametrize("targets", [1, 2])
def test_regression_finds_the_line(run, targets):
    settings = {
        "rounds": 150,
        "data": {"args": {"targets": targets}},
        "model": {"kind": "linear"},
        "local": {"lr": 0.03},
    }
    result = run(BLOBS, MODELS["regression"], settings)
    np.testing.assert_allclose(result.model["weight"].T, np.arange(5.0 * targets).reshape(5, targets) / 5, atol=0.01)
    assert result.rounds.test_accuracy.isna().all() and result.clients.test_accuracy.isna().all()


def test_a_metric_sees_the_whole_test_set_and_on_round_each_row(run):
    rows = []
    result = run({"rounds": 2, "model": {"metrics": {"seen": own("samples_seen")}}}, on_round=rows.append)
    assert set(result.rounds.metric_seen) == {result.clients.test_samples.sum()} and result.rounds.metric_seen[0] > 1024
    np.testing.assert_equal(rows, result.rounds.to_dict("records")[1:])


@pytest.mark.mpi
@pytest.mark.slow
def test_resnet18_keeps_its_variances_positive_on_any_ranks(run):
    settings = (
        BLOBS,
        {
            "rounds": 2,
            "data": {"args": {"shape": [1, 8, 8], "sizes": [6, 1, 11]}},
            "work": {"kind": "steps", "steps": [1, 2, 4]},
        },
        {"model": {"kind": "torchvision", "name": "resnet18"}, "server": {"momentum": 0.9}, "local": {"lr": 0.001}},
    )
    result = run(*settings)
    variances = [values for key, values in result.model.items() if key.endswith("running_var")]
    assert len(variances) == 20 and all((values > 0).all() for values in variances)
    cli("run", *words(*settings), "--out", "three", "--stop-after", 1, ranks=3, status=75)
    run(*settings, out="three")
    assert_same_bits(result.folder, "three")


@pytest.mark.parametrize(
    ("factory", "reason"),
    [
        (lambda shape, outputs: nn.Linear(5, 7), r"outputs of shape \(3, 7\) .* 3 classes"),
        (lambda shape, outputs: nn.Linear(4, outputs), r"fails on samples of shape \(5,\)"),
        (lambda *_: type("Silent", (nn.Linear,), {"forward": lambda *_: {}})(5, 3), "returns a dict"),
        (lambda shape, outputs: nn.Linear(5, outputs).requires_grad_(False), "no trainable parameters"),
        (lambda shape, outputs: "resnet", "returned a str"),
        (lambda: nn.Linear(5, 3), "Cannot build the model"),
        (nn.Linear(5, 3).state_dict(), "Pass a torch.nn.Module, or a function"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(run, tmp_path, factory, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, model=factory)
    assert not list(tmp_path.iterdir())


def test_a_module_may_constrain_its_own_weights(run):
    layers = (BLOBS, {"algorithm": {"kind": "fedavg"}, "local": {"lr": 0.001}, "data": {"args": {"shape": [15]}}})
    in_place = run(*layers, model=Constrained).model
    replaced = run(*layers, {"run": {"eval_every": 0}}, model=partial(Constrained, in_place=False)).model
    assert_close(in_place, replaced, 1e-7)
    assert np.linalg.norm(replaced["weight"], axis=1).max() < 0.11


def test_two_parameters_over_one_memory_are_refused(run):
    def tied(shape, outputs):
        module = nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5), nn.Linear(5, outputs))
        module[1].weight = nn.Parameter(module[0].weight.T)
        return module

    with pytest.raises(BadInput, match="over the same memory"):
        run(BLOBS, model=tied)


def test_arguments_reach_the_factory_unchanged_and_tell_runs_apart(run):
    seen = []
    args = {"table": {0: 1.0, "a.b": (2,)}, "empty": {}, "layer": nn.ReLU}

    def factory(shape, outputs, **given):
        seen.append(given)
        return nn.Linear(5, outputs)

    run(BLOBS, model=partial(factory, **args), out="out")
    assert seen == [args]
    with pytest.raises(BadInput, match=r"different experiment: model\.args\.layer"):
        run(BLOBS, model=partial(factory, **args | {"layer": nn.Tanh}), out="out")
