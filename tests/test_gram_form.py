"""The Gram form of plain SGD against autograd, and against itself in other blocks."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import layered, own
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mpifed.parallel.world import World
from mpifed.rounds.blocks import Blocks
from mpifed.rounds.problem import Factories, set_up
from mpifed.rounds.state import State
from mpifed.schedule.jobs import Moment


def network(input_shape, outputs, hidden=67, bias=True, before=nn.Identity):
    first = nn.Linear(int(np.prod(input_shape)), hidden, bias=bias)
    return nn.Sequential(nn.Flatten(), before(), first, nn.Tanh(), nn.Dropout(0.2), nn.Linear(hidden, outputs))


@st.composite
def scenes(draw):
    sizes = [9, *draw(st.lists(st.integers(1, 70), min_size=3, max_size=6))]
    settings = {
        "data": {"args": {"shape": draw(st.sampled_from([[131], [1, 28, 28], [3, 7, 13]])), "sizes": sizes}},
        "local": {"batch_size": draw(st.integers(1, 22)), "within_round_decay": draw(st.sampled_from([1.0, 0.9]))},
        "work": {"kind": "steps", "steps": [12, *(draw(st.integers(1, 20)) for _ in sizes[1:])]},
    }
    return settings, partial(network, hidden=draw(st.sampled_from([67, 100, 257])), bias=draw(st.booleans()))


def prepared(model, *layers):
    torch.set_num_threads(1)
    base = {
        "data": {"kind": "python", "factory": own("blobs")},
        "model": {"kind": "python", "factory": f"{__file__}:network"},
        "run": {"device": "cpu"},
    }
    problem = set_up(layered(base, *layers), World(), Factories(model=model))
    return problem, Blocks(problem, lambda: None), problem.schedule.next_round(Moment()).used


@torch.no_grad()
def trained(problem, blocks, jobs):
    """Each job's difference, and its loss."""
    found = np.zeros((len(jobs), problem.model.size + 1))
    for places, block, update in blocks.apply(
        problem.algorithm.train, State.initial(problem), jobs, jobs["steps"], lambda _: {}
    ):
        found[places] = np.c_[update.delta.numpy(), block.mean_losses()]
    return found


@given(scenes())
def test_it_takes_the_steps_that_autograd_takes(scene):
    settings, model = scene
    (problem, blocks, jobs), single = (
        prepared(model, settings, {"run": {"dtype": "float64", "engine": engine}}) for engine in ("stacked", "single")
    )
    assert blocks.tools.gram_spans(jobs).any()
    np.testing.assert_allclose(trained(problem, blocks, jobs), trained(*single), rtol=0, atol=1e-11)


@given(scenes(), st.sampled_from(["float32", "float64"]))
def test_a_clients_bits_do_not_depend_on_its_block(scene, dtype):
    settings, model = scene
    problem, blocks, jobs = prepared(model, settings, {"run": {"dtype": dtype}})
    alone = [trained(problem, blocks, job) for job in jobs[:, None]]
    assert trained(problem, blocks, jobs).tobytes() == np.concatenate(alone).tobytes()


@pytest.mark.parametrize(
    ("change", "before", "used"),
    [
        ({}, nn.Identity, True),
        ({}, nn.Dropout, False),
        ({"local": {"weight_decay": 0.1}}, nn.Identity, False),
        ({"work": {"epochs": 1}, "local": {"batch_size": 4}}, nn.Identity, False),
    ],
)
def test_it_is_used_only_where_it_holds_and_pays(change, before, used):
    wide = {"data": {"args": {"shape": [784], "sizes": [40, 60]}}, "work": {"epochs": 5}}
    _, blocks, jobs = prepared(partial(network, before=before), wide, change)
    assert blocks.tools.gram_spans(jobs).astype(bool).tolist() == [used] * 2


@pytest.mark.parametrize("augment", [False, True])
def test_augmented_samples_rule_it_out(fashion_mnist, augment):
    data = {"kind": "fashion_mnist", "path": str(fashion_mnist), "augment": augment}
    _, blocks, jobs = prepared(
        network, {"data": data, "partition": {"kind": "iid", "clients": 2000}, "work": {"epochs": 5}}
    )
    assert blocks.tools.gram_spans(jobs).any() != augment
