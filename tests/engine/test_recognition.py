"""Which modules count as a graph of known layers, and what is said of the others."""

import numpy as np
import pytest
import torch
from bare_models import model_of
from torch import nn
from torch.nn import functional

from mpifed import BadInput
from mpifed.engine.choice import choose_engine


class Custom(nn.Module):
    """Two layers, with any function of (module, input) as the forward pass."""

    def __init__(self, forward):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.second = nn.Linear(4, 4)
        self.calls = 0
        self.apply_to = forward

    def forward(self, x):
        return self.apply_to(self, x)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.relu())
    backward = staticmethod(lambda context, grad: -grad)


def counting(net, x):
    net.calls += 1
    return net.first(x)


def changing_a_view(net, x):
    hidden = net.first(x)
    hidden[:, :2].relu_()
    return net.second(hidden)


def reading_a_view_of_what_changed(net, x):
    hidden = net.first(x)
    view = hidden.view(-1, 2, 2)
    return net.second(hidden.relu_()) + view.flatten(1)


@torch.overrides.wrap_torch_function(lambda x: (x,))
def gelu(x):
    return x * torch.sigmoid(1.702 * x)


@torch.library.custom_op("recognition::relu", mutates_args=())
def squared_relu(x: torch.Tensor) -> torch.Tensor:
    return x.relu() ** 2


def compressing_activations(net, x):
    with torch.autograd.graph.saved_tensors_hooks(torch.sign, lambda signs: signs):
        return net.first(x)


def scaling_unseen(net, x):
    with torch._C.DisableTorchFunction():  # as in a scripted function, or in one of an extension
        x.mul_(2)
    return net.first(x)


def dropping_channels_last(net, x):
    image = net.first(net.first(x)).view(-1, 2, 2, 1).contiguous(memory_format=torch.channels_last)
    return functional.dropout(image, training=net.training).flatten(1)


NO_GRAPHS = {
    "a function that only has a known name": lambda net, x: gelu(net.first(x)),
    "an operator that only has a known name": lambda net, x: torch.ops.recognition.relu(net.first(x)),
    "hooks on what the backward pass reads": compressing_activations,
    "a change that no call shows": scaling_unseen,
    "dropout in another order, beyond a chain": dropping_channels_last,
    "a change through a view": changing_a_view,
    "a view of what has changed since": reading_a_view_of_what_changed,
    "a sum that broadcasts": lambda net, x: net.first(x) + x[:, :1],
    "a sum with a factor": lambda net, x: torch.add(net.first(x), x, alpha=2),
    "a sum with a constant": lambda net, x: net.first(x) + 1,
    "a mean over the batch": lambda net, x: net.first(x) + x.mean(0, keepdim=True).expand(len(x), 4),
    "a slice of the batch": lambda net, x: net.first(x)[:5],
    "a batch rolled by slices": lambda net, x: net.first(torch.cat([x[1:], x[:1]])),
    "padding with ones": lambda net, x: net.first(functional.pad(x[:, :3], (0, 1), value=1.0)),
    "a batch's statistics in evaluation": lambda net, x: functional.batch_norm(net.first(x), None, None, training=True),
    "a branch on the data": lambda net, x: net.first(x) if x.sum() >= 0 else net.second(x),
    "a branch on the mode": lambda net, x: net.first(x) if net.training else net.second(x),
    "a branch on the batch": lambda net, x: net.first(x) if len(x) > 1 else net.second(x),
    "a branch on chance": lambda net, x: net.first(x) if np.random.rand() < 1 else net.second(x),  # noqa: NPY002
    "a backward pass of its own": lambda net, x: net.second(Reversed.apply(net.first(x))),
    "a detached part": lambda net, x: net.second(net.first(x).detach()),
    "a softmax over the batch": lambda net, x: net.first(x).log_softmax(0),
    "dropout in evaluation": lambda net, x: functional.dropout(net.first(x)),
    "an unknown layer": lambda net, x: net.first(x).sigmoid(),
    "a counter": counting,
    "a failure on one sample": lambda net, x: net.first(x.squeeze()).log_softmax(1),
}


@pytest.mark.parametrize("name", NO_GRAPHS)
def test_what_is_no_graph_of_known_layers_runs_on_the_single_engine(name):
    model = model_of(Custom(NO_GRAPHS[name]))
    engine = choose_engine("auto", model, (4,))
    assert engine.name == "single" and "no graph of known layers, because" in engine.reason
    for fast in ("stacked", "compiled"):
        with pytest.raises(BadInput, match=r"Set run\.engine = auto"):
            choose_engine(fast, model, (4,))


@pytest.mark.parametrize(
    "forward",
    [lambda net, x: net.second(x + net.first(x)), lambda net, x: net.first(net.first(x))],
    ids=["sum", "twice"],
)
def test_a_graph_that_is_no_chain_is_compiled_and_not_stacked(forward):
    model = model_of(Custom(forward))
    assert choose_engine("auto", model, (4,)).name == "compiled"
    with pytest.raises(BadInput, match=r"Set run\.engine = auto"):
        choose_engine("stacked", model, (4,))


def test_a_window_may_be_a_numpy_integer():
    module = Custom(lambda net, x: functional.max_pool2d(net.first(x).view(-1, 1, 2, 2), np.int64(2)).flatten(1))
    assert choose_engine("auto", model_of(module), (4,)).name == "compiled"


def test_a_refusal_names_the_layer():
    with pytest.raises(BadInput, match=r"run\.engine is compiled, but .* sigmoid"):
        choose_engine("compiled", model_of(Custom(NO_GRAPHS["an unknown layer"])), (4,))


def test_a_users_own_forward_method_is_compiled():
    module = Custom(
        lambda net, x: functional.log_softmax(net.second(torch.relu(net.first(x.view(x.size(0), -1)))), dim=1)
    )
    assert choose_engine("auto", model_of(module), (2, 2)).name == "compiled"
