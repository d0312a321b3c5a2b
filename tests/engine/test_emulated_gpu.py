"""The GPU path, on a device that keeps CUDA's rules. It cannot show speed, or a fault of a real kernel."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from capacity_cases import CAPACITY
from cases import ALGORITHMS, BLOBS, CHOICES, EVERY_CASE, FLOAT64, MODELS, NINE, PERSONAL, TASKS, UPLOADS
from emulated_gpu import emulated_gpu
from helpers import (
    ROOT,
    SUPPORT,
    assert_close,
    assert_same_bits,
    call,
    checkpointed,
    datasets,
    layered,
    on_ranks,
    words,
)

import mpifed

CUDA = {"run": {"device": "cuda"}}
SHORT = {"rounds": 2}
WITH_NINE = {name: case for name, case in (UPLOADS | CHOICES | CAPACITY).items() if not name.endswith("_fedavg")}
EVERY = {name: [case] for name, case in (EVERY_CASE | TASKS | PERSONAL).items()}
EVERY |= {name: [NINE, case] for name, case in WITH_NINE.items()}
EVERY |= {
    "lenet_single": [MODELS["lenet"], {"run": {"engine": "single"}}],
    "augmented": [MODELS["lenet"], {"data": {"augment": True}}],
}
EVERY |= {"one_output": [MODELS["regression"], {"model": {"hidden": [1]}}]}


def test_the_device_keeps_cudas_rules():
    with emulated_gpu(capacity=1000) as gpu:
        there = torch.ones(9, device="cuda")
        here = torch.ones(9)
        for slip in (
            lambda: there + here,
            there.numpy,
            lambda: torch.ones(999, device="cuda"),
            lambda: torch.nn.functional.layer_norm(there[1:], [8]),
        ):
            with pytest.raises((RuntimeError, TypeError)):
                slip()
        gpu.counts.clear()
        assert float((there * 2).sum()) == 18 and gpu.counts == Counter(launches=2, waits=1)


def numbers_of(result):
    """Return the plain arrays of a run's checkpoint and trace."""
    saved = {key: values for key, values in checkpointed(result.folder).items() if not values.dtype.names}
    return saved | datasets(result.folder / "trace.h5", "rounds", "updates")


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_every_case_matches_the_cpu(run, name):
    with emulated_gpu():
        on_gpu = run(BLOBS, SHORT, *EVERY[name], FLOAT64, CUDA)
    on_cpu = run(BLOBS, SHORT, *EVERY[name], FLOAT64)
    assert on_gpu.launches[0]["devices"] == ["cuda:0 (emulated)"]
    ours = numbers_of(on_gpu)
    theirs = numbers_of(on_cpu)
    assert ours.keys() == theirs.keys()
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], 1e-7, 1e-8, err_msg=key)


STACKED = {
    **{name: ALGORITHMS[name] for name in ("fednova_everything", "scaffold", "pfedme", "ditto", "fednova_adamw")},
    **{name: MODELS[name] for name in ("lenet", "dropout", "measured")},
    **{name: UPLOADS[f"{name}_fednova"] for name in ("clipping", "top_k_feedback", "median")},
    **{kind: {"byzantine": {"kind": kind}, "local": {"lr": 1e-5}} for kind in ("sign_flip", "alie")},
    "fedper": PERSONAL["fedper"],
}


