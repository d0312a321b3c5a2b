"""The built-in networks: their published sizes, and what their files may import."""

import sys

import pytest
import torch
from cases import BLOBS, FLOAT64, TASKS
from helpers import assert_close, call

from mpifed.errors import BadInput
from mpifed.experiment import registry
from mpifed.models.networks.base import NetworkSpec
from mpifed.rounding import round_up


@pytest.mark.parametrize(
    ("keys", "input_shape", "parameters"),
    [
        ({"kind": "lenet"}, (784,), 156 + 2416 + 30_840 + 10_164 + 850),
        ({"kind": "cnn"}, (1, 28, 28), 1_663_370),
        ({"kind": "cnn", "width": 0.1}, (1, 28, 28), 4 * 26 + 7 * 101 + 52 * (7 * 49 + 1) + 530),
        ({"kind": "vgg11"}, (3, 32, 32), 9_750_922),
        ({"kind": "vgg11", "width": 1 / 64}, (3, 32, 32), 28 + 20 + 76 + 148 + 296 + 3 * 584 + 2 * 72 + 90),
        ({"kind": "resnet"}, (3, 32, 32), 272_474),
        ({"kind": "resnet", "depth": 18, "norm": "batch"}, (3, 32, 32), 11_173_962),
    ],
)
def test_a_network_for_images_has_its_papers_size(keys, input_shape, parameters):
    architecture = registry.part("model", keys["kind"])
    spec = NetworkSpec(input_shape, 10, corpus=None, dtype=torch.float32, predicts_next_token=False)
    module = architecture(architecture.Settings(**keys)).build(spec)
    assert sum(values.numel() for values in module.parameters()) == parameters
    assert module(torch.zeros(2, *input_shape)).shape == (2, 10)


def test_a_width_is_rounded_as_a_slice_is():
    settings = registry.part("model", "cnn").Settings
    for width in (0.1, 0.3, 0.7, 1.1, 1 / 3, 0.5 + 2e-11):
        for channels in (10, 30, 32, 512):
            scaled = settings(kind="cnn", width=width).scaled(channels)
            assert type(scaled) is int and scaled == round_up(width * channels)


def test_a_width_that_groupnorms_groups_do_not_divide_names_those_that_do(run):
    with pytest.raises(BadInput, match=r"multiple of 0\.25, such as 0\.25 or 0\.5"):
        run(BLOBS, {"model": {"kind": "resnet", "width": 0.3}})


def test_the_lstm_has_leafs_sizes(run):
    model = run(BLOBS, TASKS["tokens"], {"model": {"kind": "lstm"}}).model
    assert model["embedding.weight"].shape == (11, 8)
    assert model["layers.1.weight_hh_l0"].shape == (1024, 256)


def test_an_lstm_answers_at_each_rows_own_end(run):
    settings = {"rounds": 1, "partition": {"clients": 1}, "model": {"kind": "lstm", "hidden": [3]}}

    def test_losses(data):
        return dict(run(FLOAT64, settings, data=lambda: data).rounds[["test_loss"]])

    short = {"x": [[3, 1], [2, 4, 4, 1], [5]], "y": [0, 1, 0], "x_test": [[3, 1]], "y_test": [1]}
    padded_further = short | {"x_validation": [[1] * 9], "y_validation": [0]}
    assert_close(test_losses(short), test_losses(padded_further), 1e-12)


def test_the_settings_of_every_kind_load_without_torch():
    code = (
        "import sys; from mpifed.experiment.registry import Kinds; dict(Kinds('model')); "
        "assert not {'torch', 'h5py', 'pandas', 'transformers'} & set(sys.modules)"
    )
    call([sys.executable, "-c", code])
