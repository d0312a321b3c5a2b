"""What only the compiled engine has: its own batches, the same bits on any CPU, and a cache of kernels."""

import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, EVERY_CASE, FLOAT64, MODELS, SINGLE_ONLY
from data_files import write_idx_set
from helpers import (
    MPIFED,
    assert_close,
    assert_same_bits,
    cli,
    datasets,
    ended,
    own,
    started,
    wait_for,
    words,
    write_sweep,
)
from users_code import blobs

from mpifed.cli.main import main
from mpifed.engine.compiled.cpu import vector_bits
from mpifed.engine.compiled.loading import load_kernels

COMPILES = "Compiling the float32 kernels"
COMPILED = {name: case for name, case in EVERY_CASE.items() if name not in SINGLE_ONLY}
EVERY_LAYER = MODELS["lenet"] | {"model": {"kind": "python", "factory": own("every_layer")}}


def assert_equals_single(run, *layers, **options):
    single, compiled = (run(*layers, FLOAT64, {"run": {"engine": name}}, **options) for name in ("single", "compiled"))
    assert_close(compiled.model, single.model, 1e-10)
    assert_close(dict(compiled.updates), dict(single.updates), 1e-10, unmeasured=True)


def test_shuffles_and_masks_carry_on_from_one_call_to_the_next(run, monkeypatch):
    monkeypatch.setattr("mpifed.engine.compiled.engine._MASK_VALUES_A_CALL", 70_000)
    sizes = {"data": {"args": {"sizes": [301, 1, 64, 17, 130]}}, "local": {"batch_size": 16, "momentum": 0.5}}
    assert_equals_single(run, BLOBS, EVERY_LAYER, sizes, {"rounds": 2})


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


@pytest.mark.parametrize("name", ["fednova_everything", "scaffold", "pfedme", "dropout", "lenet", "wide_odd"])
def test_threads_change_no_bit(run, name):
    one, three = (run(BLOBS, COMPILED[name], {"cohort": {"kind": "all"}, "run": {"threads": n}}) for n in (1, 3))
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


@pytest.fixture
def archives(private_cache):
    """The kernels for this CPU, in a cache of the test's own."""
    for precision in (torch.float32, torch.float64):
        load_kernels(precision)
    Path("cache/kernels").mkdir(parents=True)
    return [Path(shutil.copy(archive, "cache/kernels")) for archive in private_cache.glob("kernels/*.zip")]


@pytest.mark.slow
@pytest.mark.usefixtures("archives")
@pytest.mark.parametrize("bits", ["128", "256", "512"])
def test_each_vector_width_is_prepared_apart_and_gives_the_same_model(bits):
    """With 256 bits, everything else is also held to AVX2, as on an older node."""
    cases = COMPILED | {"every_layer": EVERY_LAYER, "every_layer_float64": EVERY_LAYER | FLOAT64}
    older = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "NUMBA_CPU_NAME": "haswell"}
    older |= {"NUMBA_CPU_FEATURES": "", "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR"}
    node = {"MPIFED_CACHE": "cache", "MPIFED_VECTOR_BITS": bits}
    if bits == "256" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        node |= older
    assert (COMPILES in cli("prepare", *words(BLOBS), **node).stderr) == (int(bits) != vector_bits())
    sweep = write_sweep("sweep.toml", BLOBS, cases)
    assert COMPILES not in cli("sweep", sweep, "--out", bits, **node).stderr
    assert main(["sweep", str(sweep), "--out", "native"]) == 0
    for name in cases:
        assert_close(*(datasets(Path(folder, name, "checkpoint.h5"), "model") for folder in ("native", bits)), 0)


@pytest.mark.slow
def test_sixteen_ranks_replace_a_damaged_cache_by_one_compilation(run, archives):
    for archive in archives:
        with archive.open("r+b") as file:
            file.seek(archive.stat().st_size // 2)
            file.write(bytes(50))
    cache = {"MPIFED_CACHE": "cache", "NUMBA_DEBUG_CACHE": "1"}
    first = cli("run", *words(BLOBS), "--out", "first", ranks=16, **cache)
    assert first.stderr.count(COMPILES) == 1
    assert first.stdout.count("data saved to") == 4, "one for each entry point"
    again = cli("run", *words(BLOBS), "--out", "again", ranks=2, **cache)
    assert COMPILES not in again.stderr and "data saved to" not in again.stdout
    assert_same_bits("first", "again")
    assert_same_bits("first", run(BLOBS).folder)


@pytest.mark.slow
def test_a_cache_that_cannot_be_replaced_costs_a_compilation_and_nothing_else(run, archives):
    for archive in archives:  # which also holds for root, unlike a lack of permission
        archive.unlink()
        (archive / "in the way").mkdir(parents=True)
    errors = cli("run", *words(BLOBS), "--out", "out", MPIFED_CACHE="cache").stderr
    assert COMPILES in errors and "cannot be kept" in errors
    assert_same_bits("out", run(BLOBS).folder)
