"""An update may hold only some coordinates. Each is then averaged over the clients that hold it."""

import numpy as np
import pytest
import torch
from quadratic_clients import QUADRATICS, STEPS, trained_delta

from mpifed.uploads.stage import Pipeline, Stage

HOLDS = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 0], [1, 0, 0]], bool)
"""All clients hold the first coordinate, two the second, and none the third."""
WEIGHTS = np.array([0.1, 0.2, 0.3, 0.4])


class Narrowing(Stage):
    has_masks = True

    def masks(self, block):
        return torch.from_numpy(HOLDS[block.clients])


@pytest.mark.parametrize("kind", ["fedavg", "fednova"])
def test_each_coordinate_moves_by_the_mean_of_its_holders(run, monkeypatch, kind):
    monkeypatch.setattr("mpifed.rounds.assembly.make_pipeline", lambda *_: Pipeline([Narrowing()]))
    result = run(QUADRATICS, {"data": {"weights": WEIGHTS.tolist()}, "algorithm": {"kind": kind}})

    coefficients = WEIGHTS if kind == "fedavg" else WEIGHTS / STEPS * (WEIGHTS @ STEPS)
    x = np.zeros(3)
    for _ in range(QUADRATICS["rounds"]):
        deltas = np.array([trained_delta(client, x) for client in range(len(HOLDS))])
        for coordinate in range(2):
            holders = HOLDS[:, coordinate]
            x[coordinate] += coefficients[holders] @ deltas[holders, coordinate] / WEIGHTS[holders].sum()
    np.testing.assert_allclose(result.model["x"], x, atol=1e-10)
    assert result.model["x"][2] == 0
