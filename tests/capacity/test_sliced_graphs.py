"""The graph says which channels belong together, or else why a model cannot be sliced."""

import numpy as np
import pytest
import torch
from capacity_cases import MLP, of_norm, slices
from cases import BLOBS, FLOAT64
from drawn_graphs import Applying
from helpers import layered, own
from torch import cat, nn
from torch.nn import functional
from users_code import blobs

from mpifed import Algorithm, BadInput, Update

IMAGES = {"data": {"args": {"shape": [2, 4, 4]}}}
TOKENS = {"data": {"factory": own("tokens")}}


def convolution(inputs, outputs, **options):
    return nn.Conv2d(inputs, outputs, 3, padding=1, **options)


def dense_block(c):
    """Its concatenation has the inputs, which stay whole, between two hidden axes."""
    joined = Applying(lambda x, a, b: cat([a(x), x, b(x)], 1), convolution(2, c), convolution(2, 2 * c))
    return nn.Sequential(joined, nn.BatchNorm2d(3 * c + 2), nn.SiLU(), nn.Flatten(), nn.Linear(16 * (3 * c + 2), 3))


def separable(c):
    layers = (convolution(2, c), nn.ReLU6(), convolution(c, c, groups=c), nn.MaxPool2d(2), nn.Conv2d(c, 3, 2))
    return nn.Sequential(*layers, nn.Flatten(), nn.LogSoftmax(1))


def channels_last(c):
    def forward(x, first, norm, mix, head):
        x = functional.pad(first(x)[:, :, ::2], (1, 0)).permute(0, 2, 3, 1)
        return head(functional.gelu(mix(norm(x))).mean(1).flatten(1))

    return Applying(forward, convolution(2, c), nn.LayerNorm(c), nn.Linear(c, 2 * c), nn.Linear(10 * c, 3))


def tied(c):
    twice = nn.Linear(c, c)
    return nn.Sequential(nn.Flatten(), nn.Linear(32, c), nn.Tanh(), twice, nn.Dropout(0.3), twice, nn.Linear(c, 3))


def residual_on_the_inputs(c):
    block = Applying(lambda x, a, b: x + b(a(x).relu()), convolution(2, c), convolution(c, 2))
    return nn.Sequential(block, nn.Flatten(), nn.Linear(32, 3).requires_grad_(False))


def embedded(c):
    return Applying(lambda x, table, head: head(table(x).sum(1)), nn.Embedding(20, c), nn.Linear(c, 3))


def tied_table(c):
    """The rows of its second layer are the tokens' too, so they stay whole."""
    table = nn.Embedding(20, c)
    scores = nn.Linear(c, 20)
    scores.weight = table.weight
    return nn.Sequential(Applying(lambda x, table: table(x).sum(1), table), scores, nn.Tanh(), nn.Linear(20, 3))


ON_IMAGES = (dense_block, separable, channels_last, tied, residual_on_the_inputs)


@pytest.mark.parametrize("build", [*ON_IMAGES, embedded, tied_table])
def test_a_slice_trains_as_the_network_built_at_that_width(run, build):
    """The small network starts from the export of a run that has hardly moved."""
    layers = (BLOBS, FLOAT64, IMAGES if build in ON_IMAGES else TOKENS, {"rounds": 2})
    half = slices("heterofl", levels=[0.5], scaler=False)
    torch.manual_seed(0)
    torch.save(build(4).double().state_dict(), "start.pt")
    whole = {"model": {"kind": "python", "factory": f"{__file__}:by_name", "args": {"name": build.__name__}}}
    whole["model"]["init"] = "start.pt"

    unmoved = run(*layers, whole, half, {"rounds": 1, "server": {"lr": 1e-30}}).trace.state_dict(capacity=0.5)
    small = build(2).double()
    small.load_state_dict({key: values for key, values in unmoved.items() if "running" not in key}, strict=False)
    expected = run(*layers, model=small)
    sliced = run(*layers, whole, half)

    np.testing.assert_allclose(sliced.updates.loss, expected.updates.loss, atol=1e-10)
    np.testing.assert_allclose(sliced.rounds["loss_at_0.5"], expected.rounds.test_loss, atol=1e-10)
    assert sliced.updates.bytes_up.equals(expected.updates.bytes_up)


def by_name(input_shape, outputs, name):
    return globals()[name](4)


def test_under_batch_norm_a_slice_computes_what_the_whole_does_with_its_other_channels_zeroed(run):
    """This fixes which values a slice takes, across a concatenation and a flatten."""
    torch.manual_seed(0)
    whole = dense_block(4).double()
    result = run(BLOBS, FLOAT64, IMAGES, slices("heterofl", levels=[0.5]), {"rounds": 1}, model=whole)
    held = torch.tensor([1, 1, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0])[:, None, None]
    whole[2].register_forward_hook(lambda layer, inputs, outputs: outputs * held)
    data = blobs((2, 4, 4))
    loss = functional.cross_entropy(whole.eval()(torch.tensor(data["x_test"])), torch.tensor(data["y_test"]))
    assert result.rounds["loss_at_0.5"][0] == pytest.approx(loss.item(), abs=1e-10)


