"""A new built-in algorithm takes one file and one line in the registry."""

import sys

import pytest
import torch
from cases import BLOBS, FLOAT64
from helpers import assert_close, call, layered
from reference import Reference
from torch import nn
from users_code import blobs

from mpifed import BadInput
from mpifed.experiment.registry import PARTS

FEDSAM = {"algorithm": {"kind": "fedsam", "rho": 0.2}}


@pytest.fixture
def with_fedsam(monkeypatch):
    monkeypatch.setitem(PARTS["algorithm"], "fedsam", "fedsam:FedSam")


class PlainFedSam(Reference):
    def train(self, client, key, x, steps, lr, mean_memory):
        batches = self.batches(client, key)

        def uphill_gradient(y):
            rows = next(batches)
            gradient = self.gradient(y, rows)
            return self.gradient(y + self.rule["rho"] * gradient / gradient.norm(), rows)

        return self.solve(x, steps, lr, uphill_gradient) - x


def test_fedsam_matches_a_plain_loop_and_pays_for_two_gradients(run, with_fedsam):
    module = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
    torch.save(module.state_dict(), "start.pt")
    result = run(BLOBS, FLOAT64, FEDSAM, {"model": {"init": "start.pt"}})
    reference = PlainFedSam(result.config, blobs(), module).replay(result.updates)
    assert_close(result.model, reference.state_dict())
    assert (result.updates.compute_seconds == 2 * result.updates.steps).all()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"algorithm": {"rho": -1.0}}, "algorithm.rho is -1.0"),
        ({"algorithm": {"roh": 1.0}}, "Did you mean algorithm.rho"),
        ({"cohort": {"kind": "buffered", "concurrency": 2, "buffer": 2}}, "fedsam assumes synchronous rounds"),
    ],
)
def test_fedsams_settings_are_checked_like_any_others(with_fedsam, settings, reason):
    with pytest.raises(BadInput, match=reason):
        layered(BLOBS, FEDSAM, settings)


IMPORTS = """
import sys, mpifed
from mpifed.experiment.registry import PARTS, part
mpifed.Algorithm, mpifed.Block, mpifed.Cohort, mpifed.Update
for section in ("algorithm", "server"):
    for kind in PARTS[section]:
        part(section, kind)
assert "torch" not in sys.modules
"""


def test_algorithms_and_their_interface_import_without_torch():
    call([sys.executable, "-c", IMPORTS])
