"""The server's step sees the model, each update's numbers and state of its own. Two rules from the field show it."""

import numpy as np
import pytest
from helpers import assert_same_bits
from quadratic_clients import OPTIMA, QUADRATICS, trained_delta

import mpifed
from mpifed.algorithms.server_optimizers.base import ServerOptimizer

EPSILON = 1e-3
MIXING = 0.9


class Extrapolating(ServerOptimizer):
    """FedExP, but it takes the mean of its factors so far, so that it has state."""

    def step(self, update, view, state):
        spread = view.weights @ view.norms**2
        factor = max(1.0, spread / (2 * (float(update @ update) + len(view.norms) * EPSILON)))
        factors = state.get("factors", 0) + update.new_tensor([factor])
        return factors / view.round * update, {"factors": factors}


class FedAsync(mpifed.Algorithm):
    """Mixes each arriving model into the current one, with a weight that falls with its staleness."""

    asynchronous = True

    def train(self, block):
        return mpifed.Update(block.descend())

    def server_step(self, update, view):
        (staleness,) = view.staleness
        return MIXING / (1 + staleness) ** 0.5 * (update - view.parameters)


class Meddling(mpifed.Algorithm):
    """Overwrites what it is shown."""

    def __init__(self, field):
        self.field = field

    def server_step(self, update, view):
        getattr(view, self.field)[:] = 7
        return update


def test_a_server_optimizer_sees_the_norms_and_its_state_is_resumed(run, monkeypatch):
    monkeypatch.setattr("mpifed.rounds.assembly.make_server_optimizer", Extrapolating)
    run(QUADRATICS, {"rounds": 2}, out="out")
    resumed = run(QUADRATICS, out="out")

    x = np.zeros(3)
    factors = []
    for _ in range(QUADRATICS["rounds"]):
        deltas = np.array([trained_delta(client, x) for client in range(len(OPTIMA))])
        update = deltas.mean(0)
        spread = (deltas**2).sum(1).mean()
        factors.append(max(1, spread / (2 * (update @ update + len(deltas) * EPSILON))))
        x = x + np.mean(factors) * update
    assert min(factors) > 1
    np.testing.assert_allclose(resumed.model["x"], x, atol=1e-10)


def test_an_algorithm_sees_the_current_model_and_the_staleness(run):
    one_at_a_time = {"kind": "buffered", "concurrency": 4, "buffer": 1, "staleness_power": 0.0}
    settings = QUADRATICS | {"rounds": 12, "algorithm": {}, "cohort": one_at_a_time}
    result = run(settings, algorithm=FedAsync())

    models = [np.zeros(3)]
    for client, staleness in zip(result.updates.client, result.updates.staleness, strict=True):
        downloaded = models[-1 - staleness]
        weight = MIXING / (1 + staleness) ** 0.5
        models.append((1 - weight) * models[-1] + weight * (downloaded + trained_delta(client, downloaded)))
    assert result.updates.staleness.max() > 2
    np.testing.assert_allclose(result.model["x"], models[-1], atol=1e-10)


def test_an_algorithm_cannot_change_the_trace_or_the_model_through_the_view(run):
    settings = QUADRATICS | {"algorithm": {}}
    plain = run(settings, algorithm=mpifed.Algorithm())
    for field in ("weights", "norms", "losses"):
        assert_same_bits(run(settings, algorithm=Meddling(field)).folder, plain.folder)
    with pytest.raises(mpifed.BadInput, match=r"Meddling\.server_step changed view\.parameters"):
        run(settings, algorithm=Meddling("parameters"))
