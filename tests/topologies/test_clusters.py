"""IFCA: what clients pick, what that costs, and what is scored and exported."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64, MODELS, NINE
from helpers import ROOT, assert_close, call, checkpointed, layered
from matplotlib.colors import to_rgba_array
from reference_topologies import PlainClusters
from topology_cases import CLUSTERS, WITH_PLAIN_LOOPS
from torch import nn
from users_code import blobs

import mpifed
from mpifed.cli.main import main
from mpifed.experiment.sweep import read_sweep
from mpifed.randomness import Purpose, derive, seeded_globally
from mpifed.reporting.figures.clusters import draw_clusters
from mpifed.reporting.figures.style import COLOURS
from mpifed.reporting.runs import summarize_run

DATA = blobs(**NINE["data"]["args"])


def network():
    return nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))


def plain_loop(result):
    """Return the plain loop after the run's schedule, from networks that are drawn with the run's keys."""
    modules = []
    for seed in (0, derive(0, Purpose.CLUSTER, 1), derive(0, Purpose.CLUSTER, 2)):
        with seeded_globally(derive(seed, Purpose.MODEL)):
            modules.append(network())
    return PlainClusters(result.config, DATA, modules).replay(result.updates)


@pytest.mark.parametrize("name", [name for name in WITH_PLAIN_LOOPS if name.startswith("clusters")])
def test_matches_a_plain_loop(run, name):
    result = run(BLOBS, NINE, FLOAT64, WITH_PLAIN_LOOPS[name])
    plain = plain_loop(result)
    assert result.updates.node.tolist() == plain.picks and len(set(plain.picks)) > 1
    saved = checkpointed(result.folder)
    for prefix, server in zip(("", "nodes/1/", "nodes/2/"), plain.servers, strict=True):
        assert_close({key: saved[f"{prefix}model/{key}"] for key in server.state_dict()}, server.state_dict())

    picks = [plain.pick(client) for client in range(9)]
    losses = [plain.losses(client, "_test")[pick] for client, pick in enumerate(picks)]
    assert result.clients.node.tolist() == picks
    assert result.clients.personal_loss.tolist() == pytest.approx(losses, abs=1e-8)
    assert result.rounds.personal_loss.iloc[-1] == pytest.approx(np.mean(losses), abs=1e-8)
    assert result.rounds.test_loss.isna().all()


def test_one_cluster_is_the_star_with_uniform_weights(run):
    star = run(BLOBS, MODELS["batch_norm"], {"algorithm": {"weights": "uniform"}})
    clusters = run(BLOBS, MODELS["batch_norm"], {"topology": {"kind": "clusters", "count": 1}})
    assert_close(clusters.model, star.model, 0)
    assert clusters.updates.equals(star.updates)
    assert clusters.rounds.test_loss.equals(star.rounds.test_loss)
    assert clusters.rounds.personal_accuracy.equals(star.rounds.test_accuracy)


class Cautious(mpifed.Algorithm):
    def coefficients(self, cohort):
        return cohort.weights / cohort.steps.max()

    def server_step(self, update, view):
        return update / (view.weights @ view.norms + view.coefficients.sum())


@pytest.mark.parametrize("name", ["fedexp", "a user's"])
def test_a_clusters_server_sees_only_its_own_clients(run, name):
    """The first two clients pick the first model, which so runs as in a star of those two."""
    optima = [[9.0, -2.0], [-9.0, 4.0], [-15.0, -50.0]]
    steps = [1, 3, 7]

    def with_clients(count, topology):
        data = {"kind": "quadratic", "optima": optima[:count]}
        settings = {"rounds": 1, "data": data, "work": {"kind": "steps", "steps": steps[:count]}, "topology": topology}
        if name == "fedexp":
            return run(settings, FLOAT64, {"server": {"kind": "fedexp"}})
        return run(settings, FLOAT64, algorithm=Cautious())

    clusters = with_clients(3, {"kind": "clusters", "count": 2})
    assert clusters.updates.node.tolist() == [0, 0, 1] and clusters.config["algorithm"]["weights"] == "uniform"
    assert_close(clusters.model, with_clients(2, {}).model, 1e-12)


def test_two_groups_of_quadratics_each_reach_their_optimum_and_pay_for_both_models(run):
    settings = {
        "rounds": 3,
        "topology": {"kind": "clusters", "count": 2},
        "data": {"kind": "quadratic", "optima": [[-11.0], [9.0], [-9.0], [11.0], [10.0]]},
        "local": {"lr": 1.0},
        "clock": {"downlink_mbps": 64e-6},
    }
    result = run(settings, FLOAT64)
    saved = checkpointed(result.folder)
    models = np.concatenate([saved["model/x"], saved["nodes/1/model/x"]])
    assert models[result.clients.node].tolist() == pytest.approx([-10, 10, -10, 10, 10])
    assert result.updates[["bytes_down", "bytes_up"]].drop_duplicates().to_numpy().tolist() == [[16, 8]]
    assert result.rounds.sim_time.iloc[-1] == pytest.approx(9) == mpifed.plan(layered(settings, FLOAT64))["sim_time"]


def test_bias_is_measured_within_the_clusters(run):
    """One cluster has two slow clients. The other's take 5 and 15 steps, so FedAvg gives them 1/4 and 3/4."""
    settings = {
        "rounds": 1,
        "topology": {"kind": "clusters", "count": 2},
        "data": {"kind": "quadratic", "optima": [[-11.0], [9.0], [-9.0], [11.0]]},
        "work": {"kind": "steps", "steps": [1, 5, 1, 15]},
    }
    fednova = run(settings)
    assert fednova.rounds.chi2[1] < 1e-12
    assert np.isnan(summarize_run(fednova.folder / "trace.h5").weight_gap)
    fast_clusters_bias = 0.25**2 / 0.25 + 0.25**2 / 0.75
    assert run(settings, {"algorithm": {"kind": "fedavg"}}).rounds.chi2[1] == pytest.approx(fast_clusters_bias / 2)


