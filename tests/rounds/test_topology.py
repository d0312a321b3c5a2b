"""A topology that the round has never heard of gets its models trained, mixed and checkpointed."""

import numpy as np
import pytest
from cases import BLOBS, FLOAT64, MODELS
from helpers import assert_close, assert_same_bits, checkpointed
from quadratic_clients import QUADRATICS, trained_delta

from mpifed.models.model import Weights
from mpifed.rounds.topology import Topology

MOMENTUM = 0.5
COHORTS = {"synchronous": {}, "buffered": {"kind": "buffered", "concurrency": 4, "buffer": 2, "staleness_power": 0.0}}


class TwoEdges(Topology):
    """The even and the odd clients each have a server. After every third round, the two average their models."""

    nodes = 2

    def nodes_of(self, jobs):
        return jobs["client"] % 2

    def mix(self, models, plan):
        if plan.end.round % 3:
            return models
        mean = (models[0].parameters + models[1].parameters) / 2
        return tuple(Weights(mean, model.buffers) for model in models)


def plain_loop(updates):
    """Return both nodes' models after the updates of a trace."""
    versions = [np.zeros((2, 3))]
    velocities = np.zeros((2, 3))
    for number, arrivals in updates.groupby("round"):
        models = versions[-1].copy()
        for node, own in arrivals.groupby(arrivals.client % 2):
            jobs = zip(own.client, own.staleness, strict=True)
            deltas = [trained_delta(client, versions[-1 - staleness][node]) for client, staleness in jobs]
            velocities[node] = MOMENTUM * velocities[node] + np.mean(deltas, axis=0)
            models[node] += velocities[node]
        if number % 3 == 0:
            models[:] = models.mean(0)
        versions.append(models)
    return versions[-1]


@pytest.mark.parametrize("cohort", COHORTS)
def test_two_nodes_follow_a_plain_loop_and_resume(run, monkeypatch, cohort):
    monkeypatch.setattr("mpifed.rounds.assembly.Star", TwoEdges)
    settings = QUADRATICS | {"rounds": 8, "cohort": COHORTS[cohort], "server": {"momentum": MOMENTUM}}
    run(settings, {"rounds": 4}, out="out")
    resumed = run(settings, out="out")

    saved = checkpointed("out")
    np.testing.assert_allclose([saved["model/x"], saved["nodes/1/model/x"]], plain_loop(resumed.updates), atol=1e-10)
    assert_same_bits(resumed.folder, run(settings).folder)


def test_a_nodes_buffers_are_the_mean_of_its_own_clients(run, monkeypatch):
    """So after one round, the nodes' models and buffers average to those of a single server."""
    settings = (BLOBS | {"rounds": 1, "cohort": {}, "algorithm": {"kind": "fedavg"}}, FLOAT64, MODELS["batch_norm"])
    star = checkpointed(run(*settings).folder)
    monkeypatch.setattr("mpifed.rounds.assembly.Star", TwoEdges)
    result = run(*settings)

    saved = checkpointed(result.folder)
    even_share = result.updates.weight[result.updates.client % 2 == 0].sum()
    floats = [path for path in star if path.startswith(("model/", "buffers/")) and star[path].dtype == np.float64]
    means = {path: even_share * saved[path] + (1 - even_share) * saved[f"nodes/1/{path}"] for path in floats}
    assert_close(means, {path: star[path] for path in floats}, 1e-10)
    assert (saved["buffers/floats"] != saved["nodes/1/buffers/floats"]).any()
