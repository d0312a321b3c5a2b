"""An algorithm cannot take more gradients than the clock charges it for."""

import pytest
import torch
from cases import BLOBS, FLOAT64
from helpers import assert_close
from torch.nn import functional

from mpifed import Algorithm, BadInput, Update


def plain_loss(y, batch):
    return batch.loss(batch.forward(y))


def loss_of_two_passes(y, batch):
    return plain_loss(y, batch) + plain_loss(1.1 * y, batch)


def loss_after_a_step(y, batch):
    (gradient,) = torch.autograd.grad(plain_loss(y, batch), y)
    return plain_loss(y - 0.1 * gradient, batch)


def loss_with_a_teacher(y, batch):
    return plain_loss(y, batch) + (batch.forward(y.detach()) - 1).square().mean()


def own_autograd(block):
    def direction(y, batch):
        with torch.enable_grad():
            rows = y.clone().requires_grad_()
            named = block.named(rows)
            outputs = batch.inputs @ named["weight"].mT + named["bias"][:, None]
            return torch.autograd.grad(functional.cross_entropy(outputs.mT, batch.targets), rows)[0] * len(y)

    return direction


def twice(block):
    return lambda y, batch: block.gradient(y - 0.1 * block.gradient(y, batch), batch)


def one_by_one(block):
    return torch.cat([block.alone(row).descend(steps=5) for row in range(len(block.start))])


WAYS = {
    "more_steps": (lambda block: block.descend(steps=200), 200),
    "two_descents": (lambda block: block.descend(block.descend()), 6),
    "masked": (lambda block: block.descend(only=block.mask("bias"), steps=4), 4),
    "own_loss": (lambda block: block.descend(loss=plain_loss, steps=4), 4),
    "two_passes_in_a_loss": (lambda block: block.descend(loss=loss_of_two_passes), 6),
    "autograd_in_a_loss": (lambda block: block.descend(loss=loss_after_a_step), 6),
    "forward_only": (lambda block: block.descend(loss=loss_with_a_teacher, steps=4), 4),
    "direction": (lambda block: block.descend(direction=twice(block)), 6),
    "autograd_in_a_direction": (lambda block: block.descend(direction=own_autograd(block), steps=4), 4),
    "direction_without_data": (lambda block: block.descend(block.descend(steps=4), direction=lambda y, _: y), 4),
    "outside_a_descent": (lambda block: block.descend() - block.gradient(block.start, block.first_batch()), 4),
    "one_by_one": (one_by_one, 5),
}
"""Each with the gradients that it takes in a job of three steps."""


class Taking(Algorithm):
    def __init__(self, way, **declared):
        self.way = way
        vars(self).update(declared)

    def train(self, block):
        return Update(WAYS[self.way][0](block) - block.start)


THREE_STEPS = (BLOBS, {"rounds": 1, "model": {"kind": "linear"}, "work": {"kind": "steps", "steps": 3}})


@pytest.mark.parametrize("engine", ["compiled", "stacked", "single"])
@pytest.mark.parametrize("way", WAYS)
def test_more_gradients_than_the_clock_was_told_of_are_refused(run, way, engine):
    layers = (*THREE_STEPS, {"run": {"engine": engine}})
    _, taken = WAYS[way]
    with pytest.raises(BadInput, match=f"took {taken} gradients.*Taking.extra_steps or Taking.gradients_per_step"):
        run(*layers, algorithm=Taking(way, extra_steps=taken - 4))
    assert set(run(*layers, algorithm=Taking(way, extra_steps=taken - 3)).updates.compute_seconds) == {taken}


def test_each_client_is_held_to_its_own_steps(run):
    unequal = {"work": {"steps": [4, 4, 3, 4, 4]}, "cohort": {"kind": "all"}, "run": {"engine": "stacked"}}
    with pytest.raises(BadInput, match="took 4 gradients for client 2"):
        run(*THREE_STEPS, unequal, algorithm=Taking("masked"))
    assert run(*THREE_STEPS, unequal, algorithm=Taking("direction", gradients_per_step=2.5)).rounds.sim_time[1] == 10


@pytest.mark.parametrize("declared", [{"extra_steps": -2}, {"gradients_per_step": 0}, {"vectors_sent": -1}])
def test_costs_that_would_turn_the_clock_back_are_refused(run, declared):
    with pytest.raises(BadInput, match=f"Taking.{next(iter(declared))} is"):
        run(*THREE_STEPS, algorithm=Taking("masked", **declared))


class OwnMasks(Algorithm):
    def __init__(self, through_gradient):
        self.through_gradient = through_gradient

    def train(self, block):
        mask = torch.arange(block.start.shape[1]) % 5 == torch.as_tensor(block.clients)[:, None]
        if self.through_gradient:
            y = block.descend(direction=lambda y, batch: block.gradient(y, batch, only=mask))
        else:
            y = block.descend(only=mask)
        assert ((y != block.start) == mask).all()
        return Update(y - block.start)


@pytest.mark.parametrize("through_gradient", [False, True])
def test_each_client_may_have_its_own_mask_and_steps(run, through_gradient):
    layers = (*THREE_STEPS, FLOAT64, {"work": {"steps": [4, 1, 3, 2, 5]}, "cohort": {"kind": "all"}})
    single, stacked, compiled = (
        run(*layers, {"run": {"engine": engine}}, algorithm=OwnMasks(through_gradient)).model
        for engine in ("single", "stacked", "compiled")
    )
    assert_close(stacked, single, 1e-12)
    assert_close(compiled, single, 1e-12)
