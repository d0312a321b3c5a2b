"""A run whose objects, passed from Python, are edited between its launches."""

import sys
from argparse import Namespace
from collections import deque, namedtuple
from dataclasses import dataclass

import pandas as pd
import pytest
import torch
from helpers import SMALL, call
from torch import nn
from torch.nn import functional

import mpifed
from mpifed import Algorithm, BadInput, Update


def scaled_loss(arguments):
    calls = []

    def loss(outputs, targets):
        calls.append(len(targets))
        return arguments.factor * functional.cross_entropy(outputs, targets)

    return {"model": {"loss": loss}}


def scaled_algorithm(arguments):
    class Scaled(Algorithm):
        def train(self, block):
            return Update(arguments.factor * (block.descend() - block.start))

    return {"algorithm": Scaled()}


def scaled_module(arguments):
    class Scaled(nn.Linear):
        def forward(self, x):
            return arguments.factor * super().forward(x)

    return {"model": nn.Sequential(Scaled(60, 10))}


def other_layers(arguments):
    layer = (nn.ReLU, nn.Tanh)[arguments.factor - 1]
    return {"model": lambda shape, outputs: nn.Sequential(nn.Linear(shape[0], outputs), layer())}


@pytest.mark.parametrize("passed", [scaled_loss, scaled_algorithm, scaled_module, other_layers])
def test_what_a_passed_object_reads_counts_and_the_rest_of_the_script_does_not(passed):
    def launch(**arguments):
        return mpifed.run(SMALL | passed(Namespace(**arguments)) | {"rounds": arguments["rounds"]}, out="out")

    launch(rounds=1, factor=1)
    launch(rounds=2, factor=1)
    with pytest.raises(BadInput, match="code has changed"):
        launch(rounds=2, factor=2)


def test_a_script_may_seed_its_model_with_the_runs_seed():
    def make(shape, outputs):
        torch.manual_seed(seed)
        return nn.Linear(shape[0], outputs)

    for seed in range(2):
        mpifed.run(SMALL | {"seed": seed}, model=make, out=f"runs/{seed}")
    assert "variant" not in mpifed.read_runs("runs")


@dataclass
class Config:
    gain: float
    seed: int
    rounds: int
    out: str


def gain_in(settings):
    return settings.gain


class Keeping(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.settings = args
        self.out = nn.Linear(60, 10)
        self.shift = torch.randn(60, generator=torch.Generator().manual_seed(args.seed))

    def forward(self, x):
        return gain_in(self.settings) * self.out(x + self.shift)


class KeepingTable(nn.Linear):
    def __init__(self, config):
        super().__init__(60, 10)
        self.config = config

    def forward(self, x):
        return self.config.get("gain", 1) * super().forward(x)


@pytest.mark.parametrize("kind", [Namespace, Config, dict, namedtuple("Row", "gain seed rounds out")])
def test_of_the_settings_that_a_model_keeps_only_those_count_that_it_reads(kind, monkeypatch):
    def launch(seed, rounds, gain=1):
        settings = kind(gain=gain, seed=seed, rounds=rounds, out=f"runs/{seed}")
        monkeypatch.setitem(globals(), "args", settings)  # as in a script
        model = (KeepingTable if kind is dict else Keeping)(settings)
        mpifed.run(SMALL | {"seed": seed, "rounds": rounds}, model=model, out=f"runs/{seed}")

    launch(seed=0, rounds=1)
    launch(seed=1, rounds=1)
    assert "variant" not in mpifed.read_runs("runs")
    launch(seed=0, rounds=2)
    with pytest.raises(BadInput, match="code has changed"):
        launch(seed=0, rounds=2, gain=2)


def total(table):
    return sum(table.values())


class Holding(nn.Linear):
    def __init__(self, held, read):
        super().__init__(60, 10)
        self.branch_weights = held
        self.read = read

    def forward(self, x):
        return float(self.read(self.branch_weights)) * super().forward(x)


class Summing(Holding):
    def forward(self, x):
        return (self.branch_weights["a"] + total(self.branch_weights)) * nn.Linear.forward(self, x)


HOLDERS = {
    "tuple": lambda gain: Holding((gain, 0.9), sum),
    "tensor": lambda gain: Holding(torch.tensor([gain]), sum),
    "series": lambda gain: Holding(pd.Series([gain, 1]), sum),
    "deque": lambda gain: Holding(deque([gain]), sum),
    "distribution": lambda gain: Holding(torch.distributions.Beta(gain, 1.0), lambda beta: beta.mean),
    "interval": lambda gain: Holding(pd.Interval(0, gain), lambda interval: interval.mid),
    "table": lambda gain: Summing({"a": 1, "b": gain}, None),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_an_edited_value_counts_whatever_holds_it(name):
    for rounds in (1, 2):
        mpifed.run(SMALL | {"rounds": rounds}, model=HOLDERS[name](1.0), out="out")
    with pytest.raises(BadInput, match="code has changed"):
        mpifed.run(SMALL | {"rounds": 2}, model=HOLDERS[name](2.0), out="out")


def gain_in_first(held):
    return gain_in(held[0])


def test_the_digests_of_passed_code_are_those_that_stored_runs_hold():
    """If one of them changes, every stored run with such an object looks edited."""
    settings = Config(gain=2.0, seed=0, rounds=1, out="out")
    model = Holding((settings, {"a": 1}, deque([2]), torch.ones(2)), gain_in_first)
    digests = mpifed.run(SMALL | {"rounds": 1}, model=model, out="out").launches[0]["code"]
    assert digests == {
        "Holding.__init__": "f93923d707a7be5c",
        "Holding.forward": "321d13ea09325e5a",
        "Holding": "e245a2526b0f0e0c",
        "Config": "ee49421e288c4bd1",
        "gain_in_first": "bfc8c2435876ca08",
        "gain_in": "a276817edb419cae",
        "model.factory": "4d236f9c4aa1ed46",
    }


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(60, 4)
        self.head = nn.utils.spectral_norm(nn.Linear(4, 10))

    def forward(self, x):
        return self.head(self.cell(x[None])[0][0])


def test_weights_that_a_layer_also_keeps_in_attributes_may_be_drawn_anew():
    for rounds in (1, 2):
        mpifed.run(SMALL | {"rounds": rounds}, model=Recurrent(), out="out")


NOTEBOOK = """
import linecache, numpy as np, torch, mpifed
data = lambda: dict(x=np.eye(20), y=np.arange(20) % 2, x_other=np.eye(20))
for cell, gain in enumerate(("1", "(  # one\\n1)", "2")):
    text = f"class Net(torch.nn.Linear):\\n    def forward(self, x): return {gain} * super().forward(x)\\n"
    linecache.cache[f"<cell {cell}>"] = (len(text), None, text.splitlines(True), f"<cell {cell}>")
    exec(compile(text, f"<cell {cell}>", "exec"))
    mpifed.run({"rounds": cell + 1}, out="out", data=data, model=lambda shape, outputs: Net(shape[0], outputs))
"""


def test_a_notebook_hears_the_notes_and_of_a_redefined_model():
    errors = call([sys.executable, "-c", NOTEBOOK], status=1).stderr
    assert "also holds x_other" in errors and "--" not in errors.splitlines()[-1]
    assert "reached round 2, in Net.forward." in errors
