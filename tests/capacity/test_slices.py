"""Each kind that slices does what a plain loop does, which builds the small networks itself."""

from functools import partial

import numpy as np
import pytest
import torch
from capacity_cases import BUFFERED, MLP, PERSONAL_HEAD, SIGNS, SLICING_KINDS, of_norm, slices
from cases import BLOBS, FLOAT64
from helpers import assert_close, layered
from plain_slices import PlainMlp, PlainResidual, SliceReference, flags_of, held_channels, small_network
from torch.nn.functional import cross_entropy
from users_code import blobs

from mpifed.capacity.kinds.dropout import FederatedDropout
from mpifed.cli.main import main
from mpifed.randomness import Purpose, derive

SHORT = {"rounds": 3, "work": {"epochs": {"low": 1, "high": 2}}, "run": {"eval_every": 0}}
NETWORKS = {"mlp": MLP, **{norm: of_norm(norm) for norm in ("group", "batch", "static", "layer")}}


def run_and_replay(run, *layers):
    experiment = layered(BLOBS, SHORT, FLOAT64, *layers)
    norm = experiment.model.args.get("norm")
    build = partial(PlainResidual, norm=norm) if norm else PlainMlp
    torch.manual_seed(0)
    module = build().double()
    torch.save(module.state_dict(), "start.pt")
    result = run(BLOBS, SHORT, FLOAT64, *layers, {"model": {"init": "start.pt"}})
    reference = SliceReference(result.config, blobs(**experiment.data.args), module, build)
    return result, reference.replay(result.updates)


def loss_of(network, data, rows=slice(None)):
    return cross_entropy(network(torch.tensor(data["x_test"][rows])), torch.tensor(data["y_test"][rows])).item()


def assert_same_model(result, reference):
    """The loop counts no batches."""
    theirs = {key: values for key, values in reference.at_level(1).state_dict().items() if "num_batches" not in key}
    assert_close({key: result.model[key] for key in theirs}, theirs)


@pytest.mark.parametrize("algorithm", ["fedavg", "fednova"])
@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("kind", SLICING_KINDS)
def test_each_kind_matches_the_plain_loop(run, kind, network, algorithm):
    result, reference = run_and_replay(run, NETWORKS[network], slices(kind), {"algorithm": {"kind": algorithm}})
    assert set(result.updates.capacity) == {1, 0.5, 0.25}
    assert result.launches[0]["engine"] == "compiled"
    assert_same_model(result, reference)
    for level in (1, 0.5, 0.25):
        loss = loss_of(reference.at_level(level), reference.data)
        assert result.rounds[f"loss_at_{level}"].iloc[-1] == pytest.approx(loss, abs=1e-8)


_NARROW = {"capacity": {"levels": [0.5, 0.25]}}
_SOLVER = {"local": {"momentum": 0.9, "mu": 0.2, "weight_decay": 0.05, "clip_norm": 0.5}}
COMBINED = {
    "no scaler": (MLP, slices("heterofl", scaler=False)),
    "masked labels": (MLP, slices("heterofl", mask_labels=True), _SOLVER),
    "masked labels with norms": (of_norm("static"), slices("dropout", mask_labels=True)),
    "the single engine": (of_norm("batch"), slices("fedrolex", mask_labels=True), {"run": {"engine": "single"}}),
    "the stacked engine": (MLP, slices("dropout", scaler=False), {"run": {"engine": "stacked"}}),
    "vmap": (of_norm("batch"), slices("dropout", mask_labels=True), {"run": {"engine": "vmapped"}}),
    "a solver": (MLP, slices("dropout"), _SOLVER),
    "stale updates": (of_norm("batch"), slices("fedrolex"), BUFFERED, {"rounds": 6}),
    "server momentum": (MLP, slices("fedrolex"), _NARROW, {"server": {"momentum": 0.9}}),
    "FedAdam": (MLP, slices("dropout"), _NARROW, {"server": {"kind": "adam"}}),
    "error feedback": (MLP, slices("fedrolex"), SIGNS, {"cohort": {"size": 5}}),
    "error feedback beside a personal head": (PERSONAL_HEAD, slices("dropout"), SIGNS, {"cohort": {"size": 5}}),
}


