"""Each stacked and compiled layer against autograd, and a client's bits against who shares its block."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import ALGORITHMS, BLOBS, MODELS
from helpers import layered
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from mpifed import BadInput
from mpifed.engine.alignment import block_copy
from mpifed.engine.base import Batch, StepLosses
from mpifed.engine.choice import choose_engine
from mpifed.engine.loader import padded_widths
from mpifed.models.model import Buffers, Model
from mpifed.models.tasks import loss_functions
from mpifed.models.tasks.classification import Classification
from mpifed.models.tasks.regression import Regression
from mpifed.parallel.world import World
from mpifed.rounds.assembly import set_up
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.schedule.factory import planned_rounds

ACTIVATIONS = st.sampled_from(
    [nn.ReLU, nn.Tanh, nn.LeakyReLU, nn.Identity, lambda: nn.Dropout(0.3), lambda: nn.ReLU(inplace=True)]
)
SMALL_PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@st.composite
def networks(draw):
    layers, shape = [], (draw(st.sampled_from([1, 3, 13, 131])),)
    torch.manual_seed(draw(st.integers(0, 9)))
    if convolutions := draw(st.integers(0, 2)):
        shape = (draw(st.integers(1, 3)), draw(st.integers(12, 16)), draw(st.integers(12, 16)))
    x = torch.zeros(1, *shape)
    for _ in range(convolutions):
        kernel, stride, padding = (
            draw(SMALL_PAIRS),
            draw(st.sampled_from([1, 1, (2, 1), (1, 3)])),
            draw(st.sampled_from([1, (1, 2), 0 if not layers else 1])),
        )
        layers += [
            nn.Conv2d(x.shape[1], draw(st.integers(2, 5)), kernel, stride, padding, bias=draw(st.booleans())),
            draw(ACTIVATIONS)(),
        ]
        if min(nn.Sequential(*layers)(torch.zeros(1, *shape)).shape[2:]) > 2:
            layers.append(
                draw(st.sampled_from([nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Identity()]))
            )
        x = nn.Sequential(*layers)(torch.zeros(1, *shape))
    layers, width = [*layers, nn.Flatten()], x.numel()
    for hidden in draw(st.lists(st.sampled_from([1, 2, 7, 33, 67]), max_size=2)):
        layers += [nn.Linear(width, hidden, bias=draw(st.booleans())), draw(ACTIVATIONS)()]
        width = hidden
    outputs = draw(st.sampled_from([1, 2, 3, 10]))
    layers += [nn.Linear(width, outputs), draw(st.sampled_from([nn.Identity(), nn.LogSoftmax(1)]))]
    return nn.Sequential(*layers), shape, outputs


def model_of(module, loss=loss_functions.cross_entropy, dtype=torch.float32):
    return Model(
        module.to(dtype), (Regression if loss is loss_functions.mse else Classification)(loss, 0), dtype, dtype
    )


def engine_of(name, model, shape):
    return choose_engine(name, model, shape).start(None)


@torch.no_grad()
def step(engine, y, batch, rows):
    """Those clients' gradients, losses and predictions."""
    y = block_copy(y[rows])
    tally, buffers = y.new_zeros(len(y)), Buffers(y[:, :0], y[:, :0].long())
    tensors = (values[rows].clone() for values in (batch.inputs, batch.targets, batch.weights))
    part = Batch(*tensors, batch.counts[rows], batch.keys[rows], StepLosses(tally))
    gradients, outputs = engine.gradient(y, buffers, part), engine.predict(y, buffers, replace(part, keys=None))
    outputs = outputs.split(part.counts.tolist())
    return [torch.cat([gradients[row], tally[row, None], outputs[row].flatten()]) for row in range(len(y))]


def scene(network, loss, dtype, size):
    module, shape, outputs = network
    model = model_of(module, loss, dtype)
    width, counts = int(padded_widths(np.array([size]), size)[0]), np.array([size, 1, size, max(size - 2, 1), size])
    y = model.weights().parameters + 0.1 * torch.randn(5, model.layout.size, dtype=dtype)
    targets = (
        torch.randn(5, width, outputs, dtype=dtype)
        if loss is loss_functions.mse
        else torch.randint(outputs, (5, width))
    )
    weights = torch.tensor((np.arange(width) < counts[:, None]) / counts[:, None], dtype=dtype)
    return (
        model,
        y,
        Batch(torch.randn(5, width, *shape, dtype=dtype), targets, weights, counts, np.arange(5) + 7, StepLosses()),
    )


LOSSES = st.sampled_from([loss_functions.cross_entropy, loss_functions.mse])


FAST_ENGINES = pytest.mark.parametrize("fast", ["stacked", "compiled"])


@FAST_ENGINES
@settings(max_examples=150)
@given(networks(), LOSSES, st.integers(1, 22))
def test_layers_match_autograd(fast, network, loss, size):
    model, y, batch = scene(network, loss, torch.float64, size)
    engine, single = (engine_of(name, model, network[1]) for name in (fast, "single"))
    for row, found in enumerate(step(engine, y, batch, slice(None))):
        torch.testing.assert_close(found, step(single, y, batch, slice(row, row + 1))[0], rtol=1e-9, atol=1e-9)


LARGE = {
    "dense": (lambda: [nn.Linear(2100, 301), nn.Tanh(), nn.Linear(301, 1030), nn.ReLU(), nn.Linear(1030, 5)], (2100,)),
    "convolutions": (
        lambda: [nn.Conv2d(3, 35, 3), nn.Tanh(), nn.Conv2d(35, 261, 3, 2, 1), nn.Flatten(), nn.Linear(1566, 5)],
        (3, 5, 8),
    ),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float64, 1e-10)])
