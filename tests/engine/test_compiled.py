"""What only the compiled engine has: its own batches, its threads, and descents that take several calls."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest
from bare_models import model_of
from cases import BLOBS, EVERY_CASE, FLOAT64, MODELS
from data_files import write_idx_set
from graph_cases import GRAPHS
from helpers import MPIFED, assert_close, assert_same_bits, ended, own, started, wait_for, words
from users_code import blobs

from mpifed.engine.choice import choose_engine

EVERY_LAYER = MODELS["lenet"] | {"model": {"kind": "python", "factory": own("every_layer")}}


def assert_equals_single(run, *layers):
    single = run(*layers, FLOAT64, {"run": {"engine": "single"}})
    compiled = run(*layers, FLOAT64, {"run": {"engine": "compiled"}})
    assert_close(compiled.model, single.model, 1e-10)
    assert_close(dict(compiled.updates), dict(single.updates), 1e-10, unmeasured=True)


def test_shuffles_and_masks_carry_on_from_one_call_to_the_next(run, monkeypatch):
    monkeypatch.setattr("mpifed.engine.compiled.engine._MASK_VALUES_A_CALL", 70_000)
    sizes = {"data": {"args": {"sizes": [301, 1, 64, 17, 130]}}, "local": {"batch_size": 16, "momentum": 0.5}}
    assert_equals_single(run, BLOBS, EVERY_LAYER, sizes, {"rounds": 2})


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_descends_as_on_the_single_engine(run, name):
    assert_equals_single(run, BLOBS, GRAPHS[name], {"rounds": 2})


@pytest.mark.parametrize("name", ["resnet18", "resnext50_32x4d", "mobilenet_v2"])
def test_torchvisions_residual_networks_are_compiled(name):
    from torchvision import models

    assert choose_engine("auto", model_of(models.get_model(name, num_classes=3)), (3, 32, 32)).name == "compiled"


def test_vgg11_whose_layers_are_wider_than_its_images(run):
    few = {"data": {"args": {"shape": [3, 17, 18], "sizes": [7]}}, "cohort": {"kind": "all"}, "work": {"epochs": 1}}
    assert_equals_single(run, BLOBS, few, {"model": {"kind": "vgg11"}, "rounds": 1})


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64", "float16", "float32"])
def test_samples_of_every_type(run, dtype):
    data = blobs(shape=(19,), scale=20.0)
    data |= {name: data[name].round().astype(int).astype(dtype) for name in ("x", "x_test")}
    np.savez("data.npz", **data)
    assert_equals_single(run, BLOBS, {"data": {"kind": "npz", "path": "data.npz"}, "local": {"lr": 1e-4}})


@pytest.mark.parametrize("augment", [True, "reflect"])
def test_augmentation(run, augment):
    write_idx_set("images", ["train", "t10k"], count=40)
    images = {"kind": "mnist", "path": "images", "augment": augment}
    assert_equals_single(run, BLOBS, {"data": images, "partition": {"kind": "iid", "clients": 3}})


@pytest.mark.parametrize("name", ["fednova_everything", "scaffold", "pfedme", "dropout", "lenet", "wide_odd", "graph"])
def test_threads_change_no_bit(run, name):
    settings = (BLOBS, (EVERY_CASE | GRAPHS)[name], {"cohort": {"kind": "all"}})
    one = run(*settings, {"run": {"threads": 1}})
    three = run(*settings, {"run": {"threads": 3}})
    assert_same_bits(one.folder, three.folder)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_descent_can_be_stopped(threads):
    endless = {"work": {"kind": "steps", "steps": 10**7}, "local": {"lr": 1e-6}, "run": {"threads": threads}}
    with started([*MPIFED, "run", *words(BLOBS, MODELS["lenet"], endless), "--out", "out"]) as job:
        wait_for(Path("out/checkpoint.h5").exists)
        time.sleep(2)
        job.send_signal(signal.SIGTERM)
        assert "stopped by SIGTERM" in ended(job, 75, within=30).stderr
