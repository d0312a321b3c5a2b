"""Edges between the clients and the cloud: their models, their clocks and their refusals."""

from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64, MODELS, NINE, PERSONAL
from clocks import clients_at, leaving_at
from helpers import assert_close, assert_same_bits, checkpointed, layered
from reference_topologies import PlainHierarchy
from topology_cases import HIERARCHY, WITH_PLAIN_LOOPS
from torch import nn
from users_code import blobs

import mpifed


def edges(edges, **keys):
    return {"topology": {"kind": "hierarchy", "edges": edges, **keys}}


@pytest.mark.parametrize("name", [name for name in WITH_PLAIN_LOOPS if not name.startswith("clusters")])
def test_matches_a_plain_loop(run, name):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
    torch.save(module.state_dict(), "start.pt")
    result = run(BLOBS, NINE, FLOAT64, {"model": {"init": "start.pt"}}, WITH_PLAIN_LOOPS[name])
    plain = PlainHierarchy(result.config, blobs(**NINE["data"]["args"]), module).replay(result.updates)

    assert_close(result.model, plain.state_dict())
    assert result.clients.node.tolist() == HIERARCHY["topology"]["edges"]
    assert result.updates.node.tolist() == result.clients.node[result.updates.client].tolist()
    saved = checkpointed(result.folder)
    for client, model in plain.personal.items():
        np.testing.assert_allclose(saved[f"client_state/personal/client {client}"], model, 0, 1e-8)


def test_one_edge_with_one_round_is_the_star(run):
    layers = (BLOBS, MODELS["batch_norm"], {"clock": {"dropout": 0.3}, "cohort": {"renormalize": False}})
    star = run(*layers)
    hierarchy = run(*layers, edges(1))
    assert_close(hierarchy.model, star.model, 0)
    assert hierarchy.updates.equals(star.updates)


def test_one_edge_runs_the_stars_rounds(run):
    """So its clients keep their state, their rests and their buffers from one edge round to the next."""
    feedback = {"compression": {"kind": "top_k", "share": 0.3, "error_feedback": True}}
    resting = {"cohort": {"size": 2, "min_separation": 2}, "server": {"momentum": 0.0}}
    solver = {"local": {"momentum": 0.9, "keep_state": True}, "algorithm": {"normalize_by": "steps"}}
    layers = (BLOBS, FLOAT64, MODELS["batch_norm"], feedback, resting, solver)
    star = run(*layers, {"rounds": 6})
    hierarchy = run(*layers, {"rounds": 2}, edges(1, edge_rounds=3))
    assert_close(hierarchy.model, star.model, 1e-10)
    assert hierarchy.rounds.sim_time.tolist() == star.rounds.sim_time[::3].tolist()


def test_a_users_algorithm_keeps_its_clients_state_between_edge_rounds(run):
    layers = (BLOBS, FLOAT64, PERSONAL["own_loss_and_mask"])
    assert_close(run(*layers, {"rounds": 1}, edges(1, edge_rounds=4)).model, run(*layers).model, 1e-10)


def test_fednova_weighs_edges_and_clients_as_intended_and_fedavg_does_not(run):
    """With small steps, the limit is the mean of the optima by their weights in the objective, or by their steps."""
    optima = np.array([0.0, 1.0, 4.0, 9.0])
    steps = np.array([1, 2, 4, 8])
    settings = edges(2, edge_rounds=2) | {
        "rounds": 1,
        "data": {"kind": "quadratic", "optima": optima[:, None].tolist()},
        "work": {"kind": "steps", "steps": steps.tolist()},
        "local": {"lr": 1e-6},
    }
    for rule, weights in (("fednova", np.full(4, steps.mean())), ("fedavg", steps)):
        result = run(settings, FLOAT64, {"algorithm": {"kind": rule}})
        assert result.model["x"].item() == pytest.approx(2e-6 * (weights * optima).mean(), rel=1e-4)
        assert result.rounds.tau_eff[1] == pytest.approx(2 * steps.mean())
        assert (result.rounds.chi2[1] < 1e-12) == (rule == "fednova")
    assert result.rounds[["step_scale", "slowdown"]].iloc[1].tolist() == pytest.approx([1, 1])


def test_with_equal_steps_fednova_is_fedavg_also_under_unbiased_weights(run):
    settings = BLOBS | {"rounds": 1, "work": {"kind": "steps", "steps": 3}}
    layers = (settings, NINE, FLOAT64, HIERARCHY, {"cohort": {"renormalize": False}})
    assert_close(run(*layers).model, run(*layers, {"algorithm": {"kind": "fedavg"}}).model, 1e-12)