@pytest.mark.parametrize("size", [3, 270])
@pytest.mark.parametrize("name", LARGE)
def test_compiled_layers_that_outgrow_a_tile_match_autograd(name, size, dtype, tolerance):
    layers, shape = LARGE[name]
    torch.manual_seed(0)
    model, y, batch = scene((nn.Sequential(*layers()), shape, 5), loss_functions.cross_entropy, dtype, size)
    compiled, single = (step(engine_of(kind, model, shape), y, batch, slice(1)) for kind in ("compiled", "single"))
    torch.testing.assert_close(compiled, single, rtol=tolerance, atol=tolerance)


@FAST_ENGINES
@settings(max_examples=150)
@given(networks(), LOSSES, st.sampled_from([torch.float32, torch.float64]), st.integers(1, 22))
def test_a_clients_bits_do_not_depend_on_its_block(fast, network, loss, dtype, size):
    model, y, batch = scene(network, loss, dtype, size)
    engine = engine_of(fast, model, network[1])
    apart = [
        found for rows in (slice(1), slice(1, 3), slice(3, 4), slice(4, 5)) for found in step(engine, y, batch, rows)
    ]
    assert all(map(torch.equal, step(engine, y, batch, slice(None)), apart))


@FAST_ENGINES
def test_a_tie_in_a_pool_goes_to_the_first_as_in_torch(fast):
    module = nn.Sequential(nn.Conv2d(1, 2, 2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2))
    model, y, batch = scene((module, (1, 5, 5), 2), loss_functions.cross_entropy, torch.float64, 8)
    y[:, :10], batch.inputs[:] = 1, batch.inputs.sign()
    ours, single = (step(engine_of(name, model, (1, 5, 5)), y, batch, slice(1)) for name in (fast, "single"))
    torch.testing.assert_close(ours, single)


class Custom(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.first, self.second, self.calls, self.apply_to = nn.Linear(4, 4), nn.Linear(4, 4), 0, forward

    def forward(self, x):
        return self.apply_to(self, x)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.relu())
    backward = staticmethod(lambda context, grad: -grad)


def counting(net, x):
    net.calls += 1
    return net.first(x)


NO_CHAINS = {
    "a skip connection": lambda net, x: net.second(x + net.first(x)),
    "a branch on the data": lambda net, x: net.first(x) if x.sum() >= 0 else net.second(x),
    "a branch on the mode": lambda net, x: net.first(x) if net.training else net.second(x),
    "a branch on the batch": lambda net, x: net.first(x) if len(x) > 1 else net.second(x),
    "a branch on chance": lambda net, x: net.first(x) if np.random.rand() < 1 else net.second(x),  # noqa: NPY002
    "a layer used twice": lambda net, x: net.first(net.first(x)),
    "a backward pass of its own": lambda net, x: net.second(Reversed.apply(net.first(x))),
    "a detached part": lambda net, x: net.second(net.first(x).detach()),
    "a softmax over the batch": lambda net, x: net.first(x).log_softmax(0),
    "dropout in evaluation": lambda net, x: functional.dropout(net.first(x)),
    "an unknown layer": lambda net, x: net.first(x).sigmoid(),
    "a counter": counting,
    "a failure on one sample": lambda net, x: net.first(x.squeeze()).log_softmax(1),
}


@pytest.mark.parametrize("name", NO_CHAINS)
def test_what_is_not_a_plain_chain_runs_on_the_single_engine(name):
    model = model_of(Custom(NO_CHAINS[name]))
    engine = choose_engine("auto", model, (4,))
    assert engine.name == "single" and "no chain of known layers, because" in engine.reason
    for fast in ("stacked", "compiled"):
        with pytest.raises(BadInput, match=r"Set run\.engine = auto"):
            choose_engine(fast, model, (4,))


def test_a_refusal_names_the_layer():
    with pytest.raises(BadInput, match=r"run\.engine is compiled, but .* sigmoid"):
        choose_engine("compiled", model_of(Custom(NO_CHAINS["an unknown layer"])), (4,))


def test_a_users_own_forward_method_is_compiled():
    module = Custom(
        lambda net, x: functional.log_softmax(net.second(torch.relu(net.first(x.view(x.size(0), -1)))), dim=1)
    )
    assert choose_engine("auto", model_of(module), (2, 2)).name == "compiled"


@pytest.mark.parametrize("engine", ["stacked", "single"])
@pytest.mark.parametrize(
    "name",
    [
        "fednova_everything",
        "fednova_adamw",
        "scaffold",
        "pfedme",
        "perfedavg_hessian_free",
        "dropout",
        "lenet",
    ],
)
def test_the_step_loop_never_reads_a_value_or_leaves_the_device(engine, name):
    """Tensors on the meta device have no values, and refuse to meet those of the CPU."""
    setup = set_up(layered(BLOBS, (ALGORITHMS | MODELS)[name]), World())
    model = replace(setup.model, device=torch.device("meta"))
    chosen = choose_engine(engine, model, setup.federation.input_shape)
    setup = replace(setup, model=model, initial=model.weights(), engine=chosen)
    worker, jobs = Worker(setup, World()), next(planned_rounds(setup.schedule, 1)).used
    worker.loader.store.augments = name == "lenet"
    blocks = worker.blocks(State.initial(setup), jobs, jobs["steps"], np.arange(len(jobs)), lambda _: {})
    with torch.no_grad():
        done = list(setup.runner.train(blocks))
    assert done and all(update.delta.is_meta and update.delta.shape == block.start.shape for block, update in done)
