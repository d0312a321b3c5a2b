"""Each stacked and compiled layer against autograd, and a client's bits against who shares its block."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from bare_models import model_of
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from mpifed.engine.alignment import block_copy
from mpifed.engine.base import Batch, StepLosses
from mpifed.engine.choice import choose_engine
from mpifed.engine.loader import padded_widths
from mpifed.models.model import Buffers
from mpifed.models.tasks.loss_functions import cross_entropy, mse

CLIENTS = 5
FAST_ENGINES = pytest.mark.parametrize("fast", ["stacked", "compiled"])
LOSSES = st.sampled_from([cross_entropy, mse])
ACTIVATIONS = st.sampled_from(
    [nn.ReLU, nn.Tanh, nn.LeakyReLU, nn.Identity, lambda: nn.Dropout(0.3), lambda: nn.ReLU(inplace=True)]
)
POOLS = st.sampled_from([nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Identity()])


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


class Network(NamedTuple):
    module: nn.Module
    input_shape: tuple[int, ...]
    outputs: int


@st.composite
def networks(draw):
    """Draw up to two convolutions, up to two hidden dense layers and a last one. A new kind of layer goes in here."""
    shape = (draw(st.sampled_from([1, 3, 13, 131])),)
    torch.manual_seed(draw(st.integers(0, 9)))
    convolutions = draw(st.integers(0, 2))
    if convolutions:
        shape = (draw(st.integers(1, 3)), draw(st.integers(12, 16)), draw(st.integers(12, 16)))
    layers = []

    def output_shape():
        return nn.Sequential(*layers)(torch.zeros(1, *shape)).shape[1:]

    for _ in range(convolutions):
        kernel = draw(st.tuples(st.integers(1, 3), st.integers(1, 3)))
        stride = draw(st.sampled_from([1, 1, (2, 1), (1, 3)]))
        padding = draw(st.sampled_from([1, (1, 2), 1 if layers else 0]))
        channels = draw(st.integers(2, 5))
        layers.append(nn.Conv2d(output_shape()[0], channels, kernel, stride, padding, bias=draw(st.booleans())))
        layers.append(draw(ACTIVATIONS)())
        if min(output_shape()[1:]) > 2:
            layers.append(draw(POOLS))
    layers.append(nn.Flatten())
    (width,) = output_shape()
    for hidden in draw(st.lists(st.sampled_from([1, 2, 7, 33, 67]), max_size=2)):
        layers.append(nn.Linear(width, hidden, bias=draw(st.booleans())))
        layers.append(draw(ACTIVATIONS)())
        width = hidden
    outputs = draw(st.sampled_from([1, 2, 3, 10]))
    layers.append(nn.Linear(width, outputs))
    layers.append(draw(st.sampled_from([nn.Identity(), nn.LogSoftmax(1)])))
    return Network(nn.Sequential(*layers), shape, outputs)


class RandomBlock:
    """Five clients with models of their own, and a batch of up to `size` random samples for each."""

    def __init__(self, network, loss, dtype, size):
        self.model = model_of(network.module, loss, dtype)
        self.input_shape = network.input_shape
        self.y = self.model.weights().parameters + 0.1 * torch.randn(CLIENTS, self.model.layout.size, dtype=dtype)
        width = int(padded_widths(np.array([size]), size)[0])
        self.counts = np.array([size, 1, size, max(size - 2, 1), size])
        self.keys = np.arange(CLIENTS) + 7
        self.weights = torch.tensor((np.arange(width) < self.counts[:, None]) / self.counts[:, None], dtype=dtype)
        if loss is mse:
            self.targets = torch.randn(CLIENTS, width, network.outputs, dtype=dtype)
        else:
            self.targets = torch.randint(network.outputs, (CLIENTS, width))
        self.inputs = torch.randn(CLIENTS, width, *network.input_shape, dtype=dtype)

    def engine(self, name):
        return choose_engine(name, self.model, self.input_shape).start(None)

    @torch.no_grad()
    def results(self, engine, start=0, end=CLIENTS):
        """Return the gradient, the loss and the predictions of each of those clients, as one vector."""
        rows = slice(start, end)
        y = block_copy(self.y[rows])
        no_buffers = Buffers(y[:, :0], y[:, :0].long())
        losses = y.new_zeros(len(y))
        tensors = (values[rows].clone() for values in (self.inputs, self.targets, self.weights))
        batch = Batch(*tensors, self.counts[rows], self.keys[rows], StepLosses(losses))
        gradients = engine.gradient(y, no_buffers, batch)
        outputs = engine.predict(y, no_buffers, replace(batch, keys=None)).split(batch.counts.tolist())
        return [torch.cat([gradients[row], losses[row, None], outputs[row].flatten()]) for row in range(len(y))]


@FAST_ENGINES
@settings(max_examples=150)
@given(networks(), LOSSES, st.integers(1, 22))
def test_layers_match_autograd(fast, network, loss, size):
    block = RandomBlock(network, loss, torch.float64, size)
    engine = block.engine(fast)
    single = block.engine("single")
    for row, found in enumerate(block.results(engine)):
        (expected,) = block.results(single, row, row + 1)
        torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


def large_dense():
    layers = [nn.Linear(2100, 301), nn.Tanh(), nn.Linear(301, 1030), nn.ReLU(), nn.Linear(1030, 5)]
    return Network(nn.Sequential(*layers), (2100,), outputs=5)


def large_convolutions():
    layers = [nn.Conv2d(3, 35, 3), nn.Tanh(), nn.Conv2d(35, 261, 3, 2, 1), nn.Flatten(), nn.Linear(1566, 5)]
    return Network(nn.Sequential(*layers), (3, 5, 8), outputs=5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float64, 1e-10)])
@pytest.mark.parametrize("size", [3, 270])
@pytest.mark.parametrize("make_network", [large_dense, large_convolutions])
def test_compiled_layers_that_outgrow_a_tile_match_autograd(make_network, size, dtype, tolerance):
    torch.manual_seed(0)
    block = RandomBlock(make_network(), cross_entropy, dtype, size)
    found = block.results(block.engine("compiled"), end=1)
    expected = block.results(block.engine("single"), end=1)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@FAST_ENGINES
@settings(max_examples=150)
@given(networks(), LOSSES, st.sampled_from([torch.float32, torch.float64]), st.integers(1, 22))
def test_a_clients_bits_do_not_depend_on_its_block(fast, network, loss, dtype, size):
    block = RandomBlock(network, loss, dtype, size)
    engine = block.engine(fast)
    apart = []
    for start, end in ((0, 1), (1, 3), (3, 4), (4, 5)):
        apart += block.results(engine, start, end)
    assert all(map(torch.equal, block.results(engine), apart))


@FAST_ENGINES
def test_a_tie_in_a_pool_goes_to_the_first_as_in_torch(fast):
    module = nn.Sequential(nn.Conv2d(1, 2, 2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2))
    block = RandomBlock(Network(module, (1, 5, 5), outputs=2), cross_entropy, torch.float64, 8)
    block.y[:, :10] = 1  # With these weights and inputs of 1 or -1, many of the convolution's outputs are equal.
    block.inputs.sign_()
    found = block.results(block.engine(fast), end=1)
    expected = block.results(block.engine("single"), end=1)
    torch.testing.assert_close(found, expected)
