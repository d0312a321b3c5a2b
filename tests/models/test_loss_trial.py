"""A loss of the user's is refused if it sums or broadcasts, but may weigh its samples or compare them."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import mpifed
from mpifed import BadInput


def run_on_sorted_targets(loss):
    """The first samples have one target."""
    data = {"x": np.random.default_rng(0).normal(size=(20, 2)), "y": np.arange(20) // 10 * 1.0, "client": [0] * 20}
    return mpifed.run({"rounds": 1, "model": {"loss": loss, "task": "regression"}}, data=data, out="out")


BROADCASTING = [
    lambda outputs, targets: (outputs[:, 0] - targets).square().mean(),
    lambda outputs, targets: (outputs[:, 0] - targets).square().mean().sqrt(),
    lambda outputs, targets: (outputs.T - targets).square().mean().sqrt(),
    lambda outputs, targets: functional.l1_loss(outputs, targets) + functional.mse_loss(outputs, targets.flatten()),
    lambda outputs, targets: ((1 + targets) * (outputs - targets).square().sum(1)).mean(),
]


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (lambda outputs, targets: (outputs - targets).square().sum(), "sums over the batch"),
        *((loss, "every sample's target") for loss in BROADCASTING),
    ],
)
def test_a_loss_that_sums_or_broadcasts_is_refused(loss, reason):
    with pytest.raises(BadInput, match=reason):
        run_on_sorted_targets(loss)


def ranking(outputs, targets):
    return functional.softplus((outputs.T - outputs) * (targets - targets.T).sign()).mean()


def contrastive(outputs, targets):
    distances = (outputs[:, None] - targets[None]).square().sum(2)
    return functional.cross_entropy(-distances, torch.arange(len(outputs)))


def energy_distance(outputs, targets):
    return 2 * (outputs - targets.T).abs().mean() - (outputs - outputs.T).abs().mean()


@pytest.mark.parametrize(
    "loss",
    [
        lambda outputs, targets: (outputs - targets).square().mean().sqrt(),
        lambda outputs, targets: ((1 + targets) * (outputs - targets).square()).sum() / (1 + targets).sum(),
        lambda outputs, targets: 1 - 2 * (outputs.sigmoid() * targets).sum() / (outputs.sigmoid() + targets).sum(),
        lambda outputs, targets: (outputs.mean() - targets.mean()).square(),
        lambda outputs, targets: outputs.square().mean(),
        ranking,
        contrastive,
        energy_distance,
    ],
)
def test_a_loss_need_not_be_a_plain_mean(loss):
    assert run_on_sorted_targets(loss).status == "finished"
