"""A score in the trace is what its name says, with any loss, metric or split."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cases import BLOBS, FLOAT64, TASKS
from helpers import assert_same_bits, cli, own, words, write_sweep
from torch import nn
from torch.nn import functional
from users_code import blobs

import mpifed
from mpifed.cli.main import main
from mpifed.storage.header import verified_header

WEIGHTED = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 10.0, 0.1]))
LINEAR = {"model": {"kind": "linear"}}


def linear_outputs(result, x):
    bias, weight = (result.model[key] for key in sorted(result.model))
    return torch.tensor(x @ weight.T + bias)


def finite_only(outputs, targets):
    if not outputs.isfinite().all():
        raise ValueError("a score is not finite")
    return outputs.mean()


def smoothed(outputs, targets):
    return functional.cross_entropy(outputs.flatten(0, 1), targets.flatten(), label_smoothing=0.3)


def absolute(outputs, targets):
    return (outputs - targets).abs().mean()


def series(as_dataset=False):
    """Return series of unequal length. One ends in a target that really is -100, the usual mark of padding."""
    x = [np.random.default_rng(row).normal(size=2 + row % 4) for row in range(20)]
    x[0][-1] = x[10][-1] = -50
    pairs = [(readings, 2 * readings) for readings in x]
    if as_dataset:
        return {"train": pairs[:10], "test": pairs[10:]}
    return {"x": x[:10], "y": [y for _, y in pairs[:10]], "x_test": x[10:], "y_test": [y for _, y in pairs[10:]]}


class Gain(nn.Module):
    def __init__(self, input_shape, outputs):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(()))
        self.offset = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return self.gain * x + self.offset


@pytest.mark.parametrize("batch", [None, 1, 3])
def test_a_weighted_loss_is_the_whole_sets(run, batch):
    settings = {"model": {"loss": "test_held_out_scores:WEIGHTED"}, "run": {"eval_batch_size": batch}}
    result = run(BLOBS, FLOAT64, LINEAR, settings)
    made = blobs()
    outputs = linear_outputs(result, made["x_test"])
    targets = torch.tensor(made["y_test"])
    assert result.rounds.test_loss.iloc[-1] == pytest.approx(WEIGHTED(outputs, targets).item())
    by_client = [WEIGHTED(*pair).item() for pair in zip(outputs.split(4), targets.split(4), strict=True)]
    assert result.clients.test_loss.tolist() == pytest.approx(by_client)


@pytest.mark.mpi
def test_a_weighted_loss_has_the_same_bits_on_two_ranks(run):
    Path("mine.py").write_text("import torch\nloss = torch.nn.CrossEntropyLoss(weight=torch.tensor([1.0, 10.0, 0.1]))")
    settings = {"model": {"loss": "mine.py:loss"}, "run": {"eval_batch_size": 3}, "algorithm": {"finetune_steps": 1}}
    cli("run", *words(BLOBS, settings), "--out", "two", ranks=2)
    assert_same_bits("two", run(BLOBS, settings).folder)


def test_a_language_model_with_its_own_loss_has_a_plain_cross_entropy(run):
    result = run(BLOBS, TASKS["tokens"], FLOAT64, {"model": {"loss": "test_held_out_scores:smoothed"}})
    plain = run(BLOBS, TASKS["tokens"], FLOAT64, {"rounds": 1, "model": {"init": result.folder}})
    last = result.rounds.iloc[-1]
    assert last.test_cross_entropy == pytest.approx(plain.rounds.test_loss[0]) != last.test_loss


OVERFLOWING = {
    "rounds": 1,
    "model": {"kind": "mlp", "hidden": [16, 16, 16]},
    "local": {"lr": 1e13},
    "work": {"kind": "steps", "steps": 1},
}


@pytest.mark.parametrize(
    "more", [{}, {"metrics": {"picky": "test_held_out_scores:finite_only"}}, {"loss": own("smoothed")}]
)
def test_outputs_that_are_no_numbers_end_a_run_as_diverged(run, more):
    result = run(BLOBS, OVERFLOWING, {"model": more}, status="diverged")
    assert "outputs are not finite" in verified_header(result.folder / "trace.h5").reason and len(result.rounds) == 1


def test_a_sweep_goes_on_after_such_a_run():
    picky = {"model": {"metrics": {"picky": "test_held_out_scores:finite_only"}}}
    base = mpifed.Experiment(**BLOBS | OVERFLOWING | {"model": OVERFLOWING["model"] | picky["model"]})
    write_sweep("sweep.toml", base.model_dump(exclude_unset=True), {"wild": {}, "tame": {"local": {"lr": 0.1}}})
    main(["sweep", "sweep.toml", "--out", "out", "--quiet"])
    statuses = {mpifed.read_trace(trace.parent).status for trace in Path("out").rglob("trace.h5")}
    assert statuses == {"diverged", "finished"}


def write_splits(**labels):
    Path("d").mkdir()
    for seed, (split, y) in enumerate(labels.items()):
        x = np.random.default_rng(seed).normal(size=(len(y), 2)).round(3)
        pd.DataFrame(x, columns=["a", "b"]).assign(label=y).to_csv(f"d/{split}.csv", index=False)
    return {"rounds": 1, "data": {"kind": "csv", "path": "d"}, "partition": {"clients": 2}}


def test_the_datas_own_splits_count_beside_a_hold_out(run):
    layers = (write_splits(train=np.ones(40), validation=np.full(30, 5.0), test=np.full(7, 3.0)), LINEAR, FLOAT64)
    regression = {"model": {"task": "regression", "metrics": {"seen": own("samples_seen")}}}
    result = run(*layers, regression, {"partition": {"validation_fraction": 0.2, "test_fraction": 0.2}})
    assert result.rounds.validation_metric_seen[1] == 30 + 8
    outputs = linear_outputs(result, pd.read_csv("d/test.csv")[["a", "b"]].to_numpy())
    assert result.rounds.central_loss[1] == pytest.approx((outputs - 3).square().mean().item())


def test_a_run_with_hidden_test_labels_is_evaluated(run, capsys):
    result = run(write_splits(train=[0, 1] * 20, validation=[0, 1] * 5, test=[-1] * 5), out="out")
    assert main(["evaluate", "out", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["validation_loss"] == result.rounds.validation_loss[1]


@pytest.mark.parametrize("as_dataset", [False, True])
@pytest.mark.parametrize(("loss", "power"), [("mse", 2), ("test_held_out_scores:absolute", 1)])
def test_padding_never_counts_under_regression_and_minus_100_does(run, loss, power, as_dataset):
    layers = {
        "rounds": 1,
        "data": {"kind": "python", "factory": "test_held_out_scores:series", "args": {"as_dataset": as_dataset}},
        "partition": {"clients": 1},
        "model": {"kind": "python", "factory": "test_held_out_scores:Gain", "task": "regression", "loss": loss},
        "local": {"lr": 1e-3},
        "work": {"kind": "steps", "steps": 1},
    }
    result = run(layers, FLOAT64)
    made = series()
    x, y, x_test, y_test = (np.concatenate(made[name]) for name in ("x", "y", "x_test", "y_test"))
    slopes = power * np.abs(y) ** (power - 1) * np.sign(y)
    gain = 1e-3 * (slopes * x).mean()
    offset = 1e-3 * slopes.mean()
    assert [result.model["gain"], result.model["offset"]] == pytest.approx([gain, offset])
    assert result.rounds.test_loss[1] == pytest.approx((np.abs(gain * x_test + offset - y_test) ** power).mean())