@pytest.mark.parametrize("name", COMBINED)
def test_slices_combine_with_other_parts(run, name):
    assert_same_model(*run_and_replay(run, *COMBINED[name]))


def test_a_personal_model_is_scored_and_exported_as_the_slice_that_its_client_holds(run):
    widths = [0.5, 0.25, 1, 0.5, 0.25]
    result, reference = run_and_replay(run, PERSONAL_HEAD, slices("fedrolex", assign=widths), _SOLVER)
    networks = []
    for client, width in enumerate(widths):
        held = held_channels("fedrolex", PlainMlp.SIZES, width, started=4)
        state = reference.state | reference.own[client]
        networks.append(small_network(PlainMlp, state, flags_of(reference.module, held), held))
        loss = loss_of(networks[client], reference.data, reference.data["client_test"] == client)
        assert result.clients.personal_loss[client] == pytest.approx(loss, abs=1e-8)
    assert main(["export", str(result.folder), "--model", "own.pt", "--personal", "0"]) == 0
    assert_close(torch.load("own.pt"), networks[0].state_dict())


@pytest.mark.parametrize(("kind", "network"), [("heterofl", "batch"), ("fedrolex", "group"), ("dropout", "group")])
def test_with_every_width_1_the_result_is_that_of_full(run, kind, network):
    layers = (BLOBS, SHORT, FLOAT64, NETWORKS[network], {"server": {"momentum": 0.5}, "clock": {"uplink_mbps": 0.1}})
    whole = run(*layers)
    sliced = run(*layers, slices(kind, levels=[1]))
    assert_close(sliced.model, whole.model, 1e-12)
    assert sliced.rounds.sim_time.equals(whole.rounds.sim_time)
    assert sliced.rounds.accuracy_at_1.equals(sliced.rounds.test_accuracy)


def test_an_algorithms_own_loop_moves_only_the_slice(run):
    """FedRep's masks and SAM take gradients one at a time, with the weight decay outside the engine."""
    layers = (BLOBS, FLOAT64, PERSONAL_HEAD, slices("heterofl", levels=[0.5], scaler=False))
    own_loop = {"algorithm": {"kind": "fedrep", "head_steps": 2}, "local": {"sam_radius": 0.1, "weight_decay": 0.1}}
    torch.manual_seed(0)
    whole = PlainMlp().double()
    held = held_channels("heterofl", PlainMlp.SIZES, 0.5)
    flags = flags_of(whole, held)
    sliced = run(*layers, own_loop, model=whole)
    small = run(*layers[:-1], own_loop, model=small_network(PlainMlp, whole.state_dict(), flags, held))

    for key, start in whole.state_dict().items():
        np.testing.assert_allclose(sliced.model[key][flags[key]], small.model[key].ravel(), atol=1e-10)
        np.testing.assert_array_equal(sliced.model[key][~flags[key]], start[~flags[key]])
    np.testing.assert_allclose(sliced.rounds.personal_loss, small.rounds.personal_loss, atol=1e-10)
    np.testing.assert_allclose(sliced.updates.update_norm, small.updates.update_norm, atol=1e-10)


def test_dropout_draws_anew_for_each_job_and_axis():

    keys = derive(0, Purpose.JOB, np.arange(400)).tolist()
    drawn = np.array([[FederatedDropout().channels(key, axis, 8, 2) for axis in (0, 1)] for key in keys])
    assert (drawn[..., 0] != drawn[..., 1]).all()
    assert np.abs(np.bincount(drawn.ravel()) - 200).max() < 50
    assert (drawn[:, 0] == drawn[:, 1]).mean() < 0.2
