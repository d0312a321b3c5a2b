"""FedAsync, CA2FL, FedStale, q-FedAvg and the population's tau_eff, against plain loops and known values."""

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64, NINE
from helpers import assert_close, layered, own
from plain_methods import METHODS, PlainNetwork, event_loop
from quadratic_clients import OPTIMA, QUADRATICS, STEPS, trained_delta
from torch import nn
from users_code import blobs

import mpifed
from mpifed import BadInput

SIZES = np.array(NINE["data"]["args"]["sizes"])
CHANCES = {
    "fedstale": np.full(9, 4 / 9 * 0.9),
    "fedstale_normalized": np.full(9, 0.2),
    "fedstale_weighted": 1 - (1 - SIZES / SIZES.sum()) ** 4,
}
ALL_AT_WORK = {"rounds": 25, "clock": {"step_seconds": [0.3137, 1.4142, 0.5772, 0.7183]}}


def buffered(buffer, concurrency=4):
    return {"cohort": {"kind": "buffered", "concurrency": concurrency, "buffer": buffer}}


def algorithm(kind, **keys):
    return {"algorithm": {"kind": kind, **keys}}


@pytest.mark.parametrize("name", METHODS)
def test_a_network_trains_as_in_a_plain_loop(run, name):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
    torch.save(module.state_dict(), "start.pt")
    result = run(BLOBS, NINE, FLOAT64, {"model": {"init": "start.pt"}}, METHODS[name])
    plain = PlainNetwork(result.config, blobs(sizes=SIZES), module).follow(result.updates, CHANCES.get(name))
    assert_close(result.model, plain.state_dict())

    used = result.updates.query("status == 0")
    if name.startswith("ca2fl"):
        assert used.duplicated(["round", "client"]).any(), "a client comes twice in one buffer"
    if name == "fedstale_normalized":
        assert (result.rounds.participants[3:] == 0).any(), "a round is empty"


@pytest.mark.parametrize(
    ("rule", "buffer"),
    [
        (algorithm("fedasync"), 1),
        (algorithm("fedasync", normalize_by="steps"), 1),
        (algorithm("ca2fl"), 3),
        (algorithm("ca2fl", normalize_by="solver"), 3),
        (algorithm("fednova", tau_eff="population"), 1),
    ],
)
def test_a_run_and_its_plan_follow_a_plain_event_loop(run, rule, buffer):
    layers = (QUADRATICS, ALL_AT_WORK, rule, buffered(buffer))
    result = run(*layers)
    x, now = event_loop(result.config, OPTIMA)
    assert_close({"x": result.model["x"], "time": result.rounds.sim_time.iloc[-1]}, {"x": x, "time": now})

    plan = mpifed.plan(layered(*layers))
    assert plan["mean_tau_eff"] == pytest.approx(result.rounds.tau_eff.mean(), abs=1e-12)


def test_the_trace_has_the_norm_of_what_a_client_sent(run):
    updates = run(QUADRATICS, ALL_AT_WORK, algorithm("fedasync"), buffered(1)).updates
    first_jobs = updates[updates.start_time == 0]
    norms = [np.linalg.norm(trained_delta(client, 0)) for client in first_jobs.client]
    assert first_jobs.staleness.max() > 2
    np.testing.assert_allclose(first_jobs.update_norm, norms)
    np.testing.assert_allclose(updates.coefficient, 0.9 / np.sqrt(1 + updates.staleness))


def test_fedasync_mixes_batch_norms_statistics_as_it_mixes_the_parameters(run):
    sizes = [9, 14, 23, 8]
    whole_batches = {
        "data": {"args": {"sizes": sizes}},
        "model": {"kind": "python", "factory": own("norm_first")},
        "local": {"batch_size": 23},
        "work": {"epochs": 1},
    }
    result = run(BLOBS, FLOAT64, ALL_AT_WORK, whole_batches, {"rounds": 9}, algorithm("fedasync"), buffered(1))
    data = blobs(sizes=sizes)
    means = [np.zeros(5)]
    for job in result.updates.itertuples():
        trained = 0.9 * means[-1 - job.staleness] + 0.1 * data["x"][data["client"] == job.client].mean(0)
        weight = 0.9 / np.sqrt(1 + job.staleness)
        means.append((1 - weight) * means[-1] + weight * trained)
    assert result.updates.staleness.max() > 2
    np.testing.assert_allclose(result.model["0.running_mean"], means[-1], atol=1e-7)


def test_ca2fl_reaches_the_optimum_where_fedbuff_follows_the_fast_client(run):
    two_clients = {
        "rounds": 600,
        "data": {"optima": [[0.0], [1.0]]},
        "work": {"steps": 1},
        "local": {"lr": 0.01},
        "clock": {"step_seconds": [1.0, 10.0]},
        "run": {"eval_every": 0},
    }
    layers = (QUADRATICS, two_clients, buffered(1, concurrency=2))
    assert run(*layers, algorithm("ca2fl")).model["x"] == pytest.approx(0.5, abs=0.005)
    assert run(*layers, {"cohort": {"staleness_power": 0.0}}).model["x"] == pytest.approx(0.09, abs=0.01)