@pytest.mark.parametrize("name", STACKED)
def test_launches_and_waits_do_not_grow_with_the_block(run, name):
    def counted(clients):
        alike = {
            "data": {"args": {"sizes": [15] * clients}},
            "cohort": {"kind": "all"},
            "work": {"kind": "steps", "steps": 2},
            "byzantine": {"count": clients // 2} if "byzantine" in STACKED[name] else {},
            "run": {"eval_batch_size": 4},
        }
        with emulated_gpu() as gpu:
            assert run(BLOBS, SHORT, STACKED[name], alike, CUDA).launches[0]["engine"] == "stacked"
        return {kind: gpu.counts[kind] for kind in ("launches", "waits", "transfers")}

    few = counted(4)
    many = counted(40)
    assert few == many and few["launches"] > 50


WIDE = {
    "data": {"args": {"shape": [500], "sizes": [100] * 20}},
    "cohort": {"kind": "all"},
    "work": {"kind": "steps", "steps": 2},
}


def test_data_streams_and_blocks_shrink_to_fit(run):
    with emulated_gpu() as roomy:
        expected = run(BLOBS, SHORT, WIDE, FLOAT64, CUDA)
    with emulated_gpu(capacity=2**21) as small:
        found = run(BLOBS, SHORT, WIDE, FLOAT64, CUDA, {"run": {"eval_batch_size": 16}})
    with emulated_gpu() as limited:
        run(BLOBS, SHORT, WIDE, FLOAT64, CUDA, {"run": {"memory_gib": 2**-10, "eval_batch_size": 16}})
    assert roomy.peak > 8 * 500 * 2000 > 3 * small.peak and limited.peak < 1.5 * 2**20
    assert_close(found.model, expected.model, 1e-12)
    planned = mpifed.plan(layered(BLOBS, SHORT, WIDE, FLOAT64, CUDA))["memory"]["device_bytes"]
    assert planned == pytest.approx(roomy.peak, rel=0.3)


@pytest.mark.parametrize(
    ("settings", "capacity", "reason"),
    [
        ({"model": {"hidden": [5000]}}, 2**20, r"The model did not fit in the device's memory .*\[model\]"),
        ({"run": {"memory_gib": 1}}, 2**20, "The data did not fit in the device's memory .*Lower run.memory_gib"),
        (
            {"run": {"eval_batch_size": 10**4}, "partition": {"test_fraction": 0.9}},
            2**21,
            "Evaluation did not .*eval_batch_size",
        ),
        (
            {"local": {"batch_size": 100}, "run": {"eval_batch_size": 4, "memory_gib": 1e-6}},
            2**18,
            "Training did not fit .*local.batch_size",
        ),
    ],
)
def test_too_little_memory_names_what_did_not_fit(run, settings, capacity, reason):
    with emulated_gpu(capacity), pytest.raises(mpifed.BadInput, match=reason):
        run(BLOBS, SHORT, WIDE, CUDA, settings)


def test_the_run_sets_and_restores_torchs_switches(run):
    def switches(row=None):
        return torch.are_deterministic_algorithms_enabled(), torch.backends.cuda.matmul.allow_tf32

    seen = []
    usual_switches = switches()
    usual_state = torch.get_rng_state()
    with emulated_gpu():
        result = run(BLOBS, SHORT, CUDA, {"run": {"precision": "tf32"}}, on_round=lambda row: seen.append(switches()))
    assert seen == [(True, True)] * 2
    assert switches() == usual_switches
    assert torch.equal(torch.get_rng_state(), usual_state)
    assert result.launches[0]["float32_precision"]["cudnn.conv"] == "tf32"
    with pytest.raises(mpifed.BadInput, match=r"run.precision is 'tf32' there and 'full' here"):
        run(BLOBS, out=result.folder)


def test_bfloat16_rounds_the_arithmetic_and_not_the_weights(run):
    full, rounded = (run(BLOBS, {"run": {"precision": precision}}) for precision in ("full", "bfloat16"))
    assert {values.dtype for values in rounded.model.values()} == {np.dtype("float32")}
    assert 1e-5 < max(np.abs(rounded.model[key] - values).max() for key, values in full.model.items()) < 0.05
    run(BLOBS, SHORT, {"run": {"precision": "bfloat16"}}, out="out")
    assert_same_bits(run(BLOBS, {"run": {"precision": "bfloat16"}}, out="out").folder, rounded.folder)


def test_another_kind_of_device_is_refused(run):
    with emulated_gpu(), pytest.raises(mpifed.BadInput, match="xpu, but torch sees no GPU of that kind"):
        run(BLOBS, {"run": {"device": "xpu"}})


def test_a_recurrent_layers_weights_stay_where_they_are(run):
    places = set()

    def note(module, inputs):
        if isinstance(module, torch.nn.RNNBase):
            places.add(tuple(weight.data_ptr() for weight in module.parameters()))

    with emulated_gpu(), torch.nn.modules.module.register_module_forward_pre_hook(note):
        run(BLOBS, SHORT, MODELS["lstm"], CUDA, {"run": {"engine": "single"}})
    assert len(places) == 1


@pytest.mark.mpi
def test_two_ranks_reduce_through_the_host_and_resume(run):
    settings = (BLOBS, ALGORITHMS["scaffold"], MODELS["batch_norm"], FLOAT64)
    job = [sys.executable, SUPPORT / "emulated_gpu.py", "run", *words(*settings, CUDA), "--out", "out"]
    call(on_ranks(2, *job, "--stop-after", 2), status=75)
    with emulated_gpu():
        resumed = run(*settings, CUDA, out="out")
    assert_close(resumed.model, run(*settings).model, 1e-9)


@pytest.mark.slow
def test_the_benchmark_for_a_real_gpu_runs():
    script = "import runpy, emulated_gpu\nwith emulated_gpu.emulated_gpu(): runpy.run_module('gpu')"
    briefly = ["lenet", "pfl_cnn", "transformer", "--repeats=1", "--rounds=2", "--most-clients=2", "--most-steps=1"]
    call([sys.executable, "-c", script, *briefly], PYTHONPATH=f"{SUPPORT}:{ROOT / 'benchmarks'}")
    figures = json.loads(Path("runs/gpu.json").read_text())
    assert figures["device"] == "emulated" and figures["pfl_cnn"]["speed_up"]["stacked"] > 0
    assert figures["transformer"]["auto"] == "vmapped" and figures["transformer"]["speed_up"]["single"] > 0
