"""`model.static_norm`: training never sees the statistics, and whatever leaves the run has them."""

import numpy as np
import pytest
import torch
from capacity_cases import of_norm, slices
from cases import BLOBS, FLOAT64
from helpers import assert_close, datasets, own, words
from plain_slices import PlainResidual, with_measured_statistics
from torch import nn
from torch.nn.functional import cross_entropy
from users_code import blobs

from mpifed import BadInput
from mpifed.cli.main import main

DATA = blobs((2, 4, 4))


def test_no_result_depends_on_when_it_is_evaluated(run):
    """A client with one sample normalizes by the running statistics, which must not be those of an evaluation."""
    model = {"model": {"kind": "python", "factory": own("batch_norm"), "static_norm": True}, "cohort": {"size": 5}}
    often, once = (run(BLOBS, model, {"run": {"eval_every": every}}) for every in (1, 0))
    assert_close(often.model, once.model, 0)
    assert often.updates.equals(once.updates)


@pytest.mark.parametrize("level", [1, 0.5])
def test_an_export_of_a_round_that_was_not_evaluated_has_its_statistics(run, level):
    layers = (BLOBS, FLOAT64, of_norm("static"), slices("heterofl"), {"run": {"eval_every": 0}})
    assert main(["run", *words(*layers), "--stop-after", "2", "--out", "stopped"]) == 75
    assert not datasets("stopped/checkpoint.h5", "model")["stem_norm.running_mean"].any()
    assert main(["export", "stopped", "--model", "cut.pt", "--capacity", str(level)]) == 0

    network = PlainResidual((int(8 * level), int(16 * level)), "batch").double().eval()
    network.load_state_dict(exported := torch.load("cut.pt"))
    loss = cross_entropy(network(torch.tensor(DATA["x_test"])), torch.tensor(DATA["y_test"])).item()
    assert loss == pytest.approx(run(*layers, {"rounds": 2}).rounds[f"loss_at_{level}"].iloc[-1], abs=1e-10)
    assert_close(exported, with_measured_statistics(network, DATA, batch_size=5).state_dict(), 1e-10)


def normalizing_twice(input_shape, outputs, width=8):
    twice = nn.Sequential(nn.Conv2d(width, width, 1), nn.BatchNorm2d(width), nn.Tanh())
    return nn.Sequential(nn.Conv2d(2, width, 1), twice, twice, nn.Flatten(), nn.Linear(16 * width, outputs))


def test_a_norm_that_is_called_twice_is_measured_over_both_calls(run):
    model = {"kind": "python", "factory": f"{__file__}:normalizing_twice", "static_norm": True}
    result = run(
        BLOBS, FLOAT64, {"data": {"args": {"shape": [2, 4, 4]}}, "model": model, "rounds": 1}, slices("heterofl")
    )
    exported = result.trace.state_dict(capacity=0.5)
    network = normalizing_twice((2, 4, 4), 3, width=4).double().eval()
    network.load_state_dict(exported)
    expected = with_measured_statistics(network, DATA, batch_size=5)[1][1]
    torch.testing.assert_close(exported["1.1.running_mean"], expected.running_mean)


def test_the_statistics_of_the_starting_weights_do_not_pass_for_measured_ones(run):
    trained = run(BLOBS, of_norm("batch"))
    unmoved = {"model": {"init": str(trained.folder)}, "server": {"lr": 1e-30}, "rounds": 1}
    static = run(BLOBS, of_norm("static"), unmoved)
    np.testing.assert_allclose(static.rounds.test_loss[0], static.rounds.test_loss[1], rtol=1e-6)
    assert static.rounds.test_loss[0] != pytest.approx(trained.rounds.test_loss.iloc[-1], rel=1e-3)


def test_statistics_that_were_never_measured_are_no_start_for_a_run_that_needs_them(run):
    layers = (BLOBS, of_norm("static"), {"run": {"eval_every": 0}})
    assert main(["run", *words(*layers), "--stop-after", "1", "--out", "stopped"]) == 75
    start = {"model": {"init": "stopped"}, "rounds": 1}
    run(*layers, start)
    with pytest.raises(BadInput, match="measured no statistics"):
        run(BLOBS, of_norm("batch"), start)


def test_only_the_runs_own_levels_are_exported(run):
    with pytest.raises(BadInput, match=r"no level 0\.3\. Choose one of 1, 0\.5, 0\.25"):
        run(BLOBS, slices("heterofl"), {"rounds": 1}).trace.state_dict(capacity=0.3)
    with pytest.raises(BadInput, match="gives every client the whole model"):
        run(BLOBS, {"rounds": 1}).trace.state_dict(capacity=1)