def test_fednova_shows_no_bias_when_an_edges_rounds_differ_in_their_steps(run):
    result = run(clients_at(1, 1, 1, 1), {"work": {"steps": {"low": 1, "high": 9}}}, edges(2, edge_rounds=3))
    assert result.rounds.chi2[1] < 1e-12
    assert result.updates.groupby("client").weight.sum().tolist() == pytest.approx([0.25] * 4)


def test_each_edge_has_its_own_clock_and_links(run):
    """The model has 8 bytes. Edge 0 needs 0.5 + 1 s, two rounds of 2 s and 0.5 + 8 s. Edge 1 needs 1, 10 and 2 s."""
    links = {"downlink_mbps": 64e-6, "uplink_mbps": [8e-6, 32e-6], "latency_seconds": [0.5, 0]}
    layers = (clients_at(1, 2, 3, 5), {"rounds": 2}, edges(2, edge_rounds=2, **links))
    result = run(*layers)
    first = result.updates.query("round == 1")
    assert result.rounds.sim_time.tolist() == pytest.approx([0, 14, 28])
    assert first.start_time.tolist() == pytest.approx([1.5, 1.5, 1, 1, 3.5, 3.5, 6, 6])
    assert first.idle_seconds.tolist() == pytest.approx([1, 0, 2, 0, 9.5, 8.5, 5, 3])
    assert result.rounds.edge_bytes[1] == 32

    plan = mpifed.plan(layered(*layers))
    assert [plan[key] for key in ("sim_time", "total_steps", "edge_bytes")] == pytest.approx([28, 16, 64])
    assert plan["mean_tau_eff"] == result.rounds.tau_eff.mean()


def test_deadlines_and_availability_hold_within_each_edge(run):
    slowest = {"work": {"kind": "slowest", "seconds": 6.0}}
    result = run(clients_at(1, 2, 3, 7), slowest, edges(2, edge_rounds=2), leaving_at(8, 99, 99, 99))
    assert result.updates.steps.tolist() == [3, 3, 2, 0] * 2
    assert result.updates.status.tolist() == [0, 0, 0, 1, 2, 0, 0, 1]
    assert result.rounds.sim_time[1] == 12


def test_proportional_work_timeouts_and_quorums_hold_within_each_edge(run):
    """Edge 1 has its own fastest client. Its other one misses the timeout, which leaves it short of its quorum."""
    keys = {"work": {"kind": "proportional", "steps": 2, "timeout": 7.0}, "cohort": {"quorum": 2}}
    result = run(clients_at(1, 2, 3, 8), keys, edges(2))
    assert result.updates.steps.tolist() == [2, 1, 2, 1]
    assert result.updates.status.tolist() == [0, 0, 1, 1]
    assert result.rounds.sim_time[1] == 7


def test_an_edge_rounds_jobs_have_the_speeds_of_their_own_start(run):
    Path("speeds.csv").write_text("client,time,step_seconds\n0,0,1\n0,1,4\n1,0,3\n")
    settings = clients_at(1, 1) | {"clock": {"devices": "speeds.csv"}}
    assert run(settings, edges(2, edge_rounds=2)).updates.compute_seconds.tolist() == [1, 3, 4, 3]


def test_edges_draw_their_cohorts_independently(run):
    result = run(clients_at(*[1] * 40), {"cohort": {"kind": "uniform", "size": 5}}, edges(2, edge_rounds=2))
    cohorts = [tuple(own.client % 20) for _, own in result.updates.groupby(["node", "start_time"])]
    assert len(set(cohorts)) == 4 and set(map(len, cohorts)) == {5}


def test_a_resumed_run_goes_on_with_its_clients_rests(run):
    layers = (BLOBS, NINE, HIERARCHY, {"cohort": {"size": 1, "min_separation": 2}})
    run(*layers, {"rounds": 1}, out="out")
    assert_same_bits(run(*layers, out="out").folder, run(*layers).folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (edges(5), "topology.edges is 5 for 4 clients, so some edge would be empty"),
        (edges([0, 0, 10**9, 1]), "Edge 2 is empty: no client"),
        (edges([0, 1]), "lists 2 values for 4 clients"),
        (edges([0, -1, 0, 0]), "should be a count from 1, or a list"),
        (edges(2, uplink_mbps=[1, 2, 3]), "lists 3 values for 2 edges"),
        (edges([0, 0, 0, 1]) | {"cohort": {"kind": "uniform", "size": 2}}, "Edge 1: cohort.size is 2"),
    ],
)
def test_bad_edges_are_refused(run, settings, message):
    with pytest.raises(mpifed.BadInput, match=message):
        run(clients_at(1, 1, 1, 1), settings)


def test_an_edge_whose_clients_have_no_training_samples_is_refused(run):
    with pytest.raises(mpifed.BadInput, match="Edge 1 is empty: none of its clients has training samples"):
        run(BLOBS, {"data": {"args": {"sizes": [5, 0, 5]}}}, edges(3))