def test_the_best_rounds_models_are_kept_scored_and_exported(run, capsys):
    overfitting = {"rounds": 8, "local": {"lr": 0.5}, "partition": {"validation_fraction": 0.3}}
    result = run(BLOBS, NINE, CLUSTERS, FLOAT64, overfitting, {"run": {"keep_best": True}}, out="out")
    best = result.rounds.personal_validation_accuracy.idxmax()
    assert 0 < best < 8

    for flags, row in (([], result.rounds.iloc[-1]), (["--best"], result.rounds.iloc[best])):
        capsys.readouterr()
        assert main(["evaluate", "out", "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["personal_loss"] == row.personal_loss
        losses = []
        for client in range(9):
            assert main(["export", "out", "--model", "own.pt", "--personal", str(client), *flags]) == 0
            module = network().double()
            module.load_state_dict(torch.load("own.pt"))
            own = DATA["client_test"] == client
            outputs = module(torch.tensor(DATA["x_test"][own]))
            losses.append(nn.functional.cross_entropy(outputs, torch.tensor(DATA["y_test"][own])).item())
        assert np.mean(losses) == pytest.approx(row.personal_loss, abs=1e-10)

    with pytest.raises(mpifed.BadInput, match="no global one"):
        result.state_dict()
    with pytest.raises(mpifed.BadInput, match="has a model for each cluster"):
        run(BLOBS, NINE, FLOAT64, {"partition": overfitting["partition"], "model": {"init": "out"}})


def test_a_client_without_training_samples_has_the_most_picked_model(run):
    result = run(BLOBS, CLUSTERS, {"rounds": 1, "seed": 1, "data": {"args": {"sizes": [9, 0, 14, 23, 8, 7]}}})
    assert result.clients.node[1] == result.clients.node.drop(1).mode()[0] > 0


def test_models_that_cannot_differ_are_refused(run):
    with pytest.raises(mpifed.BadInput, match="the same under every seed"):
        run(BLOBS, CLUSTERS, model=network())


def ending_in_zeros(shape, outputs):
    module = network()
    for values in module[-1].parameters():
        nn.init.zeros_(values)
    return module


def test_models_that_differ_only_in_their_weights_are_refused(run):
    with pytest.raises(mpifed.BadInput, match="all start with the same losses"):
        run(BLOBS, CLUSTERS, model=ending_in_zeros)


def test_the_figure_has_a_colour_for_each_pick(run):
    result = run(BLOBS, CLUSTERS)
    exhibit = draw_clusters({"ifca": summarize_run(result.folder / "trace.h5")})
    drawn = exhibit.figure.axes[0].images[0].get_array()
    expected = np.ones((5, 4, 3))
    expected[result.updates.client, result.updates["round"] - 1] = to_rgba_array(COLOURS)[result.updates.node, :3]
    np.testing.assert_allclose(drawn, expected, atol=1e-12)


@pytest.mark.slow
def test_ifca_recovers_the_rotations_of_mnist_and_beats_one_model(run, real_data):
    """The job's first seed, for its first rounds."""
    call([sys.executable, ROOT / "jobs/rotate_mnist.py", real_data / "mnist", "rotated.npz"])
    shortened = ["seed=0", "rounds=6", "run.eval_every=0", f"data.path={Path('rotated.npz').absolute()}"]
    ifca, single = (run(one.experiment.model_dump()) for one in read_sweep(ROOT / "jobs/rotated_mnist.toml", shortened))
    picks_by_rotation = [set(picks) for picks in ifca.clients.node.to_numpy().reshape(4, -1)]
    assert sorted(picks_by_rotation, key=min) == [{0}, {1}, {2}, {3}]
    assert ifca.rounds.personal_accuracy.iloc[-1] > single.rounds.test_accuracy.iloc[-1] + 0.1