def test_a_norm_of_the_inputs_does_not_turn_the_scaler_off(run):
    def network(c, between):
        return nn.Sequential(nn.LayerNorm(5), nn.Linear(5, c), between, nn.Tanh(), nn.Linear(c, 3)).double()

    torch.manual_seed(0)
    whole = network(4, nn.Identity())
    small = network(2, Applying(lambda x: x / 0.5))
    for cut, values in zip(small.parameters(), whole.parameters(), strict=True):
        cut.data = values.data[tuple(map(slice, cut.shape))].clone()
    sliced = run(BLOBS, FLOAT64, slices("heterofl", levels=[0.5]), model=whole)
    np.testing.assert_allclose(sliced.updates.loss, run(BLOBS, FLOAT64, model=small).updates.loss, atol=1e-10)


def with_head(*layers, width):
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(width, 3))


UNSLICEABLE = {
    "no hidden layer": with_head(width=32),
    "layer 0 cannot be cut: a later pad mixes": with_head(
        convolution(2, 4), Applying(lambda x: functional.pad(x, (0, 0, 0, 0, 1, 1))), width=96
    ),
    "layer 0 cannot be cut: a later getitem": with_head(convolution(2, 4), Applying(lambda x: x[:, :3]), width=48),
    "layer 0 cannot be cut: a later mean": with_head(convolution(2, 4), Applying(lambda x: x.mean(1)), width=16),
    "layer 1 cannot be cut: a later reshape": with_head(
        nn.Flatten(), nn.Linear(32, 8), nn.Unflatten(1, (2, 2, 2)), nn.MaxPool2d(2), width=2
    ),
    "layer 0 cannot be cut: a later linear takes another": with_head(convolution(2, 4), nn.Linear(4, 1), width=16),
    "the convolution 1 has 2 groups": with_head(convolution(2, 4), convolution(4, 4, groups=2), width=64),
    r"0\.weight is frozen": with_head(convolution(2, 4).requires_grad_(False), width=64),
    "it uses softplus": with_head(convolution(2, 4), nn.Softplus(), width=64),
}


@pytest.mark.parametrize("reason", UNSLICEABLE)
def test_a_model_that_cannot_be_sliced_is_refused_with_the_reason(run, reason):
    with pytest.raises(BadInput, match=f"cannot be sliced, because .*{reason}"):
        run(BLOBS, IMAGES, slices("heterofl"), model=UNSLICEABLE[reason])


def test_a_width_that_the_groups_do_not_divide_names_those_that_they_do(run):
    with pytest.raises(BadInput, match=r"bn1 has 2 channels at the width 0\.125.* from 1, 0\.75, 0\.5, 0\.25\.$"):
        run(BLOBS, IMAGES, {"model": {"kind": "resnet"}}, slices("heterofl", levels=[1, 0.125]))


REFUSED_AT_ONCE = {
    "needs capacity.levels": {"capacity": {"levels": []}},
    "a level twice": {"capacity": {"levels": [1, 1.0]}},
    "capacity.levels": {"capacity": {"levels": [1, 0]}},
    "speed, random, fit, or a list": {"capacity": {"assign": [1, 2]}},
    "has the width 0.3": {"capacity": {"assign": [1, 0.3]}},
    "Set capacity.seconds": {"capacity": {"assign": "fit"}},
    "only for capacity.assign = fit": {"capacity": {"seconds": 1.0}},
    "who else trains": {"capacity": {"assign": "fit", "seconds": 1.0}, "work": {"kind": "slowest", "seconds": 3.0}},
    "privacy on": {"privacy": {"clip_norm": 1.0, "noise_multiplier": 1.0}, "algorithm": {"kind": "fedavg"}},
    "robust": {"aggregator": {"kind": "median"}},
    "no single server": {"topology": {"kind": "hierarchy", "edges": 2}},
    "scaffold assumes": {"algorithm": {"kind": "scaffold"}},
    "ca2fl assumes": {"algorithm": {"kind": "ca2fl"}},
    "variance_reduction": {"algorithm": {"variance_reduction": True}},
    "keep_state": {"local": {"keep_state": True}, "algorithm": {"kind": "fedavg"}},
    "fedexp": {"server": {"kind": "fedexp"}},
    "alie": {"byzantine": {"kind": "alie", "count": 1}},
    "Set model.lora": {"capacity": {"kind": "lora", "levels": [1]}},
}


@pytest.mark.parametrize("reason", REFUSED_AT_ONCE)
def test_settings_without_a_meaning_are_refused(reason):
    with pytest.raises(BadInput, match=reason):
        layered(BLOBS, slices("heterofl"), REFUSED_AT_ONCE[reason])


class OwnLoss(Algorithm):
    def train(self, block):
        return Update(block.descend(loss=lambda y, batch: batch.loss(batch.forward(y))) - block.start)


REFUSED_ON_THE_DATA = {
    "lists 2 values for 5 clients": (MLP, slices("heterofl", assign=[1, 0.5])),
    "mask_labels needs": (
        {"data": {"factory": own("line")}, "model": {"loss": "mse"}},
        slices("heterofl", mask_labels=True),
    ),
    "own loss runs the whole": (
        slices("heterofl"),
        {"algorithm": {"kind": "python", "factory": f"{__file__}:OwnLoss"}},
    ),
    "Contrasting.client_state": (slices("heterofl"), {"algorithm": {"kind": "python", "factory": own("Contrasting")}}),
    "no BatchNorm": ({"model": {"static_norm": True}},),
    "static_norm .* own": (of_norm("static"), {"algorithm": {"finetune_steps": 1}}),
}


@pytest.mark.parametrize("reason", REFUSED_ON_THE_DATA)
def test_runs_without_a_meaning_are_refused(run, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, *REFUSED_ON_THE_DATA[reason])
