"""Runs whose clients send given updates, and values to compare their results with."""

import json

import numpy as np
import pytest
import torch
from cases import FLOAT64
from helpers import TESTS

from mpifed import Algorithm, Update

KNOWN = json.loads((TESTS / "uploads/known_values.json").read_text())


FEDAVG = {"algorithm": {"kind": "fedavg"}}


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)


@pytest.fixture
def sending(run, monkeypatch):
    """Runs clients whose differences are given. The model starts at 0, so it ends as the sum of the updates."""

    def go(deltas, *layers, steps=1, **options):
        deltas = torch.tensor(np.array(deltas), dtype=torch.float64)
        monkeypatch.setattr(Algorithm, "train", lambda self, block: Update(deltas[block.clients].to(block.start)))
        data = {"kind": "quadratic", "clients": len(deltas), "dimension": deltas.shape[1]}
        settings = {"rounds": 1, "data": data, "work": {"kind": "steps", "steps": steps}, "run": {"device": "cpu"}}
        result = run(settings, FLOAT64, *layers, **options)
        (result.x,) = result.model.values()
        return result

    return go
