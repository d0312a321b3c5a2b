"""Which modules count as a chain of known layers, and what is said of the others."""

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
