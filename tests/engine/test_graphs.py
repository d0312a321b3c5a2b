"""The compiled engine on drawn graphs, against autograd."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from bare_models import model_of
from drawn_graphs import TOKENS, Applying, Graph, draw_graph
from torch import nn

from mpifed import BadInput
from mpifed.engine.alignment import block_copy
from mpifed.engine.base import Batch, StepLosses
from mpifed.engine.choice import choose_engine
from mpifed.models.model import BatchSizes


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


def draw_samples(graph, size):
    shape = (1, size, *graph.input_shape)
    inputs = torch.randint(TOKENS, shape) if graph.takes_tokens else torch.randn(shape)
    return inputs, torch.randint(3, (1, size))


@torch.no_grad()
def results(graph, samples, engine_name, dtype):
    """Return all that an engine makes of one batch, by name."""
    inputs, labels = samples
    size = labels.shape[1]
    model = model_of(copy.deepcopy(graph.module), dtype=dtype, input_dtype=torch.int64 if graph.takes_tokens else None)
    model.batch_sizes = BatchSizes([size], [size])
    engine = choose_engine(engine_name, model, graph.input_shape).start(None)
    weights = model.weights()
    y = block_copy(weights.parameters[None])
    buffers = weights.buffers.repeated(1)
    loss = y.new_zeros(1)
    shares = y.new_full((1, size), 1 / size)
    batch = Batch(inputs.to(model.input_dtype), labels, shares, np.array([size]), np.array([7]), StepLosses(loss))
    evaluated = replace(batch, keys=None, losses=StepLosses())
    return {
        "gradient": engine.gradient(y, buffers, batch),
        "loss": loss,
        "outputs": engine.predict(y, buffers, evaluated),
        "gradient in evaluation": engine.gradient(y, buffers, evaluated),
        "statistics": buffers.floats,
        "counters": buffers.integers,
    }


def assert_matches_autograd(graph, size):
    samples = draw_samples(graph, size)
    found = results(graph, samples, "compiled", torch.float64)
    torch.testing.assert_close(found, results(graph, samples, "single", torch.float64), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("seed", range(80))
def test_a_drawn_graph_matches_autograd_with_its_buffers(seed):
    assert_matches_autograd(draw_graph(seed), size=(2, 3, 7, 16, 21, 50, 101)[seed % 7])


@pytest.mark.parametrize("seed", range(30))
def test_float32_errs_at_most_four_times_as_much_as_torch(seed):
    graph = draw_graph(seed, is_smooth=True)
    samples = draw_samples(graph, 24)
    exact = results(graph, samples, "single", torch.float64)
    ours = results(graph, samples, "compiled", torch.float32)
    theirs = results(graph, samples, "single", torch.float32)
    for name in ("gradient", "outputs", "statistics"):
        assert (ours[name] - exact[name]).norm() <= 4 * (theirs[name] - exact[name]).norm(), name


@pytest.mark.parametrize("side", [1, 2, 3, 5])
def test_wide_padded_convolutions_on_small_images(side):
    layers = [nn.Conv2d(9, 150, 3, padding=1), nn.Tanh(), nn.Conv2d(150, 133, 3, padding=1), nn.Flatten()]
    assert_matches_autograd(Graph(nn.Sequential(*layers, nn.Linear(133 * side**2, 3)), (9, side, side), False), 33)


def test_batch_norm_of_one_value_takes_the_running_statistics_and_counts_no_batch():
    module = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Linear(5, 3))
    module[1].running_mean += 1
    assert_matches_autograd(Graph(module, (4,), False), 1)


@pytest.mark.parametrize("gate", [nn.GELU(), nn.GELU("tanh"), nn.SiLU()], ids=str)
def test_a_gate_keeps_its_digits_far_from_zero(gate):
    scale = nn.Linear(1, 3, bias=False)
    graph = Graph(nn.Sequential(scale, gate), (1,), False)
    scale.weight.data = torch.tensor([[1.0], [-0.1], [1000.0]])
    samples = (torch.linspace(-12, 12, 500).view(1, 500, 1), torch.zeros(1, 500, dtype=torch.int64))
    found = results(graph, samples, "compiled", torch.float64)["outputs"]
    expected = results(graph, samples, "single", torch.float64)["outputs"]
    torch.testing.assert_close(found, expected, rtol=1e-14, atol=1e-14)


def test_a_token_that_the_embedding_lacks_is_refused():
    graph = Graph(nn.Sequential(nn.Embedding(4, 3), Applying(lambda x: x.mean(1))), (2,), takes_tokens=True)
    with pytest.raises(BadInput, match="has the token 4, and the model has an embedding of only 4"):
        results(graph, (torch.tensor([[[1, 4]]]), torch.tensor([[0]])), "compiled", torch.float32)


def test_frozen_parameters_that_are_loaded_later_count():
    module = nn.Sequential(nn.Linear(2, 2, bias=False).requires_grad_(False), nn.Linear(2, 3, bias=False))
    model = model_of(module)
    engine = choose_engine("compiled", model, (2,)).start(None)
    weights = model.weights()
    block = (block_copy(weights.parameters[None]), weights.buffers.repeated(1))
    batch = Batch(torch.ones(1, 1, 2), torch.tensor([[0]]), torch.ones(1, 1), np.array([1]), None, StepLosses())
    before = engine.predict(*block, batch)
    model.parameters_from({"0.weight": 2 * module[0].weight})
    assert engine.predict(*block, batch).equal(2 * before)