@pytest.mark.parametrize(
    ("special", "plain"),
    [
        (algorithm("fedasync", mixing=1.0) | buffered(1, concurrency=1), buffered(1, concurrency=1)),
        (
            algorithm("fedstale", beta=0.0) | {"cohort": {"renormalize": False}},
            {"cohort": {"renormalize": False}},
        ),
        (algorithm("qfedavg", q=0.0), algorithm("fedavg", weights="uniform")),
    ],
)
def test_special_cases_are_fedavg(run, special, plain):
    layers = (BLOBS, FLOAT64, algorithm("fedavg"))
    assert_close(run(*layers, special).model, run(*layers, plain).model, 1e-12)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_qfedavg_takes_powers_that_no_sum_could_hold(run, scale):
    q = 8.0
    result = run(QUADRATICS, {"rounds": 1, "data": {"optima": (scale * OPTIMA).tolist()}}, algorithm("qfedavg", q=q))
    deltas = scale * np.array([trained_delta(client, 0) for client in range(4)])
    losses = 1e-10 + (scale**2 * OPTIMA**2).sum(1) / 2
    below = losses**q + q * losses ** (q - 1) * (deltas**2).sum(1) / 0.1
    np.testing.assert_allclose(result.model["x"], losses**q @ deltas / below.sum(), 1e-8)
    assert result.updates.compute_seconds.tolist() == STEPS


def test_a_plan_has_fedstales_coefficients_and_takes_all_losses_as_equal(run):
    layers = (BLOBS, algorithm("fedstale", normalize_by="steps"), {"clock": {"dropout": 0.2}})
    planned = mpifed.plan(layered(*layers))["mean_step_scale"]
    assert planned == pytest.approx(run(*layers).rounds.step_scale.mean(), abs=1e-12)

    fair = mpifed.plan(layered(BLOBS, algorithm("qfedavg", q=5.0)))
    plain = mpifed.plan(layered(BLOBS, algorithm("fedavg", weights="uniform")))
    assert fair["mean_tau_eff"] == pytest.approx(plain["mean_tau_eff"])


FEDSTALE = algorithm("fedstale")
PRIVATE = {"privacy": {"clip_norm": 0.3, "noise_multiplier": 0.2}}
PERIODIC = {"kind": "periodic", "concurrency": 3, "seconds": 1.0}
MEDIAN = {"aggregator": {"kind": "median"}}


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([{"cohort": {"keep": 2}}], "cohort.keep"),
        ([{"cohort": {"size": 2, "min_separation": 2}}], "cohort.min_separation"),
        ([{"cohort": {"kind": "power_of_choice", "size": 2, "candidates": 4}}], "cohort.kind = power_of_choice"),
        ([{"clock": {"availability": "online.csv"}}], "clock.availability"),
        ([{"work": {"timeout": 6.0}}], "work.timeout"),
        ([{"clock": {"jitter": 0.5}, "work": {"kind": "deadline", "seconds": 3.0}}], "clock.jitter"),
    ],
)
def test_fedstale_guesses_no_chances(run, tmp_path, layers, cause):
    (tmp_path / "online.csv").write_text("client,start,end\n" + "".join(f"{one},0,900\n" for one in range(5)))
    with pytest.raises(BadInput, match=rf"under {cause}.* algorithm\.chances"):
        run(BLOBS, FEDSTALE, *layers)

    chances = np.array([0.2, 0.4, 0.5, 0.8, 1.0])
    result = run(BLOBS, *layers, {"rounds": 1}, algorithm("fedstale", chances=chances.tolist()))
    used = result.updates.query("status == 0")
    np.testing.assert_allclose(used.coefficient, (result.clients.weight / chances)[used.client])


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        ([algorithm("fedasync")], r"one model at a time\. Set cohort\.kind = buffered"),
        ([algorithm("fedasync"), buffered(2)], "one model at a time"),
        ([algorithm("fedasync"), {"cohort": PERIODIC}], "one model at a time"),
        ([algorithm("fedasync"), buffered(1), PRIVATE], "works on each update as it arrives"),
        ([algorithm("ca2fl"), MEDIAN], "works on each update as it arrives"),
        ([algorithm("ca2fl", normalize_by="solver"), {"local": {"kind": "adamw"}}], "no normalizer"),
        ([FEDSTALE, buffered(2)], "assumes synchronous rounds"),
        ([algorithm("ca2fl"), {"topology": {"kind": "hierarchy", "edges": 2}}], "assumes one server"),
        ([algorithm("fedstale", chances=[0.5, 0.5])], "lists 2 values for 5 clients"),
        ([FEDSTALE, {"cohort": {"quorum": 2}}], "takes a step in every round"),
        ([algorithm("fedstale", chances=0)], "should be a number above 0"),
        ([algorithm("qfedavg", q=1.0), buffered(2)], "assumes synchronous rounds"),
        ([algorithm("qfedavg", q=1.0), PRIVATE], "Privacy weighs all updates alike"),
        ([algorithm("qfedavg", q=1.0), {"model": {"personal": ["2.*"]}}], "no whole global model"),
        ([algorithm("fednova", tau_eff="population"), PRIVATE], "Privacy must hide who takes part"),
    ],
)
def test_what_has_no_meaning_is_refused(run, layers, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, *layers)
